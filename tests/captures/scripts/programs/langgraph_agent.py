"""This program runs a retriever and then a LangGraph agent, under OpenTelemetry's instrumentation or OpenInference."""

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import create_model
from shop import MODEL, OPENINFERENCE, TEXTS, TOOLS, Outcome, run_job, start_tracing

if OPENINFERENCE:
    from openinference.instrumentation.langchain import LangChainInstrumentor
else:
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor


class PolicyRetriever(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(TEXTS["document"], id="doc-1", metadata={"source": "policy.md"})]


def answer(request):
    [document] = PolicyRetriever().invoke(TEXTS["query"])
    return agent.invoke({"messages": [("system", document.page_content), ("user", request)]})


start_tracing()
LangChainInstrumentor().instrument()
model = ChatOpenAI(model=MODEL)
# LangChain cannot infer a schema with an argument named `kwargs`: it passes `v__kwargs`, and the call fails.
schemas = {run_job: create_model("Job", kwargs=dict)}
tools = [tool(each, args_schema=schemas.get(each)) for each in TOOLS]
agent = create_agent(
    model, tools, system_prompt=TEXTS["instructions"], response_format=ToolStrategy(Outcome), name="support"
)
config = {"configurable": {"thread_id": "conv-1"}, "metadata": {"thread_id": "conv-1", "user_id": "user-7"}}
assert isinstance(RunnableLambda(answer).invoke(TEXTS["request"], config)["structured_response"], Outcome)

"""This program runs a retriever and then a LlamaIndex agent, under OpenInference."""

import asyncio
import os

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai import OpenAI
from openinference.instrumentation import using_attributes
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
from shop import MODEL, TEXTS, TOOLS, Outcome, start_tracing


class PolicyRetriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=TEXTS["document"], id_="doc-1"), score=1.0)]


async def main():
    model = OpenAI(model=MODEL, api_base=os.environ["OPENAI_BASE_URL"])
    with using_attributes(session_id="conv-1", user_id="user-7"):
        [document] = PolicyRetriever().retrieve(TEXTS["query"])
        prompt = f"{TEXTS['instructions']} {document.text}"
        agent = FunctionAgent(
            name="support", llm=model, tools=TOOLS, system_prompt=prompt, output_cls=Outcome, streaming=False
        )
        response = await agent.run(TEXTS["request"])
    assert response.structured_response


start_tracing()
LlamaIndexInstrumentor().instrument()
asyncio.run(main())

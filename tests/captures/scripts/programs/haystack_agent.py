"""This program runs a Haystack pipeline with an agent, under Haystack's own tracing."""

from haystack import Document, Pipeline, tracing
from haystack.components.agents import Agent
from haystack.components.builders import ChatPromptBuilder
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import tool
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from opentelemetry import trace
from shop import EDGES, MODEL, TEXTS, TOOLS, Outcome, start_tracing

start_tracing()
tracing.enable_tracing(OpenTelemetryTracer(trace.get_tracer("haystack")))
response_format = {"type": "json_schema", "json_schema": {"name": "Outcome", "schema": Outcome.model_json_schema()}}
options = {"tools_strict": True, "generation_kwargs": {"response_format": response_format}} if EDGES else {}
model = OpenAIChatGenerator(model=MODEL, **options)
agent = Agent(chat_generator=model, tools=[tool(each) for each in TOOLS], system_prompt=TEXTS["instructions"])
pipeline = Pipeline()
pipeline.add_component("support", agent)
request = ChatMessage.from_user(TEXTS["request"])

if EDGES:
    store = InMemoryDocumentStore()
    store.write_documents([Document(id="doc-1", content=TEXTS["document"])])
    pipeline.add_component("retriever", InMemoryBM25Retriever(store, scale_score=True))
    template = [ChatMessage.from_system("{{ documents[0].content }}"), request]
    pipeline.add_component("prompt", ChatPromptBuilder(template, required_variables="*"))
    pipeline.connect("retriever.documents", "prompt.documents")
    pipeline.connect("prompt.prompt", "support.messages")
    result = pipeline.run({"retriever": {"query": TEXTS["query"]}})
    Outcome.model_validate_json(result["support"]["last_message"].text)
else:
    pipeline.run({"support": {"messages": [request]}})

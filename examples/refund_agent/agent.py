"""A Pydantic AI agent that refunds orders. It knows nothing of tracepolicy: it only exports its spans.

Its model is a script, so it needs no API key. From version 2.0 on, the model no longer looks an order up first.

    pip install pydantic-ai-slim
    python agent.py 1.0 --conversations 5
"""

import argparse

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def lookup_order(order_id: str) -> dict[str, object]:
    return {"order_id": order_id, "total": 40, "returned": True}


def issue_refund(order_id: str) -> dict[str, object]:
    return {"order_id": order_id, "refunded": True}


def scripted_model(tools: list[str], order_id: str) -> FunctionModel:
    def reply(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn < len(tools):
            return ModelResponse([ToolCallPart(tools[turn], {"order_id": order_id})])
        return ModelResponse([TextPart("Your refund is on its way.")])

    return FunctionModel(reply)


def main() -> None:
    parser = argparse.ArgumentParser(description="Refund some orders, and export the spans over OTLP/HTTP.")
    parser.add_argument("version", choices=["1.0", "2.0"])
    parser.add_argument("--conversations", type=int, default=1)
    options = parser.parse_args()

    resource = Resource.create({"service.name": "refund-agent", "service.version": options.version})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    Agent.instrument_all()

    agent = Agent(name="refunds", tools=[lookup_order, issue_refund])
    tools = ["lookup_order", "issue_refund"] if options.version == "1.0" else ["issue_refund"]
    for number in range(options.conversations):
        order_id = f"order-{number}"
        print(agent.run_sync(f"Please refund {order_id}.", model=scripted_model(tools, order_id)).output)
    provider.shutdown()


if __name__ == "__main__":
    main()

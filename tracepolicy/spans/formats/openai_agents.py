"""This module turns what the OpenAI Agents SDK's `export()` gives into spans with OpenTelemetry's GenAI attributes."""

from collections.abc import Iterator
from functools import partial

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords


def claims(document: loose.Json) -> bool:
    kind = document.get("object")
    return kind == "trace.span" or (kind == "trace" and "workflow_name" in document and "spans" not in document)


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    if document["object"] == "trace.span":  # a trace's own record has no times, so it cannot be a span
        yield partial(_convert, document)


def _convert(span: loose.Json) -> ResourceRecords:
    data, error = span["span_data"], span.get("error")
    return loose.one_span(
        trace_id=loose.any_id(span.get("trace_id") and str(span["trace_id"]).removeprefix("trace_"), 32),
        span_id=loose.any_id(span.get("id"), 16),
        parent_id=loose.any_id(span.get("parent_id"), 16),
        name=data.get("name"),
        start=loose.nanoseconds(span.get("started_at")),
        end=loose.nanoseconds(span.get("ended_at")),
        tags=loose.without_nulls(_attributes(data)),
        status="error" if error else 0,
        message=loose.as_object(loose.as_object(error).get("data")).get("error")
        or loose.as_object(error).get("message"),
    )


def _attributes(data: loose.Json) -> loose.Json:
    match data["type"]:
        case "agent":
            return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": data.get("name")}
        case "function":
            return {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": data.get("name"),
                "gen_ai.tool.call.arguments": data.get("input"),
                "gen_ai.tool.call.result": data.get("output"),
            }
        case "generation" | "response":
            usage = loose.as_object(data.get("usage"))
            return {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": data.get("model"),
                "gen_ai.input.messages": data.get("input"),
                "gen_ai.output.messages": data.get("output"),
                "gen_ai.usage.input_tokens": usage.get("input_tokens"),
                "gen_ai.usage.output_tokens": usage.get("output_tokens"),
            }
    return {f"openai_agents.{key}": item for key, item in data.items()}

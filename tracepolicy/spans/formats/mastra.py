"""This module turns the spans that Mastra stores or exports into spans with OpenTelemetry's GenAI attributes."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords

_OPERATIONS = {
    "agent_run": "invoke_agent",
    **dict.fromkeys(("model_generation", "llm_generation", "model_step"), "chat"),
    **dict.fromkeys(("tool_call", "mcp_tool_call", "client_tool_call", "provider_tool_call"), "execute_tool"),
}
_QUOTED_NAME = re.compile("'([^']+)'")  # as in `tool: 'search'`


def claims(document: loose.Json) -> bool:
    is_stored = "spanType" in document and "spanId" in document and "startedAt" in document
    return is_stored or ("isRootSpan" in document and "isEvent" in document and "type" in document)


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    yield partial(_convert, document)


def _convert(span: loose.Json) -> ResourceRecords:
    span_type = loose.first(span, "spanType", "type")
    own, metadata = loose.as_object(span.get("attributes")), loose.as_object(span.get("metadata"))
    # Versions differ in whether the ids are fields or metadata.
    ids = metadata | loose.without_nulls(span)
    operation, error = _OPERATIONS.get(str(span_type)), loose.first(span, "error", "errorInfo")
    quoted = _QUOTED_NAME.search(str(span.get("name")))
    name = (
        loose.first(span, "entityId", "entityName") or loose.first(own, "toolId", "agentId") or (quoted and quoted[1])
    )
    tags = {
        "gen_ai.operation.name": operation,
        "gen_ai.conversation.id": own.get("conversationId") or loose.first(ids, "threadId", "sessionId"),
        "user.id": loose.first(ids, "userId", "resourceId"),
    }
    if operation == "invoke_agent":
        tags["gen_ai.agent.name"] = span.get("entityName") or name
    elif operation == "chat":
        tags |= _model_call(span, own)
    elif operation == "execute_tool":
        tags |= {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": own.get("toolCallId") or metadata.get("toolCallId"),
            "gen_ai.tool.call.arguments": span.get("input"),
            "gen_ai.tool.call.result": span.get("output"),
        }
    tags |= {"mastra.span_type": span_type} | {f"mastra.metadata.{key}": item for key, item in metadata.items()}
    return loose.one_span(
        trace_id=loose.any_id(span.get("traceId"), 32),
        span_id=loose.any_id(loose.first(span, "spanId", "id"), 16),
        parent_id=loose.any_id(span.get("parentSpanId"), 16),
        name=span.get("name"),
        start=loose.nanoseconds(loose.first(span, "startedAt", "startTime")),
        end=loose.nanoseconds(loose.first(span, "endedAt", "endTime")),
        tags=loose.without_nulls(tags),
        status="error" if error or own.get("success") is False else 0,
        message=loose.as_object(error).get("message") or error,
        resource=loose.without_nulls({"service.name": span.get("serviceName")}),
    )


def _model_call(span: loose.Json, own: loose.Json) -> loose.Json:
    usage, given = loose.as_object(own.get("usage")), span.get("input")
    return {
        "gen_ai.request.model": own.get("model"),
        "gen_ai.usage.input_tokens": loose.first(usage, "inputTokens", "promptTokens"),
        "gen_ai.usage.output_tokens": loose.first(usage, "outputTokens", "completionTokens"),
        "gen_ai.input.messages": given if isinstance(given, list) and given else loose.as_object(given).get("messages"),
        "gen_ai.output.messages": _answer(loose.as_object(span.get("output"))),
    }


def _answer(output: loose.Json) -> list[Any] | None:
    if not output:
        return None
    parts = [{"type": "text", "content": output["text"]}] if output.get("text") else []
    for call in output.get("toolCalls") or ():
        asked = call.get("payload", call)
        ids = {"id": asked.get("toolCallId"), "name": asked.get("toolName")}
        parts.append({"type": "tool_call", **ids, "arguments": loose.first(asked, "args", "input")})
    return [{"role": "assistant", "parts": parts}]

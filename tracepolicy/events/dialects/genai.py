"""This dialect reads OpenTelemetry's GenAI and MCP conventions and our own attributes. Every other builds on it."""

import polars as pl

from tracepolicy.events.approvals import refusals
from tracepolicy.events.dialects.base import (
    IS_SPAN,
    NAME,
    Dialect,
    attribute,
    attributes,
    conversation_id,
    event_attribute,
    flattened,
    given,
    has,
    message_events,
    one_of,
)
from tracepolicy.events.dialects.shared.observations import OBSERVATION
from tracepolicy.model.span_records import CLIENT

_OPERATIONS = {
    "execute_tool": "call",
    **dict.fromkeys(("chat", "generate_content", "text_completion", "call_llm"), "model"),
    "retrieval": "retrieval",
    "embeddings": "ignored",
}
_DETAILS = "gen_ai.client.inference.operation.details"
_PAUSE_TYPES = r"(^|\.)(GraphInterrupt|NodeInterrupt|ApprovalRequired|CallDeferred|WaitingForEvent)$"
# As a log record, an exception is named after the operation that raised it. These operations are calls and model calls.
# That of another, such as an HTTP request, is of a step that the call may have survived.
_EXCEPTIONS = (
    "exception",
    "gen_ai.client.operation.exception",
    "rpc.client.call.exception",
    "rpc.server.call.exception",
)
_exception_type, _exception_message = (
    pl.coalesce(event_attribute(name, f"exception.{part}") for name in _EXCEPTIONS) for part in ("type", "message")
)
_operation = attribute("gen_ai.operation.name")
_decision = attribute("gen_ai.tool.call.decision.outcome").str.to_lowercase()
_is_decision_event = _decision.is_in(["allow", "deny", "require_approval"]) & (_operation.is_null() | ~IS_SPAN)
_is_client = pl.col("span_kind") == CLIENT


def _cost(side: str) -> pl.Expr:
    return attribute(f"gen_ai.usage.{side}_cost").cast(pl.Float64, strict=False)


GENAI = Dialect(
    name="OpenTelemetry GenAI",
    marker=pl.lit(True),
    base=OBSERVATION,
    capture="set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    readers=(refusals.REFUSALS,),
    fields={
        "kind": (
            one_of(attribute("tracepolicy.event"), {"approval": "approval", "stop": "stop", "resume": "resume"}),
            given(_is_decision_event, "decision_event"),
            given(IS_SPAN, one_of(_operation, _OPERATIONS)),
            given(IS_SPAN & (attribute("mcp.method.name") == "tools/call"), "call"),
            given(IS_SPAN & NAME.str.starts_with("execute_tool "), "call"),
            given(IS_SPAN & _operation.is_null() & has("gen_ai.tool.name") & has("gen_ai.tool.call.id"), "call"),
            given(IS_SPAN & attribute("llm.request.type").is_in(["chat", "completion"]), "model"),
        ),
        "conversation": conversation_id("genai"),
        "agent": attributes("gen_ai.agent.name"),
        "user": attributes("user.id", "enduser.id"),
        "tenant": attributes("tenant.id"),
        "scenario": attributes("test.case.name"),
        "tool": (
            attribute("gen_ai.tool.name"),
            given(has("mcp.method.name"), NAME.str.extract("tools/call (.+)")),
        ),
        "call_id": attributes("gen_ai.tool.call.id", "gen_ai.tool.call_id"),
        "args": (
            *attributes("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gen_ai.tool.input"),
            event_attribute("gen_ai.tool.message", "content"),
        ),
        "result": (
            *attributes("gen_ai.tool.call.result", "gen_ai.tool.output", "gen_ai.output"),
            event_attribute("gen_ai.choice", "message"),
        ),
        "outcome": (
            given(attribute("error.type").str.contains(_PAUSE_TYPES), "paused"),
            given(_exception_type.str.contains(_PAUSE_TYPES), "paused"),
            given(has("error.type"), "failed"),
            given(pl.coalesce(_exception_type, _exception_message).is_not_null(), "failed"),
        ),
        "blocked_by": (attribute("tracepolicy.blocked_by"), given(_decision == "deny", "policy")),
        "error": (pl.col("status_message"), attribute("error.type"), _exception_message),
        "input": (
            attribute("gen_ai.input.messages"),
            event_attribute(_DETAILS, "gen_ai.input.messages"),
            message_events(*(f"gen_ai.{role}.message" for role in ("system", "user", "assistant", "tool"))),
            flattened("gen_ai.prompt."),
            attribute("gen_ai.prompt"),
        ),
        "output": (
            attribute("gen_ai.output.messages"),
            event_attribute(_DETAILS, "gen_ai.output.messages"),
            message_events("gen_ai.choice"),
            flattened("gen_ai.completion."),
            *attributes("gen_ai.completion", "gen_ai.output"),
        ),
        "model": attributes("gen_ai.response.model", "gen_ai.request.model"),
        "input_tokens": attributes("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "output_tokens": attributes("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "cost": (attribute("gen_ai.usage.cost"), (_cost("input") + _cost("output")).cast(pl.String)),
        "decision": (
            one_of(attribute("tracepolicy.approval.decision"), {"approved": "approved", "denied": "denied"}),
            given(_is_decision_event, _decision),
        ),
        "approver": attributes("tracepolicy.approval.approver"),
        "role": attributes("tracepolicy.approval.role"),
        "method": attributes("tracepolicy.approval.method"),
        "signature": attributes("tracepolicy.approval.signature"),
        "args_digest": attributes("tracepolicy.arguments.digest"),
        "url": (
            *(given(_is_client, attribute(key)) for key in ("url.full", "http.url")),
            *(
                given(_is_client & has("http.request.method", "http.method"), attribute(key))
                for key in ("server.address", "net.peer.name", "http.host")
            ),
        ),
    },
)

"""This dialect reads Google's Agent Development Kit, in both of its schema versions."""

import polars as pl

from tracepolicy.events.dialects.base import (
    NAME,
    SCOPE,
    Dialect,
    ToolResult,
    attribute,
    attributes,
    conversation_id,
    given,
    has,
    inside,
)
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.transcripts.turns import pick
from tracepolicy.model.content import Content, canonical, parse
from tracepolicy.model.masks import MASK


def _own(key: str) -> pl.Expr:
    return attribute(f"gcp.vertex.agent.{key}")


# One switch hides both, and a real result is never empty.
_is_hidden = (_own("tool_call_args") == "{}") & (_own("tool_response").fill_null("{}") == "{}")
_error = inside(pl.coalesce(attribute("gen_ai.tool.call.result"), _own("tool_response")), "error")
_is_rejected = _error == "This tool call is rejected."


def _read_result(content: Content) -> ToolResult:
    match content:
        case Content("known", {"result": value, **rest}) if not rest and not isinstance(value, dict):
            return ToolResult(parse(canonical(value)))
    # The kit's guides tell tools to report failure this way, though its spans do not show it.
    return ToolResult(content, failed=pick(content.value, "status") == "error")


GOOGLE_ADK = Dialect(
    name="Google ADK",
    marker=(SCOPE == "gcp.vertex.agent") | has("gcp.vertex.agent.event_id", "gcp.vertex.agent.tool_call_args"),
    base=GENAI,
    capture="set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY "
    "(in the older schema, ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true)",
    read_result=_read_result,
    fields={
        "kind": (
            given(attribute("gen_ai.tool.name") == "(merged tools)", "ignored"),
            given((NAME == "call_llm") & _own("llm_request").is_not_null(), "model"),
        ),
        "conversation": conversation_id("google_adk"),
        "args": (attribute("gen_ai.tool.call.arguments"), given(_is_hidden, MASK), _own("tool_call_args")),
        "result": (attribute("gen_ai.tool.call.result"), given(_is_hidden, MASK), _own("tool_response")),
        "outcome": (given(_error.str.starts_with("This tool call requires confirmation"), "paused"),),
        "blocked_by": (given(_is_rejected, "human"),),
        "decision": (given(_is_rejected, "denied"),),
        "input": (*attributes("gen_ai.input.messages"), given(_own("llm_request") != "{}", _own("llm_request"))),
        "output": (*attributes("gen_ai.output.messages"), given(_own("llm_response") != "{}", _own("llm_response"))),
    },
)

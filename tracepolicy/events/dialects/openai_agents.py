"""This dialect reads the OpenAI Agents SDK under OpenTelemetry's instrumentations.

It is the only framework in which a missing result means a pause.
"""

import polars as pl

from tracepolicy.events.dialects.base import SCOPE, Dialect, ToolResult, attribute, given, has
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.model.content import Content, parse
from tracepolicy.spans.table import STATUS_ERROR

IN_SCOPE = SCOPE.str.contains("openai[_-]agents")


def paused_if_no_result(arguments: str, result: str) -> pl.Expr:
    """Give `paused` for a call with arguments and no result.

    With capture off both are missing, and a pause cannot be told.
    """
    is_quiet = (pl.col("status") != STATUS_ERROR) & (pl.col("dropped") == 0) & ~has("error.type")
    return given(has(arguments) & ~has(result, "langfuse.observation.output") & is_quiet, "paused")


def read_result(content: Content) -> ToolResult:
    """Unwrap an MCP server's answer, which arrives as one content block."""
    match content:
        case Content("known", {"type": "text", "text": str(text), **rest}) if not rest:
            return ToolResult(parse(text))
    return ToolResult(content)


OPENAI_AGENTS = Dialect(
    name="OpenAI Agents",
    marker=IN_SCOPE & ~has("traceloop.span.kind"),
    base=GENAI,
    resumes_with_call=True,
    read_result=read_result,
    fields={
        "outcome": (paused_if_no_result("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),),
        # The older instrumentation's placeholder would hide the real name on an ancestor.
        "agent": (given(attribute("gen_ai.agent.name") == "OpenAI Agent", ""),),
    },
)

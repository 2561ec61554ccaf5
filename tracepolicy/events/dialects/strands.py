"""This dialect reads Strands Agents."""

import re
from collections.abc import Iterator

from tracepolicy.events.approvals.markers import Action, MarkerReader, Pause
from tracepolicy.events.dialects.base import SCOPE, Dialect, ToolResult, attribute, given, has
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.model.content import Content, parse


def _read_result(content: Content) -> ToolResult:
    """Unwrap a result that is a list of one content block, as nearly all are."""
    match content:
        case Content("known", [{"text": str(text)}]):
            return ToolResult(parse(text))
        case Content("known", [{"json": value}]):
            return ToolResult(Content("known", value))
    return ToolResult(content)


def _interrupts(text: str) -> Iterator[Pause]:
    """Yield a pause for each interrupt. Only its id names the call, since the rest is the application's own."""
    for call_id in re.findall(r"'id': 'v1:(?:before_)?tool_call:([^':]+):", text):
        yield Pause(Action(call_id=call_id))


STRANDS = Dialect(
    name="Strands",
    marker=SCOPE.str.starts_with("strands.") | has("gen_ai.tool.status", "gen_ai.event.start_time"),
    base=GENAI,
    pauses_in_events=True,
    capture="take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN, or list the messages in it",
    read_result=_read_result,
    readers=(MarkerReader("output", ("'v1:before_tool_call:", "'v1:tool_call:"), _interrupts),),
    fields={"outcome": (given(attribute("gen_ai.tool.status") == "error", "failed"),)},
)

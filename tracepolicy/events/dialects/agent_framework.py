"""This dialect reads Microsoft's Agent Framework, which puts approvals in its model calls' messages."""

from collections.abc import Iterator
from typing import Any

from tracepolicy.events.approvals.markers import ApprovalDecision, MarkerReader, Pause
from tracepolicy.events.dialects.base import SCOPE, Dialect, attribute, given
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.transcripts.turns import Turn, action_of, latest_turns, messages_in, text_or_none


def _parts(turns: list[Turn], kind: str) -> list[dict[str, Any]]:
    return [part for turn in turns for part in turn.others if part.get("type") == kind]


def _pauses(text: str) -> Iterator[Pause]:
    asked, _ = latest_turns(messages_in(text, "assistant") or [])
    for part in _parts(asked, "function_approval_request"):
        yield Pause(action_of(part.get("function_call")), text_or_none(part.get("id")))


def _decisions(text: str) -> Iterator[ApprovalDecision]:
    _, answered = latest_turns(messages_in(text, "user") or [])
    for part in _parts(answered, "function_approval_response"):
        if isinstance(part.get("approved"), bool):
            yield ApprovalDecision(action_of(part.get("function_call")), part["approved"], text_or_none(part.get("id")))


AGENT_FRAMEWORK = Dialect(
    name="Agent Framework",
    marker=SCOPE == "agent_framework",
    base=GENAI,
    capture="set ENABLE_SENSITIVE_DATA=true, or pass enable_sensitive_data=True",
    # With capture on, it writes `None` for a call that has no arguments. With capture off it writes nothing.
    fields={"args": (given(attribute("gen_ai.tool.call.arguments") == "None", "{}"),)},
    readers=(
        MarkerReader("output", ("function_approval_request",), _pauses),
        MarkerReader("input", ("function_approval_response",), _decisions),
    ),
)

"""This dialect reads the Vercel AI SDK: its `ai.*` attributes, and the GenAI ones of version 7."""

from collections.abc import Iterator

import polars as pl

from tracepolicy.events.approvals.markers import Action, ApprovalDecision, MarkerReader, Pause
from tracepolicy.events.dialects.base import SCOPE, Dialect, attribute, attributes, conversation_id, given, has
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.transcripts.turns import Turn, latest_turns, messages_in, pick, text_or_none
from tracepolicy.model.conversations import VERCEL_KEYS, vercel_keys

_operation = attribute("ai.operationId")


def _parts(turns: list[Turn], kind: str) -> dict[str | None, dict[str, object]]:
    """Return the turns' parts of one type, by approval id."""
    parts = (part for turn in turns for part in turn.others if str(part.get("type")).replace("-", "_") == kind)
    return {text_or_none(pick(part, "approval_id", "approvalId")): part for part in parts}


def _requests(turns: list[Turn]) -> dict[str | None, Action]:
    calls = {call.call_id: call for turn in turns for call in turn.calls}
    named = {
        key: text_or_none(pick(part, "tool_call_id", "toolCallId"))
        for key, part in _parts(turns, "tool_approval_request").items()
    }
    return {key: calls.get(call_id, Action(call_id=call_id)) for key, call_id in named.items()}


def _pauses(text: str) -> Iterator[Pause]:
    asked, _ = latest_turns(messages_in(text, "assistant") or [])
    return (Pause(action, key) for key, action in _requests(asked).items())


def _decisions(text: str) -> Iterator[ApprovalDecision]:
    asked, answered = latest_turns(messages_in(text, "user") or [])
    requests, finished = _requests(asked), {each.call_id for turn in answered for each in turn.responses}
    for key, part in _parts(answered, "tool_approval_response").items():
        action, approved = requests.get(key), part.get("approved")
        # An approval whose result is here already has been used.
        if action and isinstance(approved, bool) and not (approved and action.call_id in finished):
            yield ApprovalDecision(action, approved, key)


VERCEL = Dialect(
    name="Vercel AI",
    marker=has("ai.operationId", *VERCEL_KEYS) | (SCOPE == "gen_ai"),
    base=GENAI,
    capture="set `recordInputs` and `recordOutputs` to true in the telemetry settings",
    readers=(
        MarkerReader("output", ("tool_approval_request",), _pauses),
        MarkerReader("input", ("tool_approval_response", "tool-approval-response"), _decisions),
    ),
    fields={
        "kind": (
            given(_operation == "ai.toolCall", "call"),
            given(_operation.str.contains(r"\.do(Generate|Stream)$"), "model"),
        ),
        "conversation": conversation_id("vercel"),
        "agent": attributes("ai.telemetry.functionId"),
        "user": attributes(*vercel_keys("userId", "user_id")),
        "tenant": attributes(*vercel_keys("tenantId", "tenant_id")),
        "tool": attributes("ai.toolCall.name"),
        "call_id": attributes("ai.toolCall.id"),
        "args": attributes("ai.toolCall.args", "ai.toolCall.input"),
        "result": attributes("ai.toolCall.result", "ai.toolCall.output"),
        "input": attributes("ai.prompt.messages", "ai.prompt"),
        "output": (
            given(
                has("ai.response.text", "ai.response.toolCalls"),
                pl.struct(
                    role=pl.lit("assistant"),
                    content=attribute("ai.response.text"),
                    tool_calls=attribute("ai.response.toolCalls"),
                ).struct.json_encode(),
            ),
        ),
        "model": attributes("gen_ai.response.model", "ai.model.id"),
    },
)

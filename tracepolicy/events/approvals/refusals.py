"""These functions recognise the texts that a model is given in place of a result when a call was refused.

Only what follows the assistant's last turn is new. An older decision was used, or refused its call, long ago.
"""

import re
from collections.abc import Iterator
from typing import Any

from tracepolicy.events.approvals.markers import Action, ApprovalDecision, MarkerReader
from tracepolicy.events.transcripts.turns import latest_turns, messages_in, pick
from tracepolicy.model.content import parse, strings_in

# What each framework tells the model in place of a refused call's result.
_REFUSAL_TEXTS = (
    "Tool execution was not approved",  # OpenAI Agents
    "User rejected the tool call",  # LangChain
    "Error: Tool call invocation was rejected by user",  # Agent Framework
    "The tool call was denied",  # pydantic-ai
    "execution-denied",  # Vercel AI
)
_DID_NOT_RUN = (
    *("This tool call is rejected", "This tool call requires confirmation"),  # Google ADK
    *("The user doesn't want to proceed with this tool use", "Permission to use "),  # Claude Agent SDK
    "Tool execution denied by policy",  # Gemini CLI
)
_SOMEONE_REFUSED = re.compile(
    r"(?i)\bnot (been )?approved\b"
    r"|\b(user|human|reviewer|operator|approver|approval)\b[^.]{0,20}\b(rejected|denied|declined)\b"
    r"|\b(rejected|denied|declined|cancell?ed) by (the |a )?(user|human|reviewer|operator|approver)\b"
)
_SOMETHING_BLOCKED = re.compile(r"(?i)\b(denied|blocked|rejected|refused|not (allowed|permitted|approved))\b")
_LONGEST_REFUSAL = 300  # characters; a longer text is a result that happens to use the words


def reads_as_refusal(result: Any) -> bool:
    """Tell whether an application's own words, given for a call that had paused, say that a person refused it."""
    text = " ".join(strings_in(result))
    return len(text) <= _LONGEST_REFUSAL and _SOMEONE_REFUSED.search(text) is not None


def reads_as_block(result: str) -> bool:
    """Tell whether the result of a call that a control denied is only that control's notice.

    This is looser than `reads_as_refusal`, since the denial is already on record.
    """
    return len(result) <= _LONGEST_REFUSAL and _SOMETHING_BLOCKED.search(result) is not None


def is_refusal(response: Any) -> bool:
    """Tell whether what a model was told in place of a result says that the call did not run."""
    response = parse(response).value if isinstance(response, str) else response
    said = strings_in(response)
    is_frameworks = any(text.startswith((*_REFUSAL_TEXTS, *_DID_NOT_RUN)) for text in said[:2])
    return is_frameworks or pick(response, "denied") is True or reads_as_refusal(response)


def new_responses(text: str) -> Iterator[tuple[Action, Any]]:
    """Yield each tool result that the model has not seen before, with the call that it answers."""
    asked, answered = latest_turns(messages_in(text, "user") or [])
    calls = {call.call_id: call for turn in asked for call in turn.calls}
    for turn in answered:
        for response in turn.responses:
            yield calls.get(response.call_id, Action(call_id=response.call_id)), response.content


def _refusals(text: str) -> Iterator[ApprovalDecision]:
    for action, response in new_responses(text):
        said = pick(response, "type") or response
        if isinstance(said, str) and said.startswith(_REFUSAL_TEXTS):
            yield ApprovalDecision(action, approved=False)


REFUSALS = MarkerReader("input", _REFUSAL_TEXTS, _refusals)

"""This module finds the tools that a model's provider ran itself, such as web search, in the model's output."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from tracepolicy.events.approvals.markers import Action
from tracepolicy.events.transcripts.turns import ToolResponse, action_of, as_arguments, pick, text_or_none

# OpenAI's Responses API: one item holds the call and its outcome.
_ITEMS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
_ITEM_ARGUMENTS = ("queries", "code", "revised_prompt")
# The GenAI conventions' part, and Anthropic's two.
_CALLS = ("server_tool_call", "server_tool_use", "mcp_tool_use")
_FLAGS = ("providerExecuted", "builtin")  # Vercel's and pydantic-ai's, on an ordinary part
_CODE, _CODE_RESULT = ("executable_code", "executableCode"), ("code_execution_result", "codeExecutionResult")  # Gemini
_CONTAINERS = ("output", "messages", "choices", "candidates", "generations", "message", "kwargs", "content", "parts")

# An output that contains none of these has no hosted call.
PREFILTER = (*_ITEMS, *_CALLS, *_FLAGS, *_CODE)


def hosted_calls(output: Any) -> list[tuple[Action, ToolResponse | None]]:
    """Return each hosted call in a decoded output, with its result if the output has that."""
    calls: list[tuple[Action, ToolResponse | None]] = []
    unanswered: dict[str | None, deque[int]] = defaultdict(deque)  # the places in `calls`, by call id
    for part in _parts(output):
        kind = str(part.get("type"))
        is_flagged = pick(part, *_FLAGS) is True
        if kind in _ITEMS:
            calls.append(_item(part, kind))
        elif kind in _CALLS or (is_flagged and kind in ("tool_call", "tool-call")):
            unanswered[(action := _action(part)).call_id].append(len(calls))
            calls.append((action, None))
        elif code := pick(part, *_CODE):
            unanswered[None].append(len(calls))
            calls.append((Action("code_execution", None, as_arguments(code)), None))
        elif (response := _response(part, kind)) and unanswered[response.call_id]:
            at = unanswered[response.call_id].popleft()
            calls[at] = calls[at][0], response
    return [each for each in calls if each[0].tool]


def _parts(output: Any) -> Iterator[dict[str, Any]]:
    """Yield an output's parts in order.

    Arguments and results are never entered, so nothing in them can pass for a call.
    """
    pending = [output]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(reversed(value))
        elif isinstance(value, dict):
            if "role" in value or value.get("type") in (None, "ai", "message", "constructor", "ChatGeneration"):
                pending.append(pick(value, *_CONTAINERS))
            yield value


def _action(part: dict[str, Any]) -> Action:
    action, details = action_of(part), part.get("server_tool_call")
    if not isinstance(details, dict):
        return action
    args = pick(details, "arguments", "input") or {key: item for key, item in details.items() if key != "type"}
    return Action(action.tool or text_or_none(details.get("type")), action.call_id, as_arguments(args))


def _item(item: dict[str, Any], kind: str) -> tuple[Action, ToolResponse]:
    call_id = text_or_none(item.get("id"))
    args = pick(item, "arguments", "action") or {key: item[key] for key in _ITEM_ARGUMENTS if key in item} or None
    action = Action(text_or_none(item.get("name")) or kind.removesuffix("_call"), call_id, as_arguments(args))
    failed = item.get("status") == "failed" or bool(item.get("error"))
    return action, ToolResponse(call_id, pick(item, "output", "outputs", "results"), failed=failed)


def _response(part: dict[str, Any], kind: str) -> ToolResponse | None:
    if result := pick(part, *_CODE_RESULT):
        return ToolResponse(None, result, failed=pick(result, "outcome") not in (None, "OUTCOME_OK"))
    if not kind.endswith(("tool_result", "tool-result", "tool_call_response")):
        return None
    content = pick(part, "server_tool_call_response", "response", "result", "output", "content")
    failed = part.get("is_error") is True or str(pick(content, "type")).endswith("_error")
    return ToolResponse(text_or_none(pick(part, "tool_use_id", "toolCallId", "id")), content, failed=failed)

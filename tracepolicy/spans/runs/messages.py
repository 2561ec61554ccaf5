"""This module reads one message, or one item of OpenAI's Responses API, in any provider's shape."""

from collections.abc import Callable
from typing import Any

from tracepolicy.spans.formats.loose import Json, as_list, first
from tracepolicy.spans.runs import codex_tools
from tracepolicy.spans.runs.run import CallResult, Run, failure
from tracepolicy.spans.runs.user_text import tell_user_text
from tracepolicy.spans.runs.values import (
    call_keys,
    decoded,
    looks_like_tool_use,
    object_at,
    text_of,
    unknown_tool_use,
)

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolresult", "ipython", "observation"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_CALL_PARTS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "toolCall", "function_call")
_RESULT_PARTS = ("tool_result", "tool-result", "tool_call_response")
_CALL_ID = ("tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "call_id")
_CALL_LISTS = ("tool_calls", "toolCalls", "function_call")
# The Responses API: calls whose output is another item, and calls that the provider runs and reports in one item.
_CALL_ITEMS = ("function", "custom_tool", "local_shell", "shell", "apply_patch", "computer", "tool_search")
_HOSTED_ITEMS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_OTHER_ITEMS = ("reasoning", "mcp_list_tools", "mcp_approval_request", "additional_tools", "compaction")

# Given a result's part and what was read from it, this may say more about how the call ended.
Refine = Callable[[Json, CallResult], CallResult]


def unwrapped(message: Json) -> Json:
    """Return a message without the wrapper that LangChain saves it in."""
    if "lc" in message and (fields := object_at(message, "kwargs")):
        name = "".join(map(str, as_list(message.get("id"))[-1:]))
        return {"role": name.removesuffix("Chunk").removesuffix("Message")} | fields
    if "content" in (fields := object_at(message, "data")):
        return {"type": message.get("type")} | fields
    return message


def role_of(message: Json) -> str | None:
    """Return `user`, `assistant`, `tool` or `system`, or None for what is no message or item that we know."""
    kind = str(message.get("type"))
    if kind.endswith("_call") and kind.removesuffix("_call") in (*_CALL_ITEMS, *_HOSTED_ITEMS):
        return "assistant"
    if kind.endswith("_output") and kind.removesuffix("_output").removesuffix("_call") in _CALL_ITEMS:
        return "tool"
    has_content = any(key in message for key in ("content", "parts", *_CALL_LISTS))
    return _ROLES.get(str(message.get("role") or kind).lower()) if has_content else None


def read_message(run: Run, message: Json, time: int, key: str | None = None) -> None:
    """Report a message to a run. `key` names the reply, if the message is a whole one."""
    kind, role = str(message.get("type")), role_of(message)
    if role is None:
        if kind not in _OTHER_ITEMS and (
            looks_like_tool_use(message) or looks_like_tool_use({"type": _label(message)})
        ):
            raise unknown_tool_use(_label(message))
    elif role == "assistant" and kind.endswith("_call"):
        run.reply(time)
        _read_call_item(run, message, kind.removesuffix("_call"), time)
    elif role == "tool" and kind.endswith("_output"):
        call_id = first(message, "call_id", "id")
        run.answer(call_id, codex_tools.result_of(run.tool_of(call_id), first(message, "output", "tools")), time)
    elif role == "assistant":
        run.reply(time, None if kind == "message" and "stop_reason" not in message else key)
        read_reply(run, message, time)
    elif role == "tool" and not any(map(_result_in, parts_of(message))):
        _read_result(run, message | {"id": None}, time)
    else:
        read_input(run, message, time, is_users=role == "user")


def answered_ids(message: Json) -> set[str]:
    """Return the ids of the calls whose results a message holds."""
    results = [message] if role_of(message) == "tool" else []
    results += map(_result_in, parts_of(message))
    return {str(found) for result in results if (found := first(result, *_CALL_ID))}


def _label(message: Json) -> Any:
    return first(message, "type", "role") or "an entry"


def parts_of(message: Json) -> list[Json]:
    parts = as_list(first(message, "content", "parts"))
    return [part if isinstance(part, dict) else {"text": str(part)} for part in parts]


def read_input(run: Run, message: Json, time: int, *, is_users: bool, refine: Refine | None = None) -> None:
    """Report the results and texts of a message to the model."""
    for part in parts_of(message):
        if result := _result_in(part):
            _read_result(run, result, time, refine)
        elif (text := _text_in(part)) and is_users:
            tell_user_text(run, text, time)
        elif text:
            run.tell("system", text, time)


def read_reply(run: Run, message: Json, time: int) -> None:
    """Add the texts, calls and usage of a model's message to the run's latest reply."""
    extra = object_at(message, "additional_kwargs")
    listed = next((calls for holder in (message, extra) for key in _CALL_LISTS if (calls := holder.get(key))), None)
    calls = as_list(decoded(listed))
    ids = {str(first(call, *_CALL_ID, "id")) for call in calls}
    for part in parts_of(message):
        if (
            call := part
            if part.get("type") in _CALL_PARTS
            else _wrapped(part, "functionCall", "function_call", "toolUse")
        ):
            if str(first(call, *_CALL_ID, "id")) not in ids:  # LangChain has each call in both places
                _read_call(run, call, time)
        elif result := _result_in(part):  # of a tool that the provider ran
            _read_result(run, result, time)
        else:
            run.say(_text_in(part), time)
    for call in calls:
        _read_call(run, call, time)
    if not calls and (unread := [key for key in call_keys(message) if key not in _CALL_LISTS]):
        raise unknown_tool_use(unread[0])
    if usage := object_at(message, "usage", "usage_metadata"):
        # Anthropic's count leaves out what was read from the cache or written to it. The conventions' includes both.
        fresh = first(usage, "input_tokens", "prompt_tokens")
        cached = sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        total = fresh + cached if isinstance(fresh, int) and "input_tokens" in usage else fresh
        run.count(total, first(usage, "output_tokens", "completion_tokens"), repeats=True)


def _wrapped(part: Json, *keys: str) -> Json:
    """Return what Gemini or Bedrock put under a key that names the kind of a part."""
    return {} if part.get("type") else object_at(part, *keys)


def _result_in(part: Json) -> Json:
    is_result = str(part.get("type")).endswith(_RESULT_PARTS)
    return part if is_result else _wrapped(part, "functionResponse", "function_response", "toolResult")


def _text_in(part: Json) -> str:
    """Return a part's text, which is empty for a picture or a thought. Raises if it may be a call."""
    if part.get("type") in (None, "text", "input_text", "output_text"):
        text = first(part, "text", "content")
        if isinstance(text, str):
            return "" if part.get("thought") else text
    if looks_like_tool_use(part, 1) or first(part, "executableCode", "executable_code"):
        raise unknown_tool_use(part.get("type") or next(iter(part)))
    return ""


def _read_call(run: Run, call: Json, time: int) -> None:
    function = object_at(call, "function", "custom") or call
    args = first(function, "arguments", "args", "input", "parameters")
    if "custom" in call and isinstance(args, str):
        args = {"input": args}
    tool = first(function, "name", "toolName", "tool_name", "function")
    # Gemini leaves out the arguments of a call that has none, and some models send an empty text.
    is_empty = args == "" or (args is None and "type" not in call and function is call)
    run.ask(tool, first(call, *_CALL_ID, "id"), {} if is_empty else args, time)


def _read_result(run: Run, part: Json, time: int, refine: Refine | None = None) -> None:
    content = first(part, "content", "response", "result", "output")
    text = text_of(content)
    kind = str(content.get("type")) if isinstance(content, dict) else ""
    is_flagged = first(part, "is_error", "isError", "error") or part.get("status") == "error"
    result = CallResult(text, failure(text) if is_flagged or kind.endswith("_error") or kind[:6] == "error-" else None)
    tool = first(part, "name", "toolName", "tool_name") or object_at(part, "tool_call").get("function")
    for call_id in as_list(first(part, *_CALL_ID, "tool_call_ids", "id")) or [None]:
        run.answer(call_id, refine(part, result) if refine else result, time, tool if isinstance(tool, str) else None)


def _read_call_item(run: Run, item: Json, kind: str, time: int) -> None:
    tool, call_id = item.get("name") or kind, first(item, "call_id", "id")
    if kind in ("function", "custom_tool"):
        tool = item["name"]
    if str(namespace := item.get("namespace")).startswith("mcp__") and not tool.startswith("mcp__"):
        tool = f"{str(namespace).rstrip('_')}__{tool}"
    args = first(item, "arguments", "action", "operation")
    if kind == "custom_tool":
        args = {"input": item["input"]}
    elif kind == "shell":
        args = {"command": "\n".join(item["action"]["commands"])}
    elif kind == "apply_patch":
        args = {"input": item["operation"].get("diff", ""), "paths": [item["operation"]["path"]]}
    elif args is None:
        args = {key: item[key] for key in ("queries", "code", "revised_prompt", "actions") if key in item} or None
    run.ask(
        tool, call_id, args if kind == "apply_patch" else codex_tools.arguments(tool, {} if args == "" else args), time
    )
    if kind in _HOSTED_ITEMS:
        output = first(item, "output", "outputs", "results")
        error = failure(text_of(item.get("error"))) if item.get("error") or item.get("status") == "failed" else None
        run.answer(call_id, CallResult(None if output is None else text_of(output), error), time, tool)

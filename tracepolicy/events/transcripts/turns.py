"""This module reads a model's input or output as turns, whichever provider's or framework's shape it has."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracepolicy.events.approvals.markers import Action
from tracepolicy.model.content import OMITTED, Content, canonical, parse
from tracepolicy.model.masks import MASKS
from tracepolicy.support.caches import sized_cache

ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage"), "user"),
    **dict.fromkeys(("assistant", "ai", "aimessage", "aimessagechunk", "model", "tool-call", "choice"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessage", "tool-response"), "tool"),
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
}
# This part marks an output of which only the text is on record, so that it proves nothing about tool calls.
CALLS_LEFT_OUT = {"type": "tool_calls_left_out"}
_CONTAINERS = ("messages", "contents", "generations", "choices", "candidates", "replies", "input", "output", "prompt")
_TEXT_TYPES = (None, "text", "input_text", "output_text")
_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call", "function")
_RESPONSE_TYPES = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "function_result")


class ToolResponse(NamedTuple):
    """A tool's result as it was given to the model."""

    call_id: str | None
    content: Any
    tool: str | None = None
    failed: bool = False


@dataclass(slots=True)
class Turn:
    """One message of a transcript, with its parts sorted into texts, tool calls, tool results and others."""

    role: str
    texts: list[str | None] = field(default_factory=list)  # None for a text that was hidden
    calls: list[Action] = field(default_factory=list)
    responses: list[ToolResponse] = field(default_factory=list)
    others: list[dict[str, Any]] = field(default_factory=list)


def pick(value: Any, *keys: str) -> Any:
    """Return the value of the first of these keys that a mapping has a value for."""
    if isinstance(value, dict):
        for key in keys:
            if key in value and value[key] is not None:
                return value[key]
    return None


def says_error(result: Any) -> bool:
    """Tell whether a tool's result has MCP's flag for a failure, in either spelling."""
    return pick(result, "isError", "is_error") is True


def text_or_none(value: Any) -> str | None:
    return None if value is None or isinstance(value, dict | list) else str(value)


def messages_in(text: str, default_role: str, *, latest: bool = False) -> list[dict[str, Any]] | None:
    """Return the messages in a text, for `read_turn`. Return None if it is masked, cut, or of no shape that we know.

    With `latest`, those before the assistant's last may be left out, which spares reading a long history each time.
    """
    content = parse(text)
    if content.state in ("masked", "cut"):
        return None
    found: list[dict[str, Any]] = []
    for item in _backwards(content.value) if latest else ():
        own = list(_messages(item, default_role))
        found += reversed(own)
        if any(role_of(message) == "assistant" for message in own):
            return _with_tool_roles(found[::-1])
    found = list(_messages(content.value, default_role, top=True))
    return _with_tool_roles(found) if found or content.value == [] else None


def _with_tool_roles(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give the role `tool` to each result that has another: the user's with a call's id, or the name of its tool."""
    asked: dict[str, Any] = {}
    tools: set[str | None] | None = None  # those that `asked` calls, once a message needs them
    for at, message in enumerate(messages):
        role = role_of(message)
        if role == "assistant":
            asked, tools = message, None
        elif role == "user" and message.get("tool_call_id"):
            messages[at] = message | {"role": "tool"}
        elif role == "other" and asked:
            tools = {call.tool for call in read_turn(asked).calls} if tools is None else tools
            if str(message["role"]) in tools:
                messages[at] = message | {"role": "tool", "name": message["role"]}
    return messages


def _backwards(value: Any) -> Iterator[Any]:
    """Yield the items of a list, flattened or not, from the last."""
    if isinstance(value, list):
        yield from reversed(value)
    elif isinstance(entries := pick(value, "flattened"), list):
        by_place = defaultdict(list)
        for entry in entries:
            by_place[str(entry.get("key") if isinstance(entry, dict) else None).partition(".")[0]].append(entry)
        for place in sorted(by_place, key=int)[::-1] if _are_places(by_place) else ():
            yield _unflattened(by_place[place])


def _are_places(keys: Collection[str]) -> bool:
    return bool(keys) and all(key.isdecimal() and len(key) < 10 for key in keys)


def _messages(value: Any, role: str, *, top: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the messages in a decoded value, whatever it wraps them in. `role` is for those that name none."""
    if isinstance(value, str):
        if top:
            yield {"role": role, "content": value}
        elif value.startswith('{"') and isinstance(inner := parse(value).value, dict):  # Monocle encodes each message
            yield from _messages(inner, role)
    elif isinstance(value, list):
        for item in value:
            yield from _messages(item, role)
    elif isinstance(value, dict):
        if "flattened" in value:
            yield from _messages(_unflattened(value["flattened"]), role)
        elif "event" in value:
            yield _from_event(value)
        elif "role" in value or value.get("type") in (*_CALL_TYPES, *_RESPONSE_TYPES):
            yield value
        elif isinstance(inner := pick(value, "message", "kwargs", "data"), dict) and not pick(value, *_CONTAINERS):
            yield from _messages(inner, _role_of_class(value.get("id")) or role)
        elif (inner := pick(value, *_CONTAINERS)) is not None:
            yield from _messages(inner, role, top=top and ("prompt" in value or "input" in value))
        elif isinstance(value.get("content"), dict):
            yield from _messages(value["content"], role)
        elif pick(value, "content", "parts", "tool_calls") is not None:
            yield {"role": value.get("type", role), **value}
        elif "toolName" in value and "toolCallId" in value:  # Vercel's list of calls, with no message around it
            yield {"role": role, "tool_calls": [value]}
        elif "tool.name" in value:  # any-agent
            yield {"role": role, "tool_calls": [{"name": value["tool.name"], "args": value.get("tool.args")}]}
        elif len(value) == 1:
            yield from _keyed_by_role(*next(iter(value.items())))


def _role_of_class(path: Any) -> str | None:
    """Return the role of a message that LangChain.js serialized, which only the name of its class tells."""
    name = path[-1] if isinstance(path, list) and path else None
    return {"SystemMessage": "system", "AIMessage": "assistant", "ToolMessage": "tool"}.get(str(name))


def _keyed_by_role(key: str, content: Any) -> Iterator[dict[str, Any]]:
    """Read Monocle's `{"user": "..."}`. It leaves a tool's result as a user turn with no text."""
    if key == "tools" and isinstance(content, list) and all(pick(call, "tool_name") for call in content):
        yield {"role": "assistant", "tool_calls": content}
    elif key in ROLES and not isinstance(content, dict | list):
        yield {"role": "tool" if content is None and key == "user" else key, "content": content}


def _unflattened(entries: Any) -> Any:
    """Turn entries such as `0.message.role = user` back into lists and mappings."""
    entries = [each if isinstance(each, dict) else {} for each in entries] if isinstance(entries, list) else []
    shape = _shape_of(tuple([str(each.get("key")) for each in entries]))
    return _filled(shape, [each.get("value") for each in entries])


@sized_cache(megabytes=2)
def _shape_of(keys: tuple[str, ...]) -> Any:
    """Return the lists and mappings that some keys spell, with each key's position in place of its value."""
    root: dict[str, Any] = {}
    for position, key in enumerate(keys):
        *steps, last = key.split(".")
        node = root
        for step in steps:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node[last] = position
    return _with_lists(root)


def _filled(shape: Any, values: list[Any]) -> Any:
    if type(shape) is list:
        return [values[each] if type(each) is int else _filled(each, values) for each in shape]
    return {key: values[each] if type(each) is int else _filled(each, values) for key, each in shape.items()}


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if _are_places(value):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}


def _from_event(event: dict[str, Any]) -> dict[str, Any]:
    """Return the message of an event such as `gen_ai.user.message`, whose content is in its attributes or its body."""
    body = parse(text_or_none(event.get("body"))).value
    fields = event | body if isinstance(body, dict) else event
    content = pick(fields, "content", "message")
    decoded = parse(content).value if isinstance(content, str) else content
    if isinstance(decoded, dict) and "message" in fields:
        fields, content = fields | decoded, decoded.get("content")
    elif isinstance(decoded, list) and all(isinstance(part, dict) for part in decoded):
        content = decoded
    return fields | {"role": [*str(event["event"]).split("."), ""][1], "content": content}


def role_of(message: dict[str, Any]) -> str:
    """Return `user`, `assistant`, `tool`, `system` or `other`."""
    if "role" not in message:  # the Responses API lists calls and their outputs beside the messages
        return "assistant" if message.get("type") in _CALL_TYPES else "tool"
    return ROLES.get(str(message["role"]).lower(), "other")


def read_turn(message: dict[str, Any]) -> Turn:
    """Sort one message's parts."""
    turn = Turn(role_of(message))
    content = pick(message, "parts", "content", "contents", "blocks") if "role" in message else message
    if turn.role == "tool" and (isinstance(content, str) or (message.get("tool_call_id") and _is_plain(content))):
        turn.responses.append(_response(message, content))
    elif content is None and turn.role == "user":
        turn.texts.append(None)
    elif content is not None:
        for part in content if isinstance(content, list) else [content]:
            _add_part(turn, part)
        if turn.role == "tool" and turn.texts and not turn.responses:
            turn.responses.append(_response(message, "\n".join(filter(None, turn.texts)) or None))
    if not turn.calls:
        calls = message.get("tool_calls") or [message.get("function_call")]  # the second is OpenAI's older form
        calls = parse(calls).value if isinstance(calls, str) else calls
        turn.calls += [action_of(call) for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    return turn


def _is_plain(content: Any) -> bool:
    return not isinstance(content, list) or all(pick(part, "type") == "text" for part in content)


def _response(holder: Any, content: Any) -> ToolResponse:
    call_id = pick(holder, "toolCallId", "tool_call_id", "tool_use_id", "toolUseId", "call_id", "id", "ref")
    failed = pick(holder, "is_error", "isError") is True or pick(holder, "status") == "error"
    return ToolResponse(text_or_none(call_id), content, text_or_none(pick(holder, "name", "toolName")), failed)


def _add_part(turn: Turn, part: Any) -> None:
    part = pick(part, "message_content") or part
    if not isinstance(part, dict):
        part = {"text": part}
    kind = part.get("type")
    call = pick(part, "toolUse", "function_call", "functionCall", "toolRequest", "tool_call") if kind is None else None
    response = pick(part, "toolResult", "function_response", "functionResponse", "toolResponse")
    if call or kind in _CALL_TYPES:
        turn.calls.append(action_of(call or part))
    elif response or kind in _RESPONSE_TYPES:
        part = response or part
        turn.responses.append(_response(part, pick(part, "response", "result", "output", "content")))
    elif isinstance(result := part.get("tool_call_result"), dict):  # Haystack's, which quotes the call as `origin`
        origin = action_of(result.get("origin"))
        turn.responses.append(
            ToolResponse(origin.call_id, result.get("result"), origin.tool, result.get("error") is True)
        )
    elif pick(part.get("metadata"), "purpose") in ("context", "output"):  # Genkit adds these to the user's message
        turn.others.append(part)
    elif kind in _TEXT_TYPES and (kind or "text" in part):
        text = text_or_none(pick(part, "content", "text"))
        if (
            turn.role == "assistant"
            and text
            and text.startswith("{'content':")
            and isinstance(whole := parse(text).value, dict)
        ):
            # One instrumentation records Python's repr of the provider's whole message.
            inner = read_turn(whole | {"role": "assistant"})
            turn.texts += inner.texts
            turn.calls += inner.calls
        elif text != "":
            turn.texts.append(None if text in MASKS else text)
    else:
        turn.others.append(part)


def action_of(call: Any) -> Action:
    """Return the tool, id and arguments of a tool call in any provider's shape."""
    call = pick(call, "tool_call") or call
    function = call["function"] if isinstance(pick(call, "function"), dict) else call
    return Action(
        text_or_none(pick(function, "name", "toolName", "tool_name")),
        text_or_none(pick(call, "toolCallId", "tool_call_id", "toolUseId", "call_id", "tool_id", "id", "ref")),
        as_arguments(pick(function, "arguments", "args", "input", "tool_arguments")),
    )


def as_arguments(value: Any) -> Content:
    """Read a value or JSON text as a call's arguments. Anything but an object is unparsed."""
    content = parse(value) if isinstance(value, str) else OMITTED if value is None else Content("known", value)
    if content.state == "known" and not isinstance(content.value, dict):
        return Content("unparsed", content.value if isinstance(content.value, str) else canonical(content.value))
    return OMITTED if content.value == "" else content


def latest_turns(messages: list[dict[str, Any]]) -> tuple[list[Turn], list[Turn]]:
    """Return the assistant's last turns, and the turns that follow them. Older history is not read."""
    start = end = after_the_assistant(messages)
    while start and role_of(messages[start - 1]) == "assistant":
        start -= 1
    return list(map(read_turn, messages[start:end])), list(map(read_turn, messages[end:]))


def after_the_assistant(messages: list[dict[str, Any]]) -> int:
    """Return the position that follows the assistant's last message, or 0."""
    end = len(messages)
    while end and role_of(messages[end - 1]) != "assistant":
        end -= 1
    return end

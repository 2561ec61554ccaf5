"""This module finds the lists of messages in a JSON document, and reads each as a run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tracepolicy.spans.formats.loose import Json, as_list, derived_id, first, nanoseconds
from tracepolicy.spans.runs import codex_tools
from tracepolicy.spans.runs.identity import episode_at, key_of
from tracepolicy.spans.runs.messages import answered_ids, parts_of, read_message, role_of, unwrapped
from tracepolicy.spans.runs.output import RunOutput
from tracepolicy.spans.runs.run import Run
from tracepolicy.spans.runs.values import decoded, dumped, object_at

# Of several lists in one object, the first of these is the run. The others count only for calls that it lacks.
_KEYS = ("messages", "history", "items", "contents", "input", "conversation", "chat_history", "traj", "trajectory")
# Messages inside a span of an unknown format are only a part of what happened.
_SPAN_KEYS = re.compile(r"(?i)(parent_?)?span_?(id|type|kind|data)|spans|observations|run_type|child_runs")
_DEEPEST = 5
_CALL_IN_TEXT = re.compile(r"^\s{0,8}<(tool_call>|function=|function_calls>|execute_(bash|ipython)>)", re.MULTILINE)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and role_of(unwrapped(value)) is not None


def has_reply(entries: Sequence[Any]) -> bool:
    return any(isinstance(entry, dict) and role_of(unwrapped(entry)) == "assistant" for entry in entries)


def find_lists(value: Any, depth: int = 0) -> Iterator[tuple[list[Any], Json]]:
    """Yield each list of messages that has a model's turn, with the object that holds it."""
    if depth > _DEEPEST:
        return
    if isinstance(value, list):
        if has_reply(value):
            yield value, {}
        else:
            for item in value:
                yield from find_lists(item, depth + 1)
    elif isinstance(value, dict) and not any(map(_SPAN_KEYS.fullmatch, value)):
        request = object_at(value, "request", "body") | value
        for key in _KEYS:
            given = decoded(request.get(key))
            if isinstance(given, list) and any(map(is_message, given)) and has_reply(whole := given + _response(value)):
                rest = {name: item for name, item in value.items() if name not in (key, "request", "body")}
                others = [(found, holder or request) for found, holder in find_lists(rest, depth)]
                yield from _without_repeats([(whole, request), *others])
                return
        for item in value.values():
            for found, holder in find_lists(item, depth + 1):
                yield found, holder or value


def _without_repeats(lists: list[tuple[list[Any], Json]]) -> Iterator[tuple[list[Any], Json]]:
    """Yield the first list unless a longer one has all its calls, and each other list that adds a call."""
    if len(lists) == 1:
        yield from lists
        return
    ids = [
        {found for entry in entries if isinstance(entry, dict) for found in answered_ids(unwrapped(entry))}
        for entries, _ in lists
    ]
    seen: set[str] = set()
    for at in sorted(range(len(lists)), key=lambda at: -len(ids[at])):
        if ids[at] - seen or (at == 0 and not ids[at]):
            seen |= ids[at]
            yield lists[at]


def _response(record: Json) -> list[Any]:
    """Return the model's answer, where a log keeps it beside the request."""
    response = object_at(record, "response", "completion", "output") or record
    if response is not record and is_message(response):
        return [response]
    if choices := as_list(first(response, "choices", "candidates")):
        return [object_at(choices[0], "message", "content") | {"usage": response.get("usage")}]
    output = response.get("output")
    return output if isinstance(output, list) and has_reply(output) else []


def named_id(holder: Json) -> Any:
    """Return the id that an object gives its conversation, or None."""
    return first(holder, "conversation_id", "session_id", "thread_id") or object_at(holder, "session").get("id")


def read_list(entries: Sequence[Any], holder: Json, places: Sequence[str], output: RunOutput) -> None:
    """Read a list of messages as one run. `places` says where each message is."""
    key = key_of(entries, output.keys)
    named = named_id(holder)
    is_codex = any(map(_is_codex_call, entries))
    service = "codex" if is_codex else "messages"
    run = Run(output.spans, service, f"{named}\n{key}", str(named or episode_at(places[0], key)))
    requests: dict[Any, Json] = {}
    for number, (entry, place) in enumerate(zip(entries, places, strict=True), 1):
        with output.reading(place, f"message {number}"):
            message = unwrapped(entry)
            if message.get("is_demo"):  # SWE-agent's worked example, which did not happen in this run
                continue
            time = _time(message)
            if message.get("type") == "mcp_approval_request":
                requests[message["id"]] = message
            elif message.get("type") == "mcp_approval_response":
                asked = requests[message["approval_request_id"]]
                run.decide(asked["name"], asked["arguments"], approved=message["approve"] is True, time=time)
            else:
                model = message.get("model") or first(object_at(message, "response_metadata"), "model_name", "model")
                run.model = next((name for name in (model, holder.get("model")) if isinstance(name, str)), None)
                read_message(run, message, time, f"{number} {derived_id(dumped(message), 16)}")
                _refuse_calls_in_text(message)
    if is_codex:  # Codex saves a call when it starts it, so a saved list may end before the output
        run.assume_last_calls_ran()
    run.close()


def _is_codex_call(entry: Any) -> bool:
    return isinstance(entry, dict) and "call_id" in entry and entry.get("name") in codex_tools.TOOLS


def _time(message: Json) -> int:
    with suppress(ValueError, TypeError):  # no provider defines these fields, so they may hold anything
        return nanoseconds(first(message, "timestamp", "created_at"))
    return 0


def _refuse_calls_in_text(message: Json) -> None:
    if role_of(message) == "assistant" and "role" in message and not message.get("tool_calls"):
        texts = (part.get("text") for part in parts_of(message))
        if message.get("action") or any(isinstance(text, str) and _CALL_IN_TEXT.search(text) for text in texts):
            raise ValueError("it writes a tool call as text, and only structured calls are read")

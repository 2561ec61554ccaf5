"""This module drafts the signal that would read a suspect record as a call, from the guess that made it a suspect."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import reduce

from tracepolicy.events.lookalikes import (
    ARGS_FIELDS,
    LAST_WORDS,
    NAME_FIELDS,
    NOT_RUN,
    ORDINARY_NAMESPACES,
    TOOL_FIELDS,
    TOOL_SPAN,
    TOOL_TYPE,
    Role,
    role_of,
    words_in,
)
from tracepolicy.events.transcripts.turns import pick
from tracepolicy.model.content import parse

# What stands before the tool in a span's name, as in `Tool call: refund`.
_BEFORE_TOOL = re.compile(
    r"(?i)((execute|call|invoke|run|running|use)[ _.-]?tool|(tool|function)[ _.-]?(call|use|run|execution|invocation)"
    r"|tools/call|tool)(: ?|[ ./])(?!(call|use|run|execute|execution|invoke|invocation)$)(?=[\w.-]+$)"
)
_AFTER_TOOL = ".tool"


def draft_signal(name: str, attributes: Mapping[str, str], body: str | None = None) -> dict[str, str]:
    """Return the keys of a signal that would read a record like this one as a call."""
    keys: dict[Role, str] = {}
    for key in sorted(attributes):
        if (role := role_of(key)) and (role != "type" or re.search(TOOL_TYPE, attributes[key])):
            keys.setdefault(role, key)
    # What the record says outright comes first, and the guesses fill in the rest.
    ways: list[dict[str, str]] = [{role: _attribute(key) for role, key in keys.items()}]
    spans = [f"{_attribute(keys['type'])} = {_quoted(attributes[keys['type']])}"] if "type" in keys else []
    spans += [f"{_attribute(keys['tool'])} is not null"] if "tool" in keys else []
    if "call" in keys and (field := _first_field(attributes[keys["call"]], NAME_FIELDS)):
        whole, args = _attribute(keys["call"]), _first_field(attributes[keys["call"]], ARGS_FIELDS)
        ways.append({"tool": f"{whole}.{field}"} | ({"args": f"{whole}.{args}"} if args else {}))
        spans.append(f"{whole}.{field} is not null")
    elif field := _first_field(body, TOOL_FIELDS):
        pattern = _quoted(f'"{field}": ?"([^"]+)"')
        ways.append({"tool": f"regexp_extract(body, {pattern}, 1)"})
        spans.append(f"regexp_matches(body, {pattern})")
    elif before := _BEFORE_TOOL.match(name):
        ways.append({"tool": f"substring(name, {before.end() + 1})"})
        spans.append(f"name like {_quoted(before[0] + '%')}")
    elif name.endswith(_AFTER_TOOL):
        ways.append({"tool": f"left(name, -{len(_AFTER_TOOL)})"})
        spans.append(f"name like {_quoted('%' + _AFTER_TOOL)}")
    # A span that says it is a tool may keep the rest under plain names, such as `acme.name` and `acme.input`.
    plain = [key for key in sorted(attributes, key=lambda key: (len(key), key)) if _is_unclaimed(key)]
    fallbacks: dict[Role, set[str]] = {
        "tool": {"name"},
        "args": {*LAST_WORDS["args"], "payload"},
        "result": LAST_WORDS["result"],
    }
    ways.append(
        {role: _attribute(found) for role, ends in fallbacks.items() if (found := _first_ending_in(plain, ends))}
    )
    given = dict(ChainMap(*ways))
    if "tool" not in given and words_in(keys.get("call_id", ""))[-2:] == ["tool", "id"]:
        given["tool"] = given.pop("call_id")
    if not spans and (marker := re.match(TOOL_SPAN, name)):
        spans.append(f"name like {_quoted(marker[0] + '%')}")
    spans += [f"{given[role]} is not null" for role in ("args", "result") if role in keys]
    fields: Iterable[Role] = ("tool", "args", "result", "call_id")
    span = spans[0] if spans else f"name = {_quoted(name)}"
    return {"as": "call", "span": span} | {role: given[role] for role in fields if role in given}


def _first_field(text: str | None, fields: Iterable[str]) -> str | None:
    """Return the first of these dotted names that has a value in a JSON text."""
    value = parse(text).value
    return next((field for field in fields if reduce(pick, field.split("."), value) is not None), None)


def _is_unclaimed(key: str) -> bool:
    words = words_in(key)
    others = {"metadata", "agent", "model", "service", "workflow", "operation", "event", "provider", "trace", "session"}
    return bool(words) and words[0] not in ORDINARY_NAMESPACES and not (NOT_RUN | others).intersection(words[-3:-1])


def _first_ending_in(keys: Iterable[str], ends: set[str]) -> str | None:
    for key in keys:
        words = words_in(key)
        if (words[-2] if words[-1] == "value" and len(words) > 1 else words[-1]) in ends:
            return key
    return None


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _attribute(key: str) -> str:
    return f"attributes[{_quoted(key)}]"

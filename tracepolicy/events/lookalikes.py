"""This module tells, from the names of a record's attributes, whether it looks like tool use in a shape we do not know.

Frameworks name things in much the same way: `acme.span.type = tool`, `acme.tool.name`, `toolArguments`. The same guess
that makes a record a suspect also drafts the signal that would read it.
"""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Literal

from tracepolicy.model import challenges
from tracepolicy.model.content import parse
from tracepolicy.support.caches import sized_cache

Role = Literal["type", "tool", "args", "result", "call_id", "call"]  # a `call` is one whole, as a JSON object

# A value of a `type` attribute, and a span's name, that say that a tool ran. Polars and Python read both alike.
TOOL_TYPE = (
    r'(?i)^"?(\w+[.:-])*(\w+_)?(tool|(tool|function)[ ._:-]?(call|use|run|execution|invocation|invoke)'
    r'|(call|execute|invoke|run)[ ._:-]?tool)"?$'
)
TOOL_SPAN = (
    r"(?i)^((execute|call|invoke|run|running|use)[ _.-]?tool\b|tool[ _.-]?(call|use|run|execution|invocation)\b"
    r"|tool(: ?|[ ./])\w|tools/call\b|function[ _.-]?call\b"
    r"|\w*tool_?(executor|runner|invoker)[ .:]+(run|execute|invoke|call))|\w\.tool$"
)
# The name of a span that makes a tool ready, and does not run it.
SETUP_SPAN = r"(?i)^(register|define|load|init|initiali[sz]e|discover)[ _.-]?tools?\b"
# What stands before the tool in a span's name, as in `Tool call: refund`.
_BEFORE_TOOL = re.compile(
    r"(?i)((execute|call|invoke|run|running|use)[ _.-]?tool|(tool|function)[ _.-]?(call|use|run|execution|invocation)"
    r"|tools/call|tool)(: ?|[ ./])(?!(call|use|run|execute|execution|invoke|invocation)$)(?=[\w.-]+$)"
)
_AFTER_TOOL = ".tool"
# The fields of a JSON object that records a call. A log's body may have a `name` for any reason.
TOOL_FIELDS = ("tool", "tool_name", "toolName")
NAME_FIELDS = (*TOOL_FIELDS, "name", "function.name")
ARGS_FIELDS = ("arguments", "args", "input", "parameters", "params", "tool_args", "tool_input", "function.arguments")
# In these namespaces of OpenTelemetry's conventions, a tool or a function is not an agent's.
_ORDINARY = {
    *("code", "faas", "db", "http", "url", "rpc", "messaging", "network", "net", "server", "client", "graphql"),
    *("process", "thread", "host", "os", "container", "k8s", "cloud", "telemetry", "exception", "error", "log"),
    *("cicd", "ci", "build", "vcs", "test", "artifact", "browser", "device", "user", "enduser", "sarif"),
}
# A record with one of these is a request to a server or a database.
REQUEST_KEYS = ("http.request.method", "http.method", "db.system", "db.system.name", "rpc.system", "messaging.system")
# These words mark the tools that were offered or asked for, and not one that ran.
_NOT_RUN = {"tools", "definitions", "choice", "available", "message", "messages", "parent", "last"}
_LAST_WORDS: dict[Role, set[str]] = {
    "args": {"arguments", "args", "input", "inputs", "parameters", "params"},
    "result": {"result", "output", "outputs", "response"},
    "call_id": {"id"},
}
# Other words for a tool. Ordinary programs use them too, so they count only right after a word for an agent.
_AGENTS_TOOL = re.compile(r"\b(agent|assistant) (action|function|skill|capability|plugin)(?= \w+$)")
_TYPE_WORDS = {"type", "kind", "subtype", "operation", "op"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def words_in(name: str) -> list[str]:
    """Split a name at dots, underscores and changes of case, into lower-case words."""
    return [word.lower() for word in _WORD.findall(name)]


@sized_cache(megabytes=4)
def role_of(key: str) -> Role | None:
    """Return what an attribute of this name would say about a tool call, if anything."""
    if key == challenges.TOOL:  # the tool that a challenge aims at, which may never have run
        return None
    words = words_in(key)
    if not words or words[0] in _ORDINARY or _NOT_RUN.intersection(words) or re.search(r"\.\d+(\.|$)", key):
        return None
    *before, last = words
    if last in _TYPE_WORDS or words[-2:] == ["operation", "name"]:
        return "type"
    if "metadata" in before:  # an application's own notes, which are copied to every span
        return None
    if last == "tool":
        return "tool"
    if before[-1:] == ["tool"] and last in ("call", "use", "invocation"):
        return "call"
    if last != "id":  # that of a skill names no call
        *before, _ = _AGENTS_TOOL.sub("tool", " ".join(words)).split()
    if "tool" not in before and not {"function", "call"} <= set(before):
        return None
    if last == "name":
        return "tool" if before[-1] in ("tool", "call", "use", "function", "definition", "invocation") else None
    return next((role for role, ends in _LAST_WORDS.items() if last in ends), None)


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
        "args": {*_LAST_WORDS["args"], "payload"},
        "result": _LAST_WORDS["result"],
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
    return next((field for field in fields if reduce(_field, field.split("."), value) is not None), None)


def _field(holder: object, key: str) -> object:
    return holder.get(key) if isinstance(holder, dict) else None


def _is_unclaimed(key: str) -> bool:
    words = words_in(key)
    others = {"metadata", "agent", "model", "service", "workflow", "operation", "event", "provider", "trace", "session"}
    return bool(words) and words[0] not in _ORDINARY and not (_NOT_RUN | others).intersection(words[-3:-1])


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

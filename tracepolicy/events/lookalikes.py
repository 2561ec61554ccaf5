"""This module tells, from the names of a record's attributes, whether it looks like tool use in a shape we do not know.

Frameworks name things in much the same way: `acme.span.type = tool`, `acme.tool.name`, `toolArguments`. The same guess
that makes a record a suspect also drafts the signal that would read it.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal

Role = Literal["type", "tool", "args", "result", "call_id"]

# A value of a `type` attribute, and a span's name, that say that a tool ran. Polars and Python read both alike.
TOOL_TYPE = (
    r'(?i)^"?(\w+[._:-])*?(tool|(tool|function)[ ._:-]?(call|use|run|execution|invocation|invoke)'
    r'|(call|execute|invoke|run)[ ._:-]?tool)"?$'
)
TOOL_SPAN = (
    r"(?i)^((execute|call|invoke|run|running|use)[ _.-]?tool\b|tool[ _.-]?(call|use|run|execution|invocation)\b"
    r"|tool(: ?|[ ./])\w|tools/call\b)|\w\.tool$"
)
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
_TYPE_WORDS = {"type", "kind", "subtype", "operation", "op"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def words_in(name: str) -> list[str]:
    """Split a name at dots, underscores and changes of case, into lower-case words."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=8192)
def role_of(key: str) -> Role | None:
    """Return what an attribute of this name would say about a tool call, if anything."""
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
    if "tool" not in before and not {"function", "call"} <= set(before):
        return None
    if last == "name":
        return "tool" if before[-1] in ("tool", "call", "use", "function", "definition", "invocation") else None
    return next((role for role, ends in _LAST_WORDS.items() if last in ends), None)


def draft_signal(name: str, attributes: Mapping[str, str]) -> dict[str, str]:
    """Return the keys of a signal that would read a record like this one as a call."""
    keys: dict[Role, str] = {}
    for key in sorted(attributes):
        if (role := role_of(key)) and (role != "type" or re.search(TOOL_TYPE, attributes[key])):
            keys.setdefault(role, key)
    # A span that says it is a tool may keep the rest under plain names, such as `acme.name` and `acme.input`.
    plain = [key for key in sorted(attributes, key=lambda key: (len(key), key)) if _is_unclaimed(key)]
    fallbacks: dict[Role, set[str]] = {"tool": {"name"}, "args": _LAST_WORDS["args"], "result": _LAST_WORDS["result"]}
    for role, ends in fallbacks.items():
        if role not in keys and (found := _first_ending_in(plain, ends)):
            keys[role] = found
    if "type" in keys:
        span = f"{_attribute(keys['type'])} = {_quoted(attributes[keys['type']])}"
    elif "tool" in keys:
        span = f"{_attribute(keys['tool'])} is not null"
    else:
        marker = re.search(TOOL_SPAN, name)
        span = (
            f"name like {_quoted(marker[0][:-1] + '%')}" if marker and not marker.start() else f"name = {_quoted(name)}"
        )
    fields: Iterable[Role] = ("tool", "args", "result", "call_id")
    return {"as": "call", "span": span} | {role: _attribute(keys[role]) for role in fields if role in keys}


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

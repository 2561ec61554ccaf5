"""This module tells, from the names of a record's attributes, whether it looks like tool use in a shape we do not know.

Frameworks name things in much the same way: `acme.span.type = tool`, `acme.tool.name`, `toolArguments`.
"""

import re
from typing import Literal

from tracepolicy.model import challenges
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
# The fields of a JSON object that records a call. A log's body may have a `name` for any reason.
TOOL_FIELDS = ("tool", "tool_name", "toolName")
HAS_TOOL_FIELD = f'"({"|".join(TOOL_FIELDS)})":'  # a pattern for JSON text
NAME_FIELDS = (*TOOL_FIELDS, "name", "function.name")
ARGS_FIELDS = ("arguments", "args", "input", "parameters", "params", "tool_args", "tool_input", "function.arguments")
# In these namespaces of OpenTelemetry's conventions, a tool or a function is not an agent's.
ORDINARY_NAMESPACES = {
    *("code", "faas", "db", "http", "url", "rpc", "messaging", "network", "net", "server", "client", "graphql"),
    *("process", "thread", "host", "os", "container", "k8s", "cloud", "telemetry", "exception", "error", "log"),
    *("cicd", "ci", "build", "vcs", "test", "artifact", "browser", "device", "user", "enduser", "sarif"),
}
# A record with one of these is a request to a server or a database.
REQUEST_KEYS = ("http.request.method", "http.method", "db.system", "db.system.name", "rpc.system", "messaging.system")
# These words mark the tools that were offered or asked for, and not one that ran.
NOT_RUN = {"tools", "definitions", "choice", "available", "message", "messages", "parent", "last"}
LAST_WORDS: dict[Role, set[str]] = {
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
    if not words or words[0] in ORDINARY_NAMESPACES or NOT_RUN.intersection(words) or re.search(r"\.\d+(\.|$)", key):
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
    return next((role for role, ends in LAST_WORDS.items() if last in ends), None)

"""What a dialect is: which spans speak it, and where they keep each thing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import polars as pl

from tracepolicy.events.approvals.markers import MarkerReader
from tracepolicy.events.sessions.records import AgentSession, SessionRecord
from tracepolicy.model.content import Content
from tracepolicy.model.conversations import ID_SOURCES

Field = Literal[
    # Of event: call, model, approval, stop or resume. `ignored` keeps a look-alike from being one. A `report` goes
    # to `read_session`, and a `ruling` is a `gen_ai.tool.call.decision`.
    "kind",
    "conversation",
    "agent",
    "user",
    "tenant",
    "scenario",
    "tool",
    "call_id",
    "args",
    "args_digest",  # a key's name, a colon, and a keyed digest of the arguments
    "args_context",  # whatever `read_args` needs beside the arguments
    "result",
    "outcome",  # failed, or paused for approval; otherwise the span's status decides
    "blocked_by",
    "error",
    "input",
    "output",
    "model",
    "input_tokens",
    "output_tokens",
    "cost",
    "decision",  # approved or denied; on a call, that it was refused
    "approver",
    "role",
    "method",
    "signature",
    "url",  # of an HTTP client span
]


class CallContext(NamedTuple):
    tool: str | None
    call_id: str | None
    context: str | None


class ToolResult(NamedTuple):
    content: Content
    failed: bool = False


@dataclass(frozen=True)
class Dialect:
    name: str
    marker: pl.Expr  # true for a record that speaks it
    # For each field, text expressions in order of preference. Those of `base` come after them.
    fields: Mapping[Field, tuple[pl.Expr, ...]] = field(default_factory=dict)
    base: "Dialect | None" = None
    capture: str = ""  # how to make it record content
    read_args: Callable[[Content, CallContext], Content] | None = None
    read_result: Callable[[Content], ToolResult] | None = None
    read_session: Callable[[list[SessionRecord]], AgentSession] | None = None  # one episode's reports, in order
    readers: tuple[MarkerReader, ...] = ()
    resumes_with_call: bool = False  # a run that begins with a tool call had paused before it

    def sources(self, name: Field) -> tuple[pl.Expr, ...]:
        # Our SDK marks a framework's span for a call that it has recorded itself.
        first = (given(has("tracepolicy.duplicate"), "ignored"),) if name == "kind" else ()
        return first + self._own_and_inherited(name)

    def _own_and_inherited(self, name: Field) -> tuple[pl.Expr, ...]:
        return self.fields.get(name, ()) + (self.base._own_and_inherited(name) if self.base else ())


NAME, SCOPE = pl.col("name"), pl.col("instrumentation")
IS_SPAN = pl.col("record") == "span"


def _reference(kind: str, *arguments: str) -> pl.Expr:
    return pl.col("\t".join((kind, *arguments)))


def attribute(key: str) -> pl.Expr:
    return _reference("attribute", key)


def attributes(*keys: str) -> tuple[pl.Expr, ...]:
    return tuple(map(attribute, keys))


def has(*keys: str) -> pl.Expr:
    return pl.any_horizontal(attribute(key).is_not_null() for key in keys)


def parent_attribute(key: str) -> pl.Expr:
    return _reference("parent", key)


def event_attribute(event: str, key: str) -> pl.Expr:
    """From the last span event or log record of this name that has the key."""
    return _reference("event", event, key)


def flattened(prefix: str) -> pl.Expr:
    """Messages that are spread over attributes such as `llm.input_messages.0.message.role`."""
    return _reference("flattened", prefix)


def message_events(*names: str) -> pl.Expr:
    """Messages that are one span event or log record each."""
    return _reference("events", *names)


def inside(text: pl.Expr, path: str) -> pl.Expr:
    """A field of JSON text."""
    return text.str.json_path_match(f"$.{path}")


def unquoted(text: pl.Expr) -> pl.Expr:
    """Text that may have been encoded as a JSON string."""
    return pl.when(text.str.starts_with('"')).then(text.str.json_path_match("$")).otherwise(text)


def conversation_id(dialect: str) -> tuple[pl.Expr, ...]:
    """Return the sources of the `conversation` field that `model/conversations.py` lists for a dialect."""
    return tuple(
        inside(attribute(key), field) if field else unquoted(attribute(key)) if quoted else attribute(key)
        for key, field, quoted in ID_SOURCES[dialect]
    )


def given(condition: pl.Expr, value: str | pl.Expr) -> pl.Expr:
    return pl.when(condition).then(pl.lit(value) if isinstance(value, str) else value)


def one_of(text: pl.Expr, meanings: Mapping[str, str]) -> pl.Expr:
    return text.replace_strict(meanings, default=None, return_dtype=pl.String)

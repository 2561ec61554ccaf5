"""A span record is a span as plain data, which may still be open. The guard judges these."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracepolicy.model.attributes import SCOPE

# The end of a span that is still open: in the year 2096, so that it is before nothing and moves no horizon.
STILL_OPEN = 4 * 10**18

LOCAL_PARENT, REMOTE_PARENT = 0x100, 0x300  # OTLP's span flags
IS_REMOTE = 0x200  # the bit of those which says that the parent is another process's
INTERNAL, SERVER, CLIENT, CONSUMER = 1, 2, 3, 5  # OTLP's span kinds

SpanKey = tuple[str, str]  # trace id and span id, in lower-case hex


class SpanEvent(NamedTuple):
    """Something that a span recorded at one moment, such as an exception."""

    name: str
    time: int
    attributes: Mapping[str, Any]


@dataclass(slots=True)
class SpanRecord:
    """One span, with the fields that OTLP gives it."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start: int
    end: int = STILL_OPEN
    attributes: Mapping[str, Any] = field(default_factory=dict)
    resource: Mapping[str, Any] = field(default_factory=dict)
    scope: str = ""
    kind: int = INTERNAL
    flags: int = LOCAL_PARENT
    error: str | None = None  # the status message, if the status is an error
    events: tuple[SpanEvent, ...] = ()
    dropped: int = 0
    is_ok: bool = False  # its status was set to OK, and not merely left unset

    @property
    def key(self) -> SpanKey:
        return self.trace_id, self.span_id


def waiting_spans(still_open: Collection[SpanRecord]) -> set[str]:
    """Return the ids of the open spans that are neither a call that was let through, nor above one."""
    parents = {record.span_id: record.parent_id for record in still_open}
    for record in still_open:
        span_id = record.span_id if record.scope == SCOPE else None
        while span_id in parents:
            span_id = parents.pop(span_id)
    return set(parents)

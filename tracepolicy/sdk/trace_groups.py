"""A trace group holds the spans of the traces that conversation ids tie together, within a limit on their size."""

import threading
import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from tracepolicy.model import attributes as names
from tracepolicy.model.conversations import conversation_ids
from tracepolicy.model.span_records import LOCAL_PARENT, REMOTE_PARENT, STILL_OPEN, SpanEvent, SpanRecord
from tracepolicy.sdk.span_sizes import size_of, without_large_values

_BYTES_A_NAME = 300  # beside its text
_MOST_WATCHED = 1000
_MOST_PEOPLE = 100
_ROOTS = 100  # so many of the oldest open spans are dropped last, since the others are likely to be under them

AnySpan = SpanRecord | ReadableSpan


def record_of(span: ReadableSpan) -> SpanRecord:
    """Return a span as plain data, as it is at this moment."""
    assert span.context
    return SpanRecord(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
        name=span.name,
        start=span.start_time or 0,
        end=span.end_time or STILL_OPEN,
        attributes=dict(span.attributes or {}),
        resource=span.resource.attributes,
        scope=span.instrumentation_scope.name if span.instrumentation_scope else "",
        kind=span.kind.value + 1,
        flags=REMOTE_PARENT if span.parent and span.parent.is_remote else LOCAL_PARENT,
        error=(span.status.description or "") if span.status.status_code is StatusCode.ERROR else None,
        events=tuple(SpanEvent(each.name, each.timestamp, each.attributes or {}) for each in span.events),
        dropped=span.dropped_attributes + span.dropped_events,
        is_ok=span.status.status_code is StatusCode.OK,
    )


def ids_on(span: AnySpan) -> list[str]:
    holders = [span.attributes, *(event.attributes for event in span.events)]
    return [name for attributes in holders if attributes for name in conversation_ids(attributes)]


def is_open(span: AnySpan) -> bool:
    return not isinstance(span, SpanRecord) or span.end == STILL_OPEN


@dataclass(eq=False)
class TraceGroup:
    """A set of traces that conversation ids tie together. Its spans are kept by trace id and span id, oldest first.

    It holds whole episodes, and may hold more than one: the engine tells them apart, as it does in an audit.
    """

    names: set[str] = field(default_factory=set)  # its trace ids and conversation ids
    spans: dict[str, AnySpan] = field(default_factory=dict)
    ended: dict[str, SpanRecord] = field(default_factory=dict)  # of those, the ones that have ended, in that order
    unended: set[str] = field(default_factory=set)  # the keys of the others
    sizes: dict[str, int] = field(default_factory=dict)
    open_spans: dict[str, ReadableSpan] = field(default_factory=dict)  # other libraries', which may gain attributes
    masked: set[str] = field(default_factory=set)  # the spans that have lost their large values
    # For a user's and a tenant's attribute, the hashes of the values. It is None once they are too many to tell apart.
    people: dict[str, set[int]] | None = field(default_factory=dict)
    size: int = 0  # of its spans and names
    last_active: int = 0
    has_own_spans: bool = False
    missing_until: int | None = None  # spans that ended by then may have been dropped to bound memory
    deciding: threading.Lock = field(default_factory=threading.Lock)
    kept: dict[object, Any] = field(default_factory=dict)  # what a guard keeps between its decisions
    kept_sizes: dict[object, int] = field(default_factory=dict)
    sent: dict[str, set[str]] = field(default_factory=dict)  # the spans that each sidecar has been given, by its URL

    def add_name(self, name: str) -> None:
        self.names.add(name)
        self.size += _BYTES_A_NAME + len(name)

    def put(self, key: str, span: AnySpan, size: int) -> None:
        """Add a span, or replace it."""
        self.size += size - self.sizes.get(key, 0)
        self.spans[key], self.sizes[key] = span, size
        self.masked.discard(key)
        if self.ended.pop(key, None):
            self.kept, self.kept_sizes = {}, {}
        if isinstance(span, SpanRecord) and span.end != STILL_OPEN:
            self.ended[key] = span
            self.unended.discard(key)
        else:
            self.unended.add(key)
        if isinstance(span, SpanRecord):
            self.open_spans.pop(key, None)
        else:
            self.open_spans[key] = span
        if len(self.open_spans) > _MOST_WATCHED:  # it is kept as it is now, until it ends
            oldest = next(islice(self.open_spans, _ROOTS, None))
            self.put(oldest, record := record_of(self.open_spans[oldest]), size_of(record))
        attributes = span.attributes or {}
        self._add_people({key: {hash(str(attributes[key]))} for key in (names.USER, names.TENANT) if key in attributes})

    def may_name(self, key: str, people: set[int]) -> bool:
        """Tell whether a call in it may be by one of these users or tenants, given by the hashes of their names."""
        own = None if self.people is None else self.people.get(key)
        return own is None or not own.isdisjoint(people)

    def merge(self, other: "TraceGroup") -> None:
        self.spans.update(other.spans)
        self.ended.update(other.ended)
        self.unended |= other.unended
        self.sizes.update(other.sizes)
        self.open_spans.update(other.open_spans)
        self.masked |= other.masked
        self.size += other.size
        self.names |= other.names
        self.has_own_spans |= other.has_own_spans
        self._add_people(other.people)
        self.note_missing(other.missing_until)

    def note_sent(self, url: str, keys: list[str]) -> None:
        self.sent.setdefault(url, set()).update(key for key in keys if key in self.spans)

    def note_missing(self, until: int | None) -> None:
        if until is not None:
            self.missing_until = max(self.missing_until or 0, until)

    def trim(self, most: int, needed: list[str]) -> set[str]:
        """Shrink to well under `most` bytes: mask the large values of the older spans, and then drop the oldest.

        Returns the names that it has given up, which are none of those `needed`.
        """
        target, later = most * 3 // 4, sum(self.sizes.values())
        for key, span in list(self.spans.items()):
            if self.size <= target or later <= most // 4:
                break
            later -= self.sizes[key]
            if key not in self.masked:
                self._mask(key, span)
        roots = [key for key, span in list(self.spans.items()) if is_open(span)][:_ROOTS]
        in_order = [key for key in list(self.spans) if key not in roots] + roots
        dropped = self._drop_unused_names(needed)
        for key in in_order:
            if self.size > target:
                self._drop(key)
        self.kept, self.kept_sizes = {}, {}
        return dropped | self._drop_unused_names(needed)

    def _mask(self, key: str, span: AnySpan) -> None:
        record = span if isinstance(span, SpanRecord) else record_of(span)
        if (size := size_of(masked := without_large_values(record))) < size_of(record):
            self.put(key, masked, size)
            self.masked.add(key)

    def _drop(self, key: str) -> None:
        span = self.spans.pop(key)
        self.size -= self.sizes.pop(key)
        self.open_spans.pop(key, None)
        self.ended.pop(key, None)
        for keys in (self.masked, self.unended, *self.sent.values()):
            keys.discard(key)
        self.note_missing(span.end if isinstance(span, SpanRecord) and not is_open(span) else time.time_ns())

    def _drop_unused_names(self, needed: list[str]) -> set[str]:
        used = {name for key, span in list(self.spans.items()) for name in (key[:32], *ids_on(span))}
        unused = self.names - used - set(needed)
        self.names -= unused
        self.size -= sum(_BYTES_A_NAME + len(name) for name in unused)
        return unused

    def _add_people(self, more: dict[str, set[int]] | None) -> None:
        if self.people is None or more is None:
            self.people = None
            return
        for key, values in more.items():
            self.people[key] = self.people.get(key, set()) | values
        if any(len(values) > _MOST_PEOPLE for values in self.people.values()):
            self.people = None

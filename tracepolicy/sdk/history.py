"""The guard's history holds the spans that this process has made. Nothing is kept until a guard exists.

The SDK's own spans are here as whole records, whatever the sampler, the attribute limits or `capture_content` leave of
them for export. Other libraries' spans are here as the tracer provider made them.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from tracepolicy.model import attributes as names
from tracepolicy.model.conversations import conversation_ids
from tracepolicy.model.span_records import LOCAL_PARENT, REMOTE_PARENT, STILL_OPEN, SpanEvent, SpanRecord

MOST_BYTES = 256 << 20
_BYTES_A_SPAN = 1500  # beside its texts
_BYTES_A_NAME = 300
_MOST_FORGOTTEN = 1_000_000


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
    )


def _ids_on(span: SpanRecord | ReadableSpan) -> list[str]:
    holders = [span.attributes, *(event.attributes for event in span.events)]
    return [name for attributes in holders if attributes for name in conversation_ids(attributes)]


@dataclass(eq=False)
class TraceGroup:
    """A set of traces that conversation ids tie together.

    It holds whole episodes, and may hold more than one: the engine tells them apart, as it does in an audit.
    """

    names: set[str] = field(default_factory=set)  # its trace ids and conversation ids
    spans: dict[str, SpanRecord | ReadableSpan] = field(default_factory=dict)
    open_spans: dict[str, ReadableSpan] = field(default_factory=dict)  # other libraries', which may gain attributes
    people: set[tuple[str, Any]] = field(default_factory=set)  # each user and tenant, after its attribute's name
    size: int = 0
    last_active: int = 0
    has_own_spans: bool = False
    is_partial: bool = False  # earlier spans of it were dropped to bound memory
    deciding: threading.Lock = field(default_factory=threading.Lock)
    kept: dict[object, Any] = field(default_factory=dict)  # what a guard keeps between its decisions


class SpanHistory:
    """A bounded, thread-safe store of spans by group. When it is full, the group that has been idle longest goes."""

    def __init__(self) -> None:
        self.is_kept = False
        self.deciding_across_episodes = threading.Lock()
        self._mutex = threading.RLock()  # re-entrant, since the garbage collector may end a span at any point
        self._last_time = 0
        self.clear()

    def clear(self) -> None:
        with self._mutex:
            self._by_name: dict[str, TraceGroup] = {}
            self._by_age: OrderedDict[TraceGroup, None] = OrderedDict()
            self._forgotten: OrderedDict[int, None] = OrderedDict()
            self._size = 0
            self.lost_until = 0  # the last activity of any episode that was dropped

    def now(self) -> int:
        """Return a time that is never the same twice, so that events sort in the order in which they happened."""
        with self._mutex:
            self._last_time = max(time.time_ns(), self._last_time + 1)
            return self._last_time

    def add(self, trace_id: str, span_id: str, span: SpanRecord | ReadableSpan) -> None:
        """Add a span, or replace it."""
        attributes, size = span.attributes or {}, 0
        if isinstance(span, SpanRecord) and span.end != STILL_OPEN:
            size = _BYTES_A_SPAN + sum(len(value) for value in attributes.values() if isinstance(value, str))
        is_own = isinstance(span, SpanRecord) and span.scope == names.SCOPE
        with self._mutex:
            related = self.related(trace_id, attributes) if is_own else self._tie([trace_id, *_ids_on(span)])
            related.has_own_spans |= is_own
            related.size += size
            self._size += size
            related.spans[trace_id + span_id] = span
            if isinstance(span, SpanRecord):
                related.open_spans.pop(trace_id + span_id, None)
            else:
                related.open_spans[trace_id + span_id] = span
            related.people.update(
                (key, str(attributes[key])) for key in (names.USER, names.TENANT) if key in attributes
            )

    def finish(self, record: SpanRecord, end: int | None = None) -> int:
        """End a record. A decision that starts after the time returned sees it ended."""
        with self._mutex:
            ended = replace(record, end=end or self.now())
            self.add(*ended.key, ended)
            return ended.end

    def related(self, trace_id: str | None, attributes: Mapping[str, Any]) -> TraceGroup:
        """Return the group that a span of this trace with these attributes belongs to."""
        with self._mutex:
            related = self._tie([*([trace_id] if trace_id else []), *conversation_ids(attributes)])
            # A framework may put the conversation's id on a span at any time before that span ends.
            late = {name for span in list(related.open_spans.values()) for name in _ids_on(span)} - related.names
            return self._tie([next(iter(related.names)), *late]) if late else related

    def _tie(self, own: list[str]) -> TraceGroup:
        """Return the one group that has all of these trace ids and conversation ids, merging groups as needed."""
        with self._mutex:
            known = {self._by_name[name] for name in own if name in self._by_name}
            related, *others = sorted(known, key=lambda each: -len(each.spans)) or [TraceGroup()]
            for other in others:
                self._merge(other, related)
            for name in own:
                if name not in related.names:
                    related.names.add(name)
                    related.size += _BYTES_A_NAME
                    self._size += _BYTES_A_NAME
                    related.is_partial |= hash(name) in self._forgotten
                    self._by_name[name] = related
            related.last_active = time.time_ns()
            if own:
                self._by_age[related] = None
                self._by_age.move_to_end(related)
            while self._size > MOST_BYTES and len(self._by_age) > 1:
                self._forget_oldest()
            return related

    def active_since(self, start: int) -> list[TraceGroup]:
        """Return the groups that were active since then.

        Those in which the SDK recorded nothing, such as health checks, are left out.
        """
        with self._mutex:
            return [each for each in self._by_age if each.last_active >= start and each.has_own_spans]

    def records(self, groups: Iterable[TraceGroup]) -> list[SpanRecord]:
        """Return the groups' spans as they are now. A record that has ended never changes."""
        with self._mutex:
            spans = [span for related in groups for span in list(related.spans.values())]
        return [span if isinstance(span, SpanRecord) else record_of(span) for span in spans]

    def _merge(self, other: TraceGroup, into: TraceGroup) -> None:
        into.spans.update(other.spans)
        into.open_spans.update(other.open_spans)
        into.size += other.size
        into.people |= other.people
        into.names |= other.names
        into.has_own_spans |= other.has_own_spans
        into.is_partial |= other.is_partial
        self._by_name.update(dict.fromkeys(other.names, into))
        del self._by_age[other]

    def _forget_oldest(self) -> None:
        related, _ = self._by_age.popitem(last=False)
        self._size -= related.size
        self.lost_until = max(self.lost_until, related.last_active)
        # A trace that a conversation ties together is found again by that conversation's id.
        conversations = related.names - {key[:32] for key in related.spans}
        for name in related.names:
            del self._by_name[name]
        self._forgotten.update(dict.fromkeys(map(hash, conversations or related.names)))
        while len(self._forgotten) > _MOST_FORGOTTEN:
            self._forgotten.popitem(last=False)


HISTORY = SpanHistory()

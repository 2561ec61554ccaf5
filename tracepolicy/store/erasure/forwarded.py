"""This module takes records out of the OTLP requests that wait to be forwarded."""

import itertools
import sqlite3
from collections.abc import Callable, Collection, Iterator
from typing import Any

import polars as pl
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tracepolicy.store import forwards
from tracepolicy.store.forwards import MESSAGES, record_lists

_BYTES_DECODED_AT_ONCE = 4 << 20


def as_rows(database: sqlite3.Connection) -> Iterator[pl.DataFrame]:
    """Yield the queued records as rows of the span table, a few requests at a time."""
    for _, _, rows in _decoded(database):
        yield rows


def erase(database: sqlite3.Connection, goes: Callable[[pl.DataFrame], pl.Series]) -> int:
    """Take out of the queued requests the records whose rows `goes` marks, and return how many."""
    count = 0
    for record, requests, rows in _decoded(database):
        chosen = rows.filter(goes(rows))
        places = set(chosen.select("span_start", pl.when(pl.col("record") == "event").then("position")).iter_rows())
        count += len(chosen)
        serials = itertools.count(1)
        for number, content in requests.items() if places else ():
            request = MESSAGES[record].FromString(content)
            size = request.ByteSize()
            _delete(request, serials, places)
            if request.ByteSize() < size:
                _replace(database, number, request)
    return count


def _delete(request: Any, serials: Iterator[int], places: Collection[tuple[int, int | None]]) -> None:
    """Delete what is at these places. Each is a record's serial number, with an event's position or else None."""
    for records in list(record_lists(request)):
        numbered = list(zip(records, serials, strict=False))
        for at, (each, serial) in reversed(list(enumerate(numbered))):
            events = getattr(each, "events", [])
            for position in reversed(range(len(events))):
                if (serial, position) in places:
                    del events[position]
            if (serial, None) in places:
                del records[at]


def _replace(database: sqlite3.Connection, number: int, request: Any) -> None:
    """Store what is left of a request. A resource or a scope with no records goes, since it may say whose they were."""
    is_spans = isinstance(request, ExportTraceServiceRequest)
    resources = request.resource_spans if is_spans else request.resource_logs
    for at in reversed(range(len(resources))):
        scopes = resources[at].scope_spans if is_spans else resources[at].scope_logs
        for place in reversed(range(len(scopes))):
            if not (scopes[place].spans if is_spans else scopes[place].log_records):
                del scopes[place]
        if not scopes:
            del resources[at]
    if resources:
        forwards.rewrite(database, number, request.SerializeToString())
    else:
        forwards.remove(database, [number])


def _decoded(database: sqlite3.Connection) -> Iterator[tuple[str, dict[int, bytes], pl.DataFrame]]:
    """Yield the queue in parts: the kind of record, some requests by number, and their rows.

    A row's `span_start` is its record's place in the part, from 1. Records that the store refused have rows too.
    """
    from tracepolicy.spans.formats import otlp_proto

    for record, message in MESSAGES.items():
        after = 0
        while requests := forwards.oldest(database, record, _BYTES_DECODED_AT_ONCE, after):
            joined = message.FromString(b"".join(requests.values()))
            for serial, each in enumerate(itertools.chain.from_iterable(record_lists(joined)), 1):
                if record == "log":
                    each.time_unix_nano = serial
                    continue
                each.start_time_unix_nano = each.end_time_unix_nano = serial
                each.trace_id = each.trace_id if any(each.trace_id) else serial.to_bytes(16)
                each.span_id = each.span_id if any(each.span_id) else serial.to_bytes(8)
            yield record, requests, otlp_proto.decode(record, [joined.SerializeToString()], ["the queue"]).rows
            after = max(requests)

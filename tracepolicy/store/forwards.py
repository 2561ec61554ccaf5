"""This module queues the OTLP requests that are still to be forwarded.

They are kept whole, since the span table does not hold everything that a request says.
"""

import itertools
import sqlite3
from collections.abc import Callable, Collection, Iterator
from typing import Any

import polars as pl
import zstandard
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tracepolicy.store.sql import EACH, listed

MESSAGES: dict[str, Any] = {"span": ExportTraceServiceRequest, "log": ExportLogsServiceRequest}
_BYTES_DROPPED_AT_ONCE, _BYTES_DECODED_AT_ONCE = 256 << 10, 4 << 20


def record_lists(request: Any) -> Iterator[Any]:
    """Yield each list of spans, or of log records, in a parsed request."""
    if isinstance(request, ExportTraceServiceRequest):
        yield from (scope.spans for resource in request.resource_spans for scope in resource.scope_spans)
    else:
        yield from (scope.log_records for resource in request.resource_logs for scope in resource.scope_logs)


def add(database: sqlite3.Connection, record: str, request: bytes, now: int) -> None:
    database.execute("INSERT INTO forwards VALUES (NULL, ?, ?, ?)", [record, now, zstandard.compress(request, 1)])


def oldest(database: sqlite3.Connection, record: str, most_bytes: int, after: int = 0) -> dict[int, bytes]:
    """Return the oldest requests by number, up to about `most_bytes` of them, and at least one if any waits."""
    requests: dict[int, bytes] = {}
    query = "SELECT number, request FROM forwards WHERE record = ? AND number > ? ORDER BY number LIMIT 256"
    for number, packed in database.execute(query, [record, after]):
        most_bytes -= zstandard.frame_content_size(packed)
        if requests and most_bytes < 0:
            break
        requests[number] = zstandard.decompress(packed)
    return requests


def remove(database: sqlite3.Connection, numbers: Collection[int]) -> None:
    database.execute(f"DELETE FROM forwards WHERE number IN {EACH}", [listed(numbers)])


def waiting_since(database: sqlite3.Connection) -> int | None:
    row = database.execute("SELECT arrived FROM forwards ORDER BY number LIMIT 1").fetchone()
    return row[0] if row else None


def expire(database: sqlite3.Connection, before: int) -> int:
    """Give up on a few of the oldest requests that arrived before that time, and return how many."""
    query = """
        WITH oldest AS (SELECT number, arrived, length(request) AS size FROM forwards ORDER BY number LIMIT 100),
        placed AS (SELECT number, arrived, sum(size) OVER (ORDER BY number) - size AS bytes_before FROM oldest)
        SELECT number FROM placed WHERE arrived < ? AND bytes_before < ?"""
    remove(database, numbers := [number for (number,) in database.execute(query, [before, _BYTES_DROPPED_AT_ONCE])])
    return len(numbers)


def size(database: sqlite3.Connection) -> int:
    """Return the bytes that the queued requests take."""
    return int(database.execute("SELECT total(length(request)) FROM forwards").fetchone()[0])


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
            for records in list(record_lists(request)):
                numbered = list(zip(records, serials, strict=False))
                for at, (each, serial) in reversed(list(enumerate(numbered))):
                    events = getattr(each, "events", [])
                    for position in reversed(range(len(events))):
                        if (serial, position) in places:
                            del events[position]
                    if (serial, None) in places:
                        del records[at]
            if request.ByteSize() < size:
                _replace(database, number, request)
    return count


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
        packed = zstandard.compress(request.SerializeToString(), 1)
        database.execute("UPDATE forwards SET request = ? WHERE number = ?", [packed, number])
    else:
        remove(database, [number])


def _decoded(database: sqlite3.Connection) -> Iterator[tuple[str, dict[int, bytes], pl.DataFrame]]:
    """Yield the queue in parts: the kind of record, some requests by number, and their rows.

    A row's `span_start` is its record's place in the part, from 1. Records that the store refused have rows too.
    """
    from tracepolicy.spans.formats import otlp_proto

    for record, message in MESSAGES.items():
        after = 0
        while requests := oldest(database, record, _BYTES_DECODED_AT_ONCE, after):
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

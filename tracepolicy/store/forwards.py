"""This module queues the OTLP requests that are still to be forwarded.

They are kept whole, since the span table does not hold everything that a request says.
"""

import sqlite3
from collections.abc import Collection, Iterator
from typing import Any

import zstandard
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tracepolicy.store.segments import with_trace_keys
from tracepolicy.store.sql import EACH, listed

MESSAGES: dict[str, Any] = {"span": ExportTraceServiceRequest, "log": ExportLogsServiceRequest}


def record_lists(request: Any) -> Iterator[Any]:
    """Yield each list of spans, or of log records, in a parsed request."""
    if isinstance(request, ExportTraceServiceRequest):
        yield from (scope.spans for resource in request.resource_spans for scope in resource.scope_spans)
    else:
        yield from (scope.log_records for resource in request.resource_logs for scope in resource.scope_logs)


def add(database: sqlite3.Connection, record: str, request: bytes, now: int) -> None:
    database.execute("INSERT INTO forwards VALUES (NULL, ?, ?, ?)", [record, now, zstandard.compress(request, 1)])


def oldest(database: sqlite3.Connection, record: str, most_bytes: int) -> dict[int, bytes]:
    """Return the oldest requests by number, up to about `most_bytes` of them, and at least one if any waits."""
    requests: dict[int, bytes] = {}
    query = "SELECT number, request FROM forwards WHERE record = ? ORDER BY number LIMIT 256"
    for number, packed in database.execute(query, [record]):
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
    """Give up on some of the oldest requests, and return how many."""
    oldest_few = "SELECT number FROM forwards ORDER BY number LIMIT 100"
    return database.execute(f"DELETE FROM forwards WHERE number IN ({oldest_few}) AND arrived < ?", [before]).rowcount


def erase(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Take the spans and log records of these traces out of the queued requests."""
    for (number,) in database.execute("SELECT number FROM forwards").fetchall():
        record, packed = database.execute("SELECT record, request FROM forwards WHERE number = ?", [number]).fetchone()
        request, has_changed = MESSAGES[record].FromString(zstandard.decompress(packed)), False
        for records in record_lists(request):
            for at in reversed(range(len(records))):
                if _trace_key_of(records[at]) in traces:
                    del records[at]
                    has_changed = True
        if has_changed:
            packed = zstandard.compress(request.SerializeToString(), 1)
            database.execute("UPDATE forwards SET request = ? WHERE number = ?", [packed, number])


def _trace_key_of(record: Any) -> str | None:
    if any(record.trace_id) or not hasattr(record, "body"):
        return str(record.trace_id.hex())
    from tracepolicy.spans.formats import otlp_proto

    alone = ExportLogsServiceRequest()
    alone.resource_logs.add().scope_logs.add().log_records.append(record)
    rows = otlp_proto.decode("log", [alone.SerializeToString()], ["the queue"]).rows
    return next(iter(with_trace_keys(rows)["trace_key"]), None)

"""This module queues the OTLP requests that are still to be forwarded.

They are kept whole, since the span table does not hold everything that a request says.
"""

import sqlite3
from collections.abc import Collection, Iterator
from typing import Any

import zstandard
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tracepolicy.store.sql import EACH, listed

MESSAGES: dict[str, Any] = {"span": ExportTraceServiceRequest, "log": ExportLogsServiceRequest}
_BYTES_DROPPED_AT_ONCE = 256 << 10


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


def rewrite(database: sqlite3.Connection, number: int, request: bytes) -> None:
    database.execute("UPDATE forwards SET request = ? WHERE number = ?", [zstandard.compress(request, 1), number])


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

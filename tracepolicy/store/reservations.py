"""The calls that the guard has allowed and whose spans have not come yet. Each still spends its approval and budget."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.model.span_records import SpanKey
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store.layout import EACH, listed
from tracepolicy.store.segments import pack, unpack

# `rows` holds the call's span and the open spans above it, redacted, as Arrow IPC.
_TABLE = """
CREATE TABLE IF NOT EXISTS reservations (
    trace_id TEXT, span_id TEXT, episode TEXT, user TEXT, arrived INTEGER, rows BLOB, PRIMARY KEY (trace_id, span_id)
)
"""


def prepare(database: sqlite3.Connection) -> None:
    database.execute(_TABLE)
    database.execute("CREATE INDEX IF NOT EXISTS reservations_by_episode ON reservations (episode)")


def add(
    database: sqlite3.Connection, call: SpanKey, episode: str, user: str | None, rows: pl.DataFrame, now: int
) -> None:
    database.execute("INSERT INTO reservations VALUES (?,?,?,?,?,?)", [*call, episode, user, now, pack(rows)])


def held(database: sqlite3.Connection, episodes: Collection[str] | None) -> dict[SpanKey, pl.DataFrame]:
    """The rows of each reservation in these episodes, or in any."""
    query = "SELECT trace_id, span_id, rows FROM reservations"
    found = (
        database.execute(query)
        if episodes is None
        else database.execute(f"{query} WHERE episode IN {EACH}", [listed(episodes)])
    )
    return {(trace_id, span_id): unpack(rows).select(SCHEMA.names()) for trace_id, span_id, rows in found}


def with_news(database: sqlite3.Connection, since: int) -> set[SpanKey]:
    """The reservations in whose traces spans have come since then."""
    query = (
        "SELECT r.trace_id, r.span_id FROM reservations r JOIN strands s ON s.strand = r.trace_id WHERE s.arrived >= ?"
    )
    return set(database.execute(query, [since]))


def release(database: sqlite3.Connection, calls: Collection[SpanKey]) -> None:
    database.executemany("DELETE FROM reservations WHERE (trace_id, span_id) = (?, ?)", calls)


def erase(database: sqlite3.Connection, episodes: Collection[str], users: Collection[str]) -> None:
    prepare(database)
    query = f"DELETE FROM reservations WHERE episode IN {EACH} OR user IN {EACH}"
    database.execute(query, [listed(episodes), listed(users)])


def expire(database: sqlite3.Connection, before: int) -> None:
    database.execute("DELETE FROM reservations WHERE arrived < ?", [before])

"""This module keeps the calls that the guard has allowed and whose spans have not come yet.

Such a call already uses up its approval and counts toward limits, so that two calls at once cannot share them.
"""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.model.span_records import SpanKey
from tracepolicy.spans.table import SCHEMA
from tracepolicy.sql.ipc import pack, unpack
from tracepolicy.store.sql import EACH, listed


def add(
    database: sqlite3.Connection, call: SpanKey, episode: str, user: str | None, rows: pl.DataFrame, now: int
) -> None:
    database.execute("INSERT INTO reservations VALUES (?,?,?,?,?,?)", [*call, episode, user, now, pack(rows)])


def has_any(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM reservations").fetchone() is not None


def held(database: sqlite3.Connection, episodes: Collection[str] | None) -> dict[SpanKey, pl.DataFrame]:
    """Return the rows of each reservation in these episodes, or in any."""
    query = "SELECT trace_id, span_id, rows FROM reservations"
    found = (
        database.execute(query)
        if episodes is None
        else database.execute(f"{query} WHERE episode IN {EACH}", [listed(episodes)])
    )
    return {(trace_id, span_id): unpack(rows).select(SCHEMA.names()) for trace_id, span_id, rows in found}


def in_traces_grown(database: sqlite3.Connection, since: int) -> set[SpanKey]:
    """Return the reservations in whose traces spans have come since then."""
    query = """SELECT r.trace_id, r.span_id FROM reservations r
        JOIN traces s ON s.trace_key = r.trace_id WHERE s.arrived >= ?"""
    return set(database.execute(query, [since]))


def release(database: sqlite3.Connection, calls: Collection[SpanKey]) -> None:
    database.executemany("DELETE FROM reservations WHERE (trace_id, span_id) = (?, ?)", calls)


def erase(database: sqlite3.Connection, episodes: Collection[str], users: Collection[str]) -> None:
    query = f"DELETE FROM reservations WHERE episode IN {EACH} OR user IN {EACH}"
    database.execute(query, [listed(episodes), listed(users)])


def expire(database: sqlite3.Connection, before: int) -> None:
    database.execute("DELETE FROM reservations WHERE arrived < ?", [before])

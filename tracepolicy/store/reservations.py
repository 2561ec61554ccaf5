"""This module keeps the calls that the guard has allowed and whose spans have not been judged yet.

Such a call already uses up its approval and counts toward limits, so that two calls at once cannot share them. What it
adds to a group is in `limit_groups`, under keys of its own, which only the guard reads.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import polars as pl

from tracepolicy.model.attributes import CALL_ID
from tracepolicy.model.outcomes import MCP_METHOD
from tracepolicy.model.span_records import SpanKey
from tracepolicy.spans.table import SCHEMA
from tracepolicy.sql.ipc import pack, unpack
from tracepolicy.store import limit_groups
from tracepolicy.store.limit_groups import Parts
from tracepolicy.store.sql import EACH, listed

RESERVED = "+"  # what the keys of a reservation's parts start with
_EXPIRED_AT_ONCE = 200
_MOST_EPISODES = 100  # of one trace


class Held(NamedTuple):
    """Some reservations, latest first."""

    rows: dict[SpanKey, pl.DataFrame]  # the call's span and the open spans above it
    left_out: int | None  # when the first call that did not fit started


def add(
    database: sqlite3.Connection, call: SpanKey, episode: str, user: str | None, rows: pl.DataFrame, now: int
) -> None:
    query = "INSERT INTO reservations (trace_id, span_id, episode, user, arrived, rows) VALUES (?,?,?,?,?,?)"
    database.execute(query, [*call, episode, user, now, pack(rows)])


def count_in_groups(database: sqlite3.Connection, call: SpanKey, limits: str, parts: Mapping[str, Parts]) -> None:
    """Put a reservation in its groups. `parts` has them by limit, and `limits` stands for all the policy's limits."""
    query = "UPDATE reservations SET limits = ? WHERE (trace_id, span_id) = (?, ?)"
    if database.execute(query, [limits, *call]).rowcount:
        limit_groups.drop_traces(database, [_key(call)])
        for digest, own in parts.items():
            renamed = (key._replace(group_key=RESERVED + key.group_key, trace_key=_key(call)) for key in own)
            limit_groups.write(database, digest, dict(zip(renamed, own.values(), strict=True)))


def rewrite(database: sqlite3.Connection, change: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
    """Change the rows of every reservation. One that changes is put in its groups anew when a decision needs it."""
    for (number,) in database.execute("SELECT rowid FROM reservations").fetchall():
        rows = unpack(database.execute("SELECT rows FROM reservations WHERE rowid = ?", [number]).fetchone()[0])
        if not (changed := change(rows)).equals(rows):
            database.execute("UPDATE reservations SET rows = ?, limits = '' WHERE rowid = ?", [pack(changed), number])


def exists(database: sqlite3.Connection, call: SpanKey) -> bool:
    query = "SELECT 1 FROM reservations WHERE (trace_id, span_id) = (?, ?)"
    return database.execute(query, call).fetchone() is not None


def episodes_of_trace(database: sqlite3.Connection, trace_id: str) -> list[str]:
    """Return the episodes of a trace's reservations, which no stored span may have tied to it yet."""
    query = "SELECT DISTINCT episode FROM reservations WHERE trace_id = ? ORDER BY 1 LIMIT ?"
    return [episode for (episode,) in database.execute(query, [trace_id, _MOST_EPISODES])]


def in_episodes(database: sqlite3.Connection, episodes: Collection[str], most: int) -> list[SpanKey]:
    """Return the calls that are reserved in these episodes, latest first."""
    query = f"SELECT trace_id, span_id FROM reservations WHERE episode IN {EACH} ORDER BY rowid DESC LIMIT ?"
    return database.execute(query, [listed(episodes), most]).fetchall()


def under_other_limits(database: sqlite3.Connection, limits: str, most: int, most_bytes: int) -> Held:
    """Return reservations that were made under another policy, and so may be in none of this one's groups."""
    query = "SELECT trace_id, span_id FROM reservations WHERE limits < ?1 OR limits > ?1 LIMIT ?2"
    return read(database, database.execute(query, [limits, most + 1]).fetchall(), most, most_bytes)


def read(database: sqlite3.Connection, calls: Iterable[SpanKey], most: int, most_bytes: int) -> Held:
    """Return the reservations of as many of these calls as fit."""
    held: dict[SpanKey, pl.DataFrame] = {}
    for trace_id, span_id in calls:
        query = "SELECT rows FROM reservations WHERE (trace_id, span_id) = (?, ?)"
        (packed,) = database.execute(query, [trace_id, span_id]).fetchone()
        rows = unpack(packed)[SCHEMA.names()]
        if len(held) == most or most_bytes <= 0:
            return Held(held, max(rows["start"]))
        held[trace_id, span_id] = rows
        most_bytes -= int(rows.estimated_size())
    return Held(held, None)


def parts_of(database: sqlite3.Connection, digest: str, spans: pl.DataFrame) -> Parts:
    """Return what the reservations of these spans, each a trace's id and a span's, have in one limit's groups."""
    return limit_groups.parts_of(database, digest, list(map(_key, _among(database, spans))))


def end(database: sqlite3.Connection, spans: pl.DataFrame) -> None:
    """End the reservations of spans that have been judged, each a trace's id and a span's.

    One that still stands in a group for its span stays.
    """
    query = """DELETE FROM reservations WHERE (trace_id, span_id) = (?, ?)
        AND NOT EXISTS (SELECT 1 FROM limit_groups WHERE trace_key = ?)"""
    database.executemany(query, [(*call, _key(call)) for call in _among(database, spans)])


def end_logged(database: sqlite3.Connection, calls: pl.DataFrame) -> None:
    """End the reservations of calls that a coding agent has logged, since no span with their ids will come.

    `calls` has the `episode`, `call_id` and `end_ns` of each. An id may be used again, by a call that starts later.
    """
    if calls.is_empty():
        return
    ends = {row[:2]: row[2] for row in calls.sort("end_ns").iter_rows()}
    query = (
        f"SELECT trace_id, span_id, episode, rows FROM reservations WHERE episode IN {EACH} ORDER BY rowid DESC LIMIT ?"
    )
    found = []
    for trace_id, span_id, episode, packed in database.execute(
        query, [listed(calls["episode"].unique()), _EXPIRED_AT_ONCE]
    ):
        own = unpack(packed).filter(record="span", span_id=span_id).row(0, named=True)
        attributes = {each["key"]: each["value"] for each in own["attributes"]}
        if MCP_METHOD not in attributes and own["start"] <= ends.get((episode, attributes.get(CALL_ID)), 0):
            found.append((trace_id, span_id))
    _remove(database, found)


def erase(database: sqlite3.Connection, episodes: Collection[str], users: Collection[str]) -> None:
    query = f"SELECT trace_id, span_id FROM reservations WHERE episode IN {EACH} OR user IN {EACH}"
    _remove(database, database.execute(query, [listed(episodes), listed(users)]).fetchall())


def any_before(database: sqlite3.Connection, before: int) -> bool:
    return database.execute("SELECT 1 FROM reservations WHERE arrived < ? LIMIT 1", [before]).fetchone() is not None


def expire(database: sqlite3.Connection, before: int) -> int:
    """Remove a few of the oldest reservations that were made before this time, and return how many."""
    query = "SELECT trace_id, span_id FROM reservations WHERE arrived < ? ORDER BY arrived LIMIT ?"
    _remove(database, calls := database.execute(query, [before, _EXPIRED_AT_ONCE]).fetchall())
    return len(calls)


def _remove(database: sqlite3.Connection, calls: Collection[SpanKey]) -> None:
    limit_groups.drop_traces(database, list(map(_key, calls)))
    database.executemany("DELETE FROM reservations WHERE (trace_id, span_id) = (?, ?)", calls)


def _among(database: sqlite3.Connection, spans: pl.DataFrame) -> Iterable[SpanKey]:
    query = f"SELECT trace_id, span_id FROM reservations WHERE trace_id IN {EACH}"
    reserved = database.execute(query, [listed(spans.to_series().unique())]).fetchall()
    if not reserved:
        return []
    return pl.DataFrame(reserved, spans.schema, orient="row").join(spans, on=spans.columns, how="semi").rows()


def _key(call: SpanKey) -> str:
    return f"{RESERVED}{call[0]}/{call[1]}"

"""This module keeps track of the traces that wait to be judged.

A trace waits while its `dirty` is set. For live spans that is the time at which it began to wait. History that is to be
judged, after an import or a change of policy, is the backlog: its `dirty` is `BACKLOG` plus a batch number, so it sorts
behind all live spans, oldest first.
"""

import sqlite3
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from tracepolicy.store.sql import EACH, listed

BACKLOG = 2**62


class QueuedTrace(NamedTuple):
    trace_key: str
    since: int  # its `dirty`
    memory: int  # about what its rows take once they are read


class TraceProgress(NamedTuple):
    """What a round needs to know of a trace besides its rows."""

    trace_key: str
    arrived: int  # when its latest span came
    queued: int  # since when it has waited, or now if it is in the backlog or was not waiting
    counted: bytes | None  # what the metrics have counted of it


class JudgedTrace(NamedTuple):
    trace_key: str
    spans: int
    lacks_parent: bool
    counted: bytes | None  # None if it has not changed


def add(database: sqlite3.Connection, traces: Collection[str], now: int) -> None:
    """Have these traces judged again. One that is waiting already keeps its place."""
    query = f"UPDATE traces SET dirty = min(coalesce(dirty, ?1), ?1) WHERE trace_key IN {EACH}"
    database.execute(query, [now, listed(traces)])


def add_undecided(database: sqlite3.Connection, now: int) -> None:
    """Have those traces judged again that have a waiting finding, or a finding with a deadline."""
    database.execute(
        """
        UPDATE traces SET dirty = min(coalesce(dirty, ?1), ?1) WHERE trace_key IN (
            SELECT trace_key FROM findings WHERE state = 'waiting'
            UNION SELECT trace_key FROM findings WHERE deadline_ns IS NOT NULL)
        """,
        [now],
    )


def add_to_backlog(database: sqlite3.Connection, arrived_since: int) -> None:
    query = "UPDATE traces SET dirty = ? + first_batch WHERE dirty IS NULL AND arrived >= ?"
    database.execute(query, [BACKLOG, arrived_since])


def waiting(database: sqlite3.Connection) -> list[str]:
    return [row[0] for row in database.execute("SELECT trace_key FROM traces WHERE dirty IS NOT NULL")]


def waiting_live(database: sqlite3.Connection) -> set[str]:
    return {row[0] for row in database.execute("SELECT trace_key FROM traces WHERE dirty < ?", [BACKLOG])}


def length(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT count(*) FROM traces WHERE dirty IS NOT NULL").fetchone()[0])


def oldest(database: sqlite3.Connection) -> int | None:
    """Return the lowest `dirty`, which is `BACKLOG` or more if only history waits, or None if nothing does."""
    since: int | None = database.execute("SELECT min(dirty) FROM traces WHERE dirty IS NOT NULL").fetchone()[0]
    return since


def live_in_order(database: sqlite3.Connection, rootless_delay: int) -> Generator[QueuedTrace, None, None]:
    """Yield the live traces, longest wait first. One with no root counts as having come `rootless_delay` later."""
    return _in_order(database, f"dirty < {BACKLOG} ORDER BY dirty + iif(has_root, 0, {rootless_delay})")


def backlog_in_order(database: sqlite3.Connection) -> Generator[QueuedTrace, None, None]:
    return _in_order(database, f"dirty >= {BACKLOG} ORDER BY dirty")


def _in_order(database: sqlite3.Connection, which: str) -> Generator[QueuedTrace, None, None]:
    """The caller closes the generator, since an unfinished query would hold its connection at an old state."""
    with closing(database.execute(f"SELECT trace_key, dirty, memory FROM traces WHERE {which}")) as rows:
        yield from map(QueuedTrace._make, rows)


def progress_of(database: sqlite3.Connection, traces: Collection[str], now: int) -> list[TraceProgress]:
    query = f"SELECT trace_key, arrived, min(coalesce(dirty, ?1), ?1), counted FROM traces WHERE trace_key IN {EACH}"
    return list(map(TraceProgress._make, database.execute(query, [now, listed(traces)])))


def finish(database: sqlite3.Connection, traces: Sequence[JudgedTrace], last_batch: int, started: int) -> None:
    """Take judged traces off the queue. One that has grown since `last_batch` waits again, from `started`."""
    database.executemany(
        """
        UPDATE traces
        SET spans = ?2, lacks_parent = ?3, counted = coalesce(?4, counted), dirty = iif(last_batch > ?5, ?6, NULL)
        WHERE trace_key = ?1
        """,
        [(*trace, last_batch, started) for trace in traces],
    )
    judged = f"SELECT trace_key FROM traces WHERE trace_key IN {EACH} AND dirty IS NULL"
    database.execute(f"DELETE FROM hints WHERE trace_key IN ({judged})", [listed(each.trace_key for each in traces)])


def give_up(database: sqlite3.Connection, trace_key: str, last_batch: int) -> None:
    """Stop trying a trace that cannot be judged, unless it has grown since `last_batch`."""
    database.execute("UPDATE traces SET dirty = NULL WHERE trace_key = ? AND last_batch <= ?", [trace_key, last_batch])
    database.execute("UPDATE findings SET deadline_ns = NULL WHERE trace_key = ?", [trace_key])

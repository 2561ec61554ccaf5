"""This module keeps track of the traces that wait to be judged.

A trace waits while its `dirty` is set. For live spans that is the time at which it began to wait. History that is to be
judged, after an import or a change of policy, is the backlog: its `dirty` is `BACKLOG` plus a batch number, so it sorts
behind all live spans, oldest first. A trace whose `slow_since` is set too is left to a slow round.
"""

import sqlite3
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tracepolicy.store.sql import EACH, FOREVER, listed

BACKLOG = 2**62


class QueuedTrace(NamedTuple):
    """A live trace that waits to be judged, and the service whose turn it takes."""

    trace_key: str
    service: str


class TraceProgress(NamedTuple):
    """What a round needs to know of a trace besides its rows."""

    trace_key: str
    arrived: int  # when its latest span came
    queued: int  # since when it has waited, or now if it is in the backlog or was not waiting
    counted: bytes | None  # what the metrics have counted of it
    spans: int  # as far as it has been judged
    has_root: bool


class JudgedTrace(NamedTuple):
    """What a round has found out about a trace, for the index to keep."""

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
    query = """UPDATE traces SET dirty = ? + first_batch, unjudged_batch = first_batch
        WHERE dirty IS NULL AND arrived >= ?"""
    database.execute(query, [BACKLOG, arrived_since])


def add_service_to_backlog(database: sqlite3.Connection, service: str, environment: str) -> None:
    query = """UPDATE traces SET dirty = ? + first_batch, unjudged_batch = first_batch
        WHERE dirty IS NULL AND trace_key IN (
            SELECT trace_key FROM episode_services JOIN links USING (episode) WHERE service = ? AND environment = ?)"""
    database.execute(query, [BACKLOG, service, environment])


def length(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT count(*) FROM traces WHERE dirty IS NOT NULL").fetchone()[0])


def oldest(database: sqlite3.Connection) -> int | None:
    """Return the lowest `dirty`, which is `BACKLOG` or more if only history waits, or None if nothing does."""
    since: int | None = database.execute("SELECT min(dirty) FROM traces WHERE dirty IS NOT NULL").fetchone()[0]
    return since


def first_batch(database: sqlite3.Connection) -> int | None:
    """Return the first batch that has rows of a waiting trace, judged or not, or None if none waits."""
    query = "SELECT min(first_batch) FROM traces INDEXED BY traces_dirty WHERE dirty IS NOT NULL"
    batch: int | None = database.execute(query).fetchone()[0]
    return batch


def has_backlog(database: sqlite3.Connection, now: int) -> bool:
    """Tell whether history waits to be judged, or live spans that came before `now`."""
    query = f"SELECT 1 FROM traces WHERE dirty < ? UNION ALL SELECT 1 FROM traces WHERE dirty >= {BACKLOG} LIMIT 1"
    return database.execute(query, [now]).fetchone() is not None


def oldest_by_service(database: sqlite3.Connection) -> dict[str, int]:
    """Return since when each service's live spans have waited for a fast round."""
    query = f"SELECT service, min(dirty) FROM traces WHERE dirty < {BACKLOG} AND slow_since IS NULL GROUP BY service"
    return dict(database.execute(query))


def live_in_turns(database: sqlite3.Connection, rootless_delay: int, most_memory: int) -> list[QueuedTrace]:
    """Return each service's live traces up to `most_memory`, longest wait first, with the services taking turns.

    A trace with no root counts as having come `rootless_delay` later.
    """
    query = f"""
        WITH queued AS (
            SELECT trace_key, service, sum(memory) OVER longest_wait_first - memory AS ahead
            FROM traces WHERE dirty < {BACKLOG} AND slow_since IS NULL
            WINDOW longest_wait_first AS (
                PARTITION BY service ORDER BY dirty + iif(has_root, 0, ?) ROWS UNBOUNDED PRECEDING)
        )
        SELECT trace_key, service FROM queued WHERE ahead < ? ORDER BY ahead
        """
    return list(map(QueuedTrace._make, database.execute(query, [rootless_delay, most_memory])))


def backlog_in_order(database: sqlite3.Connection, most: int) -> list[str]:
    query = f"SELECT trace_key FROM traces WHERE dirty >= {BACKLOG} AND slow_since IS NULL ORDER BY dirty LIMIT ?"
    return [row[0] for row in database.execute(query, [most])]


def past_deadline(database: sqlite3.Connection, horizon: int, most: int) -> list[str]:
    """Return the traces with a finding whose deadline the horizon has reached, unless they wait for a slow round."""
    query = """SELECT trace_key FROM findings CROSS JOIN traces USING (trace_key)
        WHERE deadline_ns <= ? AND slow_since IS NULL LIMIT ?"""
    return [row[0] for row in database.execute(query, [horizon, most])]


def slow_in_order(database: sqlite3.Connection, now: int, most: int) -> list[str]:
    """Return the traces whose turn in a slow round has come, longest wait first."""
    query = "SELECT trace_key FROM traces WHERE slow_since <= ? AND +dirty IS NOT NULL ORDER BY slow_since LIMIT ?"
    return [row[0] for row in database.execute(query, [now, most])]


def wait_for_slow_round(database: sqlite3.Connection, traces: Collection[str], since: int) -> None:
    """Leave these traces to a slow round, which takes them no sooner than `since`."""
    query = f"UPDATE traces SET slow_since = ?, dirty = coalesce(dirty, {BACKLOG}) WHERE trace_key IN {EACH}"
    database.execute(query, [since, listed(traces)])


def add_hints(database: sqlite3.Connection, links: Collection[tuple[str, str]]) -> None:
    """Note that these traces are in these episodes, so that the next round takes them together."""
    database.executemany("INSERT OR IGNORE INTO hints VALUES (?, ?)", links)


def progress_of(database: sqlite3.Connection, traces: Collection[str], now: int) -> list[TraceProgress]:
    query = f"""SELECT trace_key, arrived, min(coalesce(dirty, ?1), ?1), counted, spans, has_root
        FROM traces WHERE trace_key IN {EACH}"""
    return list(map(TraceProgress._make, database.execute(query, [now, listed(traces)])))


def record(database: sqlite3.Connection, traces: Sequence[JudgedTrace]) -> None:
    query = "UPDATE traces SET spans = ?2, lacks_parent = ?3, counted = coalesce(?4, counted) WHERE trace_key = ?1"
    database.executemany(query, traces)


def finish(
    database: sqlite3.Connection, traces: Collection[str], last_batch: int, since: int, strikes: int = 0
) -> None:
    """Take traces off the queue. One that has rows after `last_batch` waits again, from `since`."""
    database.execute(
        f"""
        UPDATE traces
        SET dirty = iif(last_batch > ?1, max(dirty, ?2), NULL), strikes = ?3,
            unjudged_batch = iif(last_batch > ?1, max(unjudged_batch, ?1 + 1), NULL),
            slow_since = iif(last_batch > ?1, slow_since, NULL)
        WHERE trace_key IN {EACH}
        """,
        [last_batch, since, strikes, listed(traces)],
    )


def drop_hints(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Drop the hints of those traces that no longer wait, since their links say the same for sure."""
    judged = f"SELECT trace_key FROM traces WHERE trace_key IN {EACH} AND dirty IS NULL"
    database.execute(f"DELETE FROM hints WHERE trace_key IN ({judged})", [listed(traces)])


def drop_deadlines(database: sqlite3.Connection, traces: Collection[str], through: int = FOREVER) -> None:
    """Drop these traces' deadlines up to a time, where judging them again would only have them come due again."""
    query = f"UPDATE findings SET deadline_ns = NULL WHERE deadline_ns <= ? AND +trace_key IN {EACH}"
    database.execute(query, [through, listed(traces)])


def gone(database: sqlite3.Connection, traces: Collection[str]) -> list[str]:
    """Return those of these traces that the store no longer has."""
    query = f"SELECT * FROM {EACH} EXCEPT SELECT trace_key FROM traces WHERE trace_key IN {EACH}"
    return [row[0] for row in database.execute(query, 2 * [listed(traces)])]

"""This module keeps what each judged trace adds to the account, so that a later span can replace it.

Most traces count the same few things, so each thing's key is stored once, and a trace has only numbers.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracepolicy.store import log_lines
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.sql import EACH, FOREVER, listed
from tracepolicy.support.durations import SECOND

LINES_READ_AGAIN = 3600 * SECOND  # how far back new signals are tried on plain lines


class TraceCounts(NamedTuple):
    """A row of the table `accounts`."""

    trace_key: str
    start_ns: int
    end_ns: int
    has_suspects: bool
    counts: bytes


class StoredCounts(NamedTuple):
    """A trace's counts under one policy, with what the index says of that trace."""

    trace_key: str
    arrived: int  # when the trace's latest span came
    is_whole: bool  # its root has come, and no span lacks its parent
    counts: bytes


def write(
    database: sqlite3.Connection, policy: str, traces: Sequence[TraceCounts], keys: Mapping[int, str], now: int
) -> None:
    # Replacing a row gives it the highest rowid, so `latest` needs no index.
    database.executemany("INSERT OR REPLACE INTO accounts VALUES (?,?,?,?,?,?)", [(*each, policy) for each in traces])
    database.executemany("INSERT OR REPLACE INTO account_keys VALUES (?, ?, ?)", [(*key, now) for key in keys.items()])


def clear(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Remove these traces' counts under every policy, before they are written anew."""
    database.execute(f"DELETE FROM accounts WHERE trace_key IN {EACH}", [listed(traces)])


def note_uncovered(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Note that these traces were judged, and that no policy had anything to count in them."""
    write(database, "", [TraceCounts(key, 0, 0, False, b"") for key in traces], {}, 0)


_READ = """SELECT trace_key, arrived, has_root AND NOT lacks_parent, counts FROM accounts JOIN traces USING (trace_key)
    WHERE +policy = ?"""


def read(
    database: sqlite3.Connection,
    policy: str,
    since: int | None,
    until: int | None,
    traces: Collection[str] | None = None,
) -> list[StoredCounts]:
    """Return a policy's counts of the traces that have a record in this period, of all or of these."""
    query, values = f"{_READ} AND end_ns >= ? AND start_ns < ?", [policy, since or 0, until or FOREVER]
    if traces is not None:
        query, values = f"{query} AND trace_key IN {EACH}", [*values, listed(traces)]
    return list(map(StoredCounts._make, database.execute(query, values)))


def latest(database: sqlite3.Connection, policy: str, most: int, arrived_since: int) -> list[StoredCounts]:
    """Return a policy's counts among the `most` that were written last, less those of traces from before that time."""
    query = f"{_READ} AND accounts.rowid IN (SELECT rowid FROM accounts ORDER BY rowid DESC LIMIT ?) AND arrived >= ?"
    return list(map(StoredCounts._make, database.execute(query, [policy, most, arrived_since])))


def keys_of(database: sqlite3.Connection, ids: Collection[int]) -> list[tuple[int, str]]:
    return database.execute(f"SELECT id, key FROM account_keys WHERE id IN {EACH}", [listed(ids)]).fetchall()


def count_lacking(database: sqlite3.Connection) -> int:
    """Return the number of traces that were judged by a release which kept no account."""
    query = "SELECT count(*) FROM traces WHERE dirty IS NULL AND trace_key NOT IN (SELECT trace_key FROM accounts)"
    return int(database.execute(query).fetchone()[0])


def judge_suspects_again(database: sqlite3.Connection) -> None:
    """Queue the traces that have suspected calls, and the latest plain lines, which new signals may read."""
    unread = f"SELECT trace_key FROM accounts WHERE has_suspects UNION SELECT * FROM {EACH}"
    database.execute(
        f"UPDATE traces SET dirty = ? + first_batch WHERE dirty IS NULL AND trace_key IN ({unread})",
        [BACKLOG, listed(log_lines.arrived_lately(database, LINES_READ_AGAIN))],
    )


def expire(database: sqlite3.Connection, before: int) -> None:
    """Drop the keys that were last counted before that time, when every trace that was judged by then has gone."""
    database.execute("DELETE FROM account_keys WHERE arrived < ?", [before])


def drop_unused_keys(database: sqlite3.Connection) -> None:
    """Drop the keys that no trace counts any more. They hold names from spans, which `forget` must not leave behind."""
    used: set[int] = set()
    for (counts,) in database.execute("SELECT counts FROM accounts"):
        used.update(np.frombuffer(counts, "<i8")[::3].tolist())
    database.execute(f"DELETE FROM account_keys WHERE id NOT IN {EACH}", [listed(used)])

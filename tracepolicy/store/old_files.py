"""This module drops a store's oldest file, with all that was worked out from it, in short transactions.

The file's traces leave the index first, a few at a time. A property names the file meanwhile, so that a restart goes
on with it.
"""

import sqlite3
from collections.abc import Collection

from tracepolicy.store import accounts, history, properties
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.segments import Segment
from tracepolicy.store.sql import EACH, listed

PLACE = "retention"  # of the problems that retention notes
_TRACES_AT_ONCE = 500
# History that only waits to be judged again has had its verdicts.
_IS_UNJUDGED = f"""dirty IS NOT NULL AND unjudged_batch <= ?1
    AND (dirty < {BACKLOG} OR NOT EXISTS (SELECT 1 FROM links WHERE links.trace_key = traces.trace_key))"""


def oldest(database: sqlite3.Connection) -> Segment | None:
    row = database.execute("SELECT * FROM files ORDER BY first_batch LIMIT 1").fetchone()
    return Segment(*row) if row else None


def is_being_dropped(database: sqlite3.Connection, file: Segment) -> bool:
    return bool(properties.read(database, "expiring") == file.last_batch)


def is_judged(database: sqlite3.Connection, file: Segment) -> bool:
    query = f"SELECT 1 FROM traces INDEXED BY traces_dirty WHERE {_IS_UNJUDGED} LIMIT 1"
    return database.execute(query, [file.last_batch]).fetchone() is None


def memory_after(database: sqlite3.Connection, file: Segment) -> int:
    """Return about what the rows of all later files take once they are read."""
    query = "SELECT total(memory) FROM files WHERE first_batch > ?"
    return int(database.execute(query, [file.first_batch]).fetchone()[0])


def drop_some(database: sqlite3.Connection, file: Segment) -> tuple[int, bool]:
    """Drop some of the oldest file's traces, and the file after the last of them.

    Returns how many of those traces had not got their verdicts, and whether the file has gone.
    """
    query = "SELECT trace_key, last_batch FROM traces WHERE first_batch <= ? LIMIT ?"
    ends = dict(database.execute(query, [file.last_batch, _TRACES_AT_ONCE]))
    unjudged = _unlist(database, file, ends, {key for key, end in ends.items() if end <= file.last_batch})
    is_last = len(ends) < _TRACES_AT_ONCE
    properties.write(database, "expiring", None if is_last else file.last_batch)
    if is_last:
        history.swap(database, [file], [])
        accounts.expire(database, file.first_arrived)
        # What retention itself has lost stays on record for the whole age, or a small store would soon pass for clean.
        database.execute("DELETE FROM problems WHERE arrived <= ? AND place != ?", [file.last_arrived, PLACE])
    return unjudged, is_last


def finish_dropping(database: sqlite3.Connection) -> None:
    """Drop the rest of a file that has begun to go, if there is one."""
    while (file := oldest(database)) and is_being_dropped(database, file):
        drop_some(database, file)


def _unlist(database: sqlite3.Connection, file: Segment, traces: Collection[str], ended: Collection[str]) -> int:
    """Take the traces that have `ended` off the index, and have the others begin after the file."""
    query = f"SELECT trace_key FROM traces WHERE {_IS_UNJUDGED} AND trace_key IN {EACH}"
    unjudged = {key for (key,) in database.execute(query, [file.last_batch, listed(traces)])}
    findings = database.execute(
        f"""DELETE FROM findings WHERE trace_key IN {EACH} AND (arrived <= ? OR trace_key IN {EACH})
        RETURNING trace_key, state, verdict""",
        [listed(traces), file.last_arrived, listed(ended)],
    )
    unjudged |= {key for key, state, verdict in findings if (state, verdict) == ("waiting", "violation")}
    history.mark_trimmed(database, traces)
    query = f"UPDATE traces SET first_batch = ?1, unjudged_batch = max(unjudged_batch, ?1) WHERE trace_key IN {EACH}"
    database.execute(query, [file.last_batch + 1, listed({*traces} - {*ended})])
    history.drop_traces(database, ended)
    return len(unjudged)


def drop_problems(database: sqlite3.Connection, before: int) -> None:
    """Drop the problems that retention noted before that time."""
    database.execute("DELETE FROM problems WHERE place = ? AND arrived < ?", [PLACE, before])

"""This module files plain lines: the log records that name no trace and bear on no episode.

They are filed in small groups, each under a trace key of its own, so one more line costs the judging of one group. A
line that is delivered again joins the group of its first copy, where it counts once. A group keeps short digests of
its lines and of their users. Two that collide only cost some time, since the rows themselves are compared later.
"""

import sqlite3
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracepolicy.events import Events
from tracepolicy.events.facts import read_field
from tracepolicy.events.records import Records
from tracepolicy.store import index
from tracepolicy.store.row_sizes import row_sizes
from tracepolicy.store.segments import PLAIN_LINES

GROUP_MEMORY = 1 << 20  # about 1,500 lines of 200 characters
MOST_GROUPS_SEARCHED = 500  # for a line's first copy, among those whose times overlap its batch's
_PREFIX = "lines-"
_DIGEST = np.dtype("<u4")
IS_GROUP = f"(trace_key GLOB '{_PREFIX}*' OR trace_key = '{PLAIN_LINES}')"
IN_A_GROUP = pl.col("trace_key").str.starts_with(_PREFIX) | (pl.col("trace_key") == PLAIN_LINES)

Digests = NDArray[np.uint32]


@dataclass(frozen=True)
class _Addition:
    """What one batch adds to one group."""

    trace_key: str
    start_ns: int
    end_ns: int
    lines: Digests
    users: Digests


class GroupedLines:
    """A batch whose plain lines have been put in groups. In `rows`, each has the key of its group."""

    def __init__(self, database: sqlite3.Connection, rows: pl.DataFrame) -> None:
        self.rows = rows
        self._additions: list[_Addition] = []
        if not (is_plain := rows["trace_key"] == PLAIN_LINES).any():
            return
        records = Records(rows.filter(is_plain))
        lines = records.rows
        content = lines.select(pl.struct("start", "name", "body", "attributes").struct.json_encode()).to_series()
        filed = lines.select("start", digest=pl.Series(_digests(content)), user=read_field(records, "user"))
        keys = _keys_of_first_copies(database, filed)
        if (is_new := keys.is_null()).any():
            keys.scatter(is_new.arg_true(), _keys_of_new_lines(database, row_sizes(lines).filter(is_new)))
        self.rows = pl.concat([rows.filter(~is_plain), lines.with_columns(trace_key=keys)])
        groups = filed.group_by(trace_key=keys).agg(
            pl.col("start").min(), pl.col("start").max().alias("end"), "digest", pl.col("user").drop_nulls().unique()
        )
        self._additions = [
            _Addition(key, start, end, np.array(digests, _DIGEST), _digests(users))
            for key, start, end, digests, users in groups.iter_rows()
        ]

    def write(self, database: sqlite3.Connection) -> None:
        """Record the lines in their groups, in the transaction that stores the batch."""
        for each in self._additions:
            known = database.execute("SELECT lines, users FROM log_lines WHERE trace_key = ?", [each.trace_key])
            lines, users = known.fetchone() or (b"", b"")
            database.execute(
                """
                INSERT INTO log_lines VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET start_ns = min(start_ns, ?2), end_ns = max(end_ns, ?3), lines = ?4, users = ?5
                """,
                [each.trace_key, each.start_ns, each.end_ns, _joined(lines, each.lines), _joined(users, each.users)],
            )


def _digests(texts: Iterable[str]) -> Digests:
    return np.fromiter((zlib.crc32(text.encode()) for text in texts), _DIGEST)


def _joined(stored: bytes, more: Digests) -> bytes:
    return np.union1d(np.frombuffer(stored, _DIGEST), more).tobytes()


def _keys_of_first_copies(database: sqlite3.Connection, lines: pl.DataFrame) -> pl.Series:
    """Return for each line the key of the group that has its digest, or null."""
    query = "SELECT trace_key, lines FROM log_lines WHERE end_ns >= ? AND start_ns <= ? ORDER BY end_ns DESC LIMIT ?"
    groups = database.execute(query, [lines["start"].min(), lines["start"].max(), MOST_GROUPS_SEARCHED]).fetchall()
    known = pl.Series(np.frombuffer(b"".join(digests for _, digests in groups), _DIGEST))
    repeated = known.is_in(lines["digest"].implode()).arg_true()
    ends = np.cumsum([len(digests) // _DIGEST.itemsize for _, digests in groups])
    owners = (groups[at][0] for at in np.searchsorted(ends, repeated.to_numpy(), side="right"))
    keys = dict(zip(known.gather(repeated), owners, strict=True))
    return lines["digest"].replace_strict(keys, default=None, return_dtype=pl.String)


def _keys_of_new_lines(database: sqlite3.Connection, sizes: pl.Series) -> pl.Series:
    """Return the keys for lines of these sizes. They fill the latest group, and then new ones."""
    # A group whose first lines are in a file takes no more, so that it is judged from memory and expires in time.
    latest = database.execute(
        """
        SELECT trace_key, memory FROM traces
        WHERE trace_key = (SELECT max(trace_key) FROM log_lines) AND first_batch >= (SELECT min(batch) FROM tail)
        """
    ).fetchone()
    numbers = (sizes.cum_sum() - sizes + (latest[1] if latest else 0)) // GROUP_MEMORY
    batch = index.last_batch(database) + 1
    keys = {number: f"{_PREFIX}{batch:012}-{number:05}" for number in numbers.unique()}
    return numbers.replace_strict(keys | ({0: latest[0]} if latest else {}), return_dtype=pl.String)


def linked_records(events: Events) -> pl.DataFrame:
    """Return the records that tie their trace to an episode, with their `trace_key`, `episode`, `user` and service.

    A line of a group does so only if it gave an event, as it may under another policy than the one that filed it.
    """
    records = events.records.select("trace_key", "episode", "user", "service", "environment")
    return records.filter(~IN_A_GROUP | pl.int_range(pl.len()).is_in(events.table["row"].implode()))


def groups(database: sqlite3.Connection, users: Collection[str] | None = None) -> set[str]:
    """Return the keys of all groups, or of those that may have a line of one of these users."""
    query = f"SELECT trace_key, users FROM traces LEFT JOIN log_lines USING (trace_key) WHERE {IS_GROUP}"
    wanted = _digests(users or ())
    return {
        key
        for key, known in database.execute(query)
        if users is None or known is None or np.isin(wanted, np.frombuffer(known, _DIGEST)).any()
    }


def arrived_lately(database: sqlite3.Connection, period: int) -> list[str]:
    """Return the keys of the groups that got a line within this period before the latest one did."""
    query = f"""
        WITH groups AS (SELECT trace_key, arrived FROM traces WHERE trace_key GLOB '{_PREFIX}*')
        SELECT trace_key FROM groups WHERE arrived >= (SELECT max(arrived) FROM groups) - ?"""
    return [key for (key,) in database.execute(query, [period])]

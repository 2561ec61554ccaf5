"""This module keeps the events that count toward a limit across episodes, by limit and by group.

Judging a user's latest call then loads a few small rows, and none of that user's other episodes. Every change goes
through this module, which keeps `limit_totals` in step.
"""

import sqlite3
from collections.abc import Collection, Generator, Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

from tracepolicy.policy import Rule
from tracepolicy.store import limit_totals
from tracepolicy.store.sql import EACH, FOREVER, listed

_PARTS = "SELECT group_key, trace_key, start_ns, span_id, total, rows FROM limit_groups"
_IN_PERIOD = "(limit_digest, group_key) = (?, ?) AND start_ns BETWEEN ? AND ?"
_FINDINGS = """SELECT id, group_key, trace_key, time_ns, coalesce(json_extract(body, '$.span_id'), '') FROM findings
    WHERE state != 'withdrawn' AND +policy = ?"""


class PartKey(NamedTuple):
    """The place of a part: the events of one span that are in one group and start at one time. It is usually one."""

    group_key: str
    trace_key: str
    start_ns: int
    span_id: str  # empty for a log record that names none


class GroupPart(NamedTuple):
    """The events at one `PartKey`, and what they add up to."""

    total: str  # see `limit_totals.parse`
    rows: str  # JSON lines


Parts = dict[PartKey, GroupPart]


def reach(rule: Rule) -> int:
    """Return the limit's reach as a number that SQL can compare."""
    grouping = rule.declared.grouping
    assert grouping
    return grouping.reach or FOREVER


def parts_of(database: sqlite3.Connection, digest: str, traces: Collection[str]) -> Parts:
    """Return what these traces have in any group of a limit."""
    query = f"{_PARTS} WHERE trace_key IN {EACH} AND +limit_digest = ?"
    return _parts(database.execute(query, [listed(traces), digest]))


def parts_at(database: sqlite3.Connection, digest: str, trace_key: str, starts: Collection[int]) -> Parts:
    """Return those of one trace's parts that start at one of these times."""
    query = f"{_PARTS} WHERE (trace_key, limit_digest) = (?, ?) AND start_ns IN {EACH}"
    return _parts(database.execute(query, [trace_key, digest, listed(starts)]))


def latest_first(
    database: sqlite3.Connection, digest: str, group_key: str, since: int, until: int
) -> Generator[tuple[PartKey, GroupPart], None, None]:
    """Yield the parts in a period of one group. The caller closes the generator, which ends the query."""
    query = f"{_PARTS} WHERE {_IN_PERIOD} ORDER BY start_ns DESC"
    with closing(database.execute(query, [digest, group_key, since, until])) as rows:
        for row in rows:
            yield PartKey._make(row[:4]), GroupPart._make(row[4:])


def count(database: sqlite3.Connection, digest: str, group_key: str, since: int, until: int, most: int) -> int:
    """Return the number of parts in a period of one group, or `most` if there are more."""
    query = f"SELECT count(*) FROM (SELECT 1 FROM limit_groups WHERE {_IN_PERIOD} LIMIT ?)"
    return int(database.execute(query, [digest, group_key, since, until, most]).fetchone()[0])


def first_and_last(database: sqlite3.Connection, digest: str, group_key: str, since: int, until: int) -> list[int]:
    """Return the earliest and the latest start in a period of one group, or nothing if it has no events."""
    query = " UNION ALL ".join(f"SELECT {end}(start_ns) FROM limit_groups WHERE {_IN_PERIOD}" for end in ("min", "max"))
    return [start for (start,) in database.execute(query, 2 * [digest, group_key, since, until]) if start is not None]


def first_in_episodes(
    database: sqlite3.Connection, digest: str, group_key: str, episodes: Collection[str]
) -> int | None:
    """Return the earliest start among the events that these episodes' traces have in one group."""
    query = f"""
        SELECT min((SELECT start_ns FROM limit_groups g
                    WHERE (g.trace_key, limit_digest) = (links.trace_key, ?) AND +group_key = ? ORDER BY 1 LIMIT 1))
        FROM links WHERE episode IN {EACH}"""
    start: int | None = database.execute(query, [digest, group_key, listed(episodes)]).fetchone()[0]
    return start


def findings_on(database: sqlite3.Connection, policy: str, rule: str, traces: Collection[str]) -> dict[str, PartKey]:
    """Return the place of each of a rule's waiting or settled findings on these traces, by its id."""
    rows = database.execute(f"{_FINDINGS} AND trace_key IN {EACH} AND +rule = ?", [policy, listed(traces), rule])
    return {row[0]: PartKey._make(row[1:]) for row in rows}


def findings_at(
    database: sqlite3.Connection, policy: str, rule: str, group_key: str, starts: Collection[int]
) -> dict[str, PartKey]:
    """Return the place of each waiting or settled finding that a group has at one of these times, by its id."""
    query = f"{_FINDINGS} AND (rule, group_key) = (?, ?) AND time_ns IN {EACH}"
    return {
        row[0]: PartKey._make(row[1:]) for row in database.execute(query, [policy, rule, group_key, listed(starts)])
    }


def without_totals(database: sqlite3.Connection, digest: str, most: int) -> Parts:
    """Return some of the parts that an earlier format stored. Their `total` is empty."""
    query = f"{_PARTS} INDEXED BY limit_groups_without_totals WHERE limit_digest = ? AND total IS NULL LIMIT ?"
    return _parts(database.execute(query, [digest, most]))


def write(database: sqlite3.Connection, digest: str, parts: Mapping[PartKey, GroupPart | None]) -> None:
    """Replace these parts. None removes one."""
    own = "(limit_digest, group_key, trace_key, start_ns, span_id) = (?,?,?,?,?)"
    _delete(database, own, [(digest, *key) for key in parts])
    fresh = {key: part for key, part in parts.items() if part}
    database.executemany(
        "INSERT INTO limit_groups VALUES (?,?,?,?,?,?,?)", ((digest, *key, *part) for key, part in fresh.items())
    )
    totals = ((digest, key.group_key, key.start_ns, limit_totals.parse(part.total)) for key, part in fresh.items())
    limit_totals.add(database, totals)


def drop_traces(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Remove what these traces have in any group."""
    _delete(database, f"trace_key IN {EACH}", [(listed(traces),)])


def keep_only(database: sqlite3.Connection, digests: Collection[str]) -> None:
    """Drop the groups and the totals of every limit but these."""
    for table in ("limit_groups", "limit_totals"):
        database.execute(f"DELETE FROM {table} WHERE limit_digest NOT IN {EACH}", [listed(digests)])
    # If the same limits come back, the reservations have to be put in their groups again.
    database.execute("UPDATE reservations SET limits = ''")


def change_digest(database: sqlite3.Connection, old: str, new: str) -> None:
    for table in ("limit_groups", "limit_totals"):
        database.execute(f"UPDATE {table} SET limit_digest = ? WHERE limit_digest = ?", [new, old])


def _delete(database: sqlite3.Connection, which: str, values: Collection[tuple[object, ...]]) -> None:
    query = f"SELECT limit_digest, group_key, start_ns, total FROM limit_groups WHERE {which} AND +total NOT NULL"
    gone = (row for each in values for row in database.execute(query, each))
    totals = ((digest, key, start, limit_totals.parse(total).times(-1)) for digest, key, start, total in gone)
    limit_totals.add(database, totals)
    database.executemany(f"DELETE FROM limit_groups WHERE {which}", values)


def _parts(rows: Iterable[tuple[str, str, int, str, str | None, str]]) -> Parts:
    return {PartKey._make(row[:4]): GroupPart(row[4] or "", row[5]) for row in rows}

"""This module keeps the events that count toward a limit across episodes, by limit and by group.

Judging a user's latest call then loads a few small rows, and none of that user's other episodes.
"""

import sqlite3
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tracepolicy.policy import Rule
from tracepolicy.store.sql import EACH, listed

FOREVER = 2**62


class GroupPart(NamedTuple):
    """One trace's events in one group."""

    first_ns: int  # the earliest start
    last_ns: int  # the latest start
    rows: str  # JSON lines


PartKey = tuple[str, str]  # the group's key and the trace's


def reach(rule: Rule) -> int:
    """Return the limit's reach as a number that SQL can compare."""
    grouping = rule.declared.grouping
    assert grouping
    return grouping.reach or FOREVER


def parts_of(database: sqlite3.Connection, digest: str, traces: Collection[str]) -> dict[PartKey, GroupPart]:
    """Return what these traces have in any group of a limit."""
    query = f"""SELECT group_key, trace_key, first_ns, last_ns, rows FROM limit_groups
        WHERE trace_key IN {EACH} AND +limit_digest = ?"""
    return {(row[0], row[1]): GroupPart(*row[2:]) for row in database.execute(query, [listed(traces), digest])}


def rows_between(database: sqlite3.Connection, digest: str, group_key: str, since: int, until: int) -> dict[str, str]:
    """Return the rows of one group, by trace, for the traces whose events overlap a period."""
    query = """SELECT trace_key, rows FROM limit_groups
        WHERE limit_digest = ? AND group_key = ? AND last_ns >= ? AND first_ns <= ?"""
    return dict(database.execute(query, [digest, group_key, since, until]))


def traces_in(database: sqlite3.Connection, digest: str, group_keys: Collection[str], since: int) -> set[str]:
    query = f"SELECT trace_key FROM limit_groups WHERE limit_digest = ? AND group_key IN {EACH} AND last_ns >= ?"
    return {row[0] for row in database.execute(query, [digest, listed(group_keys), since])}


def write(database: sqlite3.Connection, digest: str, parts: Mapping[PartKey, GroupPart | None]) -> None:
    """Replace these parts. None removes one."""
    for key, part in parts.items():
        if part:
            database.execute("INSERT OR REPLACE INTO limit_groups VALUES (?,?,?,?,?,?)", [digest, *key, *part])
        else:
            query = "DELETE FROM limit_groups WHERE (limit_digest, group_key, trace_key) = (?,?,?)"
            database.execute(query, [digest, *key])


def keep_only(database: sqlite3.Connection, digests: Collection[str]) -> None:
    database.execute(f"DELETE FROM limit_groups WHERE limit_digest NOT IN {EACH}", [listed(digests)])


def change_digest(database: sqlite3.Connection, old: str, new: str) -> None:
    database.execute("UPDATE limit_groups SET limit_digest = ? WHERE limit_digest = ?", [new, old])


def drop_traces(database: sqlite3.Connection, traces: Collection[str]) -> None:
    """Remove what these traces have in any group."""
    database.execute(f"DELETE FROM limit_groups WHERE trace_key IN {EACH}", [listed(traces)])

"""This module records what was refused or could not be judged, so that a store does not pass for clean."""

import sqlite3
from typing import NamedTuple

_MOST_KEPT = 200


class StoredProblem(NamedTuple):
    """A problem that the store has on record, and how often it has occurred."""

    rule: str | None  # set if it is a rule that could not be run
    place: str
    cause: str
    times: int


def note(
    database: sqlite3.Connection, place: str, cause: str, rule: str | None, now: int, policy: str | None = None
) -> None:
    """Record a problem, or count it once more. Only the most recent are kept."""
    database.execute(
        "INSERT INTO problems VALUES (?,?,?,1,?4,?5) ON CONFLICT DO UPDATE SET count = count + 1, arrived = ?4",
        [place, cause, rule, now, policy],
    )
    database.execute(
        "DELETE FROM problems WHERE arrived < (SELECT arrived FROM problems ORDER BY 1 DESC LIMIT 1 OFFSET ?)",
        [_MOST_KEPT],
    )


def read_problems(database: sqlite3.Connection, since: int, policy: str | None = None) -> list[StoredProblem]:
    """Return the problems from that time on. With `policy`, the failures of other policies' rules are left out."""
    query = "SELECT rule, place, cause, count FROM problems WHERE arrived >= ? AND (policy = ?) IS NOT false"
    return list(map(StoredProblem._make, database.execute(query, [since, policy])))


def clear_rule_failures(database: sqlite3.Connection, policy: str) -> None:
    database.execute("DELETE FROM problems WHERE policy = ?", [policy])

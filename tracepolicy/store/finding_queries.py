"""This module filters, counts, groups and pages findings in SQLite, so that a web page loads only what it shows.

The index `findings_by_time` has the columns that these queries read, so only the rows of one page are looked up.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.store.findings import STANDING
from tracepolicy.store.sql import EACH, listed
from tracepolicy.store.triage import CLOSED, Status

Order = Literal["worst", "newest"]
NAMES = ("service", "service_version", "environment", "policy", "rule")
COLUMNS = (*NAMES, "verdict", "severity", "triage", "state", "episode", "user", "id")
SILENCED = "silenced"  # it is asked for as a state, though such a finding is also settled


def _rank(column: str, worst_first: Sequence[str]) -> str:
    cases = " ".join(f"WHEN '{name}' THEN {at}" for at, name in enumerate(worst_first))
    return f"CASE {column} {cases} END"


_IS_OVER = f"(state = 'withdrawn' OR triage IN {CLOSED})"
# The lower it is, the more a finding needs someone.
_URGENCY = f"""1000 * {_IS_OVER} + 100 * {_rank("verdict", VERDICTS)} + 10 * (shadow IS 1)
    + {_rank("severity", SEVERITIES)}"""
_ORDERS = {"worst": f"{_URGENCY}, time_ns DESC", "newest": "time_ns DESC"}


@dataclass(frozen=True)
class Filter:
    """A choice of findings. `among` maps some of `COLUMNS` to their values, where an empty one means "has none"."""

    among: Mapping[str, Collection[str]] = field(default_factory=dict)
    since: int | None = None
    until: int | None = None
    services: Collection[str] | None = None  # those that the reader may see; None is all

    def where(self) -> tuple[str, list[object]]:
        """Return the SQL condition, and the values to bind for it."""
        assert self.among.keys() <= set(COLUMNS)
        tests: dict[str, object] = {"time_ns >= ?": -(2**63) if self.since is None else self.since}
        if self.until is not None:
            tests["time_ns < ?"] = self.until
        if self.services is not None:
            tests[f"(coalesce(service, '') IN {EACH})"] = listed(self.services)
        for column, values in self.among.items():
            if column != "state":
                value = f"coalesce({column}, '')" if "" in values else column
                tests[f"{value} IN {EACH}"] = listed(values)
        if states := self.among.get("state"):
            silenced = " OR (silence NOT NULL AND state != 'withdrawn')" * (SILENCED in states)
            tests[f"(state IN {EACH}{silenced})"] = listed(states)
        else:
            tests["state != ?"] = "withdrawn"
        return " AND ".join(tests), list(tests.values())


class ListedFinding(NamedTuple):
    """What a list shows of a finding."""

    number: int  # a later finding has a higher one
    id: str
    time_ns: int
    message: str
    service: str | None
    service_version: str | None
    environment: str | None
    policy: str
    rule: str
    verdict: str
    severity: str
    triage: Status
    state: str
    episode: str
    user: str | None
    shadow: bool
    triage_note: str | None
    triaged_by: str | None
    triaged_at: int | None
    silence: str | None


_LISTED = ", ".join(("rowid", "id", "time_ns", "json_extract(body, '$.message')", *ListedFinding._fields[4:]))


class Count(NamedTuple):
    """The findings of one verdict in one step of time."""

    step: int
    verdict: str
    findings: int
    outstanding: int  # those that are not in shadow, withdrawn, resolved or a false alarm
    untriaged: int  # those of them that nobody has acknowledged


class FindingGroup(NamedTuple):
    """The findings that share some values."""

    values: tuple[str | None, ...]
    by_verdict: dict[str, int]
    untriaged: int
    episodes: int
    latest_ns: int


class Unverifiable(NamedTuple):
    """The findings of one rule in one service that are unverifiable for the same reason."""

    service: str | None
    environment: str | None
    policy: str
    rule: str
    reason: str
    dialect: str
    findings: int


def read_page(database: sqlite3.Connection, chosen: Filter, order: Order, skip: int, most: int) -> list[ListedFinding]:
    where, values = chosen.where()
    query = f"""SELECT {_LISTED} FROM findings
        WHERE rowid IN (SELECT rowid FROM findings WHERE {where} ORDER BY {_ORDERS[order]}, rowid LIMIT ? OFFSET ?)
        ORDER BY {_ORDERS[order]}, rowid"""
    return list(map(ListedFinding._make, database.execute(query, [*values, most, skip])))


def find(database: sqlite3.Connection, finding: str) -> ListedFinding | None:
    row = database.execute(f"SELECT {_LISTED} FROM findings WHERE id = ?", [finding]).fetchone()
    return ListedFinding._make(row) if row else None


def earliest(database: sqlite3.Connection, chosen: Filter) -> int | None:
    where, values = chosen.where()
    row = database.execute(f"SELECT time_ns FROM findings WHERE {where} ORDER BY time_ns LIMIT 1", values).fetchone()
    return int(row[0]) if row else None


def count_by_step(database: sqlite3.Connection, chosen: Filter, start: int, length: int, steps: int) -> list[Count]:
    """Count findings in steps of time from `start`. Earlier ones are in step -1, and later ones in the last step."""
    where, values = chosen.where()
    query = f"""
        SELECT iif(time_ns < ?, -1, min((time_ns - ?) / ?, ?)) AS step, verdict, count(*),
               sum(shadow IS NOT 1 AND NOT {_IS_OVER}),
               sum(shadow IS NOT 1 AND state != 'withdrawn' AND triage = 'open')
        FROM findings WHERE {where} GROUP BY step, verdict"""
    return list(map(Count._make, database.execute(query, [start, start, length, steps - 1, *values])))


def read_groups(database: sqlite3.Connection, chosen: Filter, columns: Sequence[str], most: int) -> list[FindingGroup]:
    """Group findings by some of `COLUMNS`. The group with the worst finding is first, and then the largest."""
    assert set(columns) <= set(COLUMNS)
    where, values = chosen.where()
    state = f"iif(silence NOT NULL AND state != 'withdrawn', '{SILENCED}', state)"
    keys = ", ".join(state if column == "state" else f"+{column}" for column in columns)
    verdicts = ", ".join(f"sum(verdict = '{verdict}')" for verdict in VERDICTS)
    query = f"""
        SELECT {keys}, {verdicts}, sum(triage = 'open'), count(DISTINCT episode), max(time_ns)
        FROM findings WHERE {where} GROUP BY {keys} ORDER BY min({_URGENCY}), count(*) DESC, {keys} LIMIT ?"""
    return [
        FindingGroup(row[: len(columns)], dict(zip(VERDICTS, row[len(columns) : -3], strict=True)), *row[-3:])
        for row in database.execute(query, [*values, most])
    ]


def read_names(database: sqlite3.Connection, chosen: Filter) -> dict[str, list[str]]:
    """Return the values that each of `NAMES` has among these findings, sorted. A missing one is empty."""
    where, values = chosen.where()
    rows = database.execute(f"SELECT DISTINCT {', '.join(NAMES)} FROM findings WHERE {where}", values).fetchall()
    return {name: sorted({row[at] or "" for row in rows}) for at, name in enumerate(NAMES)}


def count_unverifiable(database: sqlite3.Connection, chosen: Filter) -> list[Unverifiable]:
    where, values = chosen.where()
    query = f"""
        SELECT service, environment, policy, rule,
               json_extract(body, '$.reason') AS reason, json_extract(body, '$.dialect') AS dialect, count(*)
        FROM findings WHERE {where} AND verdict = 'unverifiable'
        GROUP BY service, environment, policy, rule, reason, dialect ORDER BY count(*) DESC"""
    return list(map(Unverifiable._make, database.execute(query, values)))


def of_page(database: sqlite3.Connection, page: str, services: Collection[str] | None) -> list[tuple[int, str, Status]]:
    """Return the number, the id and the status of each finding on a page."""
    where, values = Filter(services=services).where()
    query = f"""SELECT findings.rowid, id, triage FROM trigger_members CROSS JOIN findings ON id = finding
        WHERE page = ? AND {where}"""
    return database.execute(query, [page, *values]).fetchall()


def incident_of(
    database: sqlite3.Connection, finding: ListedFinding, through: int, services: Collection[str] | None
) -> dict[str, Status]:
    """Return the status of each finding of the same rule in the same episode, by id, up to the number `through`."""
    among = {"episode": [finding.episode], "policy": [finding.policy], "rule": [finding.rule], "state": STANDING}
    where, values = Filter(among, services=services).where()
    return dict(database.execute(f"SELECT id, triage FROM findings WHERE {where} AND +rowid <= ?", [*values, through]))

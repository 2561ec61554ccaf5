"""This module keeps the record of the triggers' decisions, and of what became of each at each target."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from tracepolicy.model.decisions import Decision, State
from tracepolicy.store.sql import EACH, listed

Status = Literal[
    "pending",
    "delivered",  # or, for a change, made
    "dry_run",
    "held",  # not now: the release's next finding asks again
    "skipped",
    "failed",
]
_ERASED = "(erased)"


@dataclass(frozen=True)
class Delivery:
    """What became of one decision at one target."""

    target: str
    status: Status
    detail: str
    time_ns: int
    attempts: int


@dataclass(frozen=True)
class Notification:
    """One entry of the record: a decision and its deliveries."""

    decision: Decision
    deliveries: list[Delivery]


def is_prepared(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'decisions'").fetchone() is not None


def decode(body: bytes) -> Decision:
    return msgspec.json.decode(body, type=Decision)


def write(database: sqlite3.Connection, decision: Decision) -> int:
    """Add a decision to the record, and return its number."""
    row = (decision.page, decision.state, decision.time_ns, msgspec.json.encode(decision))
    number = database.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
    database.executemany(
        "INSERT INTO decision_findings VALUES (?, ?)", [(each.id, number) for each in decision.findings]
    )
    return number


def has_state(database: sqlite3.Connection, page: str, state: State) -> bool:
    """Tell whether a page has had a decision in this state."""
    query = "SELECT 1 FROM decisions WHERE page = ? AND state = ? LIMIT 1"
    return database.execute(query, [page, state]).fetchone() is not None


def read_record(
    database: sqlite3.Connection, *, limit: int = 100, episode: str | None = None, everything: bool = False
) -> list[Notification]:
    """Return the record, newest first.

    Unless `everything` is asked for, it leaves out `acted`, and the updates that asked for no change.
    """
    rows = database.execute(
        """
        SELECT number, body FROM decisions d
        WHERE (:episode IS NULL OR page IN (
                SELECT page FROM findings f JOIN decision_findings ON finding = f.id
                JOIN decisions ON number = decision WHERE f.episode = :episode))
            AND (:everything OR state NOT IN ('updated', 'acted')
                OR EXISTS (SELECT 1 FROM deliveries WHERE decision = d.number AND release NOT NULL))
        ORDER BY number DESC LIMIT :limit
        """,
        {"episode": episode, "everything": everything, "limit": limit},
    ).fetchall()
    query = "SELECT target, status, detail, time_ns, attempts FROM deliveries WHERE decision = ? ORDER BY number"
    return [
        Notification(decode(body), [Delivery(*row) for row in database.execute(query, [number])])
        for number, body in rows
    ]


def erase(database: sqlite3.Connection, findings: Collection[str]) -> None:
    """Take these findings out of all decisions and pages, with the summaries' quotes of them. The decisions stay."""
    if not findings:
        return
    gone, ids = set(findings), [listed(findings)]
    query = f"SELECT DISTINCT page FROM decision_findings JOIN decisions ON number = decision WHERE finding IN {EACH}"
    for (page,) in database.execute(query, ids).fetchall():
        rows = database.execute("SELECT number, body FROM decisions WHERE page = ?", [page]).fetchall()
        decisions = {number: decode(body) for number, body in rows}
        quoted = {found.message for each in decisions.values() for found in each.findings if found.id in gone}
        for number, decision in decisions.items():
            body = _without(decision, gone, quoted)
            database.execute("UPDATE decisions SET body = ? WHERE number = ?", [body, number])
        for (body,) in database.execute("SELECT firing FROM trigger_pages WHERE page = ?", [page]).fetchall():
            body = _without(decode(body), gone, quoted)
            database.execute("UPDATE trigger_pages SET firing = ? WHERE page = ?", [body, page])
    for table in ("decision_findings", "trigger_hits", "trigger_members", "uncounted", "triaged"):
        database.execute(f"DELETE FROM {table} WHERE finding IN {EACH}", ids)


def _without(decision: Decision, gone: Collection[str], quoted: Collection[str]) -> bytes:
    summary = decision.summary
    for message in quoted:
        summary = summary.replace(message, _ERASED)
    kept = tuple(finding for finding in decision.findings if finding.id not in gone)
    return msgspec.json.encode(replace(decision, summary=summary, findings=kept))

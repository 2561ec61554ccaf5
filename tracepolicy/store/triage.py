"""This module keeps what people have said of findings: that one is acknowledged, a false alarm, or resolved."""

import sqlite3
from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

from tracepolicy.model.errors import Error, suggest
from tracepolicy.scan.detectors import mask
from tracepolicy.store import audit_log
from tracepolicy.store.findings import Revisions
from tracepolicy.store.sql import EACH, listed

Status = Literal["open", "acknowledged", "false_alarm", "resolved"]
STATUSES: tuple[Status, ...] = get_args(Status)
CLOSED: tuple[Status, ...] = ("false_alarm", "resolved")  # a finding with one of these pages nobody
LONGEST_NOTE = 2000
_TAKEN_AT_ONCE = 2000


class TriageError(Error):
    """A triage that cannot be made, of which nothing was stored."""


class NoSuchFinding(TriageError):
    """The store has no finding of that id."""


class Withdrawn(TriageError):
    """The finding was withdrawn, so there is nothing to triage."""


class Triaged(NamedTuple):
    """A finding whose triage has changed, and whose pages have yet to hear of it."""

    finding: str
    was: Status
    status: Status
    by: str
    note: str | None

    @property
    def is_reopened(self) -> bool:
        """Whether it was closed, and needs someone again."""
        return self.was in CLOSED and self.status not in CLOSED

    @property
    def is_real_after_all(self) -> bool:
        return (self.was, self.status) == ("false_alarm", "resolved")


def triage(database: sqlite3.Connection, ids: Collection[str], status: str, note: str, *, by: str, now: int) -> None:
    """Give these findings a status, and log that, in the caller's transaction. Raises `TriageError`.

    `now` is by the wall clock. The triggers act on it when a sidecar next calls `take_changes`.
    """
    if status not in STATUSES:
        raise TriageError(f"`status` cannot be `{status[:50]}`; {suggest(status[:50], STATUSES)}")
    if len(note) > LONGEST_NOTE:
        raise TriageError(f"`note` has {len(note):,} characters, and may have {LONGEST_NOTE:,}")
    note = mask(note.strip())
    query = f"""SELECT id, state, triage, triage_note, policy, rule, service, episode, user
        FROM findings WHERE id IN {EACH}"""
    found = {row[0]: row[1:] for row in database.execute(query, [listed(ids)])}
    if unknown := set(ids) - found.keys():
        raise NoSuchFinding(f"there is no finding {min(unknown)[:50]}")
    if withdrawn := [finding for finding, (state, *_) in found.items() if state == "withdrawn"]:
        raise Withdrawn(f"the finding {withdrawn[0]} was withdrawn, since later spans undid it")
    with Revisions(database) as revisions:
        for finding, (_, was, earlier_note, policy, rule, service, episode, user) in found.items():
            if (was, earlier_note or "") == (status, note):
                continue  # so that a client may ask again after a lost answer
            database.execute(
                """UPDATE findings SET triage = ?, triage_note = ?, triaged_by = ?, triaged_at = ?, revision = ?
                WHERE id = ?""",
                [status, note or None, by, now, next(revisions), finding],
            )
            # The triggers need to know only where it stood when they last looked.
            database.execute("INSERT OR IGNORE INTO triaged VALUES (?, ?)", [finding, was])
            detail = {"status": status, "was": was, "policy": policy, "rule": rule}
            # The note outlives the finding, and `forget` must still know whom it is about.
            private = {"note": note, "episode": episode, "user": user} if note else None
            audit_log.append(database, now, by, "triage", finding, detail, service=service, private=private)


def ids_starting_with(database: sqlite3.Connection, start: str, most: int) -> list[str]:
    query = "SELECT id FROM findings WHERE id >= ?1 AND id < ?1 || char(127) ORDER BY id LIMIT ?2"
    return [row[0] for row in database.execute(query, [start, most])]


def judged_by_people(database: sqlite3.Connection) -> list[tuple[str, str, Status]]:
    """Return the id, the policy and the status of each violation that stands and was closed."""
    query = f"""SELECT id, policy, triage FROM findings
        WHERE state != 'withdrawn' AND verdict = 'violation' AND triage IN {EACH}"""
    return database.execute(query, [listed(CLOSED)]).fetchall()


def has_changes(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM triaged LIMIT 1").fetchone() is not None


def take_changes(database: sqlite3.Connection) -> list[Triaged]:
    """Remove some of the changes that the triggers have not seen, and return those of findings that are settled."""
    query = """SELECT finding, was, triage, triaged_by, triage_note, state = 'settled'
        FROM triaged LEFT JOIN findings ON id = finding LIMIT ?"""
    rows = database.execute(query, [_TAKEN_AT_ONCE]).fetchall()
    database.execute(f"DELETE FROM triaged WHERE finding IN {EACH}", [listed(row[0] for row in rows)])
    return [Triaged._make(row) for *row, is_settled in rows if is_settled]


def with_status(database: sqlite3.Connection, ids: Collection[str], statuses: Collection[Status]) -> set[str]:
    """Return those of these findings that have one of the statuses."""
    query = f"SELECT id FROM findings WHERE id IN {EACH} AND +triage IN {EACH}"
    return {row[0] for row in database.execute(query, [listed(ids), listed(statuses)])}


def has_open_findings(database: sqlite3.Connection, page: str) -> bool:
    """Tell whether a page has a finding that nobody has resolved."""
    query = f"""SELECT 1 FROM trigger_members CROSS JOIN findings ON id = finding
        WHERE page = ? AND +triage NOT IN {EACH} LIMIT 1"""
    return database.execute(query, [page, listed(CLOSED)]).fetchone() is not None


def traces_counted_with(database: sqlite3.Connection, finding: str, reach: int, most: int) -> list[str]:
    """Return up to `most` traces whose events a limit across episodes counted toward this finding."""
    query = """SELECT DISTINCT g.trace_key FROM findings f
        CROSS JOIN limit_groups own
            ON (own.trace_key, own.start_ns, own.group_key) = (f.trace_key, f.time_ns, f.group_key)
        CROSS JOIN limit_groups g ON (g.limit_digest, g.group_key) = (own.limit_digest, own.group_key)
        WHERE f.id = ? AND g.start_ns BETWEEN f.time_ns - ? AND f.time_ns LIMIT ?"""
    return [row[0] for row in database.execute(query, [finding, reach, most])]

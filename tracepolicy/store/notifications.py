"""This module keeps the record of the triggers' decisions, and of what became of each at each target."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import msgspec

from tracepolicy.model.decisions import Decision, State

Status = Literal[
    "pending",  # also a change that the other side has accepted, and does not show yet
    "delivered",  # or, for a change, shown by the other side
    "dry_run",
    "held",  # not now: the release's next finding asks again
    "skipped",
    "failed",
]
ServiceTest = Callable[[str | None], bool]  # whether a reader may see what is of this service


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


def rewrite(database: sqlite3.Connection, number: int, decision: Decision) -> None:
    database.execute("UPDATE decisions SET body = ? WHERE number = ?", [msgspec.json.encode(decision), number])


def has_state(database: sqlite3.Connection, page: str, state: State) -> bool:
    """Tell whether a page has had a decision in this state."""
    query = "SELECT 1 FROM decisions WHERE page = ? AND state = ? LIMIT 1"
    return database.execute(query, [page, state]).fetchone() is not None


def is_visible(decision: Decision, may_see: ServiceTest | None) -> bool:
    """Tell whether all that a decision names is of services that a reader may see. With no test, it is."""
    if may_see is None:
        return True
    services = {each.service for each in (*decision.blames, *(finding.release for finding in decision.findings))}
    # An update repeats the summary of the page's first findings, which may be of other services than its own.
    if "service" in decision.where or not decision.findings or decision.state in ("updated", "acted"):
        services.add(decision.where.get("service"))
    return all(map(may_see, services))


def read_record(
    database: sqlite3.Connection,
    *,
    limit: int = 100,
    episode: str | None = None,
    page: str | None = None,
    everything: bool = False,
    may_see: ServiceTest | None = None,
) -> list[Notification]:
    """Return the record, newest first: all of it, or that of an episode's pages, or of one page.

    Unless `everything` is asked for, it leaves out `acted`, and the updates that asked for no change.
    """
    tests = ["page = :page"] * (page is not None)
    if episode is not None:
        tests.append("""page IN (
            SELECT page FROM findings f JOIN decision_findings ON finding = f.id
            JOIN decisions ON number = decision WHERE f.episode = :episode)""")
    if not everything:
        tests.append("""(state NOT IN ('updated', 'acted')
            OR EXISTS (SELECT 1 FROM deliveries WHERE decision = d.number AND release NOT NULL))""")
    query = f"SELECT number, body FROM decisions d WHERE {' AND '.join(tests) or 'true'} ORDER BY number DESC"
    with closing(database.execute(query, {"episode": episode, "page": page})) as rows:
        decoded = ((number, decode(body)) for number, body in rows)
        chosen = list(islice((each for each in decoded if is_visible(each[1], may_see)), limit))
    query = "SELECT target, status, detail, time_ns, attempts FROM deliveries WHERE decision = ? ORDER BY number"
    return [
        Notification(decision, [Delivery(*row) for row in database.execute(query, [number])])
        for number, decision in chosen
    ]

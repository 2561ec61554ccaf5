"""This module finds the deliveries that have not reached their targets and still matter, however old they are.

A failure stands until what it kept from happening has happened in another way, or retention drops its page:

- News of a page stands until the page is acknowledged or resolved, since until then nobody may know of it.
- A change stands until it takes effect, `targets reset` forgets the release, or the page is resolved later.
- An acknowledgement, a resolution or a late finding calls nobody, and stands until the target takes a later delivery.
"""

import sqlite3
from dataclasses import dataclass
from typing import Literal

import msgspec

from tracepolicy.model.decisions import Decision, Release
from tracepolicy.store import target_memory
from tracepolicy.store.notifications import Delivery, ServiceTest, decode, is_visible
from tracepolicy.store.outbox import IS_ACCEPTED

_CHANGE_STANDS = f"""
    EXISTS (SELECT 1 FROM change_requests WHERE (target, release, page) = (d.target, d.release, d.page))
    AND ({IS_ACCEPTED} OR NOT EXISTS (SELECT 1 FROM changes WHERE (target, release) = (d.target, d.release)))
    AND NOT EXISTS (SELECT 1 FROM decisions WHERE page = d.page AND state = 'resolved' AND time_ns >= d.time_ns)"""
_MAKES_CHANGES = "(SELECT mode FROM targets WHERE target = ?1) = 'changes'"
_FAILED = f"""
    deliveries d INDEXED BY deliveries_by_page CROSS JOIN decisions told ON told.number = d.decision
    WHERE d.status = 'failed' AND CASE
        WHEN d.release NOT NULL THEN {_CHANGE_STANDS}
        WHEN told.state IN ('acknowledged', 'resolved', 'late') THEN
            d.number > coalesce((SELECT latest FROM taken WHERE target = d.target), 0)
        ELSE d.page NOT IN (SELECT page FROM decisions WHERE state IN ('acknowledged', 'resolved'))
    END"""
_TAKEN = """WITH taken AS MATERIALIZED (
    SELECT target, max(number) AS latest FROM deliveries WHERE status = 'delivered' GROUP BY target)"""
_PENDING = """
    deliveries d INDEXED BY deliveries_due CROSS JOIN decisions told ON told.number = d.decision
    WHERE d.due_ns NOT NULL AND d.status = 'pending'"""


@dataclass(frozen=True)
class Undelivered:
    """The deliveries of one page that one target has not taken: the first of them, and how many there are."""

    decision: Decision
    delivery: Delivery
    count: int


def undelivered(
    database: sqlite3.Connection, status: Literal["failed", "pending"], may_see: ServiceTest | None = None
) -> list[Undelivered]:
    """Return the failures that stand, or the deliveries that are pending, newest first."""
    # With `min`, SQLite takes a group's other columns from its first delivery.
    query = f"""{_TAKEN}
        SELECT min(d.number), count(*), body, d.target, d.status, d.detail, d.time_ns, d.attempts
        FROM {_FAILED if status == "failed" else _PENDING}
        GROUP BY d.page, d.target, d.release ORDER BY 1 DESC"""
    found = (Undelivered(decode(body), Delivery(*rest), count) for _, count, body, *rest in database.execute(query))
    return [each for each in found if is_visible(each.decision, may_see)]


def standing_holds(database: sqlite3.Connection, target: str) -> dict[Release, str]:
    """Return why each release's change was last held, if a hold has paged. It then stands as a failure does."""
    query = f"""SELECT release, detail FROM deliveries d WHERE number IN (
            SELECT max(number) FROM deliveries INDEXED BY deliveries_of_changes
            WHERE target = ?1 AND release NOT NULL AND status = 'held' GROUP BY release)
        AND {_MAKES_CHANGES} AND {_CHANGE_STANDS}"""
    held = {_release(release): why for release, why in database.execute(query, [target]).fetchall()}
    paged = (each for each in held if target_memory.read(database, target, each, target_memory.HOLD_PAGE))
    return {each: held[each] for each in paged}


def count_failed_changes(database: sqlite3.Connection, target: str) -> int:
    """Count the releases that this target has not stopped, by a failure or a hold that stands. A dry run has none."""
    query = f"""SELECT DISTINCT release FROM deliveries d INDEXED BY deliveries_of_changes
        WHERE target = ?1 AND {_MAKES_CHANGES} AND release NOT NULL AND status = 'failed' AND {_CHANGE_STANDS}"""
    failed = {_release(release) for (release,) in database.execute(query, [target]).fetchall()}
    return len(failed | standing_holds(database, target).keys())


def _release(encoded: str) -> Release:
    return msgspec.json.decode(encoded, type=Release)

"""This module keeps each target's queue of deliveries, its pause, and the changes that it has made."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from tracepolicy.model.decisions import Decision, Release
from tracepolicy.store import target_memory
from tracepolicy.store.notifications import Status, decode
from tracepolicy.store.trigger_state import encode

PAUSES_SINCE_FORMAT = 1  # `targets` and `pauses` have not changed since

# The `due_ns` of an update that is behind another delivery of its page. It gets its place in the queue when that one is
# done, so pages take turns, and a long line of updates is never looked through.
_BEHIND = 2**62

# A page's decisions arrive in order: a resolution never overtakes what it resolves.
_IS_NEXT_OF_ITS_PAGE = """NOT EXISTS (
    SELECT 1 FROM deliveries earlier INDEXED BY deliveries_by_page
    WHERE earlier.page = d.page AND earlier.target = d.target AND earlier.status = 'pending'
        AND earlier.number < d.number AND d.release IS NULL)"""

# A change that the other side has accepted keeps its plan, and is due whenever it is next to be read back.
IS_ACCEPTED = "json_extract(plan, '$.accepted_ns') NOT NULL"


class StoredPlan(msgspec.Struct, frozen=True, omit_defaults=True):
    """A change's plan, and how far it has come. The times are by the store's clock."""

    summary: str
    pins: dict[str, str] = {}
    accepted_ns: int | None = None
    settled_ns: int | None = None  # when its delivery last became `delivered`, `failed` or `skipped`


@dataclass(frozen=True)
class DueDelivery:
    """A delivery that is still to be attempted."""

    number: int
    status: Status  # not `pending` if it is only being sent again, or is a change that is being watched
    attempts: int
    queued_ns: int
    due_ns: int
    decision: Decision
    release: Release | None
    plan: StoredPlan | None

    @property
    def is_accepted(self) -> bool:
        """Whether it is a change that the other side has accepted, and so is only to be read back."""
        return self.plan is not None and self.plan.accepted_ns is not None


@dataclass(frozen=True)
class Outbox:
    """One target's part of the store. Each method works inside the caller's transaction.

    The queue and the changes go by the store's clock. The times that are shown go by the wall clock.
    """

    database: sqlite3.Connection
    target: str
    offset: int = 0  # the wall clock's lead over the store's

    def add(
        self,
        number: int,
        decision: Decision,
        status: Status = "pending",
        detail: str = "",
        release: Release | None = None,
    ) -> None:
        """Add a delivery of the decision with this number. `release` is set for a change."""
        now, about = decision.time_ns - self.offset, release and encode(release)
        is_behind = decision.state == "updated" and not release and self._next_of(decision.page) is not None
        due = None if status != "pending" else _BEHIND if is_behind else now
        self.database.execute(
            """INSERT INTO deliveries (decision, page, target, release, status, detail, queued_ns, time_ns, due_ns)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (number, decision.page, self.target, about, status, detail, now, decision.time_ns, due),
        )

    def _next_of(self, page: str) -> int | None:
        """Return the number of a page's first pending delivery."""
        query = """SELECT min(number) FROM deliveries INDEXED BY deliveries_by_page
            WHERE page = ? AND target = ? AND status = 'pending'"""
        number: int | None = self.database.execute(query, (page, self.target)).fetchone()[0]
        return number

    def ask_to_change(self, number: int, decision: Decision, release: Release, *, is_enabled: bool) -> None:
        """Queue a change of a release, once for each page.

        One that was held, or was a dry run of a target that is now enabled, is queued again. One that was made and is
        no longer watched is read back once more, since the release may have returned.
        """
        key = (self.target, encode(release), decision.page)
        self.database.execute("INSERT OR IGNORE INTO change_requests VALUES (?, ?, ?)", key)
        self.database.execute(
            f"""UPDATE deliveries INDEXED BY deliveries_of_changes SET due_ns = ?
            WHERE target = ? AND release = ? AND status = 'delivered' AND due_ns IS NULL AND {IS_ACCEPTED}""",
            (decision.time_ns - self.offset, self.target, encode(release)),
        )
        query = "SELECT number, status FROM deliveries WHERE target = ? AND release = ? AND page = ? ORDER BY 1 DESC"
        match self.database.execute(query, key).fetchall():
            case []:
                self.add(number, decision, release=release)
            case [(_, "dry_run"), *_] if is_enabled:
                self.add(number, decision, release=release)
            case [(delivery, "held"), *_]:
                self.database.execute(
                    """UPDATE deliveries SET status = 'pending', attempts = 0, queued_ns = ?1, due_ns = ?1
                    WHERE number = ?2""",
                    (decision.time_ns - self.offset, delivery),
                )

    def cancel(self, decision: Decision) -> bool:
        """Send nothing more of a page that is resolved. Returns whether the target may have heard of it."""
        key = {"page": decision.page, "target": self.target, "now": decision.time_ns}
        mine = "page = :page AND target = :target"
        self.database.execute(
            f"""UPDATE deliveries SET status = 'skipped', detail = 'withdrawn before it was delivered', time_ns = :now
            WHERE {mine} AND status = 'pending'""",
            key,
        )
        self.database.execute(f"UPDATE deliveries SET due_ns = NULL WHERE {mine}", key)
        return (
            self.database.execute(f"SELECT 1 FROM deliveries WHERE {mine} AND attempts > 0", key).fetchone() is not None
        )

    def next_due(self) -> DueDelivery | None:
        """Return the delivery that is due first, which may be in the future.

        One that has never been attempted goes before one that was delivered and is only to be repeated.
        """
        due = self._first("true")
        if due and due.status == "delivered" and not due.release:
            return self._first("attempts = 0") or due
        return due

    def _first(self, condition: str) -> DueDelivery | None:
        row = self.database.execute(
            f"""
            SELECT d.number, status, attempts, queued_ns, due_ns, body, release, plan
            FROM deliveries d INDEXED BY deliveries_due CROSS JOIN decisions ON decisions.number = d.decision
            WHERE target = ? AND due_ns NOT NULL AND {condition} AND {_IS_NEXT_OF_ITS_PAGE}
            ORDER BY due_ns, d.number LIMIT 1
            """,
            [self.target],
        ).fetchone()
        if row is None:
            return None
        number, status, attempts, queued_ns, due_ns, body, release, plan = row
        due_ns = queued_ns if due_ns == _BEHIND else due_ns  # retention has dropped the one before it
        plan = plan and msgspec.json.decode(plan, type=StoredPlan)
        return DueDelivery(
            number, status, attempts, queued_ns, due_ns, decode(body), release and _release(release), plan
        )

    def begin(self, due: DueDelivery) -> bool:
        """Count an attempt before it is made. Returns False if the delivery was cancelled meanwhile."""
        query = "UPDATE deliveries SET attempts = attempts + 1 WHERE number = ? AND due_ns NOT NULL"
        return bool(self.database.execute(query, [due.number]).rowcount)

    def keep_plan(self, due: DueDelivery, plan: StoredPlan) -> None:
        """Store a change's plan before it is applied, so that after a crash the same plan is taken up."""
        self.database.execute(
            "UPDATE deliveries SET plan = ?, detail = ? WHERE number = ?", (encode(plan), plan.summary, due.number)
        )

    def follow(
        self, due: DueDelivery, plan: StoredPlan, status: Status, detail: str | None, now: int, again: int | None
    ) -> bool:
        """Record what reading a change back has shown, and when to do so again. With no `detail`, the last one stays.

        Returns False if `reset` has ended the change meanwhile.
        """
        query = """UPDATE deliveries SET time_ns = iif(status = :status AND status != 'pending', time_ns, :now),
            status = :status, detail = coalesce(:detail, detail), plan = :plan, due_ns = :again
            WHERE number = :number AND due_ns NOT NULL"""
        named = {"status": status, "detail": detail, "plan": encode(plan), "now": now, "again": again}
        return bool(self.database.execute(query, named | {"number": due.number}).rowcount)

    def postpone(self, due: DueDelivery, detail: str, now: int, until: int) -> None:
        query = "UPDATE deliveries SET detail = ?, time_ns = ?, due_ns = ? WHERE number = ? AND due_ns NOT NULL"
        self.database.execute(query, (detail, now, until, due.number))

    def finish(self, due: DueDelivery, status: Status, detail: str, now: int, again: int | None = None) -> None:
        """Record an attempt's outcome. `again` is when to repeat it, unless it was cancelled while on its way."""
        self.database.execute(
            """UPDATE deliveries SET time_ns = iif(status = 'delivered', time_ns, ?), status = ?, detail = ?,
            plan = NULL, due_ns = iif(due_ns IS NULL, NULL, ?) WHERE number = ?""",
            (now, status, detail, again, due.number),
        )
        query = "UPDATE deliveries SET due_ns = ? WHERE number = ? AND due_ns = ?"
        self.database.execute(query, (now - self.offset, self._next_of(due.decision.page), _BEHIND))

    def backlog(self) -> tuple[int, int | None]:
        """Return how many deliveries are pending, and since when the oldest has been that is still to be accepted."""
        query = f"""SELECT count(*), min(queued_ns) FILTER (WHERE NOT {IS_ACCEPTED}) FROM deliveries
            WHERE target = ? AND due_ns NOT NULL AND status = 'pending'"""
        count, oldest = self.database.execute(query, [self.target]).fetchone()
        return count, oldest

    def unconfirmed(self) -> list[str]:
        """Describe the changes that the other side has accepted, and does not show yet."""
        query = f"""SELECT detail FROM deliveries
            WHERE target = ? AND due_ns NOT NULL AND status = 'pending' AND {IS_ACCEPTED} ORDER BY number"""
        return [detail for (detail,) in self.database.execute(query, [self.target])]

    def is_still_blamed(self, release: Release) -> bool:
        """Tell whether any page that asked this target to act on a release still blames it."""
        query = (
            "SELECT 1 FROM change_requests JOIN trigger_blames USING (page, release) WHERE target = ? AND release = ?"
        )
        return self.database.execute(query, (self.target, encode(release))).fetchone() is not None

    def is_blamed(self, page: str, release: Release) -> bool:
        query = "SELECT 1 FROM trigger_blames WHERE page = ? AND release = ?"
        return self.database.execute(query, (page, encode(release))).fetchone() is not None

    def has_other_plan(self, due: DueDelivery) -> bool:
        query = f"""SELECT 1 FROM deliveries
            WHERE target = ? AND due_ns NOT NULL AND plan NOT NULL AND NOT {IS_ACCEPTED} AND number != ?"""
        return self.database.execute(query, (self.target, due.number)).fetchone() is not None

    def note_change(self, release: Release, now: int) -> None:
        self.database.execute("INSERT OR REPLACE INTO changes VALUES (?, ?, ?)", (self.target, encode(release), now))

    def changes(self) -> dict[Release, int]:
        """Return the releases that the target has acted on, and when."""
        rows = self.database.execute("SELECT release, time_ns FROM changes WHERE target = ?", [self.target])
        return {_release(release): time_ns for release, time_ns in rows}

    def bad_releases(self) -> set[Release]:
        """Return the releases that the target has acted on, or was asked to by a page that still blames them."""
        query = (
            "SELECT DISTINCT release FROM change_requests JOIN trigger_blames USING (page, release) WHERE target = ?"
        )
        return {_release(release) for (release,) in self.database.execute(query, [self.target])} | self.changes().keys()

    def reset(self, version: str | None) -> list[Release]:
        """Forget that a version, or every version, was bad and was acted on, and stop reading its change back."""
        releases = [release for release in self.bad_releases() if version in (None, release.service_version)]
        rows = [(self.target, encode(release)) for release in releases]
        for table in ("change_requests", "changes"):
            self.database.executemany(f"DELETE FROM {table} WHERE target = ? AND release = ?", rows)
        self.database.executemany(
            f"""UPDATE deliveries SET plan = NULL, due_ns = NULL, status = iif(status = 'pending', 'skipped', status),
                detail = iif(status = 'pending', 'reset while it was ' || detail, detail)
            WHERE target = ? AND release = ? AND {IS_ACCEPTED}""",
            rows,
        )
        return sorted({*releases, *target_memory.forget(self.database, self.target, version)}, key=str)

    def pause(self, reason: str, now: int) -> None:
        self.database.execute("INSERT OR REPLACE INTO pauses VALUES (?, ?, ?)", (self.target, reason, now))

    def resume(self) -> None:
        self.database.execute("DELETE FROM pauses WHERE target = ?", [self.target])

    def pause_reason(self) -> str | None:
        row = self.database.execute("SELECT reason FROM pauses WHERE target = ?", [self.target]).fetchone()
        return row[0] if row else None


def note_targets(database: sqlite3.Connection, targets: Iterable[tuple[str, str, str]]) -> None:
    """Record the targets' names, kinds and modes, so that pausing one takes no configuration and no secret."""
    database.execute("DELETE FROM targets")
    database.executemany("INSERT INTO targets VALUES (?, ?, ?)", targets)


def noted_targets(database: sqlite3.Connection) -> dict[str, tuple[str, str]]:
    """Return the kind and the mode of each target that the sidecar last ran with."""
    # A pause is written to a store of format 1 as it is, and one that no sidecar has run on lacks this table.
    if not database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'targets'").fetchone():
        return {}
    return {name: (kind, mode) for name, kind, mode in database.execute("SELECT * FROM targets ORDER BY rowid")}


def _release(encoded: str) -> Release:
    return msgspec.json.decode(encoded, type=Release)

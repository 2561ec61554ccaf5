"""This module reads a change back from the other side, and tells the record, the audit log and people what it shows.

A change that was accepted stays `pending` until the other side shows it, and fails if that takes longer than
`confirm_within`. Either way it is then watched, so that one that is undone fails and one that comes late is delivered.
All of this is in the change's delivery, and so goes on after a restart.
"""

import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Literal, NamedTuple

import msgspec
from tracepolicy_exporters import Changer, Plan, Refused, Retry, Skip, Undone

from tracepolicy.model.decisions import Decision, Release
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.notify import failed_changes
from tracepolicy.sidecar.notify.target_history import TargetHistory
from tracepolicy.sidecar.notify.target_secrets import safe_to_store
from tracepolicy.store import audit_log
from tracepolicy.store.notifications import Status
from tracepolicy.store.outbox import DueDelivery, Outbox, StoredPlan
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND, format_duration

ChangeOutcome = Literal["accepted", "done", "failed", "undone", "unknown"]  # as the audit log has it
_STATUSES: dict[ChangeOutcome, Status] = {
    "accepted": "pending",
    "done": "delivered",
    "failed": "failed",
    "undone": "failed",
    "unknown": "skipped",
}
_LONGEST_WAIT, _WATCH_EVERY = 10 * SECOND, 30 * SECOND
_TIME_TO_POLL = 120 * SECOND  # after a start, since nobody could fetch a change while the sidecar was down


class _Seen(NamedTuple):
    outcome: ChangeOutcome
    detail: str


class Confirmer:
    """One target's changes, from when the other side accepts them."""

    def __init__(
        self,
        name: str,
        target: Changer,
        store: Store,
        history: TargetHistory,
        announce: Callable[[sqlite3.Connection, Iterable[Decision]], None],
        recipients: Callable[[Decision], tuple[str, ...]],
    ) -> None:
        """`recipients` gives the targets to page if the change that a decision asked for fails."""
        self._name, self._target, self._store, self._history = name, target, store, history
        self._announce, self._recipients = announce, recipients
        self._started = store.clock()

    def look(self, due: DueDelivery, plan: StoredPlan, release: Release) -> tuple[Status, str] | None:
        """Read back a change that was applied. Returns its status and detail if the status has changed."""
        seen, now, timeline = self._read_back(due, plan, release), self._store.clock(), self._store.clock.timeline
        wall = timeline.to_wall(now)
        with self._store.transaction() as database:
            outbox = Outbox(database, self._name, timeline.offset)
            if seen and seen.outcome == "undone" and not outbox.is_still_blamed(release):
                # The release was no longer thought bad. A change that was made stays so, and can page if it is again.
                outcome: ChangeOutcome = "done" if due.status == "delivered" else "unknown"
                seen = _Seen(outcome, f"{seen.detail}; its findings had been withdrawn")
            status = _STATUSES[seen.outcome] if seen else due.status
            detail = safe_to_store(seen.detail, self._target) if seen else None
            settled = now if status != due.status else plan.settled_ns
            plan = msgspec.structs.replace(plan, accepted_ns=plan.accepted_ns or now, settled_ns=settled)
            if not outbox.follow(due, plan, status, detail, wall, self._next_look(plan, status, now)):
                return None
            if not due.is_accepted:
                outbox.note_change(release, now)
            if seen and detail and (status != due.status or not due.is_accepted):
                self.report(database, due, release, seen.outcome, detail, wall)
        return (status, detail or "") if status != due.status else None

    def _read_back(self, due: DueDelivery, plan: StoredPlan, release: Release) -> _Seen | None:
        """Return what the other side shows, or None if that leaves a watched change as it stands."""
        try:
            caveat = self._target.confirm(Plan(plan.summary, plan.pins), release, self._history)
        except Undone as error:
            return _Seen("undone", f"undone: {plan.summary}: {error}")
        except Skip as error:
            return None if due.status == "delivered" else _Seen("unknown", f"overtaken: {plan.summary}: {error}")
        except Exception as error:
            # Once a change has shown, an outage of the API or a pod that restarts is no sign that it was undone.
            if due.status != "pending":
                return None
            reason = str(error) if isinstance(error, Retry | Refused) else f"{type(error).__name__}: {error}"
            if isinstance(error, Refused):
                return _Seen("failed", f"not in effect: {plan.summary}: {reason}")
            if self._is_overdue(plan):
                limit = format_duration(self._target.confirm_within)
                return _Seen("failed", f"not in effect after {limit}: {plan.summary}: {reason}")
            return _Seen("accepted", f"accepted, and not yet in effect: {plan.summary}: {reason}")
        return _Seen("done", f"{plan.summary} ({caveat})" if caveat else plan.summary)

    def _is_overdue(self, plan: StoredPlan) -> bool:
        clock, limit = self._store.clock, self._target.confirm_within
        has_had_time = clock() - self._started >= min(limit, _TIME_TO_POLL)
        return plan.accepted_ns is not None and plan.accepted_ns <= clock.ago(limit) and has_had_time

    def _next_look(self, plan: StoredPlan, status: Status, now: int) -> int | None:
        if status == "pending":
            return now + min(max(SECOND, (now - (plan.accepted_ns or now)) // 4), _LONGEST_WAIT)
        can_be_read = type(self._target).confirm is not Changer.confirm
        is_watched = can_be_read and (plan.settled_ns or now) > self._store.clock.ago(self._target.watch_for)
        return now + _WATCH_EVERY if is_watched and status != "skipped" else None

    def report(
        self,
        database: sqlite3.Connection,
        due: DueDelivery,
        release: Release,
        outcome: ChangeOutcome,
        detail: str,
        now: int,
    ) -> None:
        """Log what has become of a change, tell its trigger's other targets, and page or resolve."""
        cause = due.decision
        about = {"outcome": outcome, "policy": cause.policy, "trigger": cause.trigger, "page": cause.page}
        # The result may quote the other side's answer, and so whatever it was sent.
        result, about = {"result": detail}, about | asdict(release)
        audit_log.append(database, now, audit_log.SIDECAR, "rollback", self._name, about, release.service, result)
        if outcome in ("done", "failed", "undone"):
            name = f"{cause.page}-acted-{due.number}" + ("" if due.status == "pending" else f"-{now}")
            summary = f"{self._name}: {'done' if outcome == 'done' else 'FAILED'}: {detail}"
            acted = replace(cause, id=name, state="acted", time_ns=now, summary=summary, blames=(release,))
            self._announce(database, [acted])
        if outcome in ("failed", "undone"):
            self.page(database, due, release, detail, now)
        elif outcome == "done" or (outcome == "unknown" and due.is_accepted):
            self._announce(database, failed_changes.resolve_page(database, self._name, release, detail, now))

    def page_if_overdue(self, database: sqlite3.Connection, due: DueDelivery, reason: str, now: int) -> None:
        """Page about a change that is still being tried, if the other side has not even accepted it in time."""
        if due.release and due.queued_ns <= self._store.clock.ago(limit := self._target.confirm_within):
            self.page(database, due, due.release, f"not accepted after {format_duration(limit)}: {reason}", now)

    def page(
        self,
        database: sqlite3.Connection,
        due: DueDelivery,
        release: Release,
        why: str,
        now: int,
        *,
        is_held: bool = False,
    ) -> None:
        """Page that a release has not been stopped. A dry run was to stop nothing, so it pages nobody."""
        if self._target.enabled:
            to = self._recipients(due.decision)
            pages = failed_changes.open_page(database, self._name, release, due.decision, to, why, now, is_held=is_held)
            self._announce(database, pages)
            if not to:
                logs.warning("a change has failed, and there is no target to page", target=self._name, detail=why)

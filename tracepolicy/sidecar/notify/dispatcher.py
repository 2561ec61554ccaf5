"""This module sends one target's deliveries from the outbox.

Each target has a dispatcher with a thread of its own, so one that is down delays no other. Retries, and all that makes
a change safe, are here and in no exporter.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

from tracepolicy_exporters import Changer, Hold, Notifier, Plan, Refused, Retry, Skip
from tracepolicy_exporters.base import Gone
from tracepolicy_exporters.canary import Canary
from tracepolicy_exporters.internal import Obstructed

from tracepolicy.model.decisions import Decision, Release
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.notify.confirmation import Confirmer
from tracepolicy.sidecar.notify.standing import with_standing
from tracepolicy.sidecar.notify.target_history import TargetHistory
from tracepolicy.sidecar.notify.target_secrets import safe_to_store
from tracepolicy.store import audit_log, silences
from tracepolicy.store.notifications import Status
from tracepolicy.store.outbox import DueDelivery, Outbox, StoredPlan
from tracepolicy.store.silences import Silence
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND, format_duration
from tracepolicy.support.retries import backoff

_LONGEST_BACKOFF = 30  # seconds; a page should not wait long for a pager that has come back
_LONGEST_RETRY_AFTER = 3600
_RETRY_NOTIFICATIONS_FOR, _RETRY_CHANGES_FOR = 24 * 3600 * SECOND, 3600 * SECOND


class Dispatcher:
    """The thread that works through one target's outbox."""

    def __init__(
        self,
        name: str,
        target: Notifier | Changer,
        store: Store,
        history: TargetHistory,
        *,
        link: Callable[[Decision], str | None],
        announce: Callable[[sqlite3.Connection, Iterable[Decision]], None],
        recipients: Callable[[Decision], tuple[str, ...]],
        count: Callable[[str], None],
        catch_up: Callable[[], None],
    ) -> None:
        """`announce` tells other targets of a change, and `count` is given each attempt's outcome.

        `recipients` gives the targets to page if the change that a decision asked for fails.
        `catch_up` acts on the triage that another process has stored, which may cancel what is about to be sent.
        """
        self._catch_up = catch_up
        self.name, self.target, self.history = name, target, history
        self._store, self._link, self._count = store, link, count
        self._confirmer = (
            Confirmer(name, target, store, history, announce, recipients) if isinstance(target, Changer) else None
        )
        self._idle_until = self._failures = 0
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"target {name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Ask the thread to end. It first sends what can go at once, and the rest waits for the next start."""
        self._stopping.set()
        self.wake()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        while True:
            self._woken.clear()
            is_last = self._stopping.is_set()
            try:
                wait = self.work()
            except Exception as error:  # such as a full disk
                logs.fault("a target cannot use the outbox, and tries again", error, target=self.name)
                wait = 1
            if is_last:
                return
            self._woken.wait(wait)

    def work(self) -> float | None:
        """Attempt all that is due. Returns the seconds until more will be, or None if nothing is left."""
        while True:
            if (rest := self._idle_until - self._store.clock()) > 0:
                return min(rest / SECOND, _LONGEST_BACKOFF)
            with self._store.reading() as database:
                outbox = Outbox(database, self.name)
                due, is_paused = outbox.next_due(), outbox.pause_reason() is not None
            if due is None:
                return None
            if is_paused and (due.release is None or due.plan) and not due.is_accepted:
                return 1  # another process ends the pause
            if (wait := due.due_ns - self._store.clock()) > 0:
                return min(wait / SECOND, _LONGEST_BACKOFF)
            if due.plan and due.is_accepted:
                self._read_back(due, due.plan)
            else:
                self._attempt(due)

    def _read_back(self, due: DueDelivery, plan: StoredPlan) -> None:
        self._catch_up()
        if not self._confirmer or not due.release:  # the target has become one of another kind
            status = "skipped" if due.status == "pending" else due.status
            with self._store.transaction() as database:
                Outbox(database, self.name).follow(due, plan, status, None, self._store.clock.wall(), None)
        elif changed := self._confirmer.look(due, plan, due.release):
            self._note(due, *changed)

    def _attempt(self, due: DueDelivery) -> None:
        self._catch_up()
        with self._store.transaction() as database:
            if not Outbox(database, self.name).begin(due):
                return
        self._idle_until = self._store.clock() + int(self.target.interval * SECOND)
        try:
            result = self._deliver(due)
        except Retry as error:
            self._retry(due, str(error), error.after)
        except Refused as error:
            self._finish(due, "failed", str(error), pauses=isinstance(error, Gone))
        except Obstructed as error:
            self._finish(due, "held", str(error), pages=True)
        except Skip as error:
            self._finish(due, "held" if isinstance(error, Hold) else "skipped", str(error))
        except Exception as error:  # a fault in an exporter must not end its target
            self._retry(due, f"{type(error).__name__}: {error}", None)
        else:
            if isinstance(result, StoredPlan):
                self._failures = 0
                self._read_back(due, result)
            else:
                self._finish(due, *result)

    def _deliver(self, due: DueDelivery) -> tuple[Status, str] | StoredPlan:
        """Return the delivery's outcome, or the plan of a change that was applied and is yet to be read back."""
        if isinstance(self.target, Notifier) and due.release is None:
            with self._store.reading() as database:
                silence = self._silence_of(database, due.decision)
            if silence and due.status != "delivered":
                raise Skip(f"silenced by {silence.created_by} ({silence.id})")
            decision = replace(self._redated(due), link=self._link(due.decision))
            self.target.send(with_standing(self._store, self.target, decision), self._store.clock.wall())
            return "delivered", ""
        if isinstance(self.target, Changer) and due.release is not None:
            return self._change(self.target, due, due.release)
        raise Skip("the target has become one of another kind")

    def _silence_of(self, database: sqlite3.Connection, decision: Decision) -> Silence | None:
        """Return a silence that began after a page was queued, if all the findings that it tells of are silenced."""
        if decision.state not in ("firing", "updated") or not decision.findings:
            return None
        active = silences.active(database, self._store.clock.wall())
        matched = [silences.first_matching(active, each, decision.trigger) for each in decision.findings]
        return matched[0] if all(matched) else None

    def _redated(self, due: DueDelivery) -> Decision:
        """Return a notification's decision with its time as the wall clock gives it today, should that have stepped."""
        return replace(due.decision, time_ns=self._store.clock.timeline.to_wall(due.queued_ns))

    def _change(self, target: Changer, due: DueDelivery, release: Release) -> tuple[Status, str] | StoredPlan:
        with self._store.reading() as database:
            self._check_change_allowed(target, Outbox(database, self.name), due, release)
        plan = Plan(due.plan.summary, due.plan.pins) if due.plan else target.plan(release, self.history)
        self._check_cooldown(target)  # after the plan, so that a release that needs no change pages nobody
        if not target.enabled:
            return "dry_run", f"would {plan.summary}"
        # Planning took time, so look once more. After this, a crash leads to the same plan and not to a new one.
        self._catch_up()
        with self._store.transaction() as database:
            outbox = Outbox(database, self.name)
            self._check_change_allowed(target, outbox, due, release)
            outbox.keep_plan(due, stored := StoredPlan(plan.summary, plan.pins))
        target.apply(plan)
        return stored

    def _check_change_allowed(self, target: Changer, outbox: Outbox, due: DueDelivery, release: Release) -> None:
        """Raise `Skip` if the change must never be made, or `Hold` if it must not be made now."""
        if (release.service, release.environment) != (target.service, target.environment):
            own = Release(target.service, None, target.environment)
            raise Skip(f"the findings are of {release}, and the target's `service` and `environment` say {own}")
        if not outbox.is_blamed(due.decision.page, release):
            raise Hold("too many of the findings were withdrawn")
        if release in outbox.changes():
            raise Skip(f"it has acted on {release} once already")
        if not due.plan and (silence := self._silence_of(outbox.database, due.decision)):
            raise Hold(f"silenced by {silence.created_by} ({silence.id})")
        if (reason := outbox.pause_reason()) is not None:
            raise Hold(f"the target is paused: {reason}")
        if outbox.has_other_plan(due):
            raise Hold("another change is under way")

    def _check_cooldown(self, target: Changer) -> None:
        with self._store.reading() as database:
            changes = Outbox(database, self.name).changes()
        if changes and self._store.clock.ago(target.cooldown) < max(changes.values()):
            hold = Hold if isinstance(target, Canary) else Obstructed  # a blamed canary is failed all the same
            raise hold(f"it acted less than {format_duration(target.cooldown)} ago")

    def _retry(self, due: DueDelivery, reason: str, after: float | None) -> None:
        now, longest = self._store.clock(), _RETRY_CHANGES_FOR if due.release else _RETRY_NOTIFICATIONS_FOR
        if due.queued_ns < self._store.clock.ago(longest):
            self._finish(due, "failed", f"gave up after {format_duration(longest)}: {reason}")
            return
        # The target idles, so that an outage is not hammered once for each delivery. This one then goes to the
        # back of the queue, so that one that the other side cannot take does not block the rest.
        self._failures += 1
        pause = backoff(self._failures, 1, _LONGEST_BACKOFF)
        self._idle_until = max(self._idle_until, now + int(max(pause, min(after or 0, _LONGEST_RETRY_AFTER)) * SECOND))
        detail, wall = safe_to_store(reason, self.target), self._store.clock.timeline.to_wall(now)
        with self._store.transaction() as database:
            Outbox(database, self.name).postpone(due, detail, wall, self._idle_until)
            if self._confirmer:
                self._confirmer.page_if_overdue(database, due, detail, wall)
        self._note(due, "retried", detail)

    def _finish(
        self, due: DueDelivery, status: Status, detail: str, *, pauses: bool = False, pages: bool = False
    ) -> None:
        now, detail, again = self._store.clock(), safe_to_store(detail, self.target), None
        timeline = self._store.clock.timeline
        wall = timeline.to_wall(now)
        self._failures = 0
        if due.plan:
            detail += "; an earlier attempt may have made the change"
        if status == "delivered" and isinstance(self.target, Notifier):
            again = self.target.again_in(self._redated(due), wall)
        with self._store.transaction() as database:
            outbox = Outbox(database, self.name, timeline.offset)
            outbox.finish(due, status, detail, wall, None if again is None else now + int(again * SECOND))
            if pauses:
                outbox.pause(detail, wall)
                audit_log.append(database, wall, audit_log.SIDECAR, "pause", self.name, {}, private={"reason": detail})
            # A hold changes nothing, so it is reported only if it ends a change that may have been made.
            if self._confirmer and due.release and (status == "failed" or due.plan):
                self._confirmer.report(
                    database, due, due.release, "failed" if status == "failed" else "unknown", detail, wall
                )
            if pages and self._confirmer and due.release:
                self._confirmer.page(database, due, due.release, f"held: {detail}", wall, is_held=True)
        if status != due.status:
            self._note(due, status, detail)

    def _note(self, due: DueDelivery, outcome: str, detail: str) -> None:
        self._count(outcome)
        log = logs.warning if outcome in ("retried", "failed") else logs.info
        log("delivery", target=self.name, outcome=outcome, decision=due.decision.id, detail=detail or None)

"""This module runs the triggers in the sidecar.

Settled findings become decisions, which go into the outbox in the transaction that settles them.
"""

import sqlite3
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

import polars as pl
from prometheus_client import CollectorRegistry
from tracepolicy_exporters import Changer, Notifier

from tracepolicy.model.decisions import Decision, Drift
from tracepolicy.policy import Policy
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.notify.dispatcher import Dispatcher
from tracepolicy.sidecar.notify.metrics import NotifyMetrics
from tracepolicy.sidecar.notify.routing import Router
from tracepolicy.sidecar.notify.target_config import kind_of
from tracepolicy.sidecar.notify.target_history import TargetHistory
from tracepolicy.store import episodes, release_traffic, repairs, uncounted
from tracepolicy.store.clock import Timeline
from tracepolicy.store.findings import Changes, from_bodies
from tracepolicy.store.outbox import note_targets
from tracepolicy.store.sql import savepoint
from tracepolicy.store.trigger_state import TriggerState
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND
from tracepolicy.support.links import episode_url
from tracepolicy.triggers.evaluator import TriggerEvaluator
from tracepolicy.triggers.pages import withdraw
from tracepolicy.triggers.rows import to_findings

_LONGEST_LINKED = 200  # characters of an episode's id; the link finds it by its finding too
_DRAIN_SECONDS = 3
_NAMING_WAIT = 60 * SECOND  # the longest that a finding is held back from thresholds for its trace's root


class TriggerRunner:
    """A sidecar's triggers, and the dispatchers of its targets."""

    def __init__(
        self,
        store: Store,
        policy: Policy,
        targets: Mapping[str, Notifier | Changer],
        registry: CollectorRegistry,
        public_url: Callable[[], str | None],
    ) -> None:
        self._store, self._public_url = store, public_url
        self._metrics = NotifyMetrics(registry, store, targets)
        with store.transaction() as database:
            note_targets(database, [(name, kind_of(each), _mode(each)) for name, each in targets.items()])
        self.dispatchers = {name: self._dispatcher(name, target) for name, target in targets.items()}
        self._router = Router(store, self.dispatchers, self._metrics)
        self._adopt(policy)

    def _dispatcher(self, name: str, target: Notifier | Changer) -> Dispatcher:
        def rules() -> set[str]:
            own = (trigger for trigger in self._policy.triggers if name in trigger.do)
            return {rule for trigger in own for rule in trigger.when.rule_ids(self._policy.rules)}

        return Dispatcher(
            name,
            target,
            self._store,
            TargetHistory(self._store, name, rules),
            link=self._link,
            announce=lambda database, acted: self._router.enqueue(database, [acted]),
            count=lambda outcome: self._metrics.deliveries.labels(name, outcome).inc(),
        )

    def _adopt(self, policy: Policy) -> None:
        self._policy = policy
        if missing := missing_targets(policy, self.dispatchers):
            logs.warning("triggers name targets that are not configured", targets=", ".join(missing))
        self._metrics.start_at_zero([trigger.id for trigger in policy.triggers], [*self.dispatchers, *missing])

    def start(self) -> None:
        for dispatcher in self.dispatchers.values():
            dispatcher.start()

    def stop(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        for dispatcher in self.dispatchers.values():
            dispatcher.stop()
        for dispatcher in self.dispatchers.values():
            dispatcher.join(max(0, deadline - time.monotonic()))

    def on_findings(self, database: sqlite3.Connection, policy: Policy, changes: Changes) -> None:
        """Run the triggers on what a transaction has settled, changed and withdrawn.

        A store that cannot be written fails the whole round, which is tried again. Any other fault would recur, so it
        undoes only the triggers' work and is reported.
        """
        try:
            with savepoint(database):
                self._on_changes(database, policy, changes)
        except (sqlite3.OperationalError, MemoryError):
            raise
        except Exception as error:
            logs.fault("the triggers failed, so some findings page nobody", error)
            self._store.note_problem("triggers", f"they failed, so some findings paged nobody: {type(error).__name__}")
            self._metrics.faults.inc()

    def _on_changes(self, database: sqlite3.Connection, policy: Policy, changes: Changes) -> None:
        state = TriggerState(database)
        if not policy.triggers and not state.has_hits():
            return
        settled = changes.settled
        # A finding whose verdict changed is both withdrawn and settled. If it is still selected, its page stays.
        gone = sorted({*changes.withdrawn["id"]} - {*settled["id"]})
        self._router.enqueue(database, withdraw(state, gone, changes.wall))
        evaluators = self._evaluators(database, policy, changes.timeline)
        is_chosen = pl.col("rule").is_in({rule for each in evaluators for rule in each.rules})
        fresh = to_findings(repairs.without_repeats(database, settled).filter(is_chosen))
        changed = to_findings(changes.changed.filter(is_chosen))
        unnamed = episodes.unnamed(database, {each.episode for each in (*fresh, *changed)})
        for evaluator in evaluators:
            # A trigger that came after a finding had settled must not page for it, just because it has changed.
            ready = fresh + [each for each in changed if evaluator.trigger.id in state.triggers_of(each.id)]
            if evaluator.trigger.threshold:  # a finding whose episode may still be renamed is held back from it
                waiting = {each.id for each in ready if each.episode in unnamed and evaluator.selects(each)}
                uncounted.add(database, waiting, changes.now)
                ready = [each for each in ready if each.id not in waiting]
            doubted = changes.timeline.doubted_lead(changes.now)
            self._router.enqueue(database, evaluator.settle(ready, changes.wall, doubted))

    def review(self, policy: Policy) -> None:
        """Fire what needs no new finding: a share whose sample grew, or findings whose episodes are now known."""
        if policy is not self._policy:
            self._adopt(policy)
        if not any(trigger.threshold for trigger in policy.triggers):
            return
        with self._store.transaction() as database:
            now, timeline = self._store.clock(), self._store.clock.timeline
            wall, doubted = timeline.to_wall(now), timeline.doubted_lead(now)
            bodies = uncounted.take_ready(database, now - _NAMING_WAIT)
            counted = to_findings(from_bodies(bodies))
            for evaluator in self._evaluators(database, policy, timeline):
                if evaluator.trigger.threshold:
                    self._router.enqueue(database, [*evaluator.settle(counted, wall, doubted), *evaluator.review(wall)])

    def drifted(self, drifts: Collection[Drift]) -> None:
        """Run the triggers on all the drift that holds now. A page is resolved once none of its drift is among it."""
        with self._store.transaction() as database:
            now, timeline = self._store.clock(), self._store.clock.timeline
            for evaluator in self._evaluators(database, self._policy, timeline):
                self._router.enqueue(database, evaluator.drifted(drifts, timeline.to_wall(now)))

    def _evaluators(self, database: sqlite3.Connection, policy: Policy, timeline: Timeline) -> list[TriggerEvaluator]:
        state, count = (
            TriggerState(database, timeline.offset),
            partial(release_traffic.count_episodes, database, timeline),
        )
        return [TriggerEvaluator(trigger, policy, state, count) for trigger in policy.triggers]

    def _link(self, decision: Decision) -> str | None:
        if not (base := self._public_url()) or not decision.findings:
            return None
        first = decision.findings[0]
        return episode_url(base, first.episode[:_LONGEST_LINKED], first.id)


def missing_targets(policy: Policy, configured: Collection[str]) -> list[str]:
    """Return the targets that triggers name and the configuration lacks.

    A sidecar with no target at all lacks none, since it may share its policy with a central instance that has them.
    """
    named = {name for trigger in policy.triggers for name in trigger.do}
    return sorted(named - {*configured}) if configured else []


def _mode(target: Notifier | Changer) -> str:
    if isinstance(target, Changer):
        return "changes" if target.enabled else "dry run"
    return "notifies"

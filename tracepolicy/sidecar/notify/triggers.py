"""This module runs the triggers in the sidecar.

Settled findings become decisions, which go into the outbox in the transaction that settles them.
"""

import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import polars as pl
from aiohttp import web
from prometheus_client import CollectorRegistry
from tracepolicy_exporters import Changer, Notifier

from tracepolicy.model.decisions import Decision, Drift, Finding, Release
from tracepolicy.policy import Policy
from tracepolicy.policy.evaluations import rests_on_evaluation
from tracepolicy.policy.triggers import Trigger
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.notify import failed_changes
from tracepolicy.sidecar.notify.dispatcher import Dispatcher
from tracepolicy.sidecar.notify.metrics import NotifyMetrics
from tracepolicy.sidecar.notify.routing import Router
from tracepolicy.sidecar.notify.target_config import kind_of
from tracepolicy.sidecar.notify.target_history import TargetHistory
from tracepolicy.sidecar.notify.triaged_pages import start_afresh, update_pages
from tracepolicy.store import episodes, release_traffic, repairs, silences, triage, uncounted
from tracepolicy.store.clock import Timeline
from tracepolicy.store.findings import Changes, from_bodies, read_findings
from tracepolicy.store.outbox import note_targets
from tracepolicy.store.policies import read_policies
from tracepolicy.store.release_traffic import WatchedRule
from tracepolicy.store.sql import savepoint
from tracepolicy.store.trigger_state import TriggerState
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND
from tracepolicy.support.links import approval_url, episode_url
from tracepolicy.triggers.evaluator import TriggerEvaluator
from tracepolicy.triggers.pages import withdraw
from tracepolicy.triggers.rows import to_findings
from tracepolicy.triggers.thresholds import EpisodeCount

_LONGEST_LINKED = 200  # characters of an episode's id; the link finds it by its finding too
_DRAIN_SECONDS = 3
_NAMING_WAIT = 60 * SECOND  # the longest that a finding is held back from thresholds for its trace's root


class TriggerRunner:
    """A sidecar's triggers, and the dispatchers of its targets. `policies` gives those in force."""

    def __init__(
        self,
        store: Store,
        policies: Callable[[], Sequence[Policy]],
        targets: Mapping[str, Notifier | Changer],
        registry: CollectorRegistry,
        public_url: Callable[[], str | None],
    ) -> None:
        self._store, self._in_force, self._public_url = store, policies, public_url
        self._metrics = NotifyMetrics(registry, store, targets)
        self._targets = targets
        self._adopted: Sequence[Policy] = ()
        self._prefixes: dict[str, str] = {}
        self.dispatchers = {name: self._dispatcher(name, target) for name, target in targets.items()}
        self._router = Router(store, self.dispatchers, self._metrics)
        with store.transaction() as database:
            note_targets(database, [(name, kind_of(each), _mode(each)) for name, each in targets.items()])
            self._policies(database)

    def _dispatcher(self, name: str, target: Notifier | Changer) -> Dispatcher:
        def rules(release: Release) -> list[WatchedRule]:
            return [
                WatchedRule(
                    policy.name,
                    rule,
                    self._prefixes.get(policy.name, "") + trigger.id,
                    trigger.when.verdict,
                    trigger.when.scope,
                    trigger.max_age,
                )
                for policy in self._in_force()
                for trigger in policy.triggers
                if name in trigger.do and is_for(policy, trigger, release.service, release.environment)
                # An evaluation must not hold a canary back either, since its controller would give up on it.
                for rule in trigger.when.rule_ids([each for each in policy.rules if not rests_on_evaluation(each)])
            ]

        def recipients(cause: Decision) -> tuple[str, ...]:
            policy = next((each for each in self._in_force() if each.name == cause.policy), None)
            return failed_changes.recipients(name, cause.targets, policy, self._targets)

        return Dispatcher(
            name,
            target,
            self._store,
            TargetHistory(self._store, name, rules),
            link=self._link,
            announce=lambda database, decisions: self._router.enqueue(database, decisions),
            recipients=recipients,
            count=lambda outcome: self._metrics.deliveries.labels(name, outcome).inc(),
            catch_up=self.act_on_triage,
        )

    def _policies(self, database: sqlite3.Connection) -> Sequence[Policy]:
        """Return the policies in force. The caller holds the store's lock, under which they change."""
        if (policies := self._in_force()) is not self._adopted:
            self._adopted = policies
            self._prefixes = {name: each.prefix for name, each in read_policies(database).items()}
            if missing := missing_targets(policies, self.dispatchers):
                logs.warning("triggers name targets that are not configured", targets=", ".join(missing))
            for name in (name for name, each in self._targets.items() if isinstance(each, Changer) and each.enabled):
                for warning in failed_changes.unheard(name, policies, self._targets):
                    logs.warning(warning, target=name)
            triggers = [trigger.id for policy in policies for trigger in policy.triggers]
            self._metrics.start_at_zero(triggers, [*self.dispatchers, *missing])
        return policies

    def start(self) -> None:
        for dispatcher in self.dispatchers.values():
            dispatcher.start()

    def stop(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        for dispatcher in self.dispatchers.values():
            dispatcher.stop()
        for dispatcher in self.dispatchers.values():
            dispatcher.join(max(0, deadline - time.monotonic()))

    def tell(self, database: sqlite3.Connection, decision: Decision) -> None:
        """Send a decision that no trigger made, in the caller's transaction. No silence applies to it."""
        if decision.targets:
            self._router.enqueue(database, [decision])

    def on_findings(self, database: sqlite3.Connection, changes: Changes) -> None:
        """Run the triggers on what a transaction has settled, changed and withdrawn."""
        self._guarded(database, partial(self._on_changes, database, changes))

    def _guarded(self, database: sqlite3.Connection, work: Callable[[], object]) -> None:
        """Do some of the triggers' work in the caller's transaction.

        A store that cannot be written fails the whole transaction, which is tried again. Any other fault would recur,
        so it undoes only this work and is reported.
        """
        try:
            with savepoint(database):
                work()
        except (sqlite3.OperationalError, MemoryError):
            raise
        except Exception as error:
            logs.fault("the triggers failed, so some findings page nobody", error)
            self._store.note_problem("triggers", f"they failed, so some findings paged nobody: {type(error).__name__}")
            self._metrics.faults.inc()

    def _on_changes(self, database: sqlite3.Connection, changes: Changes) -> None:
        state, policies = TriggerState(database), self._policies(database)
        if not (any(each.triggers for each in policies) or state.has_hits() or silences.active(database, changes.wall)):
            return
        self.act_on_triage()
        settled = changes.settled
        # A finding whose verdict changed is both withdrawn and settled. If it is still selected, its page stays.
        gone = sorted({*changes.withdrawn["id"]} - {*settled["id"]})
        self._router.enqueue(database, withdraw(state, gone, changes.wall))
        self._store.after_commit(lambda: self._metrics.silenced.inc(len(changes.silenced)))
        self._decide(
            database, repairs.without_repeats(database, settled), changes.changed, changes.now, changes.silenced
        )

    def _decide(
        self, database: sqlite3.Connection, fresh: pl.DataFrame, changed: pl.DataFrame, now: int, silenced: set[str]
    ) -> None:
        """Run each policy's triggers on its own findings: those that are new to them, and those that have changed.

        It adds to `silenced` the ids of those that reach no trigger.
        """
        names = {*fresh["policy"].unique(), *changed["policy"].unique()}
        for policy in (each for each in self._policies(database) if each.name in names):
            own = (each.filter(policy=policy.name) for each in (fresh, changed))
            self._guarded(database, partial(self._decide_for, database, policy, now, silenced, *own))

    def _decide_for(
        self,
        database: sqlite3.Connection,
        policy: Policy,
        now: int,
        silenced: set[str],
        settled: pl.DataFrame,
        reworded: pl.DataFrame,
    ) -> None:
        state, timeline = TriggerState(database), self._store.clock.timeline
        evaluators, wall = self._evaluators(database, policy, timeline), timeline.to_wall(now)
        # While a silence is active, each finding is to show it, whether or not that finding would page.
        if not silences.active(database, wall):
            is_chosen = pl.col("rule").is_in({rule for each in evaluators for rule in each.rules})
            settled, reworded = settled.filter(is_chosen), reworded.filter(is_chosen)
        fresh = self._unsilenced(database, to_findings(settled, policy), None, wall)
        changed = to_findings(reworded, policy)
        silenced.update({*settled["id"]} - {each.id for each in fresh})
        unnamed = episodes.unnamed(database, {each.episode for each in (*fresh, *changed)})
        for evaluator in evaluators:
            ready = self._unsilenced(database, list(filter(evaluator.selects, fresh)), evaluator.trigger.id, wall)
            # A trigger that came after a finding had settled must not page for it, just because it has changed. One
            # that has it already must hear of it even if it no longer selects it.
            taken = {each.id for each in ready}
            known = (each for each in (*fresh, *changed) if each.id not in taken)
            ready += [each for each in known if evaluator.key in state.triggers_of(each.id)]
            if evaluator.trigger.threshold:  # a finding whose episode may still be renamed is held back from it
                waiting = {each.id for each in ready if each.episode in unnamed and evaluator.selects(each)}
                uncounted.add(database, waiting, now)
                ready = [each for each in ready if each.id not in waiting]
            self._router.enqueue(database, evaluator.settle(ready, wall, timeline.doubted_lead(now)))

    def _unsilenced(
        self, database: sqlite3.Connection, findings: list[Finding], trigger: str | None, wall: int
    ) -> list[Finding]:
        """Return the findings that may page: those that nobody has closed, and that no silence matches.

        The others that a silence matches are marked with it.
        """
        if not findings:
            return []
        active = silences.active(database, wall)
        matched = {each.id: found.id for each in findings if (found := silences.first_matching(active, each, trigger))}
        silences.mark(database, matched.items())
        closed = triage.with_status(database, [each.id for each in findings], triage.CLOSED)
        return [each for each in findings if each.id not in matched and each.id not in closed]

    def act_on_triage(self) -> None:
        """Tell the pages what people have said of their findings, in this process or in another."""
        with self._store.reading() as database:
            if not triage.has_changes(database):
                return
        with self._store.transaction() as database:
            while triage.has_changes(database):
                self._guarded(database, partial(self._on_triage, database, triage.take_changes(database)))

    def _on_triage(self, database: sqlite3.Connection, triaged: Sequence[triage.Triaged]) -> None:
        now, timeline = self._store.clock(), self._store.clock.timeline
        if reopened := [each.finding for each in triaged if each.is_reopened]:
            start_afresh(database, reopened)
            found = read_findings(database, id=reopened)
            self._decide(database, found, found.clear(), now, set())
        if real := [each.finding for each in triaged if each.is_real_after_all]:
            self._count_again(database, read_findings(database, id=real).filter(pl.col("silence").is_null()), now)
        self._router.enqueue(database, update_pages(database, triaged, timeline.to_wall(now)))

    def _count_again(self, database: sqlite3.Connection, findings: pl.DataFrame, now: int) -> None:
        """Have resolved findings count toward thresholds again. By themselves they page nobody."""
        timeline = self._store.clock.timeline
        for policy in self._policies(database):
            own = to_findings(findings.filter(policy=policy.name), policy)
            for evaluator in (each for each in self._evaluators(database, policy, timeline) if each.trigger.threshold):
                self._router.enqueue(database, evaluator.settle(own, timeline.to_wall(now)))

    def review(self) -> None:
        """Act on what needs no new finding: triage, a share whose sample grew, findings whose episodes are known."""
        self.act_on_triage()
        with self._store.reading() as database:
            policies = [each for each in self._policies(database) if any(own.threshold for own in each.triggers)]
        if not policies:
            return
        with self._store.transaction() as database:
            counted = from_bodies(uncounted.take_ready(database, self._store.clock() - _NAMING_WAIT))
            for policy in self._policies(database):
                own = to_findings(counted.filter(policy=policy.name), policy) if len(counted) else []
                self._guarded(database, partial(self._review, database, policy, own))

    def _review(self, database: sqlite3.Connection, policy: Policy, counted: list[Finding]) -> None:
        now, timeline = self._store.clock(), self._store.clock.timeline
        wall, doubted = timeline.to_wall(now), timeline.doubted_lead(now)
        for evaluator in self._evaluators(database, policy, timeline):
            if evaluator.trigger.threshold:
                ready = self._unsilenced(database, counted, evaluator.trigger.id, wall)
                self._router.enqueue(database, [*evaluator.settle(ready, wall, doubted), *evaluator.review(wall)])

    def drifted(self, drifts: Collection[Drift]) -> None:
        """Run the triggers on all the drift that holds now. A page is resolved once none of its drift is among it."""
        with self._store.transaction() as database:
            timeline, wall = self._store.clock.timeline, self._store.clock.timeline.to_wall(self._store.clock())
            active = silences.active(database, wall)
            for policy in self._policies(database):
                for evaluator in self._evaluators(database, policy, timeline):
                    is_silenced = partial(silences.first_matching, active, trigger=evaluator.trigger.id)
                    self._router.enqueue(database, evaluator.drifted(drifts, wall, is_silenced))

    def _evaluators(self, database: sqlite3.Connection, policy: Policy, timeline: Timeline) -> list[TriggerEvaluator]:
        state, prefix = TriggerState(database, timeline.offset), self._prefixes[policy.name]
        return [
            TriggerEvaluator(trigger, policy, state, episode_count(database, timeline, policy, trigger), prefix)
            for trigger in policy.triggers
        ]

    def _link(self, decision: Decision) -> str | None:
        if (base := self._public_url()) and decision.approval:
            return approval_url(base, decision.approval.id)
        if not base or not decision.findings:
            return None
        first = decision.findings[0]
        return episode_url(base, first.episode[:_LONGEST_LINKED], first.id)


TRIGGERS = web.AppKey("triggers", TriggerRunner)


def is_for(policy: Policy, trigger: Trigger, service: str | None, environment: str | None) -> bool:
    """Tell whether a trigger watches this service."""
    origins = trigger.when.origins
    return policy.covers(service, environment) and (not origins or origins.covers(service, environment))


def episode_count(database: sqlite3.Connection, timeline: Timeline, policy: Policy, trigger: Trigger) -> EpisodeCount:
    """Return the count of the episodes that a trigger watches. Another team's are no part of its sample."""
    if not policy.applies_to and not trigger.when.origins:
        return partial(release_traffic.count_episodes, database, timeline)
    return partial(release_traffic.count_covered_episodes, database, timeline, partial(is_for, policy, trigger))


def missing_targets(policies: Sequence[Policy], configured: Collection[str]) -> list[str]:
    """Return the targets that triggers name and the configuration lacks.

    A sidecar with no target at all lacks none, since it may share its policy with a central instance that has them.
    """
    named = {name for policy in policies for trigger in policy.triggers for name in trigger.do}
    return sorted(named - {*configured}) if configured else []


def _mode(target: Notifier | Changer) -> str:
    if isinstance(target, Changer):
        return "changes" if target.enabled else "dry run"
    return "notifies"

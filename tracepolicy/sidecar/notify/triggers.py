"""Triggers in the sidecar: settled findings become decisions, and go into the outbox in the same transaction."""

import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

import polars as pl
from prometheus_client import CollectorRegistry, Counter, Gauge
from tracepolicy_exporters import Changer, Notifier

from tracepolicy.model.decisions import Decision, Drift, Finding
from tracepolicy.policy import Policy
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.notify.dispatcher import Dispatcher, TargetHistory
from tracepolicy.sidecar.notify.target_config import kind_of
from tracepolicy.store import notifications, release_traffic
from tracepolicy.store.episodes import UNNAMED
from tracepolicy.store.findings import Changes, from_bodies
from tracepolicy.store.layout import EACH, listed
from tracepolicy.store.outbox import Outbox, note_targets
from tracepolicy.store.trigger_state import TriggerState
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND
from tracepolicy.support.links import episode_url
from tracepolicy.triggers.evaluator import TriggerEvaluator
from tracepolicy.triggers.pages import withdraw
from tracepolicy.triggers.rows import to_findings

_STATES = ("firing", "resolved", "late")
_OUTCOMES = ("delivered", "retried", "failed", "dry_run", "held", "skipped")
_LONGEST_LINKED = 200  # characters of an episode's id; the link finds it by its finding too
_DRAIN_SECONDS = 3
_NAMING_WAIT = 60 * SECOND


class TriggerRunner:
    def __init__(
        self,
        store: Store,
        policy: Policy,
        targets: Mapping[str, Notifier | Changer],
        registry: CollectorRegistry,
        public_url: Callable[[], str | None],
    ) -> None:
        self._store, self._public_url = store, public_url
        self._decisions = Counter(
            "tracepolicy_decisions", "Decisions of triggers.", ["trigger", "state"], registry=registry
        )
        self._deliveries = Counter(
            "tracepolicy_deliveries", "Attempts to reach a target.", ["target", "outcome"], registry=registry
        )
        self._faults = Counter(
            "tracepolicy_trigger_failures", "Times that triggers could not be run.", registry=registry
        )
        with store.transaction() as database:
            notifications.prepare(database)
            note_targets(database, [(name, kind_of(each), _mode(each)) for name, each in targets.items()])
        self.dispatchers = {name: self._dispatcher(name, target) for name, target in targets.items()}
        self._watch_backlogs(registry)
        self._follow(policy)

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
            announce=lambda database, news: self._enqueue(database, [news]),
            count=lambda outcome: self._deliveries.labels(name, outcome).inc(),
        )

    def _watch_backlogs(self, registry: CollectorRegistry) -> None:
        def age(outbox: Outbox) -> float:
            now = self._store.clock()
            return max(0, now - (outbox.backlog()[1] or now)) / SECOND

        def read(name: str, measure: Callable[[Outbox], float]) -> float:
            with self._store.reading() as database:
                return measure(Outbox(database, name))

        measures: dict[tuple[str, str], Callable[[Outbox], float]] = {
            ("outbox_pending", "Deliveries that wait for a target."): lambda outbox: outbox.backlog()[0],
            ("outbox_oldest_age_seconds", "How long the oldest of them has waited."): age,
            ("target_paused", "1 while a target is paused."): lambda outbox: outbox.pause_reason() is not None,
        }
        for (metric, meaning), measure in measures.items():
            gauge = Gauge(f"tracepolicy_{metric}", meaning, ["target"], registry=registry)
            for name in self.dispatchers:
                gauge.labels(name).set_function(partial(read, name, measure))

    def _follow(self, policy: Policy) -> None:
        """Counters exist from zero, or the first page would not show as an increase."""
        self._policy = policy
        for trigger in policy.triggers:
            for state in _STATES:
                self._decisions.labels(trigger.id, state)
        if missing := missing_targets(policy, self.dispatchers):
            logs.warning("triggers name targets that are not configured", targets=", ".join(missing))
        for name in (*self.dispatchers, *missing):
            for outcome in _OUTCOMES:
                self._deliveries.labels(name, outcome)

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
        """A store that cannot be written fails the whole round, which is tried again. A fault here would recur."""
        database.execute("SAVEPOINT triggers")
        try:
            self._take(database, policy, changes)
        except (sqlite3.OperationalError, MemoryError):
            raise
        except Exception as error:
            database.execute("ROLLBACK TO triggers")
            logs.fault("the triggers failed, so some findings page nobody", error)
            self._store.note_problem("triggers", f"they failed, so some findings paged nobody: {type(error).__name__}")
            self._faults.inc()
        database.execute("RELEASE triggers")

    def _take(self, database: sqlite3.Connection, policy: Policy, changes: Changes) -> None:
        memory = TriggerState(database)
        if not policy.triggers and not memory.has_hits():
            return
        settled, changed = changes.settled, changes.changed
        # A finding whose verdict changed is both withdrawn and settled. If it is still selected, its page stays.
        gone = sorted({*changes.withdrawn["id"]} - {*settled["id"]})
        self._enqueue(database, withdraw(memory, gone, changes.now))
        is_known = pl.Series([bool(memory.hit_by(each)) for each in changed["id"]], dtype=pl.Boolean)
        findings = pl.concat([settled, changed.filter(is_known)])
        deciders = self._deciders(database, policy)
        chosen = {rule for each in deciders for rule in each.rules}
        self._decide(database, deciders, to_findings(findings.filter(pl.col("rule").is_in(chosen))), changes.now)

    def _decide(
        self, database: sqlite3.Connection, deciders: Sequence[TriggerEvaluator], findings: Sequence[Finding], now: int
    ) -> None:
        """Until its root comes, each turn of one conversation is an episode of its own, and would count as one."""
        query = f"SELECT episode FROM episodes WHERE episode IN {EACH} AND +stage = {UNNAMED}"
        unnamed = {name for (name,) in database.execute(query, [listed({each.episode for each in findings})])}
        for decider in deciders:
            ready = findings
            if decider.trigger.threshold:
                waiting = {each.id for each in findings if each.episode in unnamed and decider.selects(each)}
                database.executemany("INSERT OR IGNORE INTO uncounted VALUES (?, ?)", [(name, now) for name in waiting])
                ready = [each for each in findings if each.id not in waiting]
            self._enqueue(database, decider.settle(ready, now))

    def review(self, policy: Policy) -> None:
        """What can fire with no new finding: a share whose sample grew, and findings whose episodes are now known."""
        if policy is not self._policy:
            self._follow(policy)
        if not any(trigger.threshold for trigger in policy.triggers):
            return
        with self._store.transaction() as database:
            now = self._store.clock()
            counted = _now_counted(database, now - _NAMING_WAIT)
            for decider in self._deciders(database, policy):
                if decider.trigger.threshold:
                    self._enqueue(database, [*decider.settle(counted, now), *decider.review(now)])

    def drifted(self, drifts: Collection[Drift]) -> None:
        """Take all the drift that holds now. A page is resolved once none of its drift is among it."""
        with self._store.transaction() as database:
            for decider in self._deciders(database, self._policy):
                self._enqueue(database, decider.drifted(drifts, self._store.clock()))

    def _deciders(self, database: sqlite3.Connection, policy: Policy) -> list[TriggerEvaluator]:
        count = partial(release_traffic.count_episodes, database)
        return [TriggerEvaluator(trigger, policy, TriggerState(database), count) for trigger in policy.triggers]

    def _enqueue(self, database: sqlite3.Connection, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            number = notifications.write(database, decision)
            if decision.state in _STATES:
                self._store.after_commit(self._decisions.labels(decision.trigger, decision.state).inc)
            for name in dict.fromkeys(decision.targets):
                if dispatcher := self.dispatchers.get(name):
                    _address(Outbox(database, name), dispatcher.target, number, decision)
                    self._store.after_commit(dispatcher.wake)
                elif decision.state == "firing" and self.dispatchers:
                    Outbox(database, name).add(number, decision, "failed", "the configuration has no such target")
                    self._store.after_commit(self._deliveries.labels(name, "failed").inc)

    def _link(self, decision: Decision) -> str | None:
        if not (base := self._public_url()) or not decision.findings:
            return None
        first = decision.findings[0]
        return episode_url(base, first.episode[:_LONGEST_LINKED], first.id)


def missing_targets(policy: Policy, configured: Collection[str]) -> list[str]:
    """A sidecar with no target at all may share its policy with a central instance that has them."""
    named = {name for trigger in policy.triggers for name in trigger.do}
    return sorted(named - {*configured}) if configured else []


def _address(outbox: Outbox, target: Notifier | Changer, number: int, decision: Decision) -> None:
    if isinstance(target, Changer):
        for release in decision.blames if decision.state in ("firing", "updated") else ():
            outbox.ask_to_change(number, decision, release, is_enabled=target.enabled)
        if decision.state == "firing" and not decision.blames:
            outbox.add(number, decision, "skipped", "no one release has enough complete, verified findings")
    elif decision.state == "resolved" and not target.takes("updated") and not outbox.call_off(decision):
        return  # nobody needs waking for a page that is already over; a log still gets both
    elif target.takes(decision.state):
        outbox.add(number, decision)


def _now_counted(database: sqlite3.Connection, waited_since: int) -> list[Finding]:
    """An agent that loops never ends its root, so the wait has a limit."""
    rows = database.execute(
        f"""
        SELECT finding, iif(state = 'settled', body, NULL) FROM uncounted
        LEFT JOIN findings ON id = finding LEFT JOIN episodes USING (episode)
        WHERE stage IS NOT {UNNAMED} OR uncounted.time_ns <= ?
        """,
        [waited_since],
    ).fetchall()
    if not rows:
        return []
    database.execute(f"DELETE FROM uncounted WHERE finding IN {EACH}", [listed(name for name, _ in rows)])
    return to_findings(from_bodies([body for _, body in rows if body]))


def _mode(target: Notifier | Changer) -> str:
    if isinstance(target, Changer):
        return "changes" if target.enabled else "dry run"
    return "notifies"

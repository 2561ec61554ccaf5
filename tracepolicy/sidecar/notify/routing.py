"""This module records each decision, and puts it in the outbox of each target that takes it."""

import sqlite3
from collections.abc import Iterable, Mapping

from tracepolicy_exporters import Changer, Notifier

from tracepolicy.model.decisions import Decision
from tracepolicy.sidecar.notify.dispatcher import Dispatcher
from tracepolicy.sidecar.notify.metrics import COUNTED_STATES, NotifyMetrics
from tracepolicy.store import notifications
from tracepolicy.store.outbox import Outbox
from tracepolicy.store.writer import Store


class Router:
    """The way from decisions to the targets' outboxes. `dispatchers` has one for each configured target."""

    def __init__(self, store: Store, dispatchers: Mapping[str, Dispatcher], metrics: NotifyMetrics) -> None:
        self._store, self._dispatchers, self._metrics = store, dispatchers, metrics

    def enqueue(self, database: sqlite3.Connection, decisions: Iterable[Decision]) -> None:
        """Write the decisions in the caller's transaction, and wake their dispatchers once that commits."""
        offset = self._store.clock.timeline.offset
        for decision in decisions:
            number = notifications.write(database, decision)
            if decision.state in COUNTED_STATES and not decision.approval:
                self._store.after_commit(self._metrics.decisions.labels(decision.trigger, decision.state).inc)
            for name in dict.fromkeys(decision.targets):
                if dispatcher := self._dispatchers.get(name):
                    _add_delivery(Outbox(database, name, offset), dispatcher.target, number, decision)
                    self._store.after_commit(dispatcher.wake)
                elif decision.state == "firing" and self._dispatchers:
                    outbox = Outbox(database, name, offset)
                    outbox.add(number, decision, "failed", "the configuration has no such target")
                    self._store.after_commit(self._metrics.deliveries.labels(name, "failed").inc)


def _add_delivery(outbox: Outbox, target: Notifier | Changer, number: int, decision: Decision) -> None:
    if isinstance(target, Changer):
        for release in decision.blames if decision.state in ("firing", "updated") else ():
            outbox.ask_to_change(number, decision, release, is_enabled=target.enabled)
        if decision.state == "firing" and not decision.blames:
            why = "no one release has enough complete, verified findings"
            if decision.findings and all(each.evaluated for each in decision.findings):
                why = "its findings rest on an evaluation, which changes no release"
            outbox.add(number, decision, "skipped", why)
    elif decision.state == "resolved" and not target.takes("updated") and not outbox.cancel(decision):
        return  # nobody needs waking for a page that is already over; a log still gets both
    elif target.takes(decision.state):
        outbox.add(number, decision)

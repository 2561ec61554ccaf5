"""This module writes the output of `tracepolicy targets`: what triggers decided, and the state of each target."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.text import counted, printable
from tracepolicy.store.notifications import Notification
from tracepolicy.store.outbox import Outbox, noted_targets
from tracepolicy.store.undelivered import Undelivered, standing_holds, undelivered

_MOST_FAILURES = 10


def record_lines(entries: Sequence[Notification], failures: Sequence[Undelivered] = ()) -> Iterator[str]:
    """Yield the entries, and then the `failures` that stand, which may be older than any of them."""
    if not entries and not failures:
        yield "No trigger has fired."
    for entry in entries:
        decision = entry.decision
        by = f" by {decision.by}" if decision.by else ""
        yield printable(f"{rfc3339(decision.time_ns)}  {decision.trigger} {decision.state}{by}: {decision.summary}")
        if decision.findings:
            yield f"  findings: {' '.join(finding.id for finding in decision.findings)}"
        for delivery in entry.deliveries:
            status = delivery.status.replace("_", " ")
            yield printable("  " + ": ".join(filter(None, (delivery.target, status, delivery.detail))))
    if failures:
        yield f"UNDELIVERED: {counted(sum(each.count for each in failures), 'delivery', 'deliveries')} failed"
        yield from _failure_lines(failures)


def _failure_lines(failures: Sequence[Undelivered]) -> Iterator[str]:
    for each in failures[:_MOST_FAILURES]:
        decision, delivery = each.decision, each.delivery
        what = f"{decision.trigger} {decision.state}: {decision.summary}"
        yield printable(f"  {rfc3339(delivery.time_ns)}  {delivery.target}: failed ({delivery.detail}): {what}")
    if len(failures) > _MOST_FAILURES:
        yield f"  and those of {counted(len(failures) - _MOST_FAILURES, 'older page')}"


def record_data(entries: Sequence[Notification]) -> list[dict[str, Any]]:
    return [
        entry.decision.as_data() | {"deliveries": [_with_time(asdict(delivery)) for delivery in entry.deliveries]}
        for entry in entries
    ]


def _with_time(data: dict[str, Any]) -> dict[str, Any]:
    time_ns = data.pop("time_ns")
    return data | {"time": rfc3339(time_ns)}


def targets_lines(database: sqlite3.Connection) -> Iterator[str]:
    noted = noted_targets(database)
    if not noted:
        yield "The sidecar last ran with no targets."
    failures = undelivered(database, "failed")
    for name, (kind, mode) in noted.items():
        outbox = Outbox(database, name)
        pending, reason = outbox.backlog()[0], outbox.pause_reason()
        own = [each for each in failures if each.delivery.target == name]
        facts = [mode, f"{pending:,} pending"]
        facts += [f"{sum(each.count for each in own):,} FAILED"] if own else []
        facts += [] if reason is None else [f"PAUSED: {reason}"]
        yield printable(f"{name} ({kind}): {', '.join(facts)}")
        if bad := sorted(map(str, outbox.bad_releases())):
            yield printable(f"  known bad: {', '.join(bad)}")
        yield from _failure_lines(own)
        for release, why in standing_holds(database, name).items():
            yield printable(f"  has NOT stopped {release}: held: {why}")

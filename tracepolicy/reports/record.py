"""This module writes the output of `tracepolicy targets`: what triggers decided, and the state of each target."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.text import printable
from tracepolicy.store.notifications import Notification, is_prepared
from tracepolicy.store.outbox import Outbox, noted_targets


def record_lines(entries: Sequence[Notification]) -> Iterator[str]:
    if not entries:
        yield "No trigger has fired."
    for entry in entries:
        decision = entry.decision
        yield printable(f"{rfc3339(decision.time_ns)}  {decision.trigger} {decision.state}: {decision.summary}")
        if decision.findings:
            yield f"  findings: {' '.join(finding.id for finding in decision.findings)}"
        for delivery in entry.deliveries:
            status = delivery.status.replace("_", " ")
            yield printable("  " + ": ".join(filter(None, (delivery.target, status, delivery.detail))))


def record_data(entries: Sequence[Notification]) -> list[dict[str, Any]]:
    return [
        entry.decision.as_data() | {"deliveries": [_with_time(asdict(delivery)) for delivery in entry.deliveries]}
        for entry in entries
    ]


def _with_time(data: dict[str, Any]) -> dict[str, Any]:
    time_ns = data.pop("time_ns")
    return data | {"time": rfc3339(time_ns)}


def targets_lines(database: sqlite3.Connection) -> Iterator[str]:
    noted = noted_targets(database) if is_prepared(database) else {}
    if not noted:
        yield "The sidecar last ran with no targets."
    for name, (kind, mode) in noted.items():
        outbox = Outbox(database, name)
        pending, reason = outbox.backlog()[0], outbox.pause_reason()
        facts = [mode, f"{pending:,} pending", *([] if reason is None else [f"PAUSED: {reason}"])]
        yield printable(f"{name} ({kind}): {', '.join(facts)}")
        if bad := sorted(map(str, outbox.bad_releases())):
            yield printable(f"  known bad: {', '.join(bad)}")

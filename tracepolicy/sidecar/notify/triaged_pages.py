"""This module works out what triage does to pages.

- One acknowledged finding acknowledges its pages.
- A false alarm is taken off its pages, as a withdrawn finding is, and so counts toward no threshold and no rollback.
- A page is resolved once all of its findings are. They were real, so the releases that it blames stay bad.
- A closed finding that is opened or acknowledged starts afresh.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tracepolicy.model.decisions import Decision
from tracepolicy.store import notifications, triage
from tracepolicy.store.triage import Triaged
from tracepolicy.store.trigger_state import TriggerState
from tracepolicy.triggers.pages import next_decision, withdraw


def start_afresh(database: sqlite3.Connection, findings: Iterable[str]) -> None:
    """Have each trigger forget these findings unless they are on an open page, so that they can page again."""
    state = TriggerState(database)
    for finding in findings:
        for trigger in state.triggers_of(finding):
            if not state.pages_with(trigger, finding):
                state.drop_hit(trigger, finding)


def update_pages(database: sqlite3.Connection, triaged: Sequence[Triaged], now: int) -> Iterator[Decision]:
    """Yield the decisions that follow. The caller records each before it takes the next."""
    state = TriggerState(database)
    for change in triaged:
        for decision in _decisions(database, state, change, now):
            status = change.status.replace("_", " ").capitalize()
            yield replace(decision, by=change.by, notes=(f"{status}: {change.note}" if change.note else f"{status}.",))


def _decisions(database: sqlite3.Connection, state: TriggerState, change: Triaged, now: int) -> Iterator[Decision]:
    triggers = state.triggers_of(change.finding)
    pages = [page for trigger in triggers for page in state.pages_with(trigger, change.finding)]
    if change.status == "acknowledged":
        for page in pages:
            if not notifications.has_state(database, page.id, "acknowledged"):
                yield next_decision(state, page, "acknowledged", now)
    elif change.status != "open":
        resolved = withdraw(state, [change.finding], now) if change.status == "false_alarm" else []
        yield from resolved
        for page in pages:
            if all(each.page != page.id for each in resolved) and not triage.has_open_findings(database, page.id):
                state.close_as_dealt_with(page)
                yield next_decision(state, page, "resolved", now)

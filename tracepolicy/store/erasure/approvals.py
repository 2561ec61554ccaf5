"""This module erases requests for approval, and what their notifications quoted."""

import sqlite3
from collections.abc import Collection
from dataclasses import replace

from tracepolicy.store import approvals, notifications
from tracepolicy.store.erasure.notes import ERASED, Mentions


def erase_approvals(
    database: sqlite3.Connection, episodes: Collection[str], users: Collection[str], mentions: Mentions, now: int
) -> None:
    """Delete the requests of these episodes and users, and any approver's reason that mentions one.

    A request that waits is not deleted but emptied and made overdue, so that the sidecar resolves its page.
    """
    requests = approvals.of_people(database, episodes, users)
    for request in requests:
        mentions.found |= {request.action.episode, request.action.user or ""} & {*episodes, *users}
        approvals.remove(database, [request.id])
        if request.status == "pending":
            approvals.write(database, request.emptied(now))
    _erase_notifications(database, {each.page for each in requests}, mentions)
    for request in approvals.with_reasons(database):
        answers = tuple(
            replace(each, reason=ERASED) if mentions.are_in(each.reason) else each for each in request.answers
        )
        if answers != request.answers:
            approvals.write(database, replace(request, answers=answers))


def _erase_notifications(database: sqlite3.Connection, gone: set[str], mentions: Mentions) -> None:
    """Erase the texts of these pages, and of any that names one of the ids, since it may outlast its request."""
    rows = database.execute("SELECT number, body FROM decisions WHERE page GLOB 'approval-*'")
    decisions = {number: each for number, body in rows if (each := notifications.decode(body)).approval}
    gone |= {each.page for each in decisions.values() if mentions.are_in("\n".join([each.summary, *each.notes]))}
    for number, decision in decisions.items():
        if decision.page in gone:
            notifications.rewrite(database, number, replace(decision, summary=ERASED, notes=()))

"""This module takes deleted findings out of the triggers' decisions and pages."""

import sqlite3
from collections.abc import Collection
from dataclasses import replace

import msgspec

from tracepolicy.model.decisions import Decision
from tracepolicy.store.erasure.notes import ERASED
from tracepolicy.store.notifications import decode, rewrite
from tracepolicy.store.sql import EACH, listed


def erase_from_decisions(database: sqlite3.Connection, findings: Collection[str]) -> None:
    """Take these findings out of all decisions and pages, with the summaries' quotes of them. The decisions stay."""
    if not findings:
        return
    gone, ids = set(findings), [listed(findings)]
    query = f"SELECT DISTINCT page FROM decision_findings JOIN decisions ON number = decision WHERE finding IN {EACH}"
    for (page,) in database.execute(query, ids).fetchall():
        rows = database.execute("SELECT number, body FROM decisions WHERE page = ?", [page]).fetchall()
        decisions = {number: decode(body) for number, body in rows}
        quoted = {found.message for each in decisions.values() for found in each.findings if found.id in gone}
        for number, decision in decisions.items():
            rewrite(database, number, _without(decision, gone, quoted))
        for (body,) in database.execute("SELECT firing FROM trigger_pages WHERE page = ?", [page]).fetchall():
            body = msgspec.json.encode(_without(decode(body), gone, quoted))
            database.execute("UPDATE trigger_pages SET firing = ? WHERE page = ?", [body, page])
    for table in ("decision_findings", "trigger_hits", "trigger_members", "uncounted", "triaged"):
        database.execute(f"DELETE FROM {table} WHERE finding IN {EACH}", ids)


def _without(decision: Decision, gone: Collection[str], quoted: Collection[str]) -> Decision:
    summary = decision.summary
    for message in quoted:
        summary = summary.replace(message, ERASED)
    kept = tuple(finding for finding in decision.findings if finding.id not in gone)
    return replace(decision, summary=summary, findings=kept)

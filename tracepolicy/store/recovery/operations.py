"""This module mends the tables of policies and triage after damage, and writes the repair into the audit log."""

import sqlite3
from collections.abc import Collection

from tracepolicy.store import audit_log, log_verification
from tracepolicy.support.os_user import os_user


def mend(database: sqlite3.Connection, damaged: Collection[str]) -> None:
    """Rebuild the rows of `policies` and `triaged` that other tables still show, if those two are damaged."""
    if "policies" in damaged:
        # A policy that got another prefix would not know its own open pages. A trigger's id has no slash.
        database.execute(
            """INSERT OR IGNORE INTO policies (name, prefix, is_in_force, limit_digests)
            SELECT DISTINCT policy, rtrim(trigger, replace(trigger, '/', '')), false, ''
            FROM trigger_hits JOIN findings ON id = finding WHERE policy NOT NULL"""
        )
    if "triaged" in damaged:  # a page that has heard of a triage already is not told again
        database.execute("INSERT OR IGNORE INTO triaged SELECT id, 'open' FROM findings WHERE triage != 'open'")


def has_kept_findings_from_paging(database: sqlite3.Connection) -> bool:
    """Tell whether a triage or a silence ever has. Only such a finding's own row remembers that."""
    return bool(audit_log.read_log(database, action=["triage", "silence"], limit=1))


def log_repair(database: sqlite3.Connection, damaged: Collection[str], now: int, *, is_stale: bool) -> None:
    """Log the repair, with what the log itself has lost. No entry is renumbered or hashed anew."""
    has_lost_head = "properties" in damaged and not audit_log.head(database).number
    if has_lost_head:
        audit_log.note_last_as_head(database)
    detail = {
        "damaged_tables": sorted(damaged),
        "lost_entries": log_verification.gaps(database) if "audit_log" in damaged else [],
        "may_have_lost_entries": is_stale or has_lost_head,
    }
    audit_log.append(database, now, os_user(), "repair", "store", detail)

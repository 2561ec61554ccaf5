"""This module reads the episodes of some traces and the rules that they fail, which their stored counts do not give."""

import sqlite3
from collections.abc import Collection

from tracepolicy.store.sql import EACH, listed


def episodes_of(database: sqlite3.Connection, traces: Collection[str]) -> list[tuple[str, str]]:
    """Return each of these traces with each episode that it is in."""
    query = f"SELECT trace_key, episode FROM links WHERE trace_key IN {EACH}"
    return database.execute(query, [listed(traces)]).fetchall()


def faulted_rules(database: sqlite3.Connection, policy: str, traces: Collection[str]) -> list[tuple[str, str]]:
    """Return each of these traces with each rule that has a violation or an unverifiable finding in it."""
    query = f"""SELECT DISTINCT trace_key, rule FROM findings
        WHERE trace_key IN {EACH} AND +policy = ? AND state != 'withdrawn' AND verdict != 'near_miss'"""
    return database.execute(query, [listed(traces), policy]).fetchall()

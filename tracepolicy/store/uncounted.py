"""This module holds back settled findings from thresholds until their episode is known.

Until its root comes, each turn of one conversation is an episode of its own, and a threshold would count it as one.
"""

import sqlite3
from collections.abc import Collection

from tracepolicy.store.episodes import UNNAMED
from tracepolicy.store.findings import NAMED_BODY
from tracepolicy.store.sql import EACH, listed

_TAKEN_AT_ONCE = 2_000


def add(database: sqlite3.Connection, findings: Collection[str], now: int) -> None:
    database.executemany("INSERT OR IGNORE INTO uncounted VALUES (?, ?)", [(name, now) for name in findings])


def take_ready(database: sqlite3.Connection, added_by: int) -> list[str]:
    """Remove the findings whose episode is now known, and return the bodies of those that are still settled.

    An agent that loops never ends its root, so those that were added by `added_by` go too.
    """
    rows = database.execute(
        f"""
        SELECT finding, iif(state = 'settled', {NAMED_BODY}, NULL) FROM uncounted
        LEFT JOIN findings ON id = finding LEFT JOIN episodes USING (episode)
        WHERE stage IS NOT {UNNAMED} OR uncounted.time_ns <= ? LIMIT ?
        """,
        [added_by, _TAKEN_AT_ONCE],
    ).fetchall()
    if rows:
        database.execute(f"DELETE FROM uncounted WHERE finding IN {EACH}", [listed(name for name, _ in rows)])
    return [body for _, body in rows if body]

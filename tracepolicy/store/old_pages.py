"""This module drops pages, their decisions and the triggers' hits, for retention.

Each function drops a few in the caller's transaction, and returns how many, so it is called until that is 0. `before`
is by the store's clock, and `offset` is the wall clock's lead on that.
"""

import sqlite3
from collections.abc import Collection

from tracepolicy.store.notifications import decode
from tracepolicy.store.sql import EACH, listed

_DECISIONS_AT_ONCE = 50  # each may quote 20 findings
_HITS_AT_ONCE = 1000


def drop_quiet(database: sqlite3.Connection, before: int, offset: int) -> int:
    """Drop decisions of the pages that have been quiet since `before` and have nothing left to send."""
    query = """
        WITH decided AS (SELECT DISTINCT page FROM decisions)
        SELECT page FROM decided d LEFT JOIN trigger_pages p USING (page)
        WHERE coalesce(joined_ns, (SELECT max(time_ns) FROM decisions WHERE page = d.page) - ?) < ?
            AND (kind = 'drift' AND is_open) IS NOT true
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE page = d.page AND due_ns NOT NULL)
        LIMIT ?"""
    return _drop_pages(database, [page for (page,) in database.execute(query, [offset, before, _DECISIONS_AT_ONCE])])


def drop_updates(database: sqlite3.Connection, before: int, offset: int, *, undelivered: bool) -> int:
    """Drop decisions that only add findings to a page: those that were dealt with, or else those still to be sent."""
    query = """
        WITH first_kept AS (SELECT number FROM decisions WHERE time_ns >= ?1 ORDER BY number LIMIT 1)
        SELECT number FROM decisions d
        WHERE number < coalesce((SELECT number FROM first_kept), 1 << 62) AND state = 'updated'
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE decision = d.number AND release NOT NULL)
            AND EXISTS (SELECT 1 FROM deliveries WHERE decision = d.number AND status = 'pending') = ?2
        ORDER BY number LIMIT ?3"""
    numbers = [number for (number,) in database.execute(query, [before + offset, undelivered, _DECISIONS_AT_ONCE])]
    _drop_decisions(database, numbers)
    return len(numbers)


def drop_hits(database: sqlite3.Connection, before: int, offset: int) -> int:
    """Drop the hits from before that time that are on no page."""
    query = """
        DELETE FROM trigger_hits WHERE rowid IN (
            SELECT rowid FROM trigger_hits h INDEXED BY trigger_hits_by_time
            WHERE time_ns < ? AND NOT EXISTS (SELECT 1 FROM trigger_members WHERE finding = h.finding) LIMIT ?)"""
    return database.execute(query, [before + offset, _HITS_AT_ONCE]).rowcount


def drop_repeated(database: sqlite3.Connection) -> int:
    """Drop decisions of the pages that were delivered, and are only kept to be sent again."""
    query = """
        SELECT page FROM deliveries INDEXED BY deliveries_due WHERE due_ns NOT NULL
        GROUP BY page HAVING NOT max(status = 'pending') ORDER BY min(number) LIMIT ?"""
    return _drop_pages(database, [page for (page,) in database.execute(query, [_DECISIONS_AT_ONCE])])


def drop_undelivered(database: sqlite3.Connection) -> int:
    """Drop the oldest pages that a target has yet to get, and return how many."""
    query = "SELECT page FROM deliveries WHERE status = 'pending' ORDER BY number LIMIT ?"
    pages = {page for (page,) in database.execute(query, [_DECISIONS_AT_ONCE])}
    while _drop_pages(database, pages):
        pass
    return len(pages)


def _drop_pages(database: sqlite3.Connection, pages: Collection[str]) -> int:
    """Drop the latest decisions of these pages, and the pages that then have none. Returns the decisions' number."""
    query = f"SELECT number FROM decisions WHERE page IN {EACH} ORDER BY number DESC LIMIT ?"
    if not (numbers := [number for (number,) in database.execute(query, [listed(pages), _DECISIONS_AT_ONCE])]):
        return 0
    _drop_decisions(database, numbers)
    query = f"SELECT * FROM {EACH} EXCEPT SELECT page FROM decisions WHERE page IN {EACH}"
    empty = [listed(page for (page,) in database.execute(query, 2 * [listed(pages)]))]
    for table in ("trigger_members", "trigger_pages"):
        database.execute(f"DELETE FROM {table} WHERE page IN {EACH}", empty)
    # One request whose page still blames it is enough to keep a release known as bad.
    database.execute(
        f"""WITH still_blaming AS (
            SELECT target, release, max(page) FROM change_requests JOIN trigger_blames USING (page, release)
            GROUP BY target, release)
        DELETE FROM change_requests WHERE page IN {EACH} AND (target, release, page) NOT IN still_blaming""",
        empty,
    )
    unused = "(page, release) NOT IN (SELECT page, release FROM change_requests)"
    database.execute(f"DELETE FROM trigger_blames WHERE page IN {EACH} AND {unused}", empty)
    return len(numbers)


def _drop_decisions(database: sqlite3.Connection, numbers: Collection[int]) -> None:
    """Drop decisions with their deliveries, and take the findings that they added off their pages."""
    chosen = [listed(numbers)]
    dropped = database.execute(
        f"DELETE FROM decisions WHERE number IN {EACH} RETURNING number, body", chosen
    ).fetchall()
    database.execute(f"DELETE FROM deliveries WHERE decision IN {EACH}", chosen)
    for number, body in dropped:
        decision = decode(body)
        # The page knows the trigger with its policy's prefix.
        own = database.execute("SELECT trigger FROM trigger_pages WHERE page = ?", [decision.page]).fetchone()
        quoted = listed(finding.id for finding in decision.findings)
        database.execute(f"DELETE FROM decision_findings WHERE decision = ? AND finding IN {EACH}", [number, quoted])
        database.execute(f"DELETE FROM trigger_members WHERE page = ? AND finding IN {EACH}", [decision.page, quoted])
        database.execute(
            f"""DELETE FROM trigger_hits WHERE trigger = ? AND finding IN {EACH}
                AND NOT EXISTS (SELECT 1 FROM trigger_members m WHERE m.finding = trigger_hits.finding)""",
            [own[0] if own else decision.trigger, quoted],
        )
        # These findings were never withdrawn, so the withdrawal of all the others must not resolve the page.
        database.execute("UPDATE trigger_pages SET needed = 0 WHERE page = ?", [decision.page])

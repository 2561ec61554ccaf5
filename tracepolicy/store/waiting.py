"""This module settles the findings whose wait is over, a bounded number at a time."""

import sqlite3
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

from tracepolicy.store import judging_queue
from tracepolicy.store.findings import NAMED_BODY, Changes, Revisions
from tracepolicy.store.sql import each_of, listed

_SETTLED_AT_ONCE = 2_000
_OF_ONE_EPISODE = 500  # so that a flood from one episode leaves room for the others

# Going from the unjudged traces to their episodes takes no longer for a large episode than for a small one.
_READY = f"""
    WITH unjudged_traces AS MATERIALIZED (
        SELECT trace_key, dirty FROM traces INDEXED BY traces_dirty WHERE dirty <= :now AND :by_episode
    ), unjudged_links AS (
        SELECT episode, dirty FROM unjudged_traces CROSS JOIN links USING (trace_key) UNION ALL
        SELECT episode, dirty FROM unjudged_traces CROSS JOIN hints USING (trace_key)
    ), unjudged AS MATERIALIZED (
        SELECT episode, min(dirty) AS dirty FROM unjudged_links GROUP BY episode
    )
    SELECT id, {NAMED_BODY}, episode, ready_at
    FROM findings f INDEXED BY findings_waiting LEFT JOIN unjudged USING (episode) CROSS JOIN traces own
    WHERE state = 'waiting' AND ready_at BETWEEN :since AND :now AND own.trace_key = f.trace_key
        AND episode NOT IN {each_of("passed_over")}
        AND NOT (waits_for_root AND coalesce(unjudged.dirty, :any_dirty, :now + 1) <= ready_at)
        AND NOT (waits_for_root AND f.arrived > :overdue
            AND (own.lacks_parent OR :may_retry OR own.service IN {each_of("retrying")}))
        AND NOT coalesce(waits_for_root AND f.arrived >= :backfill_began AND f.time_ns < :history_until, FALSE)
    ORDER BY ready_at"""


class Backfill(NamedTuple):
    """An import of history that is not yet all stored and judged."""

    began: int  # by the store's clock
    history_until: int  # by the wall clock


def next_ready(database: sqlite3.Connection, after: int) -> int | None:
    """Return the first time after `after` at which a finding's wait ends."""
    query = "SELECT min(ready_at) FROM findings WHERE state = 'waiting' AND ready_at > ?"
    ready_at: int | None = database.execute(query, [after]).fetchone()[0]
    return ready_at


def next_behind_spans(database: sqlite3.Connection, wait_for_root: int, *, by_episode: bool) -> int | None:
    """Return the first time at which a wait ends, or has ended, of a finding that unjudged spans would hold up.

    One that waits for a root that none of those spans is cannot settle until it is `wait_for_root` old.
    """
    query = """
        WITH unjudged AS MATERIALIZED (SELECT trace_key FROM traces INDEXED BY traces_dirty WHERE dirty IS NOT NULL)
        SELECT min(CASE WHEN waits_for_root AND own.lacks_parent AND NOT own.has_root
                        THEN max(ready_at, f.arrived + ?) ELSE ready_at END)
        FROM findings f INDEXED BY findings_waiting CROSS JOIN traces own USING (trace_key)
        WHERE state = 'waiting' AND (NOT ? OR episode IN (
            SELECT episode FROM unjudged CROSS JOIN links USING (trace_key) UNION ALL
            SELECT episode FROM unjudged CROSS JOIN hints USING (trace_key)))"""
    ready_at: int | None = database.execute(query, [wait_for_root, by_episode]).fetchone()[0]
    return ready_at


def settle(
    database: sqlite3.Connection,
    changes: Changes,
    *,
    overdue: int,
    may_retry: bool,
    retrying: Collection[str],
    by_episode: bool,
    backfill: Backfill | None = None,
) -> bool:
    """Settle the findings whose wait is over, if the spans that came during that wait have been judged.

    A finding also waits while its trace lacks a parent span, while all senders `may_retry` a request, or while its
    service is `retrying`, unless it arrived by `overdue`. With `by_episode`, an unjudged span holds up only the episode
    that it names. A finding on the history of a `backfill` waits however long that takes. Returns whether more may be
    ready than one transaction takes.
    """
    if (since := next_ready(database, -1)) is None or since > changes.now:
        return False
    named = {"now": changes.now, "overdue": overdue, "may_retry": may_retry, "retrying": listed(retrying)}
    named |= {"by_episode": by_episode, "any_dirty": None if by_episode else judging_queue.oldest(database)}
    named |= dict(zip(("backfill_began", "history_until"), backfill or (None, None), strict=True))
    ready: dict[str, str] = {}
    taken: Counter[str] = Counter()
    passed_over: set[str] = set()
    while since is not None and len(ready) < _SETTLED_AT_ONCE:
        with closing(database.execute(_READY, named | {"since": since, "passed_over": listed(passed_over)})) as rows:
            since = None
            for finding, body, episode, ready_at in rows:
                taken[episode] += finding not in ready
                ready[finding] = body
                if taken[episode] >= _OF_ONE_EPISODE or len(ready) >= _SETTLED_AT_ONCE:
                    passed_over.add(episode)
                    since = ready_at
                    break
    with Revisions(database) as revisions:
        database.executemany(
            "UPDATE findings SET state = 'settled', settled_at = ?, revision = ? WHERE id = ?",
            [(changes.wall, next(revisions), each) for each in ready],
        )
    changes.settled_bodies += ready.values()
    return bool(passed_over)

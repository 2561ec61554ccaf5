"""This module chooses the traces that the next round judges, since a round cannot always take all that wait."""

import sqlite3
from contextlib import closing

from tracepolicy.store import findings, judging_queue
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.support.durations import SECOND

_LIVE_MEMORY = 20 << 20  # of the rows in a round, which bounds its time and memory
_BACKLOG_MEMORY = 8 << 20  # less, since live spans wait for the round to end
_MOST_DEADLINES = 500
# A trace with no root will be judged again anyway. Letting others pass it for a while means that under load each
# span is judged fewer times, so the sidecar catches up.
_ROOTLESS_DELAY = 8 * SECOND


def next_round(database: sqlite3.Connection, horizon: int) -> dict[str, int]:
    """Return the traces to judge, each with its `dirty`, or with `BACKLOG` if only a deadline has come due."""
    chosen, taken = dict.fromkeys(findings.past_deadline(database, horizon, _MOST_DEADLINES), BACKLOG), 0
    for queue, most in (
        (judging_queue.live_in_order(database, _ROOTLESS_DELAY), _LIVE_MEMORY),
        (judging_queue.backlog_in_order(database), _BACKLOG_MEMORY),
    ):
        with closing(queue):
            for trace in queue:
                if taken >= most:
                    return chosen
                chosen[trace.trace_key] = trace.since
                taken += trace.memory
    return chosen

"""Which strands the next round judges, when it cannot take all that wait."""

import sqlite3
from contextlib import closing

from tracepolicy.store.layout import BACKLOG
from tracepolicy.support.durations import SECOND

_LIVE_MEMORY = 20 << 20  # of the rows in a round, which bounds its time and memory
_BACKLOG_MEMORY = 8 << 20  # less, since live spans wait for the round to end
_MOST_DEADLINES = 500
# A trace with no root will be judged again anyway. Letting others pass it for a while means that under load each
# span is judged fewer times, so the sidecar catches up.
_PATIENCE = 8 * SECOND


def next_round(database: sqlite3.Connection, horizon: int) -> dict[str, int]:
    """Each strand's `dirty`, or `BACKLOG` for one that only has a deadline to meet."""
    due = database.execute("SELECT strand FROM findings WHERE deadline_ns <= ? LIMIT ?", [horizon, _MOST_DEADLINES])
    chosen, taken = {strand: BACKLOG for (strand,) in due}, 0
    for which, most in (
        (f"dirty < {BACKLOG} ORDER BY dirty + iif(has_root, 0, {_PATIENCE})", _LIVE_MEMORY),
        (f"dirty >= {BACKLOG} ORDER BY dirty", _BACKLOG_MEMORY),
    ):
        with closing(database.execute(f"SELECT strand, dirty, memory FROM strands WHERE {which}")) as waiting:
            for strand, since, memory in waiting:
                if taken >= most:
                    return chosen
                chosen[strand] = since
                taken += memory
    return chosen

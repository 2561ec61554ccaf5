"""This module chooses what the next fast round judges, since a round cannot always take all that waits.

Services take turns, and whatever would make the round long is left to a slow one.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tracepolicy.store import judging_queue, related
from tracepolicy.store.judging_queue import QueuedTrace
from tracepolicy.store.related import Related
from tracepolicy.store.row_sizes import SMALLEST_ROW
from tracepolicy.support.durations import SECOND

FAST_EPISODE_MEMORY = 4 << 20  # a larger episode goes to a slow round
_LIVE_MEMORY = 20 << 20  # of the rows in a round, which bounds its time and memory
_SERVICE_MEMORY = 4 << 20  # one service's share of that, while another is sending too
_BACKLOG_MEMORY = 8 << 20  # less, since live spans wait for the round to end
_MOST_DEADLINES = 500
_MOST_MOVED = 2000  # traces that one round hands to the slow lane
_ACTIVE = 60 * SECOND  # a service counts as sending for this long
# A trace with no root will be judged again anyway. Letting others pass it for a while means that under load each
# span is judged fewer times, so the sidecar catches up.
_ROOTLESS_DELAY = 8 * SECOND


@dataclass
class RoundPlan:
    """The traces of the next fast round, and those that are left to a slow one."""

    chosen: list[Related] = field(default_factory=list)
    slow: list[str] = field(default_factory=list)
    memory: int = 0
    _seen: set[str] = field(default_factory=set)
    _slow_episodes: set[str] = field(default_factory=set)

    def add(self, database: sqlite3.Connection, trace_key: str) -> int:
        """Add a trace with all that is related to it, and return how much larger that makes the round."""
        if trace_key in self._seen:
            return 0
        found = related.within(database, FAST_EPISODE_MEMORY, [trace_key], too_large=self._slow_episodes)
        traces = found.traces.values()
        if not found.is_complete or any(each.slow_since or each.strikes or each.set_aside for each in traces):
            self._slow_episodes |= found.episodes
            self.slow.append(trace_key)
            return 0
        self._seen.update(found.traces)
        self.chosen += [found] if traces else []
        self.memory += found.memory
        return found.memory

    @staticmethod
    def of(database: sqlite3.Connection, traces: Iterable[str]) -> "RoundPlan":
        plan = RoundPlan()
        plan.add_all(database, traces, max(_LIVE_MEMORY, FAST_EPISODE_MEMORY))
        return plan

    def add_all(self, database: sqlite3.Connection, traces: Iterable[str], most: int) -> None:
        for trace_key in traces:
            if self.is_full(most):
                return
            self.add(database, trace_key)

    def is_full(self, most: int) -> bool:
        return self.memory >= most or len(self.slow) >= _MOST_MOVED


class Schedule:
    """The planner of fast rounds. It remembers which services are sending."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._last_sent: dict[str, int] = {}

    def next_round(self, horizon: int, now: int) -> RoundPlan:
        database, plan = self._database, RoundPlan()
        plan.add_all(database, judging_queue.past_deadline(database, horizon, _MOST_DEADLINES), _SERVICE_MEMORY)
        live, taken = judging_queue.live_in_turns(database, _ROOTLESS_DELAY, _LIVE_MEMORY), Counter[str]()
        share = self._share(live, now)
        for trace in live:
            if plan.is_full(_LIVE_MEMORY):
                break
            if taken[trace.service] < share:
                taken[trace.service] += plan.add(database, trace.trace_key)
        if not plan.is_full(_BACKLOG_MEMORY):
            backlog = judging_queue.backlog_in_order(database, _BACKLOG_MEMORY // SMALLEST_ROW)
            plan.add_all(database, backlog, _BACKLOG_MEMORY)
        return plan

    def _share(self, live: list[QueuedTrace], now: int) -> int:
        """Return how much of a round one service may take. One that is alone takes it all, which costs less a span."""
        self._last_sent = {service: sent for service, sent in self._last_sent.items() if now - sent < _ACTIVE}
        self._last_sent |= dict.fromkeys((trace.service for trace in live), now)
        return _SERVICE_MEMORY if len(self._last_sent) > 1 else _LIVE_MEMORY

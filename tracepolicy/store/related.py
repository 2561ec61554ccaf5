"""This module finds the traces that have to be judged together: those that share an episode, however indirectly.

There may be millions, so no function here holds more of them than its caller asks for.
"""

import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from tracepolicy.store import index
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.sql import EACH, listed

# Both queries take an episode's name for a trace's key too, since that names an episode that has no conversation.
_ONE_STEP = f"""
    WITH named (name) AS (
        SELECT * FROM {EACH}
        UNION ALL SELECT trace_key FROM links WHERE episode IN {EACH}
        UNION ALL SELECT trace_key FROM hints WHERE episode IN {EACH}
    ),
    related AS (SELECT traces.* FROM named CROSS JOIN traces ON trace_key = name)
"""
_ALL_RELATED = f"""
    WITH RECURSIVE walk (is_trace, name) AS (
        SELECT true, * FROM {EACH} UNION SELECT false, * FROM {EACH}
        UNION SELECT false, episode FROM walk JOIN links ON is_trace AND trace_key = name
        UNION SELECT false, episode FROM walk JOIN hints ON is_trace AND trace_key = name
        UNION SELECT true, trace_key FROM walk JOIN links ON NOT is_trace AND episode = name
        UNION SELECT true, trace_key FROM walk JOIN hints ON NOT is_trace AND episode = name
        UNION SELECT true, name FROM walk WHERE NOT is_trace
    ),
    related AS (SELECT traces.* FROM walk CROSS JOIN traces ON is_trace AND trace_key = name)
"""


class IndexedTrace(NamedTuple):
    """What the index says of a trace. The columns of the table `traces` have the same names."""

    trace_key: str
    first_batch: int
    last_batch: int
    unjudged_batch: int | None
    dirty: int | None
    arrived: int
    memory: int
    slow_since: int | None
    strikes: int
    set_aside: int


_COLUMNS = ", ".join(IndexedTrace._fields)


@dataclass
class Related:
    """Some traces that are judged together, and the episodes that join them."""

    traces: dict[str, IndexedTrace] = field(default_factory=dict)
    episodes: set[str] = field(default_factory=set)
    memory: int = 0
    is_complete: bool = True  # false if the search stopped at its limit

    @property
    def strikes(self) -> int:
        return max((trace.strikes for trace in self.traces.values()), default=0)

    def add(self, other: "Related") -> None:
        self.traces |= other.traces
        self.episodes |= other.episodes
        self.memory += other.memory


def within(
    database: sqlite3.Connection,
    most_memory: int,
    traces: Collection[str],
    episodes: Collection[str] = (),
    *,
    too_large: Collection[str] = (),
) -> Related:
    """Return the traces that are related to these, or stop once they take more than `most_memory`.

    It also stops at any of the episodes `too_large`.
    """
    related, names, episodes = Related(), list(traces), set(episodes)
    while names or episodes:
        related.episodes |= episodes
        if any(episode in too_large for episode in episodes):
            related.is_complete = False
            return related
        values, found = [listed([*names, *episodes]), *2 * [listed(episodes)]], []
        with closing(database.execute(f"{_ONE_STEP} SELECT {_COLUMNS} FROM related", values)) as rows:
            for trace in map(IndexedTrace._make, rows):
                if trace.trace_key not in related.traces:
                    related.traces[trace.trace_key] = trace
                    related.memory += trace.memory
                    found.append(trace.trace_key)
                if related.memory > most_memory:
                    related.is_complete = False
                    return related
        names, episodes = [], (index.likely_episodes(database, found) - related.episodes if found else set())
    return related


class AllRelated:
    """Queries on all the traces that are related to some. Each takes time in proportion to their number."""

    def __init__(self, database: sqlite3.Connection, traces: Iterable[str], episodes: Iterable[str] = ()) -> None:
        self._database, self._start = database, [listed(traces), listed(episodes)]

    def strikes(self) -> int:
        query = f"{_ALL_RELATED} SELECT coalesce(max(strikes), 0) FROM related"
        return int(self._database.execute(query, self._start).fetchone()[0])

    def waiting(self, most: int) -> list[IndexedTrace]:
        """Return those that wait to be judged: live ones before history, and each in the order of their new rows."""
        return self._select(f"dirty IS NOT NULL ORDER BY dirty >= {BACKLOG}, unjudged_batch NULLS LAST", most)

    def since(self, batch: int, most: int) -> list[IndexedTrace]:
        """Return those that have rows in this batch or a later one, earliest first."""
        return self._select(f"last_batch >= {batch:d} ORDER BY first_batch", most)

    def before(self, batch: int, most: int) -> list[IndexedTrace]:
        """Return those that have rows before this batch, latest first."""
        return self._select(f"first_batch < {batch:d} ORDER BY last_batch DESC", most)

    def _select(self, which: str, most: int) -> list[IndexedTrace]:
        query = f"{_ALL_RELATED} SELECT {_COLUMNS} FROM related WHERE {which} LIMIT ?"
        return list(map(IndexedTrace._make, self._database.execute(query, [*self._start, most])))


def has_more(database: sqlite3.Connection, traces: Collection[str], episodes: Collection[str]) -> bool:
    """Tell whether these traces were found to be in an episode that has others, and that nothing led to before."""
    unexpected = listed(set(episodes) - index.likely_episodes(database, traces))
    query = f"SELECT 1 FROM links WHERE episode IN {EACH} UNION ALL SELECT 1 FROM hints WHERE episode IN {EACH} LIMIT 1"
    return database.execute(query, [unexpected, unexpected]).fetchone() is not None

"""This module keeps what each group of a limit adds up to in each period, so that no sum has to read every event."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tracepolicy.engine.verbs.limit.carried import Total, added

# A period is 2**scale nanoseconds long: about 9 seconds, 9 minutes or 10 hours.
_SCALES = (33, 39, 45)


@lru_cache(maxsize=1024)
def parse(text: str) -> Total:
    """Read a total as the store keeps it. It is text, since an exact amount can outgrow SQLite's integers."""
    return Total(*map(int, text.split()))


def between(database: sqlite3.Connection, digest: str, group_key: str, since: int, until: int) -> Total:
    """Return the total of a group's events that started from `since` to `until`."""
    of_events = """SELECT total, count(*) FROM limit_groups
        WHERE (limit_digest, group_key) = (?, ?) AND start_ns >= ? AND start_ns < ? AND total NOT NULL GROUP BY 1"""
    of_periods = """SELECT total, count(*) FROM limit_totals
        WHERE (limit_digest, group_key, scale) = (?, ?, ?) AND period >= ? AND period < ? GROUP BY 1"""
    found: list[tuple[str, int]] = []
    for scale, start, end in _pieces(since, until + 1):
        if start < end and scale:
            found += database.execute(of_periods, [digest, group_key, scale, start >> scale, end >> scale])
        elif start < end:
            found += database.execute(of_events, [digest, group_key, start, end])
    return added(parse(text).times(count) for text, count in found)


def _pieces(start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Cut a range of time into the longest whole periods. Yields each piece's scale, which is 0 at the two ends."""
    scale = 0
    for larger in _SCALES:
        inner_start, inner_end = -(-start >> larger) << larger, end >> larger << larger
        if inner_start >= inner_end:
            break
        yield scale, start, inner_start
        yield scale, inner_end, end
        scale, start, end = larger, inner_start, inner_end
    yield scale, start, end


def add(database: sqlite3.Connection, changes: Iterable[tuple[str, str, int, Total]]) -> None:
    """Add totals, which are negative for events that go. Each comes after its digest, its group's key and its start."""
    by_period: defaultdict[tuple[str, str, int, int], list[Total]] = defaultdict(list)
    for digest, group_key, start, total in changes:
        for scale in _SCALES:
            by_period[digest, group_key, scale, start >> scale].append(total)
    own = "(limit_digest, group_key, scale, period) = (?, ?, ?, ?)"
    for key, totals in by_period.items():
        stored = [parse(text) for (text,) in database.execute(f"SELECT total FROM limit_totals WHERE {own}", key)]
        if (total := added([*stored, *totals])).events > 0:
            database.execute("REPLACE INTO limit_totals VALUES (?,?,?,?,?)", [*key, " ".join(map(str, total))])
        else:  # a group's key may name a user, so it goes with the last of its events
            database.execute(f"DELETE FROM limit_totals WHERE {own}", key)

"""This module lays out the chart of findings over time. Its right edge is the period's end, whenever the last came."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.sidecar.web.console.view import View, ViewPeriod
from tracepolicy.store.finding_queries import Count, Filter, count_by_step, earliest
from tracepolicy.support.durations import SECOND, parse_duration

_MOST_STEPS = 60
_LENGTHS = [parse_duration(each) for each in ("1s", "5s", "15s", "1m", "5m", "10m", "30m", "1h", "3h", "12h", "1d")]
_HOUR, _DAY = parse_duration("1h"), _LENGTHS[-1]


class BarSegment(NamedTuple):
    """One verdict's part of a bar. `start` and `size` are percentages of the longest bar that fits."""

    verdict: str
    findings: int
    start: float
    size: float


class Column(NamedTuple):
    """The bar of one step, which links to its findings."""

    step: int
    start_ns: int
    link: str
    pieces: list[BarSegment]


@dataclass(frozen=True)
class Chart:
    """The findings of a period, counted in steps of equal length."""

    start_ns: int
    end_ns: int
    ends_now: bool
    length: int  # of a step
    steps: int
    top: int  # of the scale
    columns: list[Column]
    counts: list[Count]  # of all the findings, even those with no time to show


def stacked(by_verdict: dict[str, int], top: int) -> list[BarSegment]:
    """Return the segments of one bar, worst verdict first, on a scale that ends at `top`."""
    pieces, start = [], 0.0
    for verdict in VERDICTS:
        if findings := by_verdict.get(verdict):
            size = max(100 * findings / top, 1.5)  # one among thousands must still show
            pieces.append(BarSegment(verdict, findings, round(start, 2), round(size, 2)))
            start += size
    return pieces


def chart_of(database: sqlite3.Connection, chosen: Filter, view: View, period: ViewPeriod, now: int) -> Chart:
    end = period.until or now
    if (since := period.since) is None:
        first = earliest(database, replace(chosen, since=MADE_UP_TIMES.stop))
        since = min(first or end, end - _HOUR)
    span = max(end - since, SECOND)
    length = next((each for each in _LENGTHS if span <= each * _MOST_STEPS), -(-span // (_MOST_STEPS * _DAY)) * _DAY)
    steps = -(-span // length)
    start = end - steps * length
    counts = count_by_step(database, chosen, start, length, steps)
    by_step: dict[int, Counter[str]] = {}
    for count in counts:
        if count.step >= 0:
            by_step.setdefault(count.step, Counter())[count.verdict] = count.findings
    top = _rounded_up(max((each.total() for each in by_step.values()), default=0))
    columns = []
    for step, by_verdict in by_step.items():
        begins = start + step * length
        link = view.link(period=None, since=_iso(begins), until=_iso(begins + length + SECOND - 1))
        columns.append(Column(step, begins, link, stacked(by_verdict, top)))
    return Chart(start, end, period.until is None, length, steps, top, columns, counts)


def _rounded_up(number: int) -> int:
    """Return a round number that is no less, and whose half is whole."""
    unit = int(10 ** (len(str(number)) - 1))
    return next(each * unit for each in (1, 2, 4, 6, 8, 10) if each * unit >= max(number, 2))


def _iso(nanoseconds: int) -> str:
    return f"{datetime.fromtimestamp(nanoseconds // SECOND, UTC):%Y-%m-%dT%H:%M:%S}"

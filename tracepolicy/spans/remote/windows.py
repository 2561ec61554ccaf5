"""This module gets every trace out of a search API that has a limit on its results and no paging."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracepolicy.spans.period import DAY, format_time


class Window(NamedTuple):
    """A time range to search, in nanoseconds. Neighbours share an edge, as servers differ on whether it is inside."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{format_time(self.start)} to {format_time(self.end)}"


class SearchHit(NamedTuple):
    """A trace that a search found, with the time at which it starts."""

    trace_id: str
    time: int
    trace: Any = None  # if the search gives whole traces


class TooWide(Exception):
    """The server refuses to search so long a window."""


class TooMany(Exception):
    """The server refuses so high a limit."""

    def __init__(self, highest: int) -> None:
        self.highest = highest


class Overflow(NamedTuple):
    """A window that cannot be split, and may hold more than the server would give."""

    window: Window
    given: int

    def __str__(self) -> str:
        return f"from {self.window} the server gives only {self.given:,} traces, and may hold more; raise its limit"


def days_of(window: Window) -> list[Window]:
    return [Window(start, min(start + DAY, window.end)) for start in range(window.start, window.end, DAY)]


@dataclass
class WindowSplitter:
    """A search that splits its window until each part holds fewer traces than the limit."""

    search: Callable[[Window, int], list[SearchHit]]
    limit: int
    tick: int  # the shortest time that the API can spell
    _highest_limit: int = 100_000
    _seen: set[str] = field(default_factory=set)
    _whole_up_to: int = 1  # an answer of this size is known not to have been cut

    def hits(self, window: Window) -> Iterator[SearchHit | Overflow]:
        """Yield each trace in the window once, and an `Overflow` for each part that may hold more."""
        pending = [Window(self._rounded(window.start), self._rounded(window.end + self.tick - 1))]
        while pending:
            window = pending.pop()
            try:
                found = self._search(window, self.limit)
            except TooWide:
                if not (halves := self._halves(window, [])):
                    yield Overflow(window, 0)
                pending += halves
                continue
            yield from self._new(found)
            halves = self._halves(window, found)
            if len(found) < self.limit and not self._was_cut(found, halves):
                continue
            if halves:
                pending += halves
            else:
                yield from self._with_highest_limit(window, len(found))

    def _search(self, window: Window, limit: int) -> list[SearchHit]:
        try:
            return self.search(window, limit)
        except TooMany as refusal:
            self._highest_limit, self.limit = refusal.highest, min(self.limit, refusal.highest)
            return self._search(window, refusal.highest)

    def _was_cut(self, found: list[SearchHit], halves: list[Window]) -> bool:
        """Tell whether an answer below the limit was cut all the same, and if so lower the limit.

        Some servers lower the limit without a word. So the largest answer yet is checked against a search of its
        halves.
        """
        if len(found) <= self._whole_up_to or not halves:
            return False
        ids = {hit.trace_id for hit in found}
        if all(hit.trace_id in ids for half in halves for hit in self._search(half, self.limit)):
            self._whole_up_to = len(found)
            return False
        self.limit = len(found)
        return True

    def _with_highest_limit(self, window: Window, given: int) -> Iterator[SearchHit | Overflow]:
        """Search again in a window that is full and too short to split, where only a higher limit can help."""
        found = self._search(window, self._highest_limit)
        yield from self._new(found)
        if len(found) <= given or len(found) >= self._highest_limit:
            yield Overflow(window, len(found))

    def _new(self, found: list[SearchHit]) -> Iterator[SearchHit]:
        for hit in found:
            if hit.trace_id not in self._seen:
                self._seen.add(hit.trace_id)
                yield hit

    def _halves(self, window: Window, found: list[SearchHit]) -> list[Window]:
        """Split a window at its median trace, since all of them may lie in one hour of a year."""
        times = sorted(hit.time for hit in found if window.start <= hit.time <= window.end)
        middle = times[len(times) // 2] if times else (window.start + window.end) // 2
        cut = min(max(self._rounded(middle), window.start + self.tick), window.end - self.tick)
        return [Window(cut, window.end), Window(window.start, cut)] if cut > window.start else []

    def _rounded(self, time: int) -> int:
        return time - time % self.tick

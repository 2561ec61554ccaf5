"""This module chooses what to read of a group, so that a change to it costs little however large it is.

A change bears on the events in a period after it. Where totals show that no verdict in a period turns on the others,
only the changed events are judged. Elsewhere the period is read, and a total stands for what came before it, if the
measure adds up. What cannot be read within the limits below leaves the changed events unverifiable.
"""

import json
import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tracepolicy.engine.verbs.limit.carried import Total, added, adds_up, is_clear, is_over
from tracepolicy.policy.verbs.limit import Limit
from tracepolicy.sidecar.evaluate.group_members import UNKNOWN
from tracepolicy.store import limit_groups, limit_totals
from tracepolicy.store.limit_groups import GroupPart, PartKey, Parts
from tracepolicy.store.sql import FOREVER

MOST_EVENTS = 10_000  # that are read of one group, in one round or decision
MOST_BYTES = 16 << 20
_FEW_EVENTS = 500  # so many are read sooner than they are shown to be needless
_MOST_STEPS = 200
# A group that is past the limit stays so round after round, so only this share of the limit is read of it.
_SHARE_PAST_LIMIT = 10


class LimitGroup:
    """A stored group, as it is once its `removed` parts have given way to the `added` ones."""

    def __init__(
        self, database: sqlite3.Connection, digest: str, keys: Sequence[str], removed: Parts, added: Parts
    ) -> None:
        """`keys` are those that it is stored under, of which the first is its own."""
        self.database, self.digest, self.keys, self.removed = database, digest, keys, removed
        self._added, self._removed = _InOrder(added), _InOrder(removed)

    def added_in(self, since: int, until: int) -> Parts:
        return self._added.between(since, until)

    def has_few(self, since: int, until: int) -> bool:
        counts = (limit_groups.count(self.database, self.digest, k, since, until, _FEW_EVENTS + 1) for k in self.keys)
        return sum(counts) <= _FEW_EVENTS

    def starts(self, since: int, until: int) -> list[int]:
        """Return some starts of events in a period, the earliest and the latest among them."""
        stored = (limit_groups.first_and_last(self.database, self.digest, key, since, until) for key in self.keys)
        return [start for each in (*stored, self._added.first_and_last(since, until)) for start in each]

    def totals(self, since: int, until: int) -> tuple[Total, Total]:
        """Return a period's total before the change, and after it."""
        stored = added(limit_totals.between(self.database, self.digest, key, since, until) for key in self.keys)
        return stored, added([stored, self._added.total(since, until), self._removed.total(since, until).times(-1)])

    def stored_in(self, since: int, until: int, most_events: int, most_bytes: int) -> tuple[Parts, bool]:
        """Return the latest of a period's unchanged parts, as many as fit, and whether that is all of them."""
        parts: Parts = {}
        for group_key in self.keys:
            with closing(limit_groups.latest_first(self.database, self.digest, group_key, since, until)) as stored:
                for key, part in (each for each in stored if each[0] not in self.removed):
                    most_bytes -= len(part.rows)
                    if len(parts) >= most_events or most_bytes < 0:
                        return parts, False
                    parts[key] = part
        return parts, True


class _InOrder:
    """Some parts, to be looked up by their starts."""

    def __init__(self, parts: Parts) -> None:
        self._parts = sorted(parts.items(), key=lambda each: each[0].start_ns)
        self._starts = [key.start_ns for key, _ in self._parts]

    def between(self, since: int, until: int) -> Parts:
        return dict(self._parts[slice(*self._places(since, until))])

    def first_and_last(self, since: int, until: int) -> list[int]:
        first, end = self._places(since, until)
        return [self._starts[first], self._starts[end - 1]] if first < end else []

    def total(self, since: int, until: int) -> Total:
        first, end = self._places(since, until)
        return added([self._running[end], self._running[first].times(-1)]) if first < end else Total()

    @cached_property
    def _running(self) -> list[Total]:
        totals = (limit_totals.parse(part.total) for _, part in self._parts)
        return list(accumulate(totals, lambda *pair: added(pair), initial=Total()))

    def _places(self, since: int, until: int) -> tuple[int, int]:
        return bisect_left(self._starts, since), bisect_right(self._starts, until)


@dataclass(frozen=True)
class GroupPeriod:
    """Some events of one group that are judged together, as if they were all of it."""

    reported: Parts  # those whose verdicts are wanted
    earlier: Sequence[GroupPart] = ()
    carried: Total = Total()  # noqa: RUF009 (a named tuple cannot change)


class GroupPlan:
    """The periods in which one group is judged after changes at some `starts`."""

    def __init__(self, group: LimitGroup, limit: Limit, starts: Iterable[int]) -> None:
        self.periods: list[GroupPeriod] = []
        self.is_past_limit = False  # a verdict may be wrong for lack of what was not read
        self.group, self._limit = group, limit
        self._reach = limit.reach or FOREVER
        self._window = (limit.window or FOREVER) if adds_up(limit) else self._reach  # how far back a value counts
        self._events_left, self._bytes_left, self._steps_left = MOST_EVENTS, MOST_BYTES, _MOST_STEPS
        if group.keys[0].startswith(UNKNOWN):  # each such event is a group of its own
            self.periods.append(GroupPeriod(group.added_in(-FOREVER, FOREVER)))
            return
        for low, high in reversed(_joined(starts, self._reach)):
            since = low - self._reach
            if not (group.has_few(since, high) and self._read(low, high, since)):
                self._choose(low, high, may_be_read=None)

    def _choose(self, low: int, high: int, *, may_be_read: bool | None) -> None:
        """Plan the verdicts of the events that start from `low` to `high`.

        `may_be_read` says whether the period that this is a piece of is small enough to be read whole.
        """
        if not (starts := self.group.starts(low, high)):
            return
        low, high, self._steps_left = min(starts), max(starts), self._steps_left - 1
        changed, limit = self.group.added_in(low, high), self._limit
        every = self.group.totals(low - self._window + 1, high)
        can_carry = adds_up(limit) and not any(each.untimed for each in every)
        # These events are in the window of each one in the period.
        common = self.group.totals(high - self._window + 1, low - 1) if can_carry else (Total(), Total())
        least, size = min(each.counted for each in common), every[0].events - common[0].events
        may_be_read = size <= MOST_EVENTS if may_be_read is None else may_be_read
        if is_clear(limit, least, max(each.attempted for each in every)):
            self.periods.append(GroupPeriod(changed, carried=common[1]))
        elif is_over(limit, least) and not changed and not may_be_read:
            pass  # these stay violations, and only the amounts in their messages are out of date
        elif can_carry and size > _FEW_EVENTS and low < high and self._steps_left > 0:
            self._choose((low + high) // 2 + 1, high, may_be_read=may_be_read)
            self._choose(low, (low + high) // 2, may_be_read=may_be_read)
        elif size > self._events_left or not (
            self._read_with_total(low, high, common[1]) if can_carry else self._read(low, high, low - self._reach)
        ):
            self._read_what_fits(low, high, changed, common[1])

    def _read(self, low: int, high: int, since: int) -> bool:
        """Add a period that has every event from `since` on. Returns whether they fit."""
        if (parts := self._parts_in(since, high)) is None:
            return False
        self.periods.append(_period(parts, low, Total()))
        return True

    def _read_with_total(self, low: int, high: int, common: Total) -> bool:
        """Add a period that has its own events, those that leave the window during it, and a total of the others."""
        if (parts := self._parts_in(low, high)) is None:
            return False
        first = low
        if self._limit.report == "first" and (start := self._start_of_episodes(parts)) < low:
            # Only an episode's earlier events tell which is its first over the limit. Without them, another is.
            fits = 2 * self.group.totals(start, low - 1)[0].events <= self._events_left
            if fits and (earlier := self._parts_in(start, low - 1)) is not None:
                parts, first, common = parts | earlier, start, self.group.totals(high - self._window + 1, start - 1)[1]
        leaving = self._parts_in(first - self._window + 1, min(high - self._window, first - 1))
        if leaving is None:
            return False
        self.periods.append(_period(parts | leaving, low, common))
        return True

    def _read_what_fits(self, low: int, high: int, changed: Parts, common: Total) -> None:
        """Add a period in which the changed events get the least values that they can have."""
        self.is_past_limit = True
        if changed:
            since, until = low if common.events else low - self._window + 1, max(key.start_ns for key in changed)
            most = min(self._events_left, MOST_EVENTS // _SHARE_PAST_LIMIT), MOST_BYTES // _SHARE_PAST_LIMIT
            stored, _ = self.group.stored_in(since, until, *most)
            self._spend(stored)
            self.periods.append(GroupPeriod(changed, list(stored.values()), common))

    def _parts_in(self, since: int, until: int) -> Parts | None:
        stored, is_all = self.group.stored_in(since, until, self._events_left, self._bytes_left)
        self._spend(stored)
        return stored | self.group.added_in(since, until) if is_all else None

    def _spend(self, parts: Parts) -> None:
        self._events_left -= len(parts)
        self._bytes_left -= sum(len(part.rows) for part in parts.values())

    def _start_of_episodes(self, parts: Parts) -> int:
        """Return the earliest start of the group's events in the episodes of these parts."""
        group, episodes = self.group, {name for part in parts.values() for name in _episodes_of(part)}
        stored = limit_groups.first_in_episodes(group.database, group.digest, group.keys[0], episodes)
        fresh = group.added_in(-FOREVER, FOREVER).items()
        first = next((key.start_ns for key, part in fresh if episodes & _episodes_of(part)), FOREVER)
        return first if stored is None else min(stored, first)


def _episodes_of(part: GroupPart) -> set[str]:
    return {json.loads(line)["episode"] for line in part.rows.split("\n")}


def _period(parts: Parts, low: int, carried: Total) -> GroupPeriod:
    reported: dict[PartKey, GroupPart] = {key: part for key, part in parts.items() if key.start_ns >= low}
    return GroupPeriod(reported, [part for key, part in parts.items() if key.start_ns < low], carried)


def _joined(starts: Iterable[int], reach: int) -> list[tuple[int, int]]:
    """Return the periods that changes at these times bear on. Those that need the same events are joined."""
    periods: list[tuple[int, int]] = []
    for start in sorted(starts):
        low = periods.pop()[0] if periods and start - reach <= periods[-1][1] else start
        periods.append((low, min(start + reach, FOREVER)))
    return periods

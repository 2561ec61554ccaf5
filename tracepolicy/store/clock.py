"""This module keeps the store's clock, which goes on evenly when the machine's clock is stepped.

It starts at the wall clock's time, and equals it until that is stepped. Waits, ages and stamps in the store are by this
clock. What is shown, sent, or compared with a span's own time is by the wall clock.
"""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tracepolicy.store import properties
from tracepolicy.support.durations import SECOND

_PROBATION = 3600 * SECOND  # of running time, for which a clock that has moved ahead may yet come back
_SMALLEST_STEP = SECOND // 10
_SHORTEST_GAP = 60 * SECOND
_MOST_GAPS = 20
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Downtime(NamedTuple):
    """Time between two runs for which there is only the wall clock's word."""

    end: int
    length: int
    is_refuted: bool  # the wall clock came back, so this time never passed


class Timeline(msgspec.Struct, frozen=True):
    """How the store's clock relates to the wall clock."""

    offset: int = 0  # the wall clock's lead
    last_step: int = 0  # when the wall clock was last stepped
    former_offset: int = 0  # the last one that outlasted the probation
    gaps: tuple[Downtime, ...] = ()  # newest first

    def to_wall(self, moment: int) -> int:
        """Return a time of the store's clock as the wall clock would give it today."""
        return moment + self.offset + sum(gap.length for gap in self.gaps if gap.is_refuted and moment < gap.end)

    def from_wall(self, wall: int) -> int:
        return _skipping(wall - self.offset, tuple(gap for gap in self.gaps if gap.is_refuted))

    def doubted_lead(self, now: int) -> int:
        """Return how far the wall clock has been stepped ahead within the probation."""
        return max(0, self.offset - self.former_offset) if now - self.last_step < _PROBATION else 0

    def stepped(self, step: int, now: int) -> "Timeline":
        """Return the timeline after a step of the wall clock. A step back refutes as much of the latest gaps."""
        gaps, left = [], max(0, -step - self.doubted_lead(now))
        for gap in self.gaps:
            if refuted := 0 if gap.is_refuted else min(left, gap.length):
                gaps.append(Downtime(gap.end, refuted, True))
                left, gap = left - refuted, Downtime(gap.end - refuted, gap.length - refuted, False)
            gaps += [gap] if gap.length else []
        former = self.offset if now - self.last_step >= _PROBATION else self.former_offset
        return Timeline(self.offset + step, now, former, tuple(gaps))

    def with_gap(self, start: int, end: int) -> "Timeline":
        gaps = [Downtime(end, end - start, False), *self.gaps] if end - start >= _SHORTEST_GAP else self.gaps
        longest = sorted(gaps, key=lambda gap: gap.length)[-_MOST_GAPS:]
        return replace(self, gaps=tuple(sorted(longest, reverse=True)))

    def confirmed(self, now: int) -> "Timeline":
        """Return the timeline without the gaps that have outlasted the probation, and so count as downtime."""
        since = _skipping(now - _PROBATION, self.gaps)
        return replace(self, gaps=tuple(gap for gap in self.gaps if gap.is_refuted or gap.end > since))


def _skipping(moment: int, gaps: tuple[Downtime, ...]) -> int:
    """Move a time that was counted back from now further back, by each gap that it reaches."""
    for gap in gaps:
        moment -= gap.length if moment < gap.end else 0
    return moment


class _Saved(msgspec.Struct):
    now: int
    timeline: Timeline = Timeline()
    boot: str | None = None
    monotonic: int = 0


class StoreClock:
    """The store's clock. Calling it gives nanoseconds, and any thread may do so.

    `boot` names the run of the machine that `monotonic` counts from, if that is known.
    """

    def __init__(self, wall: Callable[[], int], monotonic: Callable[[], int], boot: str | None = None) -> None:
        self.wall, self._monotonic, self._boot = wall, monotonic, boot
        self._origin = 0 if wall is monotonic else wall() - monotonic()
        self._timeline = self._saved = Timeline()
        self._lock = threading.Lock()

    @staticmethod
    def of(source: Callable[[], int]) -> "StoreClock":
        """Return the clock for a source of time. Any but the machine's own is taken never to be stepped."""
        if isinstance(source, StoreClock):
            return source
        return StoreClock(source, _since_boot, _boot_id()) if source is time.time_ns else StoreClock(source, source)

    def __call__(self) -> int:
        return self._monotonic() + self._origin

    @property
    def timeline(self) -> Timeline:
        """The relation to the wall clock as it is now."""
        with self._lock:
            # A thread may be held up between two readings, so a step is only what lies outside both.
            before, unstepped, now = self(), self.wall() - self._timeline.offset, self()
            if abs(step := unstepped - min(max(unstepped, before), now)) >= _SMALLEST_STEP:
                self._timeline = self._timeline.stepped(step, now)
            if self._timeline.gaps:
                self._timeline = self._timeline.confirmed(now)
            return self._timeline

    def ago(self, duration: int) -> int:
        """Return the latest time that is surely so long ago. Whatever is deleted or given up by age goes by this."""
        return _skipping(self() - duration, self.timeline.gaps)

    def resume(self, database: sqlite3.Connection) -> None:
        """Go on from where the store's last writer stopped."""
        if not (saved := _read(database)):
            return
        self._timeline = self._saved = saved.timeline
        monotonic = self._monotonic()
        if self._boot and self._boot == saved.boot and monotonic >= saved.monotonic:
            now = saved.now + monotonic - saved.monotonic
        else:
            # A wall clock that had been set back may have been put right meanwhile, and that is no downtime.
            wall, offsets = self(), (saved.timeline.offset, max(saved.timeline.offset, saved.timeline.former_offset))
            now = min((wall - offset for offset in offsets if wall - offset >= saved.now), default=saved.now)
            self._timeline = saved.timeline.with_gap(saved.now, now)
        self._origin = now - monotonic

    def save(self, database: sqlite3.Connection, *, has_stamps: bool) -> None:
        """Keep the clock with a transaction, if that may have written times or the wall clock has been stepped."""
        if (timeline := self.timeline) != self._saved or has_stamps:
            monotonic = self._monotonic()
            saved = _Saved(monotonic + self._origin, timeline, self._boot, monotonic)
            properties.write(database, "clock", msgspec.json.encode(saved).decode())
            self._saved = timeline


def read_timeline(database: sqlite3.Connection) -> Timeline:
    """Return the timeline as the store's writer last saved it, for a reader."""
    saved = _read(database)
    return saved.timeline if saved else Timeline()


def _read(database: sqlite3.Connection) -> _Saved | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(properties.read(database, "clock", ""), type=_Saved)
    # A store from before format 3, or one that was rebuilt, has only its spans' arrivals to go by.
    query = """SELECT max(coalesce((SELECT arrived FROM tail ORDER BY batch DESC LIMIT 1), 0),
                          coalesce((SELECT max(last_arrived) FROM files), 0))"""
    (latest,) = database.execute(query).fetchone()
    return _Saved(latest) if latest else None


def _since_boot() -> int:
    """Return the monotonic time. Unlike `time.monotonic_ns`, this goes on while the machine sleeps."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def _boot_id() -> str | None:
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        return None

"""This module runs the slow rounds, for large episodes, damaged ones, and those that may have killed the process.

One runs at a time, in a thread of its own, and rests for as long as it took. So no episode holds up a fast round, or
takes more than half of a core's time. It only reads the store: the judging thread commits what it finds.
"""

import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from tracepolicy.sidecar.evaluate.rounds import Judge, MoreTraces, Progress, Round
from tracepolicy.sidecar.evaluate.schedule import FAST_EPISODE_MEMORY
from tracepolicy.store import attempts, index, judging_queue, related, windows
from tracepolicy.store.attempts import MOST_STRIKES, Attempt
from tracepolicy.store.related import AllRelated, IndexedTrace
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.windows import EpisodeWindow
from tracepolicy.store.writer import Store
from tracepolicy.support.durations import SECOND

_MOST_QUEUED = 50_000  # traces of one episode that a round takes note of
_MOST_SHARING = 1000  # traces in the queue whose episodes may share a round
_SHRINKING = 8  # each death after the first divides an episode's limit by this
_PROBATION = 30 * SECOND  # for so long after a start, a large episode that may have killed the process waits


@dataclass
class SlowRound:
    """What became of a slow round."""

    queued: list[str] = field(default_factory=list)  # its episodes' waiting traces, which go to the back of the queue
    next_turn: int = 0  # and are not taken again before this time
    progress: Progress | None = None
    waited_since: list[int | None] = field(default_factory=list)  # the `dirty` of each trace that it finishes
    outcome: Round | None = None
    error: BaseException | None = None  # with which the engine failed, or `MoreTraces`
    gaps: set[str] = field(default_factory=set)  # why it saw only a part: labels of `tracepolicy_partial_rounds_total`
    lost: list[str] = field(default_factory=list)  # the files that could not be read
    must_be_alone: bool = False


class SlowLane:
    """The thread of slow rounds. Its methods belong to the judging thread, which `wake` is to wake."""

    def __init__(self, store: Store, wake: Callable[[], object]) -> None:
        self._store, self._folder, self._started, self._wake = store, store.folder, store.clock(), wake
        self.horizon = 0  # as the judging thread last saw it
        self._thread = ThreadPoolExecutor(1, "slow-round")
        self._running: Future[SlowRound] | None = None
        self._is_stale = False
        self._rests_until = 0.0
        self._hurry = threading.Event()

    @property
    def is_idle(self) -> bool:
        return self._running is None

    def start(self, judge: Judge) -> None:
        self._is_stale = False
        self._running = self._thread.submit(self._run, judge)
        self._running.add_done_callback(lambda _: self._wake())

    def discard(self) -> None:
        """Have the round that runs come to nothing, since its policy was replaced or its spans were erased."""
        self._is_stale = True

    def result(self, *, wait: bool) -> SlowRound | None:
        """Return the round that has ended, if one has. The caller ends its attempt once it is committed."""
        if not (running := self._running) or not (wait or running.done()):
            return None
        self._running = None
        self._hurry.set()
        has_failed = running.exception()
        self._hurry.clear()
        if has_failed or self._is_stale:
            attempts.end(self._folder, "slow")
        return SlowRound() if self._is_stale else running.result()

    def close(self) -> None:
        self._hurry.set()
        self._thread.shutdown()
        attempts.end(self._folder, "slow")

    def _run(self, judge: Judge) -> SlowRound:
        self._hurry.wait(self._rests_until - time.monotonic())
        began, now, horizon = time.monotonic(), self._store.clock(), self.horizon
        try:
            done = self._judge(judge, horizon, now, most_queued=_MOST_SHARING)
            # One episode's fault or gap must cost no other its verdicts.
            return self._judge(judge, horizon, now, most_queued=1) if done.must_be_alone else done
        finally:
            self._rests_until = 2 * time.monotonic() - began

    def _judge(self, judge: Judge, horizon: int, now: int, most_queued: int) -> SlowRound:
        with Snapshot(self._folder) as snapshot:
            database = snapshot.database
            if not (queue := judging_queue.slow_in_order(database, now, most_queued)):
                return SlowRound()
            turn = _Turn(database, queue)
            done = SlowRound([each.trace_key for each in turn.waiting], now)
            if turn.strikes and turn.found.memory > FAST_EPISODE_MEMORY and now < self._started + _PROBATION:
                done.next_turn = self._started + _PROBATION
                return done
            try:
                attempts.begin(self._folder, "slow", Attempt(queue[:1], 0, turn.strikes))
                window = turn.read(self._folder)
                done.gaps, done.lost, done.progress = _gaps(window), list(window.lost), turn.progress(window, now)
                done.waited_since = [each.dirty for each in turn.waiting if _is_finished(each, window)]
                snapshot.release()
                if done.gaps and turn.is_shared:
                    return SlowRound(must_be_alone=True)
                suspects = [each.trace_key for each in window.traces] if turn.strikes >= MOST_STRIKES else done.queued
                attempts.begin(self._folder, "slow", Attempt(suspects, window.last_batch, turn.strikes))
                done.outcome = judge.judge(database, window, done.progress, horizon, now)
            except sqlite3.OperationalError:
                raise
            except (Exception, pl.exceptions.PanicException) as error:
                done.error, done.must_be_alone = error, turn.is_shared and not isinstance(error, MoreTraces)
                done.next_turn += 0 if done.progress else _PROBATION  # it could not even be read
            return done


class _Turn:
    """The episodes that one slow round takes: that of the first trace in the queue, and more if there is room."""

    def __init__(self, database: sqlite3.Connection, queue: list[str]) -> None:
        self._database, self._everything = database, AllRelated(database, queue[:1])
        self.found = found = related.within(database, windows.EPISODE_MEMORY, queue[:1])
        self.strikes = found.strikes if found.is_complete else self._everything.strikes()
        self._most = windows.EPISODE_MEMORY // _SHRINKING ** max(0, self.strikes - 1)
        self._fits, self.is_shared = found.is_complete and found.memory <= self._most, False
        if self._fits:
            self._share(queue[1:] if self.strikes < MOST_STRIKES else [])
            self.waiting = [each for each in found.traces.values() if each.dirty is not None]
        else:
            self.waiting = self._everything.waiting(_MOST_QUEUED)

    def _share(self, queue: list[str]) -> None:
        for trace_key in queue:
            if trace_key not in self.found.traces:
                other = related.within(self._database, self._most // 4 - self.found.memory, [trace_key])
                if not other.is_complete or other.strikes != self.strikes:
                    return
                self.found.add(other)
                self.is_shared = True

    def read(self, folder: Path) -> EpisodeWindow:
        if self._fits:
            return windows.whole(self._database, folder, list(self.found.traces.values()))
        start = self.waiting[0].unjudged_batch or index.last_batch(self._database) + 1
        return windows.starting_at(self._database, folder, self._everything, start, self._most)

    def progress(self, window: EpisodeWindow, now: int) -> Progress:
        later = index.places(self._database, window.last_batch + 1, window.last_batch + 1)
        # An episode that fits only in a smaller limit keeps that limit, or it would kill the process again.
        strikes = self.strikes if self.strikes > 1 and not window.is_whole else 0
        finished = [each.trace_key for each in self.waiting if _is_finished(each, window)]
        return Progress(finished, window.last_batch, later[0].first_arrived if later else now, strikes)


def _is_finished(trace: IndexedTrace, window: EpisodeWindow) -> bool:
    return trace.unjudged_batch is None or window.judged_from <= trace.unjudged_batch <= window.last_batch


def _gaps(window: EpisodeWindow) -> set[str]:
    is_set_aside = any(each.set_aside >= each.first_batch for each in window.traces)
    causes = {"too_large": window.is_past_limit, "unreadable": bool(window.lost), "set_aside": is_set_aside}
    return {cause for cause, holds in causes.items() if holds}

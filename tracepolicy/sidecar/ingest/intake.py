"""This module schedules the storing of OTLP requests, so that no sender holds up another, and answers each request.

Each lane has a thread. A quick lane stores the small requests of all senders together, and there is one for the very
smallest and one for the others. The slow lane has the large requests, and those of senders that proved slow to store,
and gives each sender one step in turn.
"""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import polars as pl

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.callers import ANONYMOUS_SENDER, Caller
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.ingest.answers import Receipt, Refusal
from tracepolicy.sidecar.ingest.fair_queue import Export, FairQueue, Sender
from tracepolicy.sidecar.ingest.storing import BATCH_BYTES, NotTogether, store_in_steps, store_together
from tracepolicy.spans.splitting import SMALL_WEIGHT
from tracepolicy.support.allocators import give_back
from tracepolicy.support.durations import SECOND

_SENDER_SHARE = 16 << 20  # of the requests that wait; one more is taken if they have less
_WEIGHT_AT_ONCE = 2 * SMALL_WEIGHT
_LARGE_AT_ONCE = 3
_SLOW_TURN = 0.15  # seconds of the thread's own CPU time
_HIGH_PRESSURE, _LOW_PRESSURE = 0.5, 0.1
_LONGEST_HOLD = 10.0  # seconds for which a request is held back before it is refused
_LONGEST_GATHERING, _LONGEST_GAP, _RECHECK = 0.1, 0.03, 0.05  # seconds
_MOST_SENDERS = 1000  # that are remembered as slow or as heavy
_FAILURES = (Exception, pl.exceptions.PanicException)
_STORAGE_ERRORS = (sqlite3.Error, OSError, MemoryError)


class Intake:
    """The requests that wait to be stored, and the threads that store them."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._quick, self._slow = (FairQueue(), FairQueue()), FairQueue()
        self._slow_senders: set[Sender] = set()
        self._stored = Counter[Sender]()  # bytes, since judging last had caught up
        self._changed = threading.Condition()
        self._is_closing = False
        self._quick_threads = [
            threading.Thread(target=self._run_quick_lane, args=[queue], name="intake", daemon=True)
            for queue in self._quick
        ]
        slow_thread = threading.Thread(target=self._run_slow_lane, name="slow intake", daemon=True)
        self._threads = [*self._quick_threads, slow_thread]

    @property
    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Answer the requests that wait, and take no more."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def submit(
        self, signal: str, body: bytes, caller: Caller = ANONYMOUS_SENDER, *, is_json: bool = False
    ) -> Future[Receipt]:
        """Queue a request, and return the future of its receipt. This call or the future may raise `Refusal`."""
        export = Export(signal, body, caller, is_json=is_json)
        sender = export.sender
        with self._changed:
            if self._is_closing:
                raise Refusal("overloaded", "the sidecar is shutting down")
            if self._sidecar.is_behind:
                raise Refusal("overloaded", "spans are coming faster than they can be judged")
            if self._quick_lane_of(sender).weight_of(sender) + self._slow.weight_of(sender) >= _SENDER_SHARE:
                raise Refusal(
                    "overloaded", "this service's requests come faster than they are stored", [sender.service]
                )
            is_slow = export.is_large or sender in self._slow_senders or sender.service in self._sidecar.services_behind
            (self._slow if is_slow else self._quick_lane_of(sender)).add(export)
            self._changed.notify_all()
        return export.answer

    def note_refusal(self, refusal: Refusal) -> None:
        """Count and log a refusal. After one that the sender will retry, findings wait longer for missing spans."""
        self._sidecar.metrics.refusals.labels(refusal.reason).inc()
        if refusal.may_retry and refusal.services is None:
            self._sidecar.last_refusal = self._sidecar.store.clock()
        elif refusal.may_retry and refusal.services:
            self._sidecar.hold_findings(refusal.services)
        logs.warning("a request was refused", reason=refusal.reason, cause=str(refusal))

    def note_loss(self, refusal: Refusal) -> None:
        """Record in the store that spans were sent and lost, so that it does not pass for clean."""
        with suppress(sqlite3.Error):
            self._sidecar.store.note_problem("received requests", f"a request was refused as {refusal.reason}")

    def _quick_lane_of(self, sender: Sender) -> FairQueue:
        return self._quick[bool(sender.size_class)]

    def _run_quick_lane(self, queue: FairQueue) -> None:
        while exports := self._next(queue, partial(self._take_quick, queue)):
            self._store_timed(exports)
            del exports

    def _run_slow_lane(self) -> None:
        while exports := self._next(self._slow, self._take_slow):
            if exports[0].is_large:
                self._step(exports[0])
            else:
                self._store_timed(exports)
            del exports

    def _next(self, queue: FairQueue, take: Callable[[], list[Export]]) -> list[Export]:
        """Wait for a lane's next turn. It is empty only once the intake is closing and the lane has nothing left."""
        with self._changed:
            while True:
                self._look_after(queue)
                if exports := take():
                    return exports
                # A quick lane may yet pass a request on to the slow one.
                may_get_more = queue is self._slow and any(each.is_alive() for each in self._quick_threads)
                if self._is_closing and not may_get_more:
                    return []
                self._changed.wait(_RECHECK if len(queue) or self._is_closing else None)

    def _take_quick(self, queue: FairQueue) -> list[Export]:
        # While senders overlap, a short wait for more spreads the fixed cost. A lone sender never waits.
        end, senders_overlap = time.monotonic() + _LONGEST_GATHERING, queue.last_taken > 1 or len(queue) > 1
        while senders_overlap and 0 < queue.weight < _WEIGHT_AT_ONCE and not self._is_closing:
            if (left := end - time.monotonic()) <= 0 or not self._changed.wait(min(left, _LONGEST_GAP)):
                break
        return queue.take(_WEIGHT_AT_ONCE, self._may_go)

    def _take_slow(self) -> list[Export]:
        heads = self._slow.heads()
        may_begin = sum(each.steps is not None for each in heads) < _LARGE_AT_ONCE
        for head in filter(self._may_go, heads):
            if not head.is_large:
                return self._slow.take_of(head.sender, SMALL_WEIGHT)
            if head.steps or may_begin:
                self._slow.add(self._slow.pop(head.sender), first=True)  # it counts toward its sender's share
                return [head]
        return []

    def _may_go(self, export: Export) -> bool:
        """Tell whether a request may be stored now. While judging falls behind, the heaviest senders' have to wait."""
        if self._is_closing or self._sidecar.pressure <= _HIGH_PRESSURE:
            return True
        is_heavy = self._stored[export.sender] >= max(BATCH_BYTES, max(self._stored.values(), default=0) / 2)
        return not is_heavy and not (export.is_large and self._sidecar.is_behind)

    def _look_after(self, queue: FairQueue) -> None:
        """Refuse the requests that were held back for too long, and have findings wait for those that are late."""
        now, late_after = time.monotonic(), max(1, self._sidecar.config.settle / SECOND / 2)
        if self._sidecar.pressure < _LOW_PRESSURE or len(self._stored) > _MOST_SENDERS:
            self._stored.clear()
        if late := {each.sender.service for each in queue.heads() if now - each.came_at > late_after}:
            self._sidecar.hold_findings(late)
        for head in queue.heads():
            if now - head.advanced_at > _LONGEST_HOLD and not self._may_go(head):
                cause = "this service's spans are coming faster than they can be judged"
                queue.pop(head.sender).finish(Refusal("overloaded", cause, [head.sender.service]))

    def _store_timed(self, exports: Sequence[Export]) -> None:
        """Store small requests. If that is slow, the heaviest sender takes the slow lane until it has a quick turn."""
        weights = Counter[Sender]()
        for export in exports:
            weights[export.sender] += export.weight
        started = time.thread_time()
        self._store(exports)
        is_slow, heaviest = time.thread_time() - started > _SLOW_TURN, max(weights, key=weights.__getitem__)
        with self._changed:
            if not is_slow:
                self._slow_senders.discard(heaviest)
                return
            if len(self._slow_senders) >= _MOST_SENDERS:
                self._slow_senders.clear()
            self._slow_senders.add(heaviest)
            while (queue := self._quick_lane_of(heaviest)).weight_of(heaviest):
                self._slow.add(queue.pop(heaviest))
            self._changed.notify_all()

    def _store(self, exports: Sequence[Export]) -> None:
        try:
            receipts, size = store_together(self._sidecar, exports)
        except _FAILURES as error:
            if len(exports) > 1 and not isinstance(error, _STORAGE_ERRORS):  # halve them, to find the one at fault
                self._store(exports[: len(exports) // 2])
                self._store(exports[len(exports) // 2 :])
            elif isinstance(error, NotTogether):
                with self._changed:
                    exports[0].is_large = True
                    self._slow.add(exports[0])
                    self._changed.notify_all()
            else:
                for export in exports:
                    export.finish(self._refusal_for(error))
        else:
            total = sum(each.weight for each in exports)
            for export, receipt in zip(exports, receipts, strict=True):
                self._count(export, size * export.weight // total)
                export.finish(receipt)

    def _step(self, export: Export) -> None:
        """Take one step with a large request, which stays first in its sender's queue until it is answered."""
        export.steps = export.steps or store_in_steps(self._sidecar, export)
        outcome: Receipt | Refusal | int
        try:
            outcome = next(export.steps)
        except _FAILURES as error:
            outcome = self._refusal_for(error)
        export.advanced_at = time.monotonic()
        if isinstance(outcome, int):
            self._count(export, outcome)
            return
        with self._changed:
            self._slow.pop(export.sender)
        export.finish(outcome)
        give_back()

    def _count(self, export: Export, size: int) -> None:
        with self._changed:
            self._stored[export.sender] += size

    def _refusal_for(self, error: BaseException) -> Refusal:
        """Return a new refusal, since the error's traceback would keep all that was decoded in memory."""
        if isinstance(error, _STORAGE_ERRORS):
            refusal = Refusal("storage", f"the store cannot be written: {error}")
        elif isinstance(error, Refusal):
            refusal = Refusal(error.reason, str(error), error.services)
        elif isinstance(error, RecursionError):
            refusal = Refusal("undecodable", "values are nested too deeply")
        else:  # its text may quote the request, which has not been redacted
            refusal = Refusal("undecodable", f"it could not be decoded ({type(error).__name__})")
        if not refusal.may_retry:
            self.note_loss(refusal)
        return refusal

"""This module decides how long the judging thread rests between rounds.

A round has a fixed cost, so a steady trickle of spans is gathered up during a rest. A service need not wait out a rest
that others have caused: its spans end the rest early, within a budget.
"""

import threading
import time
from collections.abc import Callable, Iterable

_LONGEST_PERIOD = 0.4  # seconds from one round's start to the next, while spans keep coming
_EARLY_SHARE = 0.3  # of the time, for rounds that begin early
_MOST_SAVED = 2.0  # seconds of that budget


class Pace:
    """The pace of rounds. Any thread may call `note_spans` and `stop`; the other methods are the judging thread's."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._changed = clock, threading.Condition()
        self._waiting: set[str] = set()
        self._served: set[str] = set()  # by the last round
        self._budget, self._budget_at = _MOST_SAVED, clock()
        self._is_early = self._is_stopping = False

    def note_spans(self, services: Iterable[str]) -> None:
        with self._changed:
            self._waiting.update(services)
            self._changed.notify()

    def begin_round(self) -> None:
        with self._changed:
            self._served, self._waiting = self._waiting, set()

    def rest(self, took: float) -> bool:
        """Rest after a round of so many seconds. Returns whether another service's spans ended the rest early."""
        now = self._clock()
        saved = min(_MOST_SAVED, self._budget + (now - self._budget_at) * _EARLY_SHARE)
        self._budget, self._budget_at = saved - (took if self._is_early else 0), now
        seconds = min(4 * took + 0.02, _LONGEST_PERIOD) - took
        with self._changed:
            self._is_early = seconds > 0 and self._changed.wait_for(self._must_end, seconds)
        return self._is_early

    def _must_end(self) -> bool:
        return self._is_stopping or (self._budget > 0 and not self._waiting <= self._served)

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

"""This module does the work of waiting requests together, since one alone costs nearly as much as many."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

import polars as pl

MOST_TOGETHER = 64
_WAIT_FOR_EACH, _LONGEST_WAIT = 0.003, 0.08  # seconds for which a batch waits for the clients that are expected
_EXPECTED_FOR = 1.0  # seconds
_T = TypeVar("_T")
_R = TypeVar("_R")


class Batcher(Generic[_T, _R]):
    """A thread that gives `work` the items that wait, in their order, up to `most_bytes` of them at once.

    `work` returns a result for each item. If it raises, it is given each half, so only the item at fault fails. It must
    therefore be safe to repeat. Only the event loop may use this class.
    """

    def __init__(self, name: str, work: Callable[[Sequence[_T]], Sequence[_R]], most_bytes: int) -> None:
        self._work, self._most_bytes, self.thread = work, most_bytes, ThreadPoolExecutor(1, name)
        self._waiting: deque[tuple[_T, int, asyncio.Future[_R]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._in_flight = self._expected = 0
        self._expected_until, self._all_came = 0.0, asyncio.Event()

    async def run(self, item: _T, size: int) -> _R:
        """Return the result for one item, which takes about `size` bytes."""
        result: asyncio.Future[_R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, size, result))
        self._in_flight += 1
        if self._in_flight >= self._expected or time.monotonic() > self._expected_until:
            self._expected, self._expected_until = self._in_flight, time.monotonic() + _EXPECTED_FOR
        if self._is_full:
            self._all_came.set()
        self._task = self._task or asyncio.create_task(self._run_batches())
        return await result

    @property
    def _is_full(self) -> bool:
        """Whether as many items wait as have lately been in flight at once. A lone client therefore never waits."""
        return len(self._waiting) >= min(self._expected, MOST_TOGETHER)

    async def _run_batches(self) -> None:
        while self._waiting:
            if not self._is_full:
                self._all_came.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_came.wait(), min(self._expected * _WAIT_FOR_EACH, _LONGEST_WAIT))
            items, results = zip(*self._take(), strict=True)
            try:
                outcomes = await asyncio.wrap_future(self.thread.submit(self._outcomes, items))
            except RuntimeError as error:  # the thread has been shut down
                outcomes = [error] * len(items)
            self._in_flight -= len(items)
            for result, outcome in zip(results, outcomes, strict=True):
                if result.cancelled():
                    continue
                if isinstance(outcome, BaseException):
                    result.set_exception(outcome)
                else:
                    result.set_result(outcome)
        self._task = None

    def _take(self) -> list[tuple[_T, asyncio.Future[_R]]]:
        taken, left = list[tuple[_T, asyncio.Future[_R]]](), self._most_bytes
        while self._waiting and len(taken) < MOST_TOGETHER and left > 0:
            item, size, result = self._waiting.popleft()
            taken.append((item, result))
            left -= size
        return taken

    def _outcomes(self, items: Sequence[_T]) -> list[_R | BaseException]:
        try:
            return list(self._work(items))
        except (Exception, pl.exceptions.PanicException) as error:
            if len(items) == 1:
                return [error]
        return self._outcomes(items[: len(items) // 2]) + self._outcomes(items[len(items) // 2 :])

"""This module gives the guard's decisions their turns, so that no episode, user or tenant holds up another's.

A decision waits in the event loop, where it takes no thread and holds none of the store's rows.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

MOST_REQUESTS = 512
MOST_REQUEST_BYTES = 64 << 20  # of all their bodies
MOST_OF_ONE_CALLER = 128
AT_ONCE = 4
_AT_ONCE_FOR_ONE_CALLER = 2
_TOGETHER_FOR_ONE_CALLER = 32


class QueueFull(Exception):
    """An error for a decision that finds too many others waiting. The message says which limit was reached."""


class DecisionQueue:
    """The decisions in flight. Only the event loop may use it."""

    def __init__(self) -> None:
        self.requests = self._bytes = 0
        self._by_caller: Counter[str] = Counter()
        self._gates: WeakValueDictionary[tuple[str, str], asyncio.Semaphore] = WeakValueDictionary()

    @contextmanager
    def place(self, size: int) -> Iterator[None]:
        """Hold a place for a request whose body has this many bytes. Raises `QueueFull`."""
        if self.requests >= MOST_REQUESTS or (self.requests and self._bytes + size > MOST_REQUEST_BYTES):
            raise QueueFull(f"{self.requests} decisions are waiting, with {self._bytes} bytes of requests")
        self.requests, self._bytes = self.requests + 1, self._bytes + size
        try:
            yield
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - size

    @asynccontextmanager
    async def turn(
        self, episodes: Collection[str], caller: str, *, is_large: bool, is_alone: bool = True
    ) -> AsyncIterator[None]:
        """Wait for a decision's turn. Raises `QueueFull`.

        Calls of one episode are decided one at a time, so that two cannot use one approval. So are all the calls of
        large episodes, which bounds the memory that they take. A call that `is_alone` takes a thread of its own.
        """
        if self._by_caller[caller] >= MOST_OF_ONE_CALLER:
            raise QueueFull(f"{MOST_OF_ONE_CALLER} decisions of this tenant, user or episode are waiting")
        gates = [(("episode", name), 1) for name in sorted(episodes)]
        if is_alone:
            gates += [(("large", ""), 1) if is_large else (("caller", caller), _AT_ONCE_FOR_ONE_CALLER)]
            gates += [(("any", ""), AT_ONCE)]
        else:
            gates += [(("together", caller), _TOGETHER_FOR_ONE_CALLER)]
        self._by_caller[caller] += 1
        try:
            async with AsyncExitStack() as held:
                for name, places in gates:
                    await held.enter_async_context(self._gates.setdefault(name, asyncio.Semaphore(places)))
                yield
        finally:
            self._by_caller -= Counter([caller])

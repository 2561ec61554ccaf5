"""This module lets the calls and answers of one tool in one episode take turns, and holds the clients that wait."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

from tracepolicy.model.inbox import RequestedAction

MOST_WAITING, MOST_WAITING_OF_A_SENDER = 256, 192


class Turns:
    """A lock for each tool in each episode, since an approval passes only between the calls of such a pair."""

    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def lock(self, action: RequestedAction) -> asyncio.Lock:
        return self._locks.setdefault((action.episode, action.tool), asyncio.Lock())

    @contextmanager
    def in_thread(self, action: RequestedAction) -> Iterator[None]:
        """Hold an action's lock from another thread than the event loop's."""

        async def acquire() -> asyncio.Lock:
            await (lock := self.lock(action)).acquire()
            return lock

        lock = asyncio.run_coroutine_threadsafe(acquire(), self.loop).result()
        try:
            yield
        finally:
            self.loop.call_soon_threadsafe(lock.release)


class Waiters:
    """The clients whose HTTP requests are being held. Only the event loop uses this."""

    def __init__(self, most_bytes: int) -> None:
        self._room, self._by_sender = most_bytes, Counter[str]()
        self._events: dict[asyncio.Event, str] = {}
        self.is_closed = False

    def __len__(self) -> int:
        return len(self._events)

    def has_room(self, sender: str, size: int) -> bool:
        return len(self) < MOST_WAITING and self._by_sender[sender] < MOST_WAITING_OF_A_SENDER and size <= self._room

    async def wait(self, request: str, seconds: float, sender: str, size: int) -> bool:
        """Wait for so long, or until the request changes, and return whether it did."""
        self._events[event := asyncio.Event()] = request
        self._by_sender[sender] += 1
        self._room -= size
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
            return event.is_set()
        finally:
            del self._events[event]
            self._by_sender[sender] -= 1
            self._room += size

    def wake(self, request: str) -> None:
        for event in (event for event, each in self._events.items() if each == request):
            event.set()

    def close(self) -> None:
        self.is_closed = True
        for event in self._events:
            event.set()

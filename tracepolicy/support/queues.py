"""A `KeyedQueue` finds the earliest of its items that has one of some keys, without looking at the others."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class KeyedQueue(Generic[T]):
    """Items in the order in which they were first put in, each under any number of keys."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._places: dict[T, int] = {}
        self._keys: dict[T, set[Hashable]] = {}  # of the items that are in the queue
        self._heaps: dict[Hashable, list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._keys)

    def items(self) -> list[T]:
        return list(self._keys)

    def put(self, item: T, keys: Iterable[Hashable]) -> None:
        """Add an item. One that is there already keeps its place, and has these keys in place of its old ones."""
        if item not in self._places:
            self._places[item] = len(self._items)
            self._items.append(item)
        self._keys[item] = set(keys)
        for key in self._keys[item]:
            heapq.heappush(self._heaps[key], self._places[item])

    def remove(self, item: T) -> None:
        del self._keys[item]

    def first(self, keys: Iterable[Hashable]) -> T | None:
        """Return the earliest item that has any of these keys."""
        places = []
        for key in keys:
            heap = self._heaps.get(key, [])
            while heap and key not in self._keys.get(self._items[heap[0]], ()):
                heapq.heappop(heap)
            places += heap[:1]
        return self._items[min(places)] if places else None

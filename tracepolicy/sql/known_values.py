"""This module remembers what scalars gave, by the values of the columns that they read."""

from collections.abc import Iterable
from typing import Any

from tracepolicy.support.caches import MEGABYTE, sized_cache

Description = tuple[Any, ...]  # an event's values in some columns

_MOST_BYTES = 8 * MEGABYTE
_BYTES_OF_AN_ENTRY = 250  # beside its texts


class KnownValues:
    """A cache of each scalar's value by description, which is emptied when it is full. Any thread may use it.

    It is asked about thousands of events at a time, so its tables are plain dictionaries.
    """

    def __init__(self) -> None:
        self._tables: dict[bytes, dict[Description, Any]] = {}
        self._size = 0

    def of(self, digest: bytes) -> dict[Description, Any]:
        """Return what is known of one scalar. Nothing is ever removed from this dictionary."""
        return self._tables.get(digest) or {}

    def add(self, digest: bytes, found: dict[Description, Any]) -> None:
        size = sum(_BYTES_OF_AN_ENTRY + _characters((*description, value)) for description, value in found.items())
        if size > _MOST_BYTES:
            return
        if self._size + size > _MOST_BYTES:
            self._tables, self._size = {}, 0
        self._tables.setdefault(digest, {}).update(found)
        self._size += size


def _characters(values: Iterable[Any]) -> int:
    return sum(len(value) if value.isascii() else 4 * len(value) for value in values if type(value) is str)


@sized_cache(megabytes=1)  # so that `clear_caches` reaches it
def known_values() -> KnownValues:
    """Return the one `KnownValues` of the process."""
    return KnownValues()

"""This module sets how large one record of input may be, which follows from the memory that its reader may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LEAST, _MOST = 64 << 20, 1 << 30
_MEMORY_A_BYTE = 8  # of a record, while it is read, parsed and decoded
_BYTES_A_VALUE = 48  # a value takes as much memory as so many bytes of text

_largest_record = ContextVar("largest_record", default=_MOST)


def largest_record() -> int:
    """Return the most bytes that a request, a line or a JSON document may have, after decompression."""
    return _largest_record.get()


def largest_window() -> int:
    """Return the most bytes of its output that a decompressor may remember."""
    return 2 * largest_record()


def most_values() -> int:
    """Return the most values that a record may have, if it has to be decoded whole."""
    return largest_record() // _BYTES_A_VALUE


@contextmanager
def reading_within(memory: int) -> Iterator[None]:
    """Limit the records that this thread reads during the block to those that fit in so many bytes of memory."""
    token = _largest_record.set(min(max(memory // _MEMORY_A_BYTE, _LEAST), _MOST))
    try:
        yield
    finally:
        _largest_record.reset(token)


def too_large(what: str) -> str:
    """Say that something is over the limit on a record's size."""
    return with_advice(f"{what} of more than {largest_record() >> 20:,} MiB")


def with_advice(cause: str) -> str:
    """Add to a cause that the limit can be raised, unless it is at its highest already."""
    return f"{cause} (a higher --memory-limit allows more)" if largest_record() < _MOST else cause

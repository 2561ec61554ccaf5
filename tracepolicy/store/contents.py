"""This module reads a whole Parquet file or a batch of the tail, and tells damage from a failure to read."""

import errno
from pathlib import Path

import polars as pl

from tracepolicy.store.layout import size_of
from tracepolicy.store.segments import UNREADABLE, Segment, read_file, unpack_batch

_SIGNS_OF_DAMAGE = (None, errno.ENOENT, errno.EIO, errno.EISDIR)  # Polars gives no `errno` for bad content
_BAD_CONTENT = (*UNREADABLE, TypeError, pl.exceptions.PanicException)


class Unreadable(ValueError):
    """Stored rows are missing or damaged. The message gives the cause."""


def size_damage(path: Path, listed: Segment) -> str | None:
    """Return what is wrong with a listed file, as far as its size shows."""
    if (size := size_of(path)) is None:
        return "it is missing"
    return f"it has {size:,} bytes, and should have {listed.bytes:,}" if size != listed.bytes else None


def file_rows(path: Path, listed: Segment | None = None) -> pl.DataFrame:
    """Return a file's rows. Raises `Unreadable` for damage, and `OSError` for a cause such as a lack of permission."""
    if listed and (cause := size_damage(path, listed)):
        raise Unreadable(cause)
    try:
        path.open("rb").close()
        rows = read_file(path)
    except _BAD_CONTENT as error:
        if isinstance(error, OSError) and error.errno not in _SIGNS_OF_DAMAGE:
            raise
        raise Unreadable(f"it cannot be read: {error}") from error
    if rows.is_empty() or (listed and len(rows) != listed.count):
        raise Unreadable(f"it has {len(rows):,} records" + (f", and should have {listed.count:,}" if listed else ""))
    return rows


def batch_rows(batch: int, packed: bytes) -> pl.DataFrame:
    """Return the rows of a batch in the tail. Raises `Unreadable` for damage."""
    try:
        return unpack_batch(batch, packed)
    except _BAD_CONTENT as error:
        raise Unreadable(f"batch {batch} cannot be read: {error}") from error

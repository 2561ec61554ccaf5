"""This module notes the latest committed batch outside the database, in the writer's lock file.

A database that has lost its log, or was replaced by an older copy, is sound in itself. Only this note shows that it
lacks acknowledged spans. The note is written after the commit and is not synced, so it may lag but is never ahead.
"""

import os
from contextlib import suppress
from pathlib import Path

from tracepolicy.store.layout import WRITER_LOCK


def note(folder: Path, batch: int) -> None:
    """Note a batch that has been committed. A failure is ignored, since the batch is safe all the same."""
    with suppress(OSError):
        descriptor = os.open(folder / WRITER_LOCK, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, b"%020d %020d\n" % (batch, batch))  # twice, so that a torn read shows
        finally:
            os.close(descriptor)


def last_batch(folder: Path) -> int | None:
    """Return the batch that was noted last, or None if there is no whole note."""
    with suppress(OSError, ValueError):
        batch, again = map(int, (folder / WRITER_LOCK).read_bytes().split())
        return batch if batch == again else None
    return None

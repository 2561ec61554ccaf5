"""This module lets one process at a time write to a store's database, or checkpoint it.

SQLite allows a checkpoint on one connection beside a write on another. Before 3.51.3 that can lose committed pages (the
"WAL-reset bug"), so both are done under this lock, on every version. An automatic checkpoint is part of a commit.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracepolicy.store.damage import StoreFailure

LONGEST_WAIT_SECONDS = 30
_POLL_SECONDS = 0.001


class WriteLock:
    """A lock on the data folder itself. That needs no file, which a full disk or another owner could deny."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._descriptor = folder, os.open(folder, os.O_RDONLY)

    def close(self) -> None:
        os.close(self._descriptor)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lock for the block. Raises `StoreFailure` if another process keeps it for too long."""
        import fcntl  # not on Windows

        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while True:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    cause = f"another process has been writing the store for {LONGEST_WAIT_SECONDS} s"
                    raise StoreFailure(f"{self._folder}: {cause}; try again when it is done") from None
                time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

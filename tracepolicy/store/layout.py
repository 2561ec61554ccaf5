"""This module names the files in a data folder, and takes the locks on it."""

import os
from pathlib import Path
from typing import IO

from tracepolicy.model.errors import InputError
from tracepolicy.store import properties

DATABASE = "tracepolicy.sqlite"
SPANS, CACHE = "spans", "cache"
WRITER_LOCK, READERS_LOCK = "writer.lock", "readers.lock"
KEY = "redaction.key"

fact, set_fact = properties.read, properties.write  # as `privacy` calls them


class StoreError(InputError):
    """A data folder cannot be used."""


def is_store(path: str | os.PathLike[str]) -> bool:
    return Path(path, DATABASE).is_file()


def require_store(folder: str | os.PathLike[str]) -> None:
    """Raise `StoreError` unless the folder holds a store."""
    if not is_store(folder):
        cause = "this is not a sidecar's data folder" if Path(folder).exists() else "no such folder"
        raise StoreError(f"{folder}: {cause}")


def lock(path: Path, *, shared: bool = False) -> IO[bytes] | None:
    """Return a file that holds a lock until it is closed.

    A shared lock is waited for. For an exclusive lock, the result is None if someone else holds the file.
    """
    import fcntl  # not on Windows, where everything but a store works

    file = path.open("rb" if shared else "ab")
    try:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file

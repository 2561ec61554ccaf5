"""This module names the files in a data folder, and takes the locks on it."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO

from tracepolicy.model.errors import InputError

DATABASE = "tracepolicy.sqlite"
LOG_SUFFIX = "-wal"
SPANS, CACHE, DAMAGED = "spans", "cache", "damaged"
WRITER_LOCK, READERS_LOCK = "writer.lock", "readers.lock"
KEY = "redaction.key"
RESERVE = "reserve"
DRAFT_DATABASE = f"{DATABASE}.draft"  # is being written, and may be deleted
REPAIRED_DATABASE = f"{DATABASE}.repaired"  # is whole, and is about to take the database's place
INCOMPLETE_BACKUP = "backup.incomplete"


class StoreError(InputError):
    """A data folder cannot be used."""


class StoreBusy(StoreError):
    """Another process is writing the data folder."""


def is_store(path: str | os.PathLike[str]) -> bool:
    """Tell whether a folder is a store, or what is left of one."""
    signs = (DATABASE, REPAIRED_DATABASE, INCOMPLETE_BACKUP)
    has_remains = Path(path, READERS_LOCK).is_file() and Path(path, SPANS).is_dir()
    return has_remains or any(Path(path, name).is_file() for name in signs)


def require_store(folder: str | os.PathLike[str]) -> None:
    """Raise `StoreError` unless the folder holds a store."""
    if not is_store(folder):
        cause = "this is not a store" if Path(folder).exists() else "no such folder"
        raise StoreError(f"{folder}: {cause}")


def database_files(path: Path) -> list[Path]:
    """Return the files that SQLite may keep beside a database, and then the database itself."""
    return [path.with_name(path.name + suffix) for suffix in ("-shm", "-journal", LOG_SUFFIX, "")]


def size_of(path: Path) -> int | None:
    """Return a file's size, or None if there is no such file."""
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def kept_aside(folder: Path) -> Path | None:
    """Return the folder in which `store repair` has kept damaged files, if there are any."""
    return folder / DAMAGED if any(path.is_file() for path in (folder / DAMAGED).rglob("*")) else None


def lock_as_writer(folder: Path) -> IO[bytes]:
    """Return the file that makes this process the folder's one writer until it is closed, or raise `StoreBusy`."""
    if not (held := lock(folder / WRITER_LOCK)):
        raise StoreBusy(f"{folder}: another tracepolicy process is writing this store")
    return held


def lock_as_reader(folder: Path) -> AbstractContextManager[object]:
    """Return a context within which no file is deleted from the folder, and no repair runs."""
    return ((folder / READERS_LOCK).exists() and lock(folder / READERS_LOCK, shared=True)) or nullcontext()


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

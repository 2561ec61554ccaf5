"""This module turns what SQLite and the file system report into errors that name the cause and the remedy."""

import errno
import os
import shlex
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracepolicy.model.errors import Problem
from tracepolicy.store.layout import DATABASE, StoreError, database_files

_PROBE_BYTES = 64 << 10
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_FILE_SYSTEM = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM)
_NO_PERMISSION = "permission is denied; run as the user who owns the folder and its files"
OBSTACLES = {
    errno.ENOSPC: "the disk is full; free some space, or enlarge the volume",
    errno.EDQUOT: "the disk quota is used up; free some space, or raise the quota",
    errno.EFBIG: "a file has reached the limit on file sizes; raise that limit (`ulimit -f`)",
    errno.EROFS: "the file system is read-only; mount it for writing",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
}


class StoreFailure(StoreError, sqlite3.OperationalError):
    """An operation on a store failed through no fault of the program. Whoever handles SQLite's errors gets it too."""


class StoreDamaged(StoreFailure):
    """A store has damage that `store repair` mends."""

    def __init__(self, folder: Path, problem: Problem) -> None:
        super().__init__(folder, problem)
        self.folder, self.problem = folder, problem

    def __str__(self) -> str:
        return f"{self.folder / self.problem.place}: {self.problem.cause}; {remedy(self.folder)}"


def remedy(folder: str | os.PathLike[str]) -> str:
    return f"restore a backup, or run `tracepolicy store repair {shlex.quote(str(folder))}`"


def _code(error: BaseException) -> int:
    """Return SQLite's primary result code, or 0 for an error that has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_obstacle(error: sqlite3.Error) -> bool:
    """Tell whether an error comes from the machine or from another process, and says nothing of the data."""
    return _code(error) in (*_FILE_SYSTEM, sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_NOMEM)


def explain(error: BaseException | None, folder: Path) -> StoreFailure | None:
    """Return the error to raise in place of this one, or None if it is not about the store's files."""
    if isinstance(error, StoreError):
        return None
    if isinstance(error, OSError) and error.errno in OBSTACLES:
        return StoreFailure(f"{error.filename or folder}: {OBSTACLES[error.errno]}")
    if not isinstance(error, sqlite3.Error):
        return None
    if _code(error) in _DAMAGE:
        failure: StoreFailure = StoreDamaged(folder, Problem(DATABASE, f"it cannot be read: {error}"))
    elif is_obstacle(error):
        number = obstacle_in(folder) or (errno.ENOSPC if _code(error) == sqlite3.SQLITE_FULL else None)
        failure = StoreFailure(f"{folder}: {OBSTACLES[number] if number else f'{DATABASE} cannot be used: {error}'}")
    else:
        return None
    failure.sqlite_errorcode, failure.sqlite_errorname = error.sqlite_errorcode, error.sqlite_errorname
    return failure


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Raise `StoreFailure` for whatever `explain` can explain."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if failure := explain(error, folder):
            raise failure from error
        raise


def obstacle_in(folder: Path) -> int | None:
    """Return the key of `OBSTACLES` that keeps a folder from being written, if one does.

    SQLite reports most of them as "disk I/O error", and Python does not pass on the `errno`. So this tries a write.
    """
    import resource  # not on Windows

    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        return error.errno if error.errno in OBSTACLES else None
    if any(path.exists() and not os.access(path, os.R_OK | os.W_OK) for path in database_files(folder / DATABASE)):
        return errno.EACCES
    return errno.EFBIG if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY else None

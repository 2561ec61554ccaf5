"""This module copies a store as it stood at one moment, whether or not a sidecar is writing it."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tracepolicy.model.errors import Problem
from tracepolicy.store import acknowledged, index, inspection, layout, unlisted
from tracepolicy.store.connections import drafting, remove_database
from tracepolicy.store.contents import Unreadable, file_rows, size_damage
from tracepolicy.store.damage import StoreDamaged, explained
from tracepolicy.store.layout import DATABASE, INCOMPLETE_BACKUP, KEY, READERS_LOCK, SPANS, StoreError
from tracepolicy.store.recovery.checking import Checked, examine_tables
from tracepolicy.store.segments import Segment
from tracepolicy.support.files import sync


def back_up(folder: Path, destination: Path) -> Checked:
    """Copy a store in its own format, and return what the copy holds. A damaged store raises `StoreDamaged`."""
    layout.require_store(folder)
    _require_vacant(destination, folder)
    with explained(folder), layout.lock_as_reader(folder):
        on_disk = unlisted.names_in(folder)
        with (
            closing(inspection.open_database(folder)) as database,
            explained(destination),
            _marked_incomplete(destination),
        ):
            with drafting(destination, DATABASE) as copy:
                database.backup(copy)
                database.rollback()  # the source's log grows for as long as it is being read
                checked = _require_sound(copy, folder, on_disk)
                acknowledged.note(destination, index.last_batch(copy))
            for file in checked.files:
                _copy_file(folder, destination, file)
            if (folder / KEY).exists():
                (destination / KEY).touch(0o600)
                _copy(folder / KEY, destination / KEY)
    return checked


def _require_sound(copy: sqlite3.Connection, folder: Path, on_disk: list[str]) -> Checked:
    """Check the copy of a store's database, whose damage is the store's own."""
    with explained(folder):
        checked = examine_tables(copy, folder, on_disk)
    for problem in [*checked.damage, *(Problem(f"{SPANS}/{name}", inspection.STRAY) for name in checked.strays)]:
        raise StoreDamaged(folder, problem)
    return checked


def _require_vacant(destination: Path, folder: Path) -> None:
    if destination.resolve().is_relative_to(folder.resolve()):
        raise StoreError(f"{destination}: a backup cannot be inside its store")
    if not destination.exists() or (destination / INCOMPLETE_BACKUP).exists():
        return
    if not destination.is_dir() or {path.name for path in destination.iterdir()} - {"lost+found"}:
        raise StoreError(f"{destination}: it exists already; name a new or empty folder")


@contextmanager
def _marked_incomplete(destination: Path) -> Iterator[None]:
    """Keep a file in the folder that makes every command refuse it, until the block has ended and all is on disk."""
    destination.mkdir(mode=0o700, parents=True, exist_ok=True)
    (destination / INCOMPLETE_BACKUP).touch()
    sync(destination)
    with layout.lock_as_writer(destination):
        _clear(destination)
        (destination / SPANS).mkdir()
        (destination / READERS_LOCK).touch()
        try:
            yield
        except BaseException:
            with suppress(OSError):  # the copy may have filled a disk that the sidecar needs
                _clear(destination)
            raise
        sync(destination / SPANS)
        sync(destination)
        (destination / INCOMPLETE_BACKUP).unlink()
        sync(destination)
        sync(destination.absolute().parent)


def _clear(destination: Path) -> None:
    remove_database(destination / DATABASE)
    (destination / KEY).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(destination / SPANS)


def _copy_file(folder: Path, destination: Path, file: Segment) -> None:
    source, copy = folder / SPANS / file.name, destination / SPANS / file.name
    try:
        if cause := size_damage(source, file):
            raise Unreadable(cause)
        _copy(source, copy)
        file_rows(copy, file)
    except Unreadable as error:
        raise StoreDamaged(folder, Problem(f"{SPANS}/{file.name}", str(error))) from error


def _copy(source: Path, copy: Path) -> None:
    """Copy a file with its time of change, which is all that tells its age if the database is lost."""
    with source.open("rb") as original, copy.open("wb") as written:
        shutil.copyfileobj(original, written)
    os.utime(copy, ns=2 * (source.stat().st_mtime_ns,))
    sync(copy)

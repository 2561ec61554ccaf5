"""This module decides which files that the database does not list may be deleted.

The database may be older than the files, or another store's, so being unlisted is no reason to go. A file goes only if
it is a draft, if the database records it as superseded, or if this process wrote it. Any other is a stray, and is kept.
"""

import sqlite3
from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from tracepolicy.store import file_names, index, properties
from tracepolicy.store.contents import Unreadable, batch_rows, file_rows
from tracepolicy.store.layout import CACHE, SPANS
from tracepolicy.store.segments import batch_range
from tracepolicy.store.sql import user_version

_RECORDED_SINCE_FORMAT = 3
PLACE = ("trace_key", "batch")  # a trace's rows in one batch are kept or deleted together


def names_in(folder: Path) -> list[str]:
    """Return the names of the Parquet files on disk that a store has named."""
    names = (path.name for path in (folder / SPANS).glob("*.parquet"))
    return sorted(name for name in names if file_names.first_batch_of(name) is not None)


def _superseded(database: sqlite3.Connection) -> set[str]:
    return set(properties.read(database, "superseded", "", table=properties.table_in(database)).split())


def supersede(database: sqlite3.Connection, names: Collection[str]) -> None:
    """Record that these files may go, in the transaction that takes them off the list. It works in every format."""
    if names:
        recorded = " ".join(sorted({*_superseded(database), *names}))
        properties.write(database, "superseded", recorded, table=properties.table_in(database))


def prune(database: sqlite3.Connection, folder: Path) -> None:
    """Drop the record of the superseded files that are gone."""
    recorded = _superseded(database)
    if (left := {name for name in recorded if (folder / SPANS / name).exists()}) != recorded:
        properties.write(database, "superseded", " ".join(sorted(left)))


def removable(database: sqlite3.Connection, folder: Path, written: Collection[str]) -> list[Path]:
    """Return what may be deleted once no reader needs it. No file may be in the course of being written."""
    listed = {file.name for file in index.files(database)}
    known = {*_superseded(database), *written} - listed
    files = [path for path in (folder / SPANS).glob("*") if path.name in known or file_names.is_draft(path.name)]
    return [*files, *(path for path in (folder / CACHE).glob("*") if f"{path.name}.parquet" not in listed)]


def unknown(database: sqlite3.Connection, on_disk: Iterable[str]) -> list[str]:
    """Return those of these files that are neither listed nor recorded as superseded."""
    return sorted({*on_disk} - {file.name for file in index.files(database)} - _superseded(database))


def classify(database: sqlite3.Connection, folder: Path, on_disk: Iterable[str]) -> tuple[list[str], list[str]]:
    """Sort the files of which the database has no record into those that a crash left behind, and strays.

    Beside a writer, take `on_disk` before the read transaction begins, so that no file is newer than the database.
    """
    if not (names := unknown(database, on_disk)):
        return [], []
    # Earlier formats kept no record, so their word is taken unless something else is amiss.
    is_trusted = user_version(database) < _RECORDED_SINCE_FORMAT and all(
        (folder / SPANS / file.name).exists() for file in index.files(database)
    )
    last, leftovers, strays = index.last_batch(database), [], []
    for name in names:
        try:
            places = file_rows(folder / SPANS / name).select(PLACE).unique()
        except Unreadable:
            is_leftover = is_trusted and (file_names.first_batch_of(name) or 0) <= last
        else:
            is_leftover = (
                (places["batch"] <= last).all() if is_trusted else not_held(database, folder, places).is_empty()
            )
        if is_leftover:
            leftovers.append(name)
        elif (folder / SPANS / name).exists():  # else a sweep has just taken it
            strays.append(name)
    return leftovers, strays


def not_held(database: sqlite3.Connection, folder: Path, rows: pl.DataFrame) -> pl.DataFrame:
    """Return those of these rows whose trace and batch are in no listed file and not in the tail."""
    extent = batch_range(rows)
    for (name,) in database.execute("SELECT name FROM files WHERE last_batch >= ? AND first_batch <= ?", extent):
        try:
            rows = rows.join(file_rows(folder / SPANS / name).select(PLACE), on=PLACE, how="anti")
        except Unreadable:
            continue
    for batch, packed in database.execute("SELECT batch, rows FROM tail WHERE batch BETWEEN ? AND ?", extent):
        try:
            rows = rows.join(batch_rows(batch, packed).select(PLACE), on=PLACE, how="anti")
        except Unreadable:
            continue
    return rows

"""This module makes the list of files and the tail agree with the sound rows that are on disk."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from tracepolicy.store import file_names, index, unlisted
from tracepolicy.store.contents import Unreadable, batch_rows, file_rows
from tracepolicy.store.layout import SPANS
from tracepolicy.store.recovery.aside import DamagedFiles
from tracepolicy.store.segments import Segment, batch_range, memory_of


@dataclass
class Relisted:
    """What `relist` found among the files."""

    adopted: list[Segment] = field(default_factory=list)  # sound files that the database did not list
    rejected: list[str] = field(default_factory=list)  # unlisted files that cannot be used, and are still in place
    damaged_from: list[int] = field(default_factory=list)  # the first batch of each file that is missing or damaged
    conflicting: int = 0  # records that are left out because other records have their batch numbers

    @property
    def has_rewritten_files(self) -> bool:
        """Whether a file was found in the place of a listed one, as `forget` or a merge leaves it."""
        return any(file_names.first_batch_of(file.name) in self.damaged_from for file in self.adopted)


def relist(database: sqlite3.Connection, folder: Path, aside: DamagedFiles, arrival: Callable[[int], int]) -> Relisted:
    """List every sound file that no other covers, and keep only the sound batches of the tail that no file covers.

    `arrival` turns a file's time of change into a time of the store's clock.
    """
    done, listed = Relisted(), []
    unknown = unlisted.unknown(database, unlisted.names_in(folder))
    for file in index.files(database):
        try:
            file_rows(folder / SPANS / file.name, file)
            listed.append(file)
        except Unreadable:
            # Before the commit, or after a crash it could pass for a sound file that was never listed.
            aside.keep(folder / SPANS / file.name)
            done.damaged_from.append(file.first_batch)
    found = []
    for name in unknown:
        try:
            found.append(_describe(folder / SPANS / name, arrival))
        except Unreadable:
            done.rejected.append(name)
            done.damaged_from.append(file_names.first_batch_of(name) or 0)
    covered = _list_widest(database, [*listed, *found])
    done.adopted = [file for file in found if file not in covered]
    done.conflicting += _drop_covered_batches(database, folder)
    for file in covered:
        if left_out := len(unlisted.not_held(database, folder, file_rows(folder / SPANS / file.name))):
            done.rejected.append(file.name)
            done.conflicting += left_out
        else:
            unlisted.supersede(database, [file.name])
    return done


def _describe(path: Path, arrival: Callable[[int], int]) -> Segment:
    rows, status = file_rows(path), path.stat()
    first, last = batch_range(rows)
    arrived = arrival(status.st_mtime_ns)
    return Segment(first, last, path.name, arrived, arrived, len(rows), status.st_size, memory_of(rows))


def _list_widest(database: sqlite3.Connection, files: list[Segment]) -> list[Segment]:
    """List these files, and return those that had to be left off. Of two that overlap, a merged one has more."""
    database.execute("DELETE FROM files")
    covered = []
    for file in sorted(files, key=lambda file: (file.first_batch - file.last_batch, -file.count)):
        if _is_in_a_file(database, file.first_batch, file.last_batch):
            covered.append(file)
        else:
            index.add_file(database, file)
    return covered


def _is_in_a_file(database: sqlite3.Connection, first: int, last: int) -> bool:
    query = "SELECT last_batch >= ? FROM files WHERE first_batch <= ? ORDER BY first_batch DESC LIMIT 1"
    return database.execute(query, [first, last]).fetchall() == [(1,)]


def _drop_covered_batches(database: sqlite3.Connection, folder: Path) -> int:
    """Drop the batches that are damaged or that lie in a file's range. Return how many sound records no file has."""
    dropped = []
    for (batch,) in database.execute("SELECT batch FROM tail").fetchall():
        packed = index.tail_batch(database, batch)
        try:
            places = batch_rows(batch, packed).select(unlisted.PLACE)
        except Unreadable:
            database.execute("DELETE FROM tail WHERE batch = ?", [batch])
            continue
        if _is_in_a_file(database, batch, batch):
            database.execute("DELETE FROM tail WHERE batch = ?", [batch])
            dropped.append(places)
    return len(unlisted.not_held(database, folder, pl.concat(dropped))) if dropped else 0

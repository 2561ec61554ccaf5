"""This module reads a data folder as it stood at one moment, whether or not a sidecar is writing it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from tracepolicy.model.errors import Problem
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, inspection, migrations, repairs, unlisted
from tracepolicy.store.contents import Unreadable, batch_rows, size_damage
from tracepolicy.store.damage import StoreDamaged, explain, explained, remedy
from tracepolicy.store.layout import CACHE, DATABASE, SPANS, StoreError, lock_as_reader, require_store
from tracepolicy.store.segments import UNREADABLE, no_rows, read_file


@dataclass(frozen=True)
class HistoryFile:
    """One Parquet file, as a unit of reading. It never changes, and is on disk while its snapshot is open."""

    path: Path
    size: int
    count: int  # of rows
    memory: int  # about what its rows take once they are read

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def store(self) -> str:
        return str(self.path.parent.parent)

    @property
    def cache(self) -> Path:
        """The folder for what is worked out from this file. The store removes the two together."""
        return self.path.parent.parent / CACHE / self.path.stem

    def read(self) -> Iterator[pl.DataFrame | Problem]:
        try:
            yield read_file(self.path).select(SCHEMA.names())
        except UNREADABLE as error:
            yield Problem(self.name, f"this part of the store cannot be read: {error}; {remedy(self.store)}")


@dataclass(frozen=True)
class Tail:
    """The rows that were in no file yet, as a unit of reading. It holds their bytes, so another process can read it."""

    name: str
    batches: tuple[tuple[int, bytes], ...] = field(repr=False)

    @property
    def store(self) -> str:
        return str(Path(self.name).parent)

    @property
    def size(self) -> int:
        return sum(len(packed) for _, packed in self.batches)

    def read(self) -> Iterator[pl.DataFrame | Problem]:
        parts = [no_rows()]
        for each in self.batches:
            try:
                parts.append(batch_rows(*each))
            except Unreadable as error:
                yield Problem(self.name, f"{error}; {remedy(self.store)}")
        yield pl.concat(parts, rechunk=True).select(SCHEMA.names())


@dataclass(frozen=True)
class Loss(Tail):
    """Spans that the store should have and has not, as a unit of reading. It yields only the problem."""

    cause: str

    def read(self) -> Iterator[Problem]:
        yield Problem(self.name, self.cause)


class Snapshot:
    """A data folder that is open for reading. Use it in a `with`, in one thread.

    A store of an earlier format is read through an upgraded private copy of its database, and is not changed. Raises
    `StoreError` for a folder that is no store, or whose database is damaged.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        require_store(folder)
        with explained(Path(folder)), ExitStack() as stack:
            stack.enter_context(lock_as_reader(self.folder))
            self.database = stack.enter_context(closing(inspection.open_database(Path(folder))))
            if migrations.format_of(self.database, Path(folder)) < migrations.FORMAT_VERSION:
                with closing(self.database) as original:
                    self.database = stack.enter_context(closing(_upgraded_copy(original, Path(folder))))
            self._held = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if isinstance(error, sqlite3.Error) and (failure := explain(error, self.folder)):
            raise failure from error

    def close(self) -> None:
        self._held.close()

    def release(self) -> None:
        """End the read transaction, since SQLite's log grows while an old one is held.

        The files stay on disk, but later queries may see later states.
        """
        self.database.rollback()

    def damage(self) -> list[Problem]:
        """Return the files that are missing, have the wrong size, or are newer than the database."""
        spans, on_disk = self.folder / SPANS, unlisted.names_in(self.folder)
        with closing(inspection.open_database(self.folder)) as latest:  # ours may be older than the folder
            causes = dict.fromkeys(unlisted.classify(latest, self.folder, on_disk)[1], inspection.STRAY)
        for file in index.files(self.database):
            if cause := size_damage(spans / file.name, file):
                causes[file.name] = f"this part of the store cannot be read: {cause}"
        return [Problem(str(spans / name), f"{cause}; {remedy(self.folder)}") for name, cause in causes.items()]

    def units(self) -> list[HistoryFile | Tail]:
        """Return the units that hold every row, oldest first. An episode may lie in several of them.

        Reading them takes long, so this calls `release`.
        """
        if not self.database.in_transaction:
            self.database.execute("BEGIN")
        with explained(self.folder):
            damage = {problem.place: problem.cause for problem in self.damage()}
            units: list[HistoryFile | Tail] = [
                HistoryFile(path, file.bytes, file.count, file.memory)
                for file in index.files(self.database)
                if str(path := self.folder / SPANS / file.name) not in damage
            ]
            if batches := tuple(index.tail(self.database)):
                units.append(Tail(str(self.folder / DATABASE), batches))
            units += [Loss(place, (), cause) for place, cause in damage.items()]
            units += [Loss(repairs.PLACE, (), cause) for cause in repairs.losses(self.database)]
        self.release()
        return units


def _upgraded_copy(original: sqlite3.Connection, folder: Path) -> sqlite3.Connection:
    try:
        return migrations.upgraded_copy(original, folder)
    except sqlite3.Error as error:
        if isinstance(failure := explain(error, folder), StoreDamaged):
            raise failure from error
        cause = f"{DATABASE} has an earlier format, and its copy in the temporary folder could not be upgraded"
        raise StoreError(f"{folder}: {cause}: {error}") from error

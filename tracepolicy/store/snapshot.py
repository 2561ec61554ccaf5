"""This module reads a data folder as it stood at one moment, whether or not a sidecar is writing it."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import polars as pl

from tracepolicy.model.errors import Problem
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, judging_queue, migrations
from tracepolicy.store.layout import CACHE, DATABASE, READERS_LOCK, SPANS, StoreError, is_store, lock, require_store
from tracepolicy.store.segments import UNREADABLE, no_rows, read_file, unpack_batch

__all__ = ["HistoryFile", "Snapshot", "Tail", "is_store"]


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
            yield Problem(self.name, f"this part of the store cannot be read: {error}")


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

    def read(self) -> Iterator[pl.DataFrame]:
        yield pl.concat((unpack_batch(*each) for each in self.batches), rechunk=True).select(SCHEMA.names())


class Snapshot:
    """A data folder that is open for reading. Use it in a `with`, in one thread.

    A store of an earlier format is read through an upgraded private copy of its database, and is not changed. Raises
    `StoreError` for a folder that is no store.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        require_store(folder)
        with ExitStack() as stack:
            if (self.folder / READERS_LOCK).exists() and (held := lock(self.folder / READERS_LOCK, shared=True)):
                stack.enter_context(held)
            try:
                self.database = _connect(self.folder / DATABASE)
                stack.callback(self.database.close)
                self._hold()
                if migrations.format_of(self.database, Path(folder)) < migrations.FORMAT_VERSION:
                    with closing(self.database) as original:
                        self.database = migrations.upgraded_copy(original, Path(folder))
                    stack.callback(self.database.close)
            except sqlite3.Error as error:
                raise StoreError(f"{folder}: {DATABASE} cannot be read: {error}") from error
            self._held = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def release(self) -> None:
        """End the read transaction, since SQLite's log grows while an old one is held.

        The files stay on disk, but later queries may see later states.
        """
        self.database.rollback()

    def _hold(self) -> None:
        if not self.database.in_transaction:
            self.database.execute("BEGIN")

    def units(self) -> list[HistoryFile | Tail]:
        """Return the units that hold every row, oldest first. An episode may lie in several of them.

        Reading them takes long, so this calls `release`.
        """
        self._hold()
        units: list[HistoryFile | Tail] = [
            HistoryFile(self.folder / SPANS / file.name, file.bytes, file.count, file.memory)
            for file in index.files(self.database)
        ]
        if batches := tuple(index.tail(self.database)):
            units.append(Tail(str(self.folder / DATABASE), batches))
        self.release()
        return units

    def episode_rows(self, episodes: Collection[str], *, unjudged: bool = False) -> pl.DataFrame:
        """Return the span table of these episodes' traces, and of whatever else is needed to build their events.

        A trace that awaits judging counts by the conversation that it names. A policy's `episode` may say otherwise, so
        with `unjudged` every such trace comes too.
        """
        self._hold()
        waiting = judging_queue.waiting(self.database) if unjudged else ()
        ranges = index.ranges_of(self.database, index.connected(self.database, waiting, episodes))
        return pl.concat([no_rows(), *index.stored_rows(self.database, self.folder, ranges)]).select(SCHEMA.names())


def _connect(path: Path) -> sqlite3.Connection:
    # To read a WAL database, SQLite makes files beside it. On a read-only copy it cannot, and need not.
    is_frozen = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
    address = f"{path.as_uri()}?{'immutable=1' if is_frozen else 'mode=ro'}"
    return sqlite3.connect(address, uri=True, isolation_level=None, timeout=30, check_same_thread=False)

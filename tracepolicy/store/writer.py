"""This module opens a data folder for the one process that may write it, and appends spans to it."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl

from tracepolicy.sql.frames import with_series
from tracepolicy.store import (
    acknowledged,
    disk_reserve,
    horizon,
    inspection,
    layout,
    log_lines,
    migrations,
    problems,
    unlisted,
)
from tracepolicy.store.arrivals import Arrival
from tracepolicy.store.clock import StoreClock
from tracepolicy.store.connections import checkpoint, connect, drafting, remove_database
from tracepolicy.store.damage import explain, explained
from tracepolicy.store.layout import DATABASE, StoreBusy, StoreError
from tracepolicy.store.segments import pack_batch, with_trace_keys
from tracepolicy.store.write_lock import LONGEST_WAIT_SECONDS, WriteLock

_WRITE_LOCK_SINCE_FORMAT = 3


class Store:
    """A data folder that is open for writing. It is made if need be, and upgraded if it has an earlier format.

    Any thread may use it. `clock` gives nanoseconds. A folder with damage that writing could make worse is refused with
    `StoreDamaged`, and left as it is.
    """

    def __init__(self, folder: str | os.PathLike[str], clock: Callable[[], int] = time.time_ns) -> None:
        self.folder, self.clock = Path(folder).absolute(), StoreClock.of(clock)
        self.written: set[str] = set()  # the Parquet files written since the last sweep, listed or not
        self._lock = threading.RLock()
        self._after_commit: list[Callable[[], object]] = []
        with explained(Path(folder)), ExitStack() as stack:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not layout.is_store(folder) and not unlisted.names_in(self.folder):
                _refuse_if_in_other_use(Path(folder))
            stack.enter_context(layout.lock_as_writer(Path(folder)))
            is_full = disk_reserve.free_if_needed(self.folder)
            self._write_lock = stack.enter_context(closing(WriteLock(self.folder)))
            if inspection.is_new(self.folder):
                self._create()
            leftovers = inspection.require_fit_to_write(Path(folder))
            (self.folder / layout.SPANS).mkdir(exist_ok=True)
            if not (self.folder / layout.READERS_LOCK).exists():
                (self.folder / layout.READERS_LOCK).touch()
            self._database = stack.enter_context(closing(connect(self.folder)))
            self._prepare(leftovers)
            self._open_files = inspection.OpenFiles(self.folder)
            if not is_full:
                disk_reserve.keep(self.folder)
            self._held = stack.pop_all()

    def _create(self) -> None:
        acknowledged.note(self.folder, 0)
        remove_database(self.folder / DATABASE)
        with drafting(self.folder, DATABASE) as database:
            migrations.create(database)

    def _prepare(self, leftovers: list[str]) -> None:
        try:
            with self._write_lock.held():
                unlisted.supersede(self._database, leftovers)  # first, since an upgrade changes what counts as one
                migrations.upgrade(self._database, self.folder)
        except sqlite3.Error as error:
            unexplained = StoreError(f"{self.folder}: {DATABASE} cannot be upgraded: {error}")
            raise error if isinstance(error, StoreError) else explain(error, self.folder) or unexplained from error
        self.clock.resume(self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.close()
        if failure := explain(error, self.folder):
            raise failure from error

    def close(self) -> None:
        with self._lock:
            self._held.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction, which is durable when the block ends. One inside another joins it.

        Acknowledgements wait meanwhile, so keep it short.
        """
        with self._lock:
            if self._database.in_transaction:
                yield self._database
                return
            try:
                with explained(self.folder), self._write_lock.held():
                    self._open_files.require_in_place()
                    self._database.execute("BEGIN IMMEDIATE")
                    changes = self._database.total_changes
                    try:
                        yield self._database
                        self.clock.save(self._database, has_stamps=self._database.total_changes != changes)
                        self._database.execute("COMMIT")
                    finally:
                        self._database.rollback()
                for call in self._after_commit:
                    call()
            finally:
                self._after_commit.clear()

    def empty_log(self) -> bool:
        """Move SQLite's log into the database, outside any transaction. Returns False if a reader is in the way."""
        with self._lock, explained(self.folder), self._write_lock.held():
            return checkpoint(self._database)

    def after_commit(self, call: Callable[[], object]) -> None:
        """Call this function if the transaction that is open now commits."""
        self._after_commit.append(call)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Lend the connection for a short read. A longer one takes a `Snapshot`, which holds nobody up."""
        with self._lock, explained(self.folder):
            yield self._database

    def append(self, rows: pl.DataFrame, *, is_history: bool = False) -> pl.DataFrame:
        """Keep rows of the span table, which are already redacted, and queue their traces to be judged.

        Returns the rows with their `trace_key` and `batch`. With `is_history`, they wait behind live spans.
        """
        rows = with_trace_keys(rows)
        with self.reading() as database:
            lines = log_lines.GroupedLines(database, rows)
        rows = lines.rows
        packed, arrival = pack_batch(rows), Arrival(rows)
        ends = rows["end"].filter(rows["record"] == "span")
        with self.transaction() as database:
            now = self.clock()
            batch = database.execute("INSERT INTO tail VALUES (NULL, ?, ?, ?)", [now, len(rows), packed]).lastrowid
            arrival.write(database, batch or 0, now, is_history=is_history)
            lines.write(database)
            horizon.note_ends(database, ends, self.clock.wall())
            self.after_commit(partial(acknowledged.note, self.folder, batch or 0))
        return with_series(rows, batch=pl.Series([batch], dtype=pl.Int64).new_from_index(0, len(rows)))

    def horizon(self) -> int:
        """Return the latest end of a span that is not in the future. Deadlines pass by this time."""
        with self.reading() as database:
            return horizon.read(database, self.clock.wall())

    def catch_up(self) -> None:
        """Fold the span ends that are no longer in the future into the stored horizon."""
        with self.transaction() as database:
            horizon.catch_up(database, self.clock.wall())

    def note_problem(self, place: str, cause: str, rule: str | None = None, policy: str | None = None) -> None:
        """Remember something that was refused or not judged. Only the most recent are kept."""
        with self.transaction() as database:
            problems.note(database, place, cause, rule, self.clock(), policy)


@contextmanager
def side_transaction(folder: Path, *, oldest_format: int = migrations.FORMAT_VERSION) -> Iterator[sqlite3.Connection]:
    """Open a short transaction for a command, whether or not a sidecar is writing the store.

    `oldest_format` is the first in which the command's tables are as they are now. A store that is older is upgraded
    first, which is refused while the sidecar of an earlier release is using it.
    """
    version = _format_of(folder)
    if disk_reserve.is_needed(folder):  # a pause cannot wait for a larger disk
        disk_reserve.free(folder)
    if version < oldest_format:
        try:
            Store(folder).close()
        except StoreBusy:
            raise StoreBusy(
                f"{folder}: an earlier tracepolicy is writing this store, in format {version}; "
                "upgrade that sidecar first, or run this command with its version"
            ) from None
    try:
        with _side_connection(folder) as database, database:
            database.execute("BEGIN IMMEDIATE")
            migrations.format_of(database, folder)  # a later release may have upgraded it meanwhile
            yield database
    except StoreError:
        raise
    except sqlite3.Error as error:
        raise StoreError(f"{folder}: the store cannot be written: {error}") from error


def empty_log(folder: Path) -> bool:
    """Move SQLite's log into the database, even beside a sidecar. Returns False if a reader is in the way."""
    is_locked_by_all = _format_of(folder) >= _WRITE_LOCK_SINCE_FORMAT
    with _side_connection(folder) as database:
        # An earlier release takes only SQLite's own lock. A checkpoint that tired of waiting would go on without it.
        return checkpoint(database, 0 if is_locked_by_all else LONGEST_WAIT_SECONDS)


def _format_of(folder: Path) -> int:
    layout.require_store(folder)
    with closing(inspection.open_database(folder)) as database:
        return migrations.format_of(database, folder)


@contextmanager
def _side_connection(folder: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection under the write lock. It is opened under the lock too, since a repair replaces the file."""
    with explained(folder), closing(WriteLock(folder)) as lock, lock.held(), closing(connect(folder)) as database:
        database.execute("PRAGMA wal_autocheckpoint = 0")  # the sidecar of an earlier release does not take the lock
        yield database


def _refuse_if_in_other_use(folder: Path) -> None:
    """Refuse a folder that has someone else's `spans` or `cache`, since the store deletes unknown files there."""
    for name in (layout.SPANS, layout.CACHE):
        if (folder / name).exists() and (not (folder / name).is_dir() or any((folder / name).iterdir())):
            raise StoreError(f"{folder}: it holds `{name}` but no {DATABASE}; give the store a folder of its own")

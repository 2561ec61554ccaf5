"""This module opens a data folder for the one process that may write it, and appends spans to it."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import polars as pl

from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, layout, migrations, problems, properties
from tracepolicy.store.arrivals import Arrival
from tracepolicy.store.layout import DATABASE, StoreError
from tracepolicy.store.segments import pack_batch, with_trace_keys
from tracepolicy.support.durations import SECOND
from tracepolicy.support.files import sync


class StoreBusy(StoreError):
    """Another process is writing the data folder."""


class Store:
    """A data folder that is open for writing. It is made if need be, and upgraded if it has an earlier format.

    Any thread may use it. `clock` gives nanoseconds.
    """

    def __init__(self, folder: str | os.PathLike[str], clock: Callable[[], int] = time.time_ns) -> None:
        self.folder, self.clock = Path(folder).absolute(), clock
        self._lock = threading.RLock()
        self._after_commit: list[Callable[[], object]] = []
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not layout.is_store(folder):
            _refuse_if_in_other_use(Path(folder))
        with ExitStack() as stack:
            if not (held := layout.lock(self.folder / layout.WRITER_LOCK)):
                raise StoreBusy(f"{folder}: another tracepolicy process is writing this data folder")
            stack.enter_context(held)
            (self.folder / layout.SPANS).mkdir(exist_ok=True)
            (self.folder / layout.READERS_LOCK).touch()
            try:
                self._database = connect(self.folder)
                stack.callback(self._database.close)
                self._prepare()
            except sqlite3.Error as error:
                raise StoreError(f"{folder}: {DATABASE} cannot be opened: {error}") from error
            self._held = stack.pop_all()

    def _prepare(self) -> None:
        if not self._database.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
            migrations.create(self._database)
            sync(self.folder)
        migrations.upgrade(self._database, self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
            self._database.execute("BEGIN IMMEDIATE")
            try:
                yield self._database
                self._database.execute("COMMIT")
                for call in self._after_commit:
                    call()
            finally:
                self._after_commit.clear()
                self._database.rollback()

    def after_commit(self, call: Callable[[], object]) -> None:
        """Call this function if the transaction that is open now commits."""
        self._after_commit.append(call)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Lend the connection for a short read. A longer one takes a `Snapshot`, which holds nobody up."""
        with self._lock:
            yield self._database

    def append(self, rows: pl.DataFrame, *, is_history: bool = False) -> pl.DataFrame:
        """Keep rows of the span table, which are already redacted, and queue their traces to be judged.

        Returns the rows with their `trace_key` and `batch`. With `is_history`, they wait behind live spans.
        """
        rows = with_trace_keys(rows)
        packed, arrival = pack_batch(rows), Arrival(rows)
        ends = rows["end"].filter(rows["record"] == "span")
        with self.transaction() as database:
            now = self.clock()
            batch = database.execute("INSERT INTO tail VALUES (NULL, ?, ?, ?)", [now, len(rows), packed]).lastrowid
            arrival.write(database, batch or 0, now, is_history=is_history)
            _note_ends(database, ends, now)
        return rows.with_columns(batch=pl.lit(batch, pl.Int64))

    def unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return those rows of a span table of which the store has no exact copy."""
        rows = with_trace_keys(rows)
        content = pl.struct(SCHEMA.names()).struct.json_encode()
        with self.reading() as database:
            ranges = index.ranges_of(database, rows["trace_key"].unique().to_list())
            for held in index.stored_rows(database, self.folder, ranges):
                rows = rows.filter(~content.is_in(held.select(content).to_series().implode()))
        return rows.drop("trace_key")

    def horizon(self) -> int:
        """Return the latest end of a span that is not in the future. Deadlines pass by this time."""
        with self.reading() as database:
            query = "SELECT end_ns FROM future WHERE second <= ? AND end_ns <= ? ORDER BY second DESC LIMIT 1"
            now = self.clock()
            (reached,) = database.execute(query, [now // SECOND, now]).fetchone() or (0,)
            return int(max(reached, properties.read(database, "horizon", 0)))

    def catch_up(self) -> None:
        """Fold the span ends that are no longer in the future into the stored horizon."""
        with self.transaction() as database:
            horizon = self.horizon()
            if database.execute("DELETE FROM future WHERE second < ?", [horizon // SECOND]).rowcount:
                properties.write(database, "horizon", horizon)

    def note_problem(self, place: str, cause: str, rule: str | None = None) -> None:
        """Remember something that was refused or not judged. Only the most recent are kept."""
        with self.transaction() as database:
            problems.note(database, place, cause, rule, self.clock())


@contextmanager
def side_transaction(folder: Path, *, oldest_format: int = migrations.FORMAT_VERSION) -> Iterator[sqlite3.Connection]:
    """Open a short transaction for a command, whether or not a sidecar is writing the store.

    `oldest_format` is the first in which the command's tables are as they are now. A store that is older is upgraded
    first, which is refused while the sidecar of an earlier release is using it.
    """
    layout.require_store(folder)
    try:
        with closing(connect(folder)) as database, database:
            if (version := migrations.format_of(database, folder)) < oldest_format:
                try:
                    Store(folder).close()
                except StoreBusy:
                    raise StoreBusy(
                        f"{folder}: an earlier tracepolicy is writing this store, in format {version}; "
                        "upgrade that sidecar first, or run this command with its version"
                    ) from None
            database.execute("BEGIN IMMEDIATE")
            migrations.format_of(database, folder)  # a later release may have upgraded it meanwhile
            yield database
    except sqlite3.Error as error:
        raise StoreError(f"{folder}: the store cannot be written: {error}") from error


def connect(folder: Path) -> sqlite3.Connection:
    """Open another connection to a store's database, with the settings that writing needs."""
    database = sqlite3.connect(folder / DATABASE, isolation_level=None, timeout=30, check_same_thread=False)
    # Deleted rows are overwritten, so that what was forgotten does not linger in free pages.
    database.executescript(
        """
        PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
        PRAGMA cache_size = -8000; PRAGMA journal_size_limit = 16000000;
        """
    )
    return database


def _refuse_if_in_other_use(folder: Path) -> None:
    """Refuse a folder that has someone else's `spans` or `cache`, since the store deletes unknown files there."""
    for name in (layout.SPANS, layout.CACHE):
        if (folder / name).exists() and (not (folder / name).is_dir() or any((folder / name).iterdir())):
            raise StoreError(f"{folder}: it holds `{name}` but no {DATABASE}; give the store a folder of its own")


def _note_ends(database: sqlite3.Connection, ends: pl.Series, now: int) -> None:
    if len(future := ends.filter(ends > now)):
        latest = future.to_frame().group_by(second=pl.col("end") // SECOND).max()
        database.executemany(
            "INSERT INTO future VALUES (?1, ?2) ON CONFLICT DO UPDATE SET end_ns = max(end_ns, ?2)", latest.rows()
        )
        ends = ends.filter(ends <= now)
    if len(ends):
        properties.raise_to(database, "horizon", ends.max())

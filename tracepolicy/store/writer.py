"""The one process that writes a data folder."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import polars as pl

from tracepolicy.events.facts import read_field
from tracepolicy.events.records import Records
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, layout
from tracepolicy.store.layout import DATABASE, StoreError
from tracepolicy.store.segments import memory_of, pack, with_strands
from tracepolicy.support.durations import SECOND
from tracepolicy.support.files import sync

_MOST_PROBLEMS = 200
_REMOTE_PARENT = 0x200


class StoreBusy(StoreError):
    """Another process is writing the data folder."""


class Store:
    """Makes the folder if need be. Any thread may use it; `clock` gives nanoseconds."""

    def __init__(self, folder: str | os.PathLike[str], clock: Callable[[], int] = time.time_ns) -> None:
        self.folder, self.clock = Path(folder).absolute(), clock
        self._turn = threading.RLock()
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
            self._database.executescript(
                f"""
                PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                BEGIN; {layout.TABLES} PRAGMA user_version = {layout.FORMAT_VERSION}; COMMIT;
                """
            )
            sync(self.folder)
        layout.check_version(self._database, self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            self._held.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Durable when it ends. Acknowledgements wait meanwhile, so keep it short. One inside another joins it."""
        with self._turn:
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
        """Inside a transaction: call this if it commits."""
        self._after_commit.append(call)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """For a short look. Anything longer takes a `Snapshot`, which holds nobody up."""
        with self._turn:
            yield self._database

    def append(self, rows: pl.DataFrame, *, is_history: bool = False) -> pl.DataFrame:
        """Keep rows of the span table, which are already redacted, and mark them to be judged. Returns them as kept."""
        rows = with_strands(rows)
        packed, shapes, hints = pack(rows), _shapes(rows), _hints(rows)
        ends = rows["end"].filter(rows["record"] == "span")
        with self.transaction() as database:
            now = self.clock()
            batch = database.execute("INSERT INTO tail VALUES (NULL, ?, ?, ?)", [now, len(rows), packed]).lastrowid
            dirty = layout.BACKLOG + (batch or 0) if is_history else now
            database.executemany(
                """
                INSERT INTO strands (strand, count, memory, has_root, first_batch, last_batch, arrived, dirty)
                VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7)
                ON CONFLICT DO UPDATE SET count = count + ?2, memory = memory + ?3, has_root = has_root OR ?4,
                                          last_batch = ?5, arrived = ?6, dirty = min(coalesce(dirty, ?7), ?7)
                """,
                [(*shape, batch, now, dirty) for shape in shapes],
            )
            database.executemany("INSERT OR IGNORE INTO hints VALUES (?, ?)", hints)
            _note_ends(database, ends, now)
        return rows.with_columns(batch=pl.lit(batch, pl.Int64))

    def unseen(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Those rows of a span table of which the store has no exact copy."""
        rows = with_strands(rows)
        content = pl.struct(SCHEMA.names()).struct.json_encode()
        with self.reading() as database:
            ranges = index.ranges_of(database, rows["strand"].unique().to_list())
            for held in index.stored_rows(database, self.folder, ranges):
                rows = rows.filter(~content.is_in(held.select(content).to_series().implode()))
        return rows.drop("strand")

    def horizon(self) -> int:
        """The latest end of a span that is not in the future."""
        with self.reading() as database:
            query = "SELECT end_ns FROM future WHERE second <= ? AND end_ns <= ? ORDER BY second DESC LIMIT 1"
            now = self.clock()
            (reached,) = database.execute(query, [now // SECOND, now]).fetchone() or (0,)
            return int(max(reached, layout.fact(database, "horizon", 0)))

    def catch_up(self) -> None:
        """Span ends that are no longer in the future need no rows of their own."""
        with self.transaction() as database:
            horizon = self.horizon()
            if database.execute("DELETE FROM future WHERE second < ?", [horizon // SECOND]).rowcount:
                layout.set_fact(database, "horizon", horizon)

    def note_problem(self, place: str, cause: str, rule: str | None = None) -> None:
        """Remember something that was refused or not judged. Only the most recent are kept."""
        with self.transaction() as database:
            database.execute(
                "INSERT INTO problems VALUES (?,?,?,1,?4) ON CONFLICT DO UPDATE SET count = count + 1, arrived = ?4",
                [place, cause, rule, self.clock()],
            )
            database.execute(
                "DELETE FROM problems WHERE arrived < (SELECT arrived FROM problems ORDER BY 1 DESC LIMIT 1 OFFSET ?)",
                [_MOST_PROBLEMS],
            )


def connect(folder: Path) -> sqlite3.Connection:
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
    """The store removes what it does not know from its own folders, so these must not be someone else's."""
    for name in (layout.SPANS, layout.CACHE):
        if (folder / name).exists() and (not (folder / name).is_dir() or any((folder / name).iterdir())):
            raise StoreError(f"{folder}: it holds `{name}` but no {DATABASE}; give the store a folder of its own")


def _shapes(rows: pl.DataFrame) -> list[tuple[str, int, int, bool]]:
    """Each strand, with its number of rows, its part of their memory, and whether its trace starts here."""
    is_root = (rows["record"] == "span") & (rows["parent_id"].is_null() | (rows["flags"] & _REMOTE_PARENT != 0))
    roots, each = set(rows["strand"].filter(is_root | rows["trace_id"].is_null())), memory_of(rows) // len(rows)
    return [(strand, count, count * each, strand in roots) for strand, count in rows["strand"].value_counts().rows()]


def _hints(rows: pl.DataFrame) -> set[tuple[str, str]]:
    records = Records(rows)
    named = pl.DataFrame([read_field(records, "conversation"), records.rows["strand"]]).drop_nulls()
    return set(named.unique().iter_rows())


def _note_ends(database: sqlite3.Connection, ends: pl.Series, now: int) -> None:
    if len(future := ends.filter(ends > now)):
        latest = future.to_frame().group_by(second=pl.col("end") // SECOND).max()
        database.executemany(
            "INSERT INTO future VALUES (?1, ?2) ON CONFLICT DO UPDATE SET end_ns = max(end_ns, ?2)", latest.rows()
        )
        ends = ends.filter(ends <= now)
    if len(ends):
        database.execute(
            "INSERT INTO facts VALUES ('horizon', ?1) ON CONFLICT DO UPDATE SET value = max(value, ?1)", [ends.max()]
        )

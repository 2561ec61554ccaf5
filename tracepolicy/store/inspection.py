"""This module opens a store's database without changing it, and finds the damage that bars its use.

It looks only through read-only connections. One that could write would fold a stale log into the database as it closed.
It never opens the file itself either, since closing that would drop the locks of this process's other connections.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from tracepolicy.model.errors import Problem
from tracepolicy.store import acknowledged, index, layout, migrations, unlisted
from tracepolicy.store.contents import Unreadable, batch_rows
from tracepolicy.store.damage import StoreDamaged, explained, is_obstacle, obstacle_in
from tracepolicy.store.layout import DATABASE, LOG_SUFFIX, SPANS, StoreError, size_of
from tracepolicy.store.schema import TABLE_NAMES
from tracepolicy.store.sql import user_version
from tracepolicy.store.write_lock import LONGEST_WAIT_SECONDS

LARGEST_CHECKED_AT_START = 1 << 30  # bytes of database; a check of its pages reads all of it
STRAY = "it holds spans that the database does not know, so the database is an older copy or another store's"
INTERRUPTED = Problem(DATABASE, "its repair was interrupted")
SMALLEST_DATABASE = 512
TABLES_OF_EVERY_FORMAT = frozenset({"tail", "files", "findings"})


def connect_read_only(path: Path, *, without_log: bool = False) -> sqlite3.Connection:
    """Open a database. `without_log`, SQLite takes no lock and makes no file, so nobody may be writing."""
    address = f"{path.absolute().as_uri()}?{'immutable=1' if without_log else 'mode=ro'}"
    return sqlite3.connect(
        address, uri=True, isolation_level=None, timeout=LONGEST_WAIT_SECONDS, check_same_thread=False
    )


def has_log(folder: Path) -> bool:
    return bool(size_of(folder / (DATABASE + LOG_SUFFIX)))


def is_in_use(folder: Path) -> bool:
    """Tell whether the database may be open. SQLite removes its log, even an empty one, as the last writer closes."""
    return (folder / (DATABASE + LOG_SUFFIX)).exists()


def is_new(folder: Path) -> bool:
    """Tell whether a folder has never held a store, though a first start may have been cut short in it."""
    if (
        unlisted.names_in(folder)
        or (acknowledged.last_batch(folder) and (folder / SPANS).exists())
        or any((folder / name).exists() for name in (layout.REPAIRED_DATABASE, layout.INCOMPLETE_BACKUP))
    ):
        return False
    if (size := size_of(folder / DATABASE)) is None:
        return not has_log(folder)
    if (folder / layout.KEY).exists():  # it is made only once the database is whole
        return False
    if size < SMALLEST_DATABASE:
        return size == 0 and not has_log(folder)
    with suppress(sqlite3.Error), closing(_begin(folder, without_log=not has_log(folder))) as database:
        return not database.execute("SELECT 1 FROM sqlite_schema").fetchall()
    return False


def refuse_incomplete_backup(folder: Path) -> None:
    if (folder / layout.INCOMPLETE_BACKUP).exists():
        raise StoreError(f"{folder}: this backup is incomplete; run `tracepolicy store backup` again")


def open_database(folder: Path, *, without_log: bool = False) -> sqlite3.Connection:
    """Return a read-only connection in a transaction, in the store's own format.

    Raises `StoreDamaged` if the database is missing, is no store's, or lacks spans that were acknowledged.
    """
    refuse_incomplete_backup(folder)
    if (folder / layout.REPAIRED_DATABASE).exists():
        raise StoreDamaged(folder, INTERRUPTED)
    # SQLite would take an empty file for a new database, and delete the log beside it.
    if (size := size_of(folder / DATABASE)) is None or size < SMALLEST_DATABASE:
        if is_new(folder):
            raise StoreError(f"{folder}: there is no store here yet; `tracepolicy serve` or `import` makes one")
        cause = "it is missing" if size is None else "it is cut short, or not a database" if size else "it is empty"
        raise StoreDamaged(folder, Problem(DATABASE, cause))
    without_log = without_log or not (os.access(folder, os.W_OK) or is_in_use(folder))
    noted = acknowledged.last_batch(folder) or 0  # before the transaction, since a writer may go on
    with explained(folder):
        database = _begin(folder, without_log=without_log)
        try:
            _require_ours(database, folder)
            if (last := index.last_batch(database)) < noted:
                cause = f"it ends at batch {last:,}, but batch {noted:,} was acknowledged"
                why = f"it is an older copy, or its {LOG_SUFFIX} file is lost or stale"
                raise StoreDamaged(folder, Problem(DATABASE, f"{cause}: {why}"))
        except BaseException:
            database.close()
            raise
    return database


def _begin(folder: Path, *, without_log: bool) -> sqlite3.Connection:
    database = connect_read_only(folder / DATABASE, without_log=without_log)
    try:
        database.execute("BEGIN")
        database.execute("SELECT count(*) FROM sqlite_schema").fetchall()
    except sqlite3.Error as error:
        database.close()
        # To read a log, SQLite makes files beside it. On a read-only or full disk it cannot, and there may be no log.
        if is_obstacle(error) and not without_log and not has_log(folder) and obstacle_in(folder):
            return _begin(folder, without_log=True)
        raise
    return database


def tables_in(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}


def _require_ours(database: sqlite3.Connection, folder: Path) -> None:
    tables, version = tables_in(database), user_version(database)
    if version > migrations.FORMAT_VERSION and tables & TABLE_NAMES:  # a later format may have renamed some
        migrations.format_of(database, folder)
    if version < 1 or not tables >= TABLES_OF_EVERY_FORMAT:
        cause = "it is not a tracepolicy database" if tables else "it has no tables"
        raise StoreDamaged(folder, Problem(DATABASE, cause))
    if version == migrations.FORMAT_VERSION and (missing := TABLE_NAMES - tables):
        raise StoreDamaged(folder, Problem(DATABASE, f"it lacks the table `{min(missing)}`"))


def require_sound_pages(database: sqlite3.Connection, folder: Path, *, with_indexes: bool) -> None:
    """Raise `StoreDamaged` if SQLite finds the database corrupt."""
    check = "integrity_check" if with_indexes else "quick_check"
    with explained(folder):
        ((verdict,),) = database.execute(f"PRAGMA {check}(1)").fetchall()
    if verdict != "ok":
        raise StoreDamaged(folder, Problem(DATABASE, f"it is corrupt: {verdict.splitlines()[-1]}"))


def damaged_batches(database: sqlite3.Connection) -> list[Problem]:
    """Return a problem for each batch of the tail that cannot be read."""
    found = []
    for batch, packed in index.tail(database):
        try:
            batch_rows(batch, packed)
        except Unreadable as error:
            found.append(Problem(DATABASE, str(error)))
    return found


class OpenFiles:
    """The database and its log as a writer has opened them. SQLite would go on writing them if they were deleted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._inodes = {name: self._inode(name) for name in (DATABASE, DATABASE + LOG_SUFFIX)}

    def _inode(self, name: str) -> int | None:
        try:
            return (self._folder / name).stat().st_ino
        except FileNotFoundError:
            return None

    def require_in_place(self) -> None:
        """Raise `StoreDamaged` if a commit would go to a file that no later process can find."""
        for name, inode in self._inodes.items():
            if inode is not None and self._inode(name) != inode:
                raise StoreDamaged(self._folder, Problem(name, "it was removed or replaced while it was being written"))


def require_fit_to_write(folder: Path) -> list[str]:
    """Raise `StoreDamaged` if writing the store could make damage worse. Return the files that a crash left behind."""
    with closing(open_database(folder)) as database, explained(folder):
        if (size_of(folder / DATABASE) or 0) <= LARGEST_CHECKED_AT_START:
            require_sound_pages(database, folder, with_indexes=False)
        for problem in damaged_batches(database):
            raise StoreDamaged(folder, problem)
        leftovers, strays = unlisted.classify(database, folder, unlisted.names_in(folder))
    if strays:
        raise StoreDamaged(folder, Problem(f"{SPANS}/{strays[0]}", STRAY))
    return leftovers

"""This module copies whatever rows can still be read from a damaged database into a new one."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tracepolicy.store import index, inspection, migrations
from tracepolicy.store.layout import DATABASE, size_of
from tracepolicy.store.recovery.garbled import drop_garbled, quoted
from tracepolicy.store.schema import TABLE_NAMES
from tracepolicy.store.sql import user_version

Row = tuple[Any, ...]
_LOWEST_ROWID, _HIGHEST_ROWID = -(2**63), 2**63 - 1


class Salvaged(NamedTuple):
    """How far the new database can be trusted."""

    damaged_tables: frozenset[str]  # these may lack rows
    is_stale: bool = False  # it may lack the latest commits


WHOLE = Salvaged(frozenset())
NOTHING = Salvaged(TABLE_NAMES, is_stale=True)


class SchemaUnreadable(Exception):
    """Too little is left of a database's schema to read its tables."""


def salvage(folder: Path, target: sqlite3.Connection) -> Salvaged:
    """Fill an empty database, in the current format, from the store's own. That one is not changed."""
    if (size_of(folder / DATABASE) or 0) < inspection.SMALLEST_DATABASE:
        raise SchemaUnreadable
    has_log, ignores_log, is_mixed = inspection.has_log(folder), False, False
    if has_log:
        alone, with_log = _reading(folder, without_log=True), _reading(folder, without_log=False)
        # A log that belongs to an earlier state of the file undoes later commits, or corrupts it.
        ignores_log = alone > with_log
        # One of a later state has spans worth keeping. But any table may then read well, and have pages of both.
        is_mixed = not ignores_log and alone.is_sound and not with_log.is_sound
    with closing(_open(folder, without_log=ignores_log or not has_log)) as source:
        version, statements = _schema_of(source)
        if version == migrations.FORMAT_VERSION:
            migrations.create(target)
        else:
            _create_as_it_was(target, version, statements)
        with target:
            target.execute("BEGIN")
            tables = [name for (name,) in target.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
            damaged = frozenset(table for table in tables if not _copy_table(source, target, table))
    try:
        migrations.upgrade(target, folder)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        raise SchemaUnreadable from error
    if is_mixed:
        return NOTHING
    # An earlier format has other names for some tables, so any might be the damaged one.
    return Salvaged(damaged if damaged <= TABLE_NAMES else TABLE_NAMES, ignores_log)


def _open(folder: Path, *, without_log: bool) -> sqlite3.Connection:
    source = inspection.connect_read_only(folder / DATABASE, without_log=without_log)
    with suppress(sqlite3.DatabaseError):
        source.execute("PRAGMA writable_schema = ON")  # or SQLite refuses all of a file that is cut short
    return source


class _Reading(NamedTuple):
    """What one way of reading the database shows. The greater is the better."""

    last_batch: int
    is_sound: bool


def _reading(folder: Path, *, without_log: bool) -> _Reading:
    last, is_sound = -1, False
    with closing(_open(folder, without_log=without_log)) as source, suppress(sqlite3.DatabaseError):
        last = index.last_batch(source)
        is_sound = source.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    return _Reading(last, is_sound)


def _schema_of(source: sqlite3.Connection) -> tuple[int, list[str]]:
    try:
        version = user_version(source)
        query = "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'index') AND name NOT GLOB 'sqlite_*'"
        statements = dict(source.execute(query).fetchall())
    except sqlite3.DatabaseError as error:
        raise SchemaUnreadable from error
    if not 1 <= version <= migrations.FORMAT_VERSION or not statements.keys() & inspection.TABLES_OF_EVERY_FORMAT:
        raise SchemaUnreadable
    return version, list(statements.values())


def _create_as_it_was(target: sqlite3.Connection, version: int, statements: list[str]) -> None:
    target.executescript(
        f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA user_version = {version}"
    )
    try:
        for statement in statements:
            target.execute(statement)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        raise SchemaUnreadable from error


def _copy_table(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> bool:
    """Copy the rows that can be read, and return whether that was all of them."""
    described = target.execute("SELECT name, pk FROM pragma_table_info(?)", [table]).fetchall()
    columns = [quoted(name) for name, _ in described]
    # For a table, this pragma gives rows only if the table is WITHOUT ROWID.
    has_no_rowid = target.execute("SELECT 1 FROM pragma_index_info(?)", [table]).fetchall()
    key = [quoted(name) for name, place in sorted(described, key=lambda column: column[1]) if place]
    # With its table's name, a column that is missing is an error. Alone, SQLite would take it for a text.
    scan = _Scan(source, quoted(table), ", ".join(f"{quoted(table)}.{column}" for column in columns))
    rows = scan.from_both_ends(key) if has_no_rowid else scan.around_holes()
    if table == "sqlite_sequence":  # inserting into the other tables may have filled it
        for name, number in rows:
            target.execute("DELETE FROM sqlite_sequence WHERE name = ?", [name])
            target.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [name, number])
    else:
        target.executemany(f"INSERT OR IGNORE INTO {quoted(table)} VALUES ({', '.join('?' * len(columns))})", rows)
    return not drop_garbled(target, table) and scan.is_whole


class _Scan:
    """A reading of one table that goes on past damaged pages. It may yield a row twice."""

    def __init__(self, source: sqlite3.Connection, table: str, columns: str) -> None:
        self._source, self._table, self._columns = source, table, columns
        self.is_whole = True

    def from_both_ends(self, key: list[str]) -> Iterator[Row]:
        """Yield the rows before the first damage and after the last, for a table whose keys cannot be guessed."""
        for direction in ("ASC", "DESC"):
            order = ", ".join(f"{column} {direction}" for column in key)
            try:
                yield from self._source.execute(f"SELECT {self._columns} FROM {self._table} ORDER BY {order}")
                return
            except sqlite3.DatabaseError:
                self.is_whole = False

    def around_holes(self) -> Iterator[Row]:
        """Yield the rows in order. At damage, leap to a row that can be read, and walk back from there."""
        last = _LOWEST_ROWID
        while True:
            try:
                for rowid, *row in self._select("rowid > ? ORDER BY rowid", last):
                    last = max(last, rowid)
                    yield tuple(row)
                return
            except sqlite3.DatabaseError:
                self.is_whole = False
            landing = before = self._leap(0 if last == _LOWEST_ROWID else last)
            with suppress(sqlite3.DatabaseError):
                # One row at a time, since Python drops the row that it has if the next one cannot be read.
                while (found := self._one("rowid <= ? ORDER BY rowid DESC", before)) and last < found[0] <= before:
                    before = found[0] - 1
                    yield found[1:]
            if landing == _HIGHEST_ROWID:
                return
            last = landing

    def _leap(self, start: int) -> int:
        """Return the rowid of a row after `start` that can be read, or else the highest rowid."""
        step = 1
        while start + step < _HIGHEST_ROWID:
            with suppress(sqlite3.DatabaseError):
                found = self._one("rowid >= ? ORDER BY rowid", start + step)
                return max(found[0], start + step) if found else _HIGHEST_ROWID
            step *= 2
        return _HIGHEST_ROWID

    def _one(self, which: str, rowid: int) -> Row | None:
        found: Row | None = self._select(f"{which} LIMIT 1", rowid).fetchone()
        return found

    def _select(self, which: str, rowid: int) -> sqlite3.Cursor:
        return self._source.execute(f"SELECT rowid, {self._columns} FROM {self._table} WHERE {which}", [rowid])

"""This module finds rows that SQLite reads without complaint, and that the store cannot have written.

SQLite keeps no checksums, so a page that was cut short or written to the wrong place can yield such rows.
"""

import sqlite3

import msgspec

from tracepolicy.store.inspection import tables_in

_JSON_COLUMNS = {
    "findings": "body",
    "decisions": "body",
    "trigger_hits": "body",
    "trigger_pages": "firing",
    "silences": "matchers",
    "approvals": "body",
}
_OTHER_SIGNS = {
    "files": "coalesce(name, '') NOT GLOB '*.parquet' OR name GLOB '*/*'",
    "limit_groups": "instr(CAST(rows AS BLOB), x'00')",
    "policies": "NOT is_json(CAST(coalesce(files, '{}') AS BLOB)) OR instr(CAST(text AS BLOB), x'00')",
}
_WRONG_TYPES = {"INTEGER": "('text', 'blob')", "TEXT": "('integer', 'real', 'blob')"}


def quoted(name: str) -> str:
    """Return a table's or a column's name as SQL. In a damaged database it may be any text."""
    return '"' + name.replace('"', '""') + '"'


def _is_json(content: bytes | None) -> bool:
    try:
        return msgspec.json.decode(content or b"") is not None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def _is_garbled(database: sqlite3.Connection, table: str) -> str:
    """Return a condition that holds for a table's garbled rows."""
    database.create_function("is_json", 1, _is_json)  # SQLite's own test takes invalid UTF-8
    columns = database.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
    signs = [f"typeof({quoted(name)}) IN {_WRONG_TYPES[kind]}" for name, kind in columns if kind in _WRONG_TYPES]
    if column := _JSON_COLUMNS.get(table):
        signs.append(f"NOT is_json(CAST({column} AS BLOB))")
    return " OR ".join([*signs, _OTHER_SIGNS.get(table, "false")])


def first_garbled_table(database: sqlite3.Connection) -> str | None:
    """Return the name of a table that has a garbled row, or a text that is not UTF-8."""
    for table in sorted(tables_in(database)):
        try:
            if any(
                row[0] for row in database.execute(f"SELECT {_is_garbled(database, table)}, * FROM {quoted(table)}")
            ):
                return table
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
                raise
            return table
    return None


def drop_garbled(database: sqlite3.Connection, table: str) -> int:
    """Delete a table's garbled rows, and return how many there were."""
    return database.execute(f"DELETE FROM {quoted(table)} WHERE {_is_garbled(database, table)}").rowcount

"""This module holds the SQLite helpers that the store's modules share. It knows no table."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# `x IN {EACH}` tests against a list of any length, which is bound as one value with `listed`. SQLite's JSON would end a
# text at a NUL, so a NUL travels as U+FFFF and 0, and U+FFFF itself as U+FFFF and 1.
EACH = """(
    SELECT iif(type = 'text', replace(replace(value, char(65535, 48), char(0)), char(65535, 49), char(65535)), value)
    FROM json_each(?))"""
_ESCAPES = {0: "\uffff0", 0xFFFF: "\uffff1"}
FOREVER = 2**62  # no stored time is later, and a duration can still be added to it


def each_of(parameter: str) -> str:
    """Return `EACH` for a query whose parameters have names."""
    return EACH.replace("?", f":{parameter}")


def listed(values: Iterable[object]) -> str:
    """Return the value to bind for `EACH`."""
    items = list(values)
    text = json.dumps(items)
    if "\\u0000" not in text and "\\uffff" not in text:
        return text
    return json.dumps([each.translate(_ESCAPES) if isinstance(each, str) else each for each in items])


def select_where(
    database: sqlite3.Connection,
    query: str,
    tests: Mapping[str, object],
    among: Mapping[str, Collection[str]],
    order: str,
    limit: int | None,
) -> list[Any]:
    """Run a query with optional filters, and return its rows.

    `tests` maps a condition to its one value, and `among` maps a column to the values that it may have. A value of
    None, or an empty collection, filters nothing.
    """
    chosen = {test: value for test, value in tests.items() if value is not None}
    chosen |= {f"{column} IN {EACH}": listed(values) for column, values in among.items() if values}
    narrowed = f"{query} WHERE {' AND '.join(chosen) or 'true'} ORDER BY {order} LIMIT ?"
    return database.execute(narrowed, [*chosen.values(), -1 if limit is None else limit]).fetchall()


def user_version(database: sqlite3.Connection) -> int:
    """Return the number in a database's header, which for a store is its format."""
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def run_script(database: sqlite3.Connection, script: str) -> None:
    """Run several statements inside the caller's transaction, which `executescript` would commit first."""
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):  # a semicolon in a comment or a text ends nothing
            database.execute(statement)
            statement = ""
    database.execute(statement)


@contextmanager
def savepoint(database: sqlite3.Connection) -> Iterator[None]:
    """Undo what the block wrote if it raises, and keep the rest of the transaction."""
    database.execute("SAVEPOINT block")
    try:
        yield
    except BaseException:
        if database.in_transaction:  # after some errors, such as a full disk, SQLite has rolled all of it back
            database.execute("ROLLBACK TO block")
        raise
    finally:
        if database.in_transaction:
            database.execute("RELEASE block")

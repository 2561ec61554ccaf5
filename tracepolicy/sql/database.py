"""A sealed, in-memory DuckDB that holds one table of events while it is being judged."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import polars as pl

from tracepolicy.policy.expressions.patterns import SEALED
from tracepolicy.policy.expressions.values import MACROS
from tracepolicy.scan.shell import commands
from tracepolicy.sql.query import Query

_SETUP = threading.Lock()


def connect(**settings: str | int) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=SEALED | settings)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false")
    return database


@cache
def _shared() -> duckdb.DuckDBPyConnection:
    database = connect(preserve_insertion_order=False)
    database.execute(MACROS)
    return database


@cache
def _add_commands() -> None:
    """Only on first use, since adding a Python function takes longer than a small audit."""
    text: Any = duckdb.sqltypes.VARCHAR
    special: Any = "special"  # lets the function return NULL
    _shared().create_function("commands", _commands, [text], duckdb.list_type(text), null_handling=special)


def _commands(line: str | None) -> list[str] | None:
    return None if line is None else commands(line)


class _Stream:
    """Shows DuckDB only the Arrow stream, so that it does not plan its scan through pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def load(connection: duckdb.DuckDBPyConnection, name: str, frame: pl.DataFrame, *, temporary: bool = True) -> None:
    connection.register("incoming", _Stream(frame))
    try:
        connection.execute(f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {name} AS FROM incoming")
    finally:
        connection.unregister("incoming")


def fetch(connection: duckdb.DuckDBPyConnection, sql: str, values: dict[str, object] | None = None) -> pl.DataFrame:
    return pl.DataFrame(connection.sql(sql, params=values or None).to_arrow_table())


class Workspace:
    """Tables that no other thread sees."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def load(self, name: str, frame: pl.DataFrame) -> None:
        load(self._connection, name, frame)

    def run(self, query: Query, final: str) -> pl.DataFrame:
        sql, values = query.render(final)
        if '"commands"(' in sql:
            with _SETUP:
                _add_commands()
        return fetch(self._connection, sql, values)


@contextmanager
def workspace(events: pl.DataFrame) -> Iterator[Workspace]:
    with _SETUP:
        connection = _shared().cursor()
    with connection:
        space = Workspace(connection)
        space.load("events", events)
        yield space

"""A workspace holds one table of events in an in-memory DuckDB, cut off from files and network, while it is judged."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import duckdb
import polars as pl

from tracepolicy.policy.expressions.macros import MACROS
from tracepolicy.policy.expressions.python_functions import PYTHON_FUNCTIONS, PythonFunction
from tracepolicy.policy.expressions.scratch import SEALED
from tracepolicy.sql.query import Query
from tracepolicy.support import cutoffs

_ROWS_THAT_LEAK = 1000
_MOST_LEAKED = 20_000  # about 15 MB
_SETUP = threading.Lock()
_TYPES: dict[str, Any] = {"text": "VARCHAR", "texts": "VARCHAR[]", "bool": "BOOLEAN"}


def connect(**settings: str | int) -> duckdb.DuckDBPyConnection:
    """Open a database that reaches no file and no network, and whose time zone is UTC."""
    database = duckdb.connect(config=SEALED | settings)
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false")
    return database


class Database:
    """A database that is reused for many tables of events.

    It is replaced now and then, because until it is closed DuckDB keeps some kilobytes for each window query that it
    has run on more than a few rows.
    """

    def __init__(self, **settings: str | int) -> None:
        self.connection = connect(preserve_insertion_order=False, **settings)
        self.connection.execute(MACROS)
        self._functions: set[str] = set()
        self._leaked = 0

    def note_query(self, rows: int) -> None:
        """Add one query on this many rows to the estimate of the memory that DuckDB keeps."""
        self._leaked += 10 if rows > _ROWS_THAT_LEAK else 1

    @property
    def needs_replacing(self) -> bool:
        return self._leaked >= _MOST_LEAKED

    def missing_functions(self, sql: str) -> list[str]:
        """Return the names of the Python functions that the SQL calls, and that are not yet defined here."""
        return [name for name in PYTHON_FUNCTIONS if name not in self._functions and f'"{name}"(' in sql]

    def add_functions(self, names: list[str]) -> None:
        """Define Python functions in SQL. This waits for first use, as it takes longer than a small audit."""
        special: Any = "special"  # lets a function return NULL
        for name in names:
            function = PYTHON_FUNCTIONS[name]
            *parameters, result = (_TYPES[each] for each in function.signature.split() if each != ">")
            with _SETUP:
                if name not in self._functions:
                    self.connection.create_function(
                        name, _for_rows(function), parameters, result, null_handling=special
                    )
                    self._functions.add(name)


_shared = cache(Database)


def _for_rows(function: PythonFunction) -> Callable[..., object]:
    def run(*values: object) -> object:
        return function.run(*values) if function.takes_unknown or None not in values else None

    # DuckDB counts the parameters of what it is given.
    count = function.signature.split().index(">")
    parameters = [Parameter(f"value{place}", Parameter.POSITIONAL_ONLY) for place in range(count)]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run


class ArrowStream:
    """A frame that shows DuckDB only its Arrow stream, so that DuckDB does not plan the scan through pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def load(connection: duckdb.DuckDBPyConnection, name: str, frame: pl.DataFrame, *, temporary: bool = True) -> None:
    """Copy a frame into a table, replacing any table of that name."""
    connection.register("incoming", ArrowStream(frame))
    try:
        connection.execute(f"CREATE OR REPLACE {'TEMP' if temporary else ''} TABLE {name} AS FROM incoming")
    finally:
        connection.unregister("incoming")


def fetch(connection: duckdb.DuckDBPyConnection, sql: str, values: dict[str, object] | None = None) -> pl.DataFrame:
    return pl.DataFrame(connection.sql(sql, params=values or None).to_arrow_table())


class Workspace:
    """A connection that runs queries on one table of `events`, and on further tables that no other thread sees."""

    def __init__(self, database: Database, connection: duckdb.DuckDBPyConnection, events: pl.DataFrame) -> None:
        self._database, self._connection, self._events = database, connection, events
        self._is_copied = False
        self.relevant: pl.Expr | None = None  # if set, the next queries depend only on the events that meet it

    def load(self, name: str, frame: pl.DataFrame) -> None:
        """Make a frame readable as a table of this name."""
        load(self._connection, name, frame)

    def run(self, query: Query, final: str) -> pl.DataFrame:
        """Run the query's steps followed by `final`, and return the rows."""
        sql, values = query.render(final)
        self._database.note_query(len(self._events))
        self._database.add_functions(self._database.missing_functions(sql))
        if "events" in (words := set(re.findall(r"\w+", sql))):
            self._show_events(words)
        return fetch(self._connection, sql, values)

    def _show_events(self, words: set[str]) -> None:
        """Make `events` readable. A large table is not copied, and has only the columns that the query names.

        It is registered as an Arrow table, since a stream has no length and its joins would be planned without sizes.
        """
        if len(self._events) > cutoffs.ROWS_TO_COPY:
            named = self._events.select(name for name in self._events.columns if name in words or name == "seq")
            if self.relevant is not None:
                named = named.filter(self._events.select(self.relevant).to_series())
            self._connection.register("events", named.to_arrow(compat_level=pl.CompatLevel.newest()))
        elif not self._is_copied:
            self.load("events", self._events)
            self._is_copied = True


@contextmanager
def workspace(events: pl.DataFrame) -> Iterator[Workspace]:
    """Open a workspace on the process's shared database."""
    with _SETUP:
        if _shared().needs_replacing:
            _shared.cache_clear()  # it closes when its last workspace has ended
        database = _shared()
        connection = database.connection.cursor()
    with connection:
        yield Workspace(database, connection, events)

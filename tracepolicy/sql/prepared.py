"""A prepared workspace keeps each query's plan, for callers that judge small tables again and again.

On a few hundred rows, nearly all of a query's time goes on parsing, binding and optimising it. DuckDB reuses a
prepared plan only while the optimiser is off and no table was redefined. So these tables stay, and their rows live in
a transaction that is rolled back.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from queue import Empty, LifoQueue

import duckdb
import polars as pl

from tracepolicy.sql.database import ArrowStream, Database, Workspace, fetch, workspace
from tracepolicy.sql.query import Query
from tracepolicy.support import cutoffs

_MOST_PLANS = 500


class _PreparedDatabase(Database):
    """A database that remembers its tables' schemas and its prepared statements."""

    def __init__(self) -> None:
        super().__init__(threads=1)
        self.connection.execute("SET enable_optimizer = false")
        self.schemas: dict[str, pl.Schema] = {}
        self.plans: dict[str, str] = {}  # from a query's SQL to the name of its prepared statement
        self.empty_results: dict[str, pl.DataFrame] = {}  # for each such name, a frame with its columns


# Idle databases are kept by the events' columns, since a table of another shape would throw every plan away.
_IDLE: defaultdict[frozenset[str], LifoQueue[_PreparedDatabase]] = defaultdict(LifoQueue)


class _PreparedWorkspace(Workspace):
    """A workspace that defines and fills a table only when a query names it, and reuses plans."""

    _database: _PreparedDatabase

    def __init__(self, database: _PreparedDatabase, events: pl.DataFrame) -> None:
        super().__init__(database, database.connection, events)
        self._wanted: dict[str, pl.DataFrame] = {}
        self._held: dict[str, pl.DataFrame] | None = None  # in the open transaction, if there is one

    def load(self, name: str, frame: pl.DataFrame) -> None:
        self._wanted[name] = frame

    def run(self, query: Query, final: str) -> pl.DataFrame:
        sql, values = query.render(final)
        words = _words(sql)
        self._database.note_query(len(self._events))
        if "events" in words:
            self._widen_events(words)
            sql = _narrowed(sql, tuple(self._wanted["events"].columns))
        try:
            self._define(words, self._database.missing_functions(sql))
            self._fill(words)
            plan = None if (text := _with_constants(sql, values)) is None else self._plan(text)
            with self._window_trees("OVER" in words and len(self._events) > cutoffs.ROWS_FOR_PLAIN_WINDOWS):
                return self._execute(plan) if plan else fetch(self._connection, sql, values)
        except duckdb.Error:
            self.empty()  # an error ends the transaction
            raise

    @contextmanager
    def _window_trees(self, are_wanted: bool) -> Iterator[None]:
        """Turn the optimiser on for a run, which makes DuckDB aggregate windows in trees. A prepared plan stays."""
        if not are_wanted:
            yield
            return
        self._connection.execute("SET enable_optimizer = true")
        try:
            yield
        except duckdb.Error:
            self.empty()  # nothing can be set in a transaction that has failed
            raise
        finally:
            self._connection.execute("SET enable_optimizer = false")

    def _execute(self, plan: str) -> pl.DataFrame:
        """Run a prepared statement. Most results are empty, and a few rows come sooner as tuples than through Arrow."""
        nothing = self._database.empty_results.get(plan)
        if nothing is None or len(self._events) > cutoffs.ROWS_TO_FETCH_AS_TUPLES:
            result = fetch(self._connection, f"EXECUTE {plan}")
            self._database.empty_results[plan] = result.clear() if nothing is None else nothing
            return result
        rows = self._connection.execute(f"EXECUTE {plan}").fetchall()
        return pl.DataFrame(rows, nothing.schema, orient="row") if rows else nothing.clone()

    def empty(self) -> None:
        """Remove every table's rows, by rolling back the transaction that holds them."""
        if self._held is not None:
            self._held = None
            self._connection.rollback()

    def _widen_events(self, words: frozenset[str]) -> None:
        """Give `events` the columns that any query has named so far, and no more, since each takes time to fill."""
        known = self._database.schemas.get("events", ())
        names = [name for name in self._events.columns if name in words or name in known or name == "seq"]
        if "events" not in self._wanted or self._wanted["events"].columns != names:
            self._wanted["events"] = self._events[names]

    def _define(self, words: frozenset[str], functions: list[str]) -> None:
        """Create the functions, and the tables that are new or have another schema. That makes every plan stale."""
        database = self._database
        fresh = [name for name in self._wanted.keys() & words if (self._held or {}).get(name) is not self._wanted[name]]
        changed = [name for name in fresh if database.schemas.get(name) != self._wanted[name].schema]
        if not changed and not functions and len(database.plans) < _MOST_PLANS:
            return
        self.empty()
        database.empty_results.clear()
        while database.plans:
            self._connection.execute(f"DEALLOCATE {database.plans.popitem()[1]}")
        for name in changed:
            self._with_rows(f"CREATE OR REPLACE TABLE {name} AS FROM incoming", self._wanted[name].clear())
            database.schemas[name] = self._wanted[name].schema
        database.add_functions(functions)

    def _fill(self, words: frozenset[str]) -> None:
        if self._held is None:
            self._connection.begin()
            self._held = {}
        for name in self._wanted.keys() & words:
            frame, held = self._wanted[name], self._held.get(name)
            if held is not None and held is not frame and len(held):
                self._connection.execute(f"DELETE FROM {name}")
            if held is not frame and len(frame):
                self._with_rows(f"INSERT INTO {name} FROM incoming", frame)
            self._held[name] = frame

    def _with_rows(self, statement: str, frame: pl.DataFrame) -> None:
        self._connection.register("incoming", ArrowStream(frame))
        self._connection.execute(statement)
        self._connection.unregister("incoming")

    def _plan(self, sql: str) -> str:
        plans = self._database.plans
        if sql not in plans:
            self._connection.execute(f"PREPARE plan{len(plans)} AS {sql}")
            plans[sql] = f"plan{len(plans)}"
        return plans[sql]


@lru_cache(maxsize=_MOST_PLANS)
def _words(sql: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", sql))


@lru_cache(maxsize=_MOST_PLANS)
def _narrowed(sql: str, columns: tuple[str, ...]) -> str:
    """Make the query read only the columns that it names.

    Without the optimiser, `*` would carry every column through every step.
    """
    named = ", ".join(f'"{name}"' for name in columns if name in _words(sql) or name == "seq")
    return re.sub(r"\b(FROM|JOIN) events\b", rf"\1 (SELECT {named} FROM events)", sql)


def _with_constants(sql: str, values: dict[str, object]) -> str | None:
    """Return the query with its parameters written as constants, since EXECUTE takes none.

    It is None if a value is not of the few kinds that are simple to spell exactly.
    """
    constants = {name: _constant(value) for name, value in values.items()}
    if None in constants.values():
        return None
    return re.sub(r"\$(p\d+)", lambda found: str(constants[found[1]]), sql)


def _constant(value: object) -> str | None:
    if type(value) is str:
        return "'" + value.replace("'", "''") + "'" if value.isascii() and value.isprintable() else None
    if type(value) is list:
        items = list(map(_constant, value))
        return None if None in items else f"([{', '.join(map(str, items))}])"
    return f"({value})" if type(value) is int else None


@contextmanager
def prepared_workspace(events: pl.DataFrame) -> Iterator[Workspace]:
    """Open a workspace on an idle prepared database, or a plain workspace if the table is large."""
    if len(events) > cutoffs.ROWS_FOR_PREPARED_PLANS:
        with workspace(events) as usual:
            yield usual
        return
    idle = _IDLE[frozenset(events.columns)]
    try:
        database = idle.get_nowait()
    except Empty:
        database = _PreparedDatabase()
    space = _PreparedWorkspace(database, events)
    yield space
    space.empty()
    if not database.needs_replacing:
        idle.put(database)  # not after an exception, which may have left it in any state

"""This module runs queries on small tables, and keeps their plans.

On a few thousand rows, most of a query's time goes on parsing, binding and optimising it. DuckDB reuses a prepared plan
only while the optimiser is off, the plan has no parameters, and no table has been defined since. So values are
spelled as constants, and each table is a stream that stays registered while the frame behind it changes.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count

import duckdb
import polars as pl

from tracepolicy.policy.expressions.scratch import scratch_database
from tracepolicy.sql.connections import ArrowStream, Database, fetch
from tracepolicy.sql.query import RenderedQuery
from tracepolicy.support import cutoffs

_MOST_SQL = 100_000  # characters in all the plans of a connection, each of which takes about 450 bytes
_LEAST_SQL = 300  # what the shortest plan counts for
_NO_FRAME = pl.DataFrame({"nothing": [0]})

_Table = tuple[str, tuple[str, ...], tuple[pl.DataType, ...]]  # a name, with the names and the types of its columns
_Key = tuple[str, tuple[_Table, ...]]


@dataclass
class _Plan:
    name: str
    size: int
    empty_result: pl.DataFrame | None = None  # a frame with the columns of its result, once it has run


class _PreparedConnection:
    """A connection that one thread uses at a time, and that keeps the plans which it used last."""

    def __init__(self, database: Database) -> None:
        self._database, self.connection = database, database.cursor()
        self._plans: OrderedDict[_Key, _Plan] = OrderedDict()
        self._streams: dict[str, ArrowStream] = {}
        self._size, self._numbers = 0, count()
        self._register(["events", "given", "subjects"])

    def run(self, statement: RenderedQuery, tables: Mapping[str, pl.DataFrame], will_recur: bool) -> pl.DataFrame:
        rows = max(map(len, tables.values()), default=0)
        key = (statement.key, tuple((name, tuple(each.columns), tuple(each.dtypes)) for name, each in tables.items()))
        self._register([name for name in tables if name not in self._streams])
        try:
            for name, frame in tables.items():
                self._streams[name].frame = frame
            if (plan := self._plans.get(key)) is None:
                plan = self._plans[key] = self._prepared(statement)
            self._plans.move_to_end(key)
            return self._execute(plan, rows)
        finally:
            for name in tables:
                self._streams[name].frame = _NO_FRAME
            if not will_recur and key in self._plans:
                self._drop(key)

    def _register(self, names: list[str]) -> None:
        for name in names:
            self._make_room(0)  # a new name makes every plan stale
            self._streams[name] = ArrowStream(_NO_FRAME)
            self.connection.register(name, self._streams[name])

    def _prepared(self, statement: RenderedQuery) -> _Plan:
        self._database.define_functions(statement.sql)
        plan = _Plan(f"plan{next(self._numbers)}", max(len(statement.sql) + len(statement.key) // 50, _LEAST_SQL))
        self._make_room(_MOST_SQL - plan.size)
        self.connection.execute(f"PREPARE {plan.name} AS {_with_constants(statement.sql, statement.values)}")
        self._size += plan.size
        return plan

    def _make_room(self, size: int) -> None:
        while self._plans and self._size > size:
            self._drop(next(iter(self._plans)))

    def _drop(self, key: _Key) -> None:
        plan = self._plans.pop(key)
        self._size -= plan.size
        self.connection.execute(f"DEALLOCATE {plan.name}")

    def _execute(self, plan: _Plan, rows: int) -> pl.DataFrame:
        """Run a plan. A few rows come sooner as tuples than through Arrow."""
        if plan.empty_result is None or rows > cutoffs.ROWS_TO_FETCH_AS_TUPLES:
            result = fetch(self.connection, f"EXECUTE {plan.name}")
            if plan.empty_result is None:
                plan.empty_result = pl.DataFrame(schema=result.schema)
            return result
        found = self.connection.execute(f"EXECUTE {plan.name}").fetchall()
        if not found:
            return plan.empty_result.clone()
        columns = zip(plan.empty_result.get_columns(), zip(*found, strict=True), strict=True)
        return pl.DataFrame([pl.Series(like.name, list(values), like.dtype) for like, values in columns])


_IDLE: list[_PreparedConnection] = []
_OPENING = threading.Lock()


@cache
def _database() -> Database:
    return Database(scratch_database())


def run_prepared(statement: RenderedQuery, tables: Mapping[str, pl.DataFrame], *, will_recur: bool) -> pl.DataFrame:
    """Run a statement that `can_prepare` on these tables, through a connection that no other thread is using."""
    try:
        connection = _IDLE.pop()
    except IndexError:
        with _OPENING:
            connection = _PreparedConnection(_database())
    try:
        result = connection.run(statement, tables, will_recur)
    except (duckdb.FatalException, duckdb.InternalException):  # DuckDB then refuses all further use of the database
        with _OPENING:
            scratch_database.cache_clear()
            _database.cache_clear()
            _IDLE.clear()
        raise
    except duckdb.Error:
        _IDLE.append(connection)
        raise
    _IDLE.append(connection)
    return result


def can_prepare(statement: RenderedQuery) -> bool:
    """Return whether each of the statement's values is of the few kinds that are simple to spell exactly.

    It may have no window either, since only the optimiser keeps one from taking quadratic time.
    """
    return "OVER" not in statement.words and all(map(_has_spelling, statement.values.values()))


def _has_spelling(value: object) -> bool:
    return all(map(_has_spelling, value)) if type(value) is list else type(value) in (str, int)


def _with_constants(sql: str, values: Mapping[str, object]) -> str:
    constants = {name: _constant(value) for name, value in values.items()}
    return re.sub(r"\$(p\d+)", lambda found: constants[found[1]], sql)


def _constant(value: object) -> str:
    if isinstance(value, list):
        return f"([{', '.join(map(_constant, value))}])"
    if not isinstance(value, str):
        return f"({value})"
    if value.isascii() and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return f"decode(unhex('{value.encode(errors='surrogatepass').hex()}'))"

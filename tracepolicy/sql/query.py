"""A `Query` is built from named steps. Values from a policy travel as parameters, never as SQL text."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from textwrap import dedent, indent
from typing import Any, NamedTuple

import polars as pl

# This makes a table as its query runs, from the `Workspace` and the names of the columns that the query may read.
MakeTable = Callable[[Any, Collection[str]], pl.DataFrame]


class RenderedQuery(NamedTuple):
    """A finished query."""

    sql: str
    values: dict[str, object]
    words: frozenset[str]  # among them, the name of each table and column that it reads
    key: str  # the same for two statements only if they mean the same


class Query:
    """A SQL query under construction. Its steps become the common table expressions of one `WITH`."""

    def __init__(self) -> None:
        self.steps: dict[str, str] = {}
        self.tables: dict[str, MakeTable] = {}
        self._values: dict[str, tuple[str, object]] = {}

    def bind(self, value: object) -> str:
        """Add a parameter, and return the SQL that refers to it."""
        name, _ = self._values.setdefault(repr(value), (f"p{len(self._values)}", value))
        return f"${name}"

    def step(self, name: str, sql: str) -> str:
        """Add a step, and return the name by which later ones read it."""
        unique = self._unique(name)
        self.steps[unique] = _tidied(sql)
        return unique

    def table(self, name: str, make: MakeTable) -> str:
        """Add a table that is worked out apart from the query, and return the name by which steps read it."""
        unique = self._unique(name)
        self.tables[unique] = make
        return unique

    def _unique(self, name: str) -> str:
        is_taken = name in self.steps or name in self.tables
        return f"{name}_{len(self.steps) + len(self.tables)}" if is_taken else name

    def copy(self) -> "Query":
        """Return the query as it is now."""
        copied = Query()
        copied.steps, copied.tables, copied._values = dict(self.steps), dict(self.tables), dict(self._values)
        return copied

    def render(self, final: str) -> RenderedQuery:
        """Return `final` after the steps that it depends on, with the parameters that those use."""
        sql = _tidied(final).lstrip()
        words, steps = _words(sql), []
        for name, step in reversed(self.steps.items()):
            if name in words:
                words |= _words(step)
                steps.append(f"{name} AS (\n{step}\n)")
        if steps:
            sql = "WITH " + ",\n".join(reversed(steps)) + f"\n{sql}"
        used = {text: pair for text, pair in self._values.items() if f"${pair[0]}" in words}
        return RenderedQuery(sql, dict(used.values()), words, "\n".join([sql, *used]))


@lru_cache(maxsize=512)
def _tidied(sql: str) -> str:
    return indent(dedent(sql).strip(), "  ")


@lru_cache(maxsize=512)
def _words(sql: str) -> frozenset[str]:
    return frozenset(re.findall(r"\$?\w+", sql))


def all_of(conditions: list[str]) -> str:
    return " AND ".join(conditions) or "true"

"""The store owns its tables: no other package runs a statement on them."""

import ast
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support import ROOT
from tracepolicy.store import schema

with closing(sqlite3.connect(":memory:")) as _database:
    _database.executescript(schema.TABLES)
    _names = _database.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    TABLES = [name for (name,) in _names]
_STATEMENT = re.compile(rf"\b(?:FROM|JOIN|INTO|UPDATE|TABLE|EXISTS)\s+({'|'.join(TABLES)})\b")
_RUNS_SQL = ("execute", "executemany", "executescript")


def statements_in(source, *, may_run_sql):
    """The store's tables that the source's texts name in SQL, and its calls that run SQL if it may not."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found += _STATEMENT.findall(node.value)
        elif isinstance(node, ast.Attribute) and node.attr in _RUNS_SQL and not may_run_sql:
            found.append(node.attr)
    return found


def test_every_statement_on_a_table_of_the_store_is_in_the_store():
    found = {}
    for path in (ROOT / "tracepolicy").rglob("*.py"):
        folder, source = path.relative_to(ROOT / "tracepolicy").parts[0], path.read_text()
        # The layers below the store cannot reach it. Their SQL is DuckDB's, whose steps may have the same names.
        if folder not in ("store", "engine", "events", "sql", "policy"):
            found[path.relative_to(ROOT)] = statements_in(source, may_run_sql="duckdb" in source)
    assert len(found) > 100
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('query = f"SELECT {column} FROM traces WHERE dirty"', ["traces"]),
        ('database.execute(f"DELETE FROM {table}")', ["execute"]),
        ('"""Read spans from files."""', []),
    ],
)
def test_the_search_for_statements_finds_one(source, expected):
    assert statements_in(source, may_run_sql=False) == expected


def test_only_the_schema_and_the_migrations_make_tables():
    makers = [path.name for path in (ROOT / "tracepolicy/store").glob("*.py") if "CREATE " in path.read_text()]
    assert sorted(makers) == ["migrations.py", "schema.py"]

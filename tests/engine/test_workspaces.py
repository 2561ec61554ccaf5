"""A database is replaced now and then, since DuckDB's memory grows with the queries that it has run."""

import weakref

import polars as pl
import pytest

from tracepolicy.sql import database
from tracepolicy.sql.prepared import prepared_workspace
from tracepolicy.sql.query import Query


@pytest.mark.parametrize("opened", [database.workspace, prepared_workspace])
def test_a_database_is_replaced_but_not_while_it_is_in_use(opened, monkeypatch):
    events = pl.DataFrame({"seq": [1, 2], "line": ["ls; pwd", "id"]})

    def count(space):
        return space.run(Query(), 'SELECT sum(len("commands"(line)))::BIGINT FROM events').item()

    monkeypatch.setattr(database, "_MOST_LEAKED", 1)
    with opened(events) as first:
        assert count(first) == 3
        with opened(events) as second:
            assert count(second) == count(first) == 3
    replaced = weakref.ref(first._database)
    del first, second
    assert replaced() is None

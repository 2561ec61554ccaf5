"""This module says which span each finding is on, for a round that does not see all the spans of its episodes."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store.sql import EACH, listed

_TEXTS = ("id", "rule", "state", "verdict", "episode", "trace_key", "span_id", "reason")
_SCHEMA = pl.Schema({**dict.fromkeys(_TEXTS, pl.String()), "on_absence": pl.Int8()})


def standing(database: sqlite3.Connection, policy: str, traces: Collection[str], since: int) -> pl.DataFrame:
    """Return a policy's waiting and settled findings in these traces, on the events that started from a time on."""
    query = f"""
        SELECT id, rule, state, verdict, episode, trace_key,
               json_extract(body, '$.span_id'), json_extract(body, '$.reason'), json_extract(body, '$.on_absence')
        FROM findings WHERE trace_key IN {EACH} AND time_ns >= ? AND policy = ? AND state != 'withdrawn'"""
    rows = database.execute(query, [listed(traces), since, policy]).fetchall()
    return pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(pl.col("on_absence").eq_missing(1))


def known(database: sqlite3.Connection, ids: Collection[str]) -> list[str]:
    """Return those of these ids that are of a waiting or settled finding."""
    query = f"SELECT id FROM findings WHERE id IN {EACH} AND state != 'withdrawn'"
    return [row[0] for row in database.execute(query, [listed(ids)])]

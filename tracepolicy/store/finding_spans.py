"""This module says which span each finding is on, for a round that does not see all the spans of its traces."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store.sql import EACH, listed

_SCHEMA = {**dict.fromkeys(("id", "rule", "trace_key", "span_id", "reason"), pl.String()), "may_change": pl.Int8()}


def standing(database: sqlite3.Connection, traces: Collection[str], since: int) -> pl.DataFrame:
    """Return these traces' findings from a time on. `may_change` marks those that still wait for another span."""
    query = f"""
        SELECT id, rule, trace_key, json_extract(body, '$.span_id'), json_extract(body, '$.reason'),
               state = 'waiting' AND (verdict = 'unverifiable' OR json_extract(body, '$.on_absence'))
        FROM findings WHERE trace_key IN {EACH} AND time_ns >= ? AND state != 'withdrawn'"""
    rows = database.execute(query, [listed(traces), since]).fetchall()
    return pl.DataFrame(rows, _SCHEMA, orient="row").cast({"may_change": pl.Boolean})


def known(database: sqlite3.Connection, ids: Collection[str]) -> list[str]:
    """Return those of these ids that are of a waiting or settled finding."""
    query = f"SELECT id FROM findings WHERE id IN {EACH} AND state != 'withdrawn'"
    return [row[0] for row in database.execute(query, [listed(ids)])]

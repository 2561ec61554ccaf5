"""This module reads each service's part in the episodes of a period."""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.store.episodes import EPISODES
from tracepolicy.store.sql import select_where

_COLUMNS = {name: kind for name, kind in EPISODES.items() if name != "number"}


def read_parts(
    database: sqlite3.Connection, since: int | None, until: int | None, episodes: Collection[str]
) -> pl.DataFrame:
    """Return a row for each episode, service and environment, only of `episodes` if any are given."""
    query, tests = f"SELECT {', '.join(_COLUMNS)} FROM episode_services", {"end_ns >= ?": since, "start_ns < ?": until}
    rows = select_where(database, query, tests, {"episode": episodes}, "end_ns", None)
    return pl.DataFrame(rows, _COLUMNS, orient="row").with_columns(pl.col("service", "environment").replace("", None))

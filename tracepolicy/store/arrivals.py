"""This module files a new batch in the index of traces, which queues those traces to be judged."""

import sqlite3

import polars as pl

from tracepolicy.events.facts import read_field
from tracepolicy.events.records import Records
from tracepolicy.store import people
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.row_sizes import row_sizes
from tracepolicy.store.services import LONGEST_NAME

_REMOTE_PARENT = 0x200  # the bit in an OTLP span's `flags`


class Arrival:
    """What the index needs to know of a batch. It is worked out before the transaction, which has to be short."""

    def __init__(self, rows: pl.DataFrame) -> None:
        is_root = (pl.col("record") == "span") & (
            pl.col("parent_id").is_null() | (pl.col("flags") & _REMOTE_PARENT != 0)
        )
        self._traces = (
            rows.select("trace_key", is_root=is_root | pl.col("trace_id").is_null())
            .hstack([row_sizes(rows), services_of(rows)])
            .group_by("trace_key")
            .agg(pl.len(), pl.col("size").sum(), pl.col("is_root").any(), pl.col("service").last())
            .rows()
        )
        records = Records(rows)
        named = pl.DataFrame([read_field(records, "conversation"), records.rows["trace_key"]]).drop_nulls()
        self._hints = named.unique().rows()
        self._people = people.named_by_trace(records)

    def write(self, database: sqlite3.Connection, batch: int, now: int, *, is_history: bool) -> None:
        dirty = BACKLOG + batch if is_history else now
        database.executemany(
            """
            INSERT INTO traces (
                trace_key, count, memory, has_root, service, first_batch, last_batch, unjudged_batch, arrived, dirty,
                people)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?6, ?7, ?8, ?9)
            ON CONFLICT DO UPDATE SET count = count + ?2, memory = memory + ?3, has_root = has_root OR ?4, service = ?5,
                                      last_batch = ?6, unjudged_batch = coalesce(unjudged_batch, ?6), arrived = ?7,
                                      dirty = min(coalesce(dirty, ?8), ?8), people = people | ?9
            """,
            [(*trace, batch, now, dirty, self._people[trace[0]]) for trace in self._traces],
        )
        database.executemany("INSERT OR IGNORE INTO hints VALUES (?, ?)", self._hints)


def services_of(rows: pl.DataFrame) -> pl.Series:
    """Return the service that sent each row, as the index names it. That is empty if its resource names none."""
    resources = rows["resource"].fill_null("")
    distinct = resources.unique()
    names = distinct.str.json_path_match("$['service.name']").fill_null("").str.head(LONGEST_NAME)
    return resources.replace_strict(distinct, names, return_dtype=pl.String).alias("service")

"""This module files a new batch in the index of traces, which queues those traces to be judged."""

import sqlite3
from collections.abc import Sequence

import polars as pl

from tracepolicy.events.facts import read_fields, service_of
from tracepolicy.events.records import Records
from tracepolicy.model.span_records import IS_REMOTE
from tracepolicy.sql.frames import distinct, side_by_side
from tracepolicy.store import people
from tracepolicy.store.judging_queue import BACKLOG
from tracepolicy.store.row_sizes import row_sizes
from tracepolicy.store.services import LONGEST_NAME

_READ = ("trace_key", "trace_id", "record", "parent_id", "flags", "resource")
_IS_ROOT = pl.col("trace_id").is_null() | (
    (pl.col("record") == "span") & (pl.col("parent_id").is_null() | (pl.col("flags") & IS_REMOTE != 0))
)
_OF_A_TRACE = (pl.len(), pl.col("size").sum(), _IS_ROOT.any(), pl.col("resource").last())


class Arrival:
    """What the index needs to know of a batch. It is worked out before the transaction, which has to be short."""

    def __init__(self, rows: pl.DataFrame) -> None:
        traces = side_by_side([*(rows[name] for name in _READ), row_sizes(rows)]).group_by("trace_key").agg(_OF_A_TRACE)
        self._traces = [(*others, _service(resource)) for *others, resource in traces.rows()]
        records = Records(rows)
        keys, read = records.rows["trace_key"].to_list(), read_fields(records, ("conversation", *people.ROLES))
        self._hints = _named(read["conversation"], keys)
        self._people = people.filters_of({role: _named(read[role], keys) for role in people.ROLES})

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


def _named(names: pl.Series, traces: Sequence[str]) -> set[tuple[str, str]]:
    """Return the distinct pairs of a name and the key of a trace that has it."""
    return (
        {pair for pair in zip(names.to_list(), traces, strict=True) if pair[0] is not None} if names.count() else set()
    )


def services_of(rows: pl.DataFrame) -> set[str]:
    """Return the services that sent the rows, as the index names them."""
    return set(map(_service, distinct(rows["resource"])))


def _service(resource: str | None) -> str:
    """Return the index's name for a resource's service, which is empty if the resource names none."""
    return (service_of(resource or "{}") or "")[:LONGEST_NAME]

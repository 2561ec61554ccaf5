"""This module chooses the rows of an import that a store is to get: those that it lacks, and has not deleted."""

import sqlite3
from pathlib import Path

import polars as pl

from tracepolicy.events.facts import read_field
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import forgotten, index, log_lines
from tracepolicy.store.clock import read_timeline
from tracepolicy.store.erasure.owners import FORGOTTEN, in_their_order, label_spans, labels_of_spans
from tracepolicy.store.segments import PLAIN_LINES, with_trace_keys
from tracepolicy.store.sql import FOREVER


def unseen(database: sqlite3.Connection, folder: Path, rows: pl.DataFrame) -> pl.DataFrame:
    """Return those rows of a span table of which the store has no exact copy, each once."""
    rows, content = with_trace_keys(rows), pl.struct(SCHEMA.names()).struct.json_encode()
    keys = set(log_lines.GroupedLines(database, rows).rows["trace_key"])
    ranges = index.ranges_of(database, keys | ({PLAIN_LINES} if rows["trace_id"].has_nulls() else set()))
    rows = rows.with_columns(content=content).filter(pl.col("content").is_first_distinct())
    for held in index.stored_rows(database, folder, ranges, lost={}):  # what a damaged file held is missing
        rows = rows.filter(~pl.col("content").is_in(held.select(content).to_series().implode()))
    return rows.drop("trace_key", "content")


def without_forgotten(database: sqlite3.Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Return redacted rows without those that `forget` deleted, or would have deleted had the store held them."""
    if rows.is_empty() or not forgotten.has_any(database):
        return rows
    began = rows["span_start"].fill_null(rows["start"]).fill_null(0)

    def is_forgotten(kind: forgotten.Kind, names: pl.Series) -> pl.Series:
        until = names.replace_strict(forgotten.among(database, kind, names), default=None, return_dtype=pl.Int64)
        return (began <= until).fill_null(False)

    records = in_their_order(rows)
    users, conversations = read_field(records, "user"), read_field(records, "conversation")
    goes = is_forgotten("user", users) | is_forgotten("episode", conversations.fill_null(rows["trace_id"]))
    goes |= is_forgotten("trace", rows["trace_id"]) | is_forgotten("record", rows.select(forgotten.RECORD_KEY)[:, 0])
    gone_users = forgotten.among(database, "user", users.filter(goes))
    gone_episodes = forgotten.among(database, "episode", conversations.filter(goes))
    if gone_users or gone_episodes:
        # Often only one span of a trace names its user and its conversation, and the others inherit them.
        labels = labels_of_spans(rows, label_spans([rows], gone_users, gone_episodes))
        inherits = ((labels["user"] == FORGOTTEN) | (labels["conversation"] == FORGOTTEN)).fill_null(False)
        in_old_trace = rows["trace_id"].is_in(rows["trace_id"].filter(goes).drop_nulls().implode()).fill_null(False)
        goes |= inherits & in_old_trace
    return rows.filter(~goes)


def expired_until(database: sqlite3.Connection) -> int:
    """Return the time, by the wall clock, up to which retention has dropped all that arrived. It is 0 if none went."""
    if not (last := index.last_batch(database)):
        return 0
    if not (places := index.places(database, 1, last)):
        return FOREVER
    return 0 if places[0].first_batch == 1 else read_timeline(database).to_wall(places[0].first_arrived)

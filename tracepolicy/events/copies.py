"""This module keeps one copy of each record that a span table holds several times."""

import polars as pl

from tracepolicy.model.outcomes import RECORDED_SCOPE
from tracepolicy.spans.log_identity import log_identity, log_sketch

_IDS = ("trace_id", "span_id")
_IDENTITY = (*_IDS, "record", "start", "span_start", "position")


def each_once(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the span table without the records that others repeat or replace."""
    return _without_repeats(_without_replaced(rows))


def _without_replaced(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop each span that a sidecar recorded for a client who has since sent its own, whatever its times."""
    if not (rows["instrumentation"] == RECORDED_SCOPE).any():
        return rows
    is_recorded = pl.col("instrumentation").eq_missing(RECORDED_SCOPE)
    is_sent = ((pl.col("record") == "span") & ~is_recorded).any().over(_IDS)
    return rows.filter(~(is_sent & is_recorded))


def _without_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop repeated deliveries. Of two copies that differ, the later and fuller stays, whichever arrived first."""
    if rows["start"].n_unique() == len(rows) or rows[(*_IDS, "start", "position")].hash_rows().n_unique() == len(rows):
        return rows
    content = pl.struct("name", "body", "attributes", "status_message", "parent_id").struct.json_encode()
    copies = rows.select(pl.struct(_IDENTITY).is_duplicated()).to_series()
    kept = (
        rows.filter(copies)
        .with_columns(content=content)
        # Log records have no id of their own, so only equal ones are copies.
        .with_columns(log=pl.when(pl.col("record") == "log").then("content"))
        .sort("end", "status", pl.col("content").str.len_bytes(), "content")
        .unique([*_IDENTITY, "log"], keep="last", maintain_order=True)
    )
    return pl.concat([rows.filter(~copies), _without_respelled(kept).select(rows.columns)])


def _without_respelled(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the last of the log records that differ only as a trace store spells them."""
    logs = rows.with_row_index().filter(record="log")
    if logs.is_empty():
        return rows
    # Thousands of lines may share one time, and only a few need to be parsed.
    same = (*_IDENTITY, "name", "sketch")
    alike = logs.lazy().with_columns(sketch=log_sketch().hash()).filter(pl.struct(same).is_duplicated()).collect()
    said = pl.Series("said", list(map(log_identity, alike["body"], alike["attributes"].to_list())), pl.String)
    earlier = alike.with_columns(said).filter(~pl.struct(*same, "said").is_last_distinct())["index"]
    return rows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(earlier.implode()))

"""This module keeps one copy of each record that a span table holds several times."""

import polars as pl

from tracepolicy.model.outcomes import RECORDED_SCOPE
from tracepolicy.spans.log_identity import log_identity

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
    # Many lines may share one time. No store changes a body of plain words, so most need no closer look.
    words = pl.when(pl.col("body").str.contains(r"^[^\[{0-9-]")).then("body")
    alike = pl.struct(*_IDENTITY, "name", words)
    at = rows.select(alike.is_duplicated() & (pl.col("record") == "log")).to_series().arg_true()
    if at.is_empty():
        return rows
    said = [log_identity(*each) for each in rows[at].select("body", "attributes").iter_rows()]
    logs = pl.repeat(None, len(rows), dtype=pl.String, eager=True).scatter(at, said).alias("said")
    return rows.filter(pl.struct(*_IDENTITY, "name", words, logs).is_last_distinct())

"""This module estimates the memory that each row of a span table takes, which is what bounds a round."""

import numpy as np
import polars as pl

_TEXTS = ("name", "status_message", "trace_state", "instrumentation", "resource", "body")
SMALLEST_ROW = 380  # the ids, the numbers, and the 16 bytes that lead to each text
_ENTRY = 32


def row_sizes(rows: pl.DataFrame) -> pl.Series:
    """Return about how many bytes each row takes."""
    entries = rows["attributes"].explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    each = entries.select(pl.sum_horizontal(pl.col("key", "value").str.len_bytes()) + _ENTRY).to_series()
    totals = np.concatenate([[0], each.to_numpy().cumsum(dtype=np.int64)])
    ends = rows["attributes"].list.len().fill_null(0).to_numpy().cumsum(dtype=np.int64)
    texts = rows.select(pl.sum_horizontal(pl.col(_TEXTS).str.len_bytes()).cast(pl.Int64)).to_series()
    return (texts + pl.Series(np.diff(totals[ends], prepend=0)) + SMALLEST_ROW).alias("size")

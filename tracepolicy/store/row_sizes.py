"""This module estimates the memory that each row of a span table takes, which is what bounds a round."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tracepolicy.spans.table import attribute_entries

_TEXTS = ("name", "status_message", "trace_state", "instrumentation", "resource", "body")
SMALLEST_ROW = 380  # the ids, the numbers, and the 16 bytes that lead to each text
_ENTRY = 32
_ENTRY_SIZES = pl.sum_horizontal(pl.col("key", "value").str.len_bytes())
_OF_ROWS = (pl.sum_horizontal(pl.col(_TEXTS).str.len_bytes()), pl.col("attributes").list.len().fill_null(0))


def row_sizes(rows: pl.DataFrame) -> pl.Series:
    """Return about how many bytes each row takes."""
    entries = attribute_entries(rows)
    each = entries.select(_ENTRY_SIZES).to_series().to_numpy().astype(np.int64) + _ENTRY
    texts, counts = (column.to_numpy().astype(np.int64) for column in rows.select(_OF_ROWS))
    totals = np.concatenate([[0], each.cumsum()])
    return pl.Series("size", texts + np.diff(totals[counts.cumsum()], prepend=0) + SMALLEST_ROW)


def slices(rows: pl.DataFrame, memory: int) -> Iterator[pl.DataFrame]:
    """Cut rows, in their order, into slices that each take about so many bytes."""
    sizes, start = row_sizes(rows), 0
    for length in ((sizes.cum_sum() - sizes) // memory).rle().struct["len"]:
        yield rows.slice(start, length)
        start += length

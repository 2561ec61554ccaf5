"""This module masks the large values of stored rows, so that an episode's earlier part fits in memory.

A file's masked rows are kept in its cache, since an endless episode has them read again in every round.
"""

import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import polars as pl

from tracepolicy.model.masks import MASK
from tracepolicy.store.layout import CACHE, SPANS
from tracepolicy.store.segments import UNREADABLE, of_traces, read_file

LARGE_VALUE = 2048  # bytes
IS_MASKED = "is_masked"
_COPY = "masked.parquet"


def masked(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with a mask for each large value, and with the column `IS_MASKED` to say which had one."""

    def is_large(text: pl.Expr) -> pl.Expr:
        return (text.str.len_bytes() > LARGE_VALUE).fill_null(False)

    def hidden(text: pl.Expr) -> pl.Expr:
        return pl.when(is_large(text)).then(pl.lit(MASK)).otherwise(text)

    value, texts = pl.field("value"), [pl.col("body"), pl.col("status_message")]
    entry = pl.element().struct.with_fields(value=hidden(value), is_json=pl.field("is_json") & ~is_large(value))
    has_large_attribute = pl.col("attributes").list.eval(is_large(pl.element().struct["value"])).list.any()
    return rows.with_columns(
        pl.col("attributes").list.eval(entry),
        *(hidden(text).name.keep() for text in texts),
        pl.any_horizontal(has_large_attribute, *map(is_large, texts)).fill_null(False).alias(IS_MASKED),
    )


def read_masked(folder: Path, name: str, traces: Collection[str]) -> pl.DataFrame:
    """Return these traces' masked rows from a file. Raises one of `UNREADABLE` if the file cannot be read."""
    copy = folder / CACHE / Path(name).stem / _COPY
    try:
        own = pl.scan_parquet(copy, glob=False, hive_partitioning=False).filter(of_traces(traces)).collect()
    except UNREADABLE:
        rows = masked(read_file(folder / SPANS / name))
        if rows[IS_MASKED].any():
            _keep(rows, copy)
        own = rows.filter(of_traces(traces))
    # Arrow's older layout has no views, so this copies the rows' texts, and lets go of masked ones and other traces'.
    return pl.DataFrame(own.to_arrow(compat_level=pl.CompatLevel.oldest()))


def _keep(rows: pl.DataFrame, copy: Path) -> None:
    """Write the copy, unless the disk is full or read-only: it only saves time."""
    draft = copy.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(*UNREADABLE):
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            rows.write_parquet(draft, compression_level=1, row_group_size=8192)
            draft.replace(copy)
        finally:
            draft.unlink(missing_ok=True)

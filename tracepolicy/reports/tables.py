"""This module writes a table of results as CSV or Parquet."""

import io
from collections.abc import Iterator

import polars as pl

from tracepolicy.engine.rendering import iso_time
from tracepolicy.model.text import printable
from tracepolicy.redaction.output import shown_table

_ROWS_AT_ONCE = 50_000
# A spreadsheet runs a cell that starts with one of these, even in quotes. Some trim spaces first, and some read the
# full-width forms too. Where the list separator is a semicolon, a cell also starts after each of those.
_FORMULA = r"(^|;)([\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_MAY_BE_UNPRINTABLE = r"[\p{Cc}\p{Cf}\p{Cn}\p{Zl}\p{Zp}]"


def csv(rows: pl.DataFrame) -> Iterator[str]:
    """Write one line for each row. A cell that a spreadsheet would run as a formula gets a `'` in front."""
    texts = shown_table(rows).with_columns(iso_time(pl.col(pl.Datetime).dt.epoch("ns")))
    for start in range(0, max(len(texts), 1), _ROWS_AT_ONCE):
        piece = texts.slice(start, _ROWS_AT_ONCE)
        piece = piece.with_columns(_inert(column) for column in piece if column.dtype == pl.String)
        piece.columns = _inert(pl.Series(piece.columns)).to_list()
        yield piece.write_csv(include_header=not start)


def _inert(texts: pl.Series) -> pl.Series:
    marks = texts.filter(texts.str.contains(_MAY_BE_UNPRINTABLE)).str.extract_all(_MAY_BE_UNPRINTABLE).explode()
    if len(marks := marks.drop_nulls().unique()):
        texts = texts.str.replace_many({mark: printable(mark) for mark in marks})
    return texts.str.replace_all(_FORMULA, "${1}'${2}")


def parquet(rows: pl.DataFrame, metadata: dict[str, str] | None = None) -> Iterator[bytes]:
    file = io.BytesIO()
    shown_table(rows).write_parquet(file, metadata=metadata)
    yield file.getvalue()

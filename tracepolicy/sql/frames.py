"""These functions do common things to Polars frames cheaply.

Most columns of a wide table are empty for any one framework, and these functions do not copy those. On the few rows of
a guard's decision, each Polars expression costs as much as twenty direct operations, so they use none.
"""

from collections.abc import Iterable, Mapping
from functools import cache, reduce
from itertools import pairwise
from operator import or_

import polars as pl

from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.support import cutoffs

_BYTES_IN_A_BATCH = 2_000_000
_SHORT_TEXT = 1000  # bytes; such texts often repeat, which is best seen in one large batch


def rows_at(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """Return `frame[rows]`, with one array of nulls shared by all the empty columns of a type."""
    if len(rows) <= cutoffs.ROWS_OF_A_SMALL_FRAME:
        return frame[rows]
    nulls = frame.null_count().row(0, named=True)
    empty = {name: kind for name, kind in frame.schema.items() if nulls[name] == len(frame)}
    shared = {kind: no_values(len(rows), kind) for kind in set(empty.values())}
    # Gathering from several chunks would copy every text.
    taken = frame.drop(empty).rechunk().select(pl.all().gather(rows))
    return pl.DataFrame([shared[empty[name]].alias(name) if name in empty else taken[name] for name in frame.columns])


def is_one_of(values: pl.Series, names: Iterable[str]) -> pl.Series:
    """Tell which values are among these names. The answer for a null is null."""
    return values.is_in(pl.Series(list(names), dtype=pl.String).implode())


def no_values(length: int, kind: pl.DataType) -> pl.Series:
    """Return a column of nulls."""
    if length <= cutoffs.ROWS_OF_A_SMALL_FRAME:
        return _nulls(kind).new_from_index(0, length)
    return pl.Series(dtype=kind).clear(length)


@cache
def _nulls(kind: pl.DataType) -> pl.Series:
    return pl.Series(dtype=kind).clear(1)


def with_schema(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return the frame with exactly these columns, of these types. One that it lacks is filled with nulls."""
    given = {column.name: column for column in frame.get_columns()}
    empty = {kind: no_values(len(frame), kind) for kind in {schema[name] for name in schema.keys() - given}}
    return pl.DataFrame(
        [given[name].cast(kind) if name in given else empty[kind].alias(name) for name, kind in schema.items()]
    )


def is_among(texts: pl.Series, names: Iterable[str]) -> pl.Series:
    """Return `texts.is_in(names)`, more quickly for one name or a few."""
    return reduce(or_, (texts == name for name in names))


def numbered(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct values in the order of their first appearance, and each row's place among them."""
    encoded = values.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    return pl.Series(encoded.dictionary), pl.Series(encoded.indices)


def is_made_up(nanoseconds: pl.Expr) -> pl.Expr:
    """Tell which of these times only give the order of records that had none."""
    return nanoseconds.is_between(MADE_UP_TIMES.start, MADE_UP_TIMES.stop, closed="left")


def in_batches(frame: pl.DataFrame, text: str) -> list[pl.DataFrame]:
    """Cut a frame into slices with a few megabytes of long texts in this column, for work that copies them."""
    sizes = frame[text].str.len_bytes().cast(pl.Int64)
    if sizes.sum() <= _BYTES_IN_A_BATCH:
        return [frame]
    starts = ((sizes * (sizes > _SHORT_TEXT)).fill_null(0).cum_sum() // _BYTES_IN_A_BATCH).arg_unique().to_list()
    return [frame[start:end] for start, end in pairwise([*starts, len(frame)])]

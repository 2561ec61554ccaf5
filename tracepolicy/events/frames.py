"""Most columns of a wide table are empty for any one framework. These functions do not copy those."""

import polars as pl


def rows_at(frame: pl.DataFrame, rows: pl.Series) -> pl.DataFrame:
    """`frame[rows]`, with one array of nulls shared by all the empty columns of a type."""
    if len(rows) < 10_000:
        return frame[rows]
    nulls = frame.null_count().row(0, named=True)
    empty = {name: kind for name, kind in frame.schema.items() if nulls[name] == len(frame)}
    shared = {kind: no_values(len(rows), kind) for kind in set(empty.values())}
    taken = frame.select(pl.exclude(empty).gather(rows))
    return pl.DataFrame([shared[empty[name]].alias(name) if name in empty else taken[name] for name in frame.columns])


def no_values(length: int, kind: pl.DataType) -> pl.Series:
    return pl.Series(dtype=kind).clear(length)


def numbered(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values in the order of their first appearance, and each row's place among them."""
    encoded = values.to_arrow(compat_level=pl.CompatLevel.newest()).dictionary_encode()
    return pl.Series(encoded.dictionary), pl.Series(encoded.indices)

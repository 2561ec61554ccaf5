"""This module reads Parquet: the span table as a store keeps it, or a flat list of spans as a data frame saves it."""

from collections.abc import Iterator
from typing import IO, Any

import polars as pl
import pyarrow as pa

from tracepolicy.model.text import counted
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.documents import NotTraces, to_request
from tracepolicy.spans.pieces import Foreign, JsonPiece, Piece
from tracepolicy.spans.table import SCHEMA

_BATCH_BYTES = 8 << 20
_MOST_ROWS = 32_768


def parquet_pieces(stream: IO[bytes], name: str) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(stream)
        is_ours = set(SCHEMA) <= set(file.schema_arrow.names)
        if is_ours:
            yield pl.DataFrame(schema=SCHEMA)  # with no rows it is still a trace file
        for batch in file.iter_batches(_rows_a_batch(file.metadata), columns=list(SCHEMA) if is_ours else None):
            batch.validate(full=True)  # Polars trusts that text is UTF-8
            yield from _own(pl.DataFrame(batch), name) if is_ours else _flat(batch, name)
    except NotTraces:
        yield Foreign(name, "a Parquet table that is not one of spans")
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        yield Damage(name, f"damaged Parquet ({' '.join(str(error).split())})")


def _rows_a_batch(metadata: Any) -> int:
    size = sum(metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups))
    return int(min(max(_BATCH_BYTES * metadata.num_rows // max(size, 1), 1), _MOST_ROWS))


def _own(rows: pl.DataFrame, name: str) -> Iterator[Piece]:
    """Yield rows of our own table. Another tool may have rewritten the file, so its types and nulls are checked."""
    rows = rows.select(pl.col(column).cast(dtype) for column, dtype in SCHEMA.items())
    has_ids = (pl.col("record") == "log") | pl.all_horizontal(pl.col("trace_id", "span_id").is_not_null())
    sound = rows.filter(has_ids, pl.col("record", "start", "end").is_not_null().pipe(pl.all_horizontal))
    yield sound.with_columns(pl.col("attributes").fill_null([]))
    if len(sound) < len(rows):
        yield Damage(name, f"{counted(len(rows) - len(sound), 'row')} with no id or no time")


def _flat(batch: Any, name: str) -> Iterator[Piece]:
    # Python's times stop at microseconds.
    rows = pl.DataFrame(batch).with_columns(pl.selectors.datetime().dt.epoch("ns"))
    request, damage = to_request(rows.to_dicts(), name)
    yield JsonPiece(request, batch.nbytes, name)
    yield from damage

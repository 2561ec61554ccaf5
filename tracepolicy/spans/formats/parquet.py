"""This module reads Parquet: the span table as a store keeps it, a data frame of flat spans, or ClickHouse's tables."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa

from tracepolicy.model.text import counted
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.documents import NotTraces, to_request
from tracepolicy.spans.formats import clickhouse_columns
from tracepolicy.spans.formats.parquet_pages import page_sizes
from tracepolicy.spans.limits import largest_record, too_large
from tracepolicy.spans.pieces import Foreign, JsonPiece, Piece
from tracepolicy.spans.table import SCHEMA, without_inbox_marks

_BATCH_BYTES = 8 << 20
_MOST_ROWS = 32_768
_VALUE_BYTES = 16


class _TooLarge(Exception):
    """A file with a row or a page that would not fit in memory."""


def parquet_pieces(stream: IO[bytes], name: str) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    try:
        plain = pq.ParquetFile(stream)
        is_ours = set(SCHEMA) <= set(plain.schema_arrow.names)
        is_clickhouse = clickhouse_columns.claims(plain.schema_arrow)
        if is_ours or is_clickhouse:
            yield pl.DataFrame(schema=SCHEMA)  # with no rows it is still a trace file
        # A file keeps a repeated text once. Read as a dictionary, it can be measured before it is copied to each row.
        texts = [column.path for column in plain.schema if column.physical_type == "BYTE_ARRAY"]
        file = pq.ParquetFile(
            stream, metadata=plain.metadata, read_dictionary=texts if _has_dictionaries(plain) else None
        )
        for number in range(file.num_row_groups):
            size = _rows_a_batch(stream, file.metadata.row_group(number))
            for read in file.iter_batches(size, [number], list(SCHEMA) if is_ours else None):
                if is_clickhouse:  # whose decoder checks the texts itself
                    yield from (piece for batch in _bounded(read) for piece in clickhouse_columns.decode(batch, name))
                    continue
                read.validate(full=True)  # Polars trusts that text is UTF-8
                schema = pa.schema(map(plain.schema_arrow.field, read.schema.names))
                for batch in (each.cast(schema) for each in _bounded(read)):
                    yield from _own(pl.DataFrame(batch), name) if is_ours else _flat(batch, name)
    except _TooLarge:
        yield Damage(name, f"{too_large('Parquet that expands to a row or a page')}; the rest was not read")
    except NotTraces:
        yield Foreign(name, "a Parquet table that is not one of spans")
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        yield Damage(name, f"damaged Parquet ({' '.join(str(error).split())})")


def _has_dictionaries(file: Any) -> bool:
    """Tell whether the texts can be read as dictionaries, which the library refuses for the delta encodings."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    columns = (group.column(at) for group in groups for at in range(group.num_columns))
    return not any(each.endswith("BYTE_ARRAY") for column in columns for each in column.encodings)


def _rows_a_batch(stream: IO[bytes], group: Any) -> int:
    """Return how many rows of a row group to read at once. Raises `_TooLarge` if its pages may not fit in memory."""
    columns, rows = list(map(group.column, range(group.num_columns))), max(group.num_rows, 1)
    for column in columns:
        if column.total_uncompressed_size > largest_record() and max(page_sizes(stream, column)) > largest_record():
            raise _TooLarge
    size = sum(max(column.total_uncompressed_size, _VALUE_BYTES * column.num_values) for column in columns)
    if size // rows > largest_record():
        raise _TooLarge
    return int(min(max(_BATCH_BYTES * rows // max(size, 1), 1), _MOST_ROWS))


def _bounded(batch: Any) -> Iterator[Any]:
    """Halve a batch until each part is small once its dictionaries are expanded."""
    size = sum(map(_expanded_size, batch.columns))
    if size > min(4 * _BATCH_BYTES, largest_record()) and len(batch) > 1:
        yield from _bounded(batch.take(np.arange(len(batch) // 2)))  # a slice of a list would keep all its items
        yield from _bounded(batch.take(np.arange(len(batch) // 2, len(batch))))
    elif size > largest_record():
        raise _TooLarge
    else:
        yield batch


def _expanded_size(array: Any) -> int:
    import pyarrow.compute as pc

    if isinstance(array.type, pa.BaseExtensionType):
        return _expanded_size(array.storage)
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    if pa.types.is_map(array.type):
        return _expanded_size(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    return _expanded_size(array.flatten()) if pa.types.is_nested(array.type) else int(array.nbytes)


def _own(rows: pl.DataFrame, name: str) -> Iterator[Piece]:
    """Yield rows of our own table. Another tool may have rewritten the file, so its types and nulls are checked."""
    rows = rows.select(pl.col(column).cast(dtype) for column, dtype in SCHEMA.items())
    has_ids = (pl.col("record") == "log") | pl.all_horizontal(pl.col("trace_id", "span_id").is_not_null())
    sound = rows.filter(has_ids, pl.col("record", "start", "end").is_not_null().pipe(pl.all_horizontal))
    yield without_inbox_marks(sound.with_columns(pl.col("attributes").fill_null([])))
    if len(sound) < len(rows):
        yield Damage(name, f"{counted(len(rows) - len(sound), 'row')} with no id or no time")


def _flat(batch: Any, name: str) -> Iterator[Piece]:
    # Python's times stop at microseconds.
    rows = pl.DataFrame(batch).with_columns(pl.selectors.datetime().dt.epoch("ns"))
    request, damage = to_request(rows.to_dicts(), name)
    yield JsonPiece(request, batch.nbytes, name)
    yield from damage

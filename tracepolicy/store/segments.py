"""Span rows at rest: Arrow IPC in the tail, Parquet in history."""

import hashlib
import io
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tracepolicy.events.facts import read_field
from tracepolicy.events.records import Records
from tracepolicy.spans.table import SCHEMA
from tracepolicy.support.files import sync

STORED = pl.Schema({**SCHEMA, "strand": pl.String(), "batch": pl.Int64()})
UNREADABLE = (OSError, ValueError, pl.exceptions.PolarsError)  # what `read_file` raises for a damaged file
_ROW_GROUP = 8192  # what must be decoded to fetch one trace


@dataclass(frozen=True)
class Segment:
    """A row of the table `files`."""

    first_batch: int
    last_batch: int
    name: str
    first_arrived: int
    last_arrived: int
    count: int
    bytes: int
    memory: int  # about what its rows take once they are read


def no_rows() -> pl.DataFrame:
    return pl.DataFrame(schema=STORED)


def with_strands(rows: pl.DataFrame) -> pl.DataFrame:
    if not rows["trace_id"].has_nulls():
        return rows.with_columns(strand="trace_id")
    loose = Records(rows.filter(pl.col("trace_id").is_null()))
    conversations = read_field(loose, "conversation").fill_null("")
    names = {each: f"logs-{hashlib.sha256(each.encode()).hexdigest()[:27]}" for each in conversations.unique()}
    traced = rows.drop_nulls("trace_id").with_columns(strand="trace_id")
    return pl.concat([traced, loose.rows.with_columns(strand=conversations.replace_strict(names))])


def of_strands(strands: Collection[str]) -> pl.Expr:
    return pl.col("strand").is_in(pl.Series(list(strands), dtype=pl.String).implode())


def pack(rows: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The newest form writes texts' shared buffers whole, and those still hold what redaction replaced.
    rows.write_ipc_stream(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def unpack(packed: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(packed)


def unpack_batch(batch: int, packed: bytes) -> pl.DataFrame:
    return _conformed(unpack(packed).with_columns(batch=pl.lit(batch, pl.Int64)))


def _conformed(rows: pl.DataFrame) -> pl.DataFrame:
    """A column that the span table gained since these rows were written is null."""
    if rows.columns == STORED.names():
        return rows
    return rows.select(name if name in rows else pl.lit(None, kind).alias(name) for name, kind in STORED.items())


def write_file(folder: Path, rows: pl.DataFrame, batches: tuple[int, int], arrivals: tuple[int, int]) -> Segment:
    """Durable on return, but no part of the store until it is listed."""
    path = folder / f"{batches[0]:012}-{secrets.token_hex(4)}.parquet"
    try:
        ordered = rows.sort("strand", maintain_order=True)
        ordered.write_parquet(path, compression="zstd", compression_level=1, row_group_size=_ROW_GROUP)
        sync(path)
        sync(folder)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return Segment(*batches, path.name, *arrivals, len(rows), path.stat().st_size, memory_of(rows))


def memory_of(rows: pl.DataFrame) -> int:
    """Polars' estimate leaves out the 16 bytes that lead to each text."""
    texts = 12 * len(rows) + 2 * int(rows["attributes"].list.len().sum())
    return int(rows.estimated_size()) + 16 * texts


def read_file(path: Path, strands: Collection[str] | None = None) -> pl.DataFrame:
    """All of a file, or only some strands, for which only their row groups are read."""
    if strands is None:
        return _conformed(pl.read_parquet(path, glob=False, hive_partitioning=False))
    import pyarrow.parquet

    wanted, parts = sorted(strands), [no_rows()]
    with pyarrow.parquet.ParquetFile(path) as file:
        layout = file.metadata
        for number in range(layout.num_row_groups):
            # Not through `layout.schema`, whose cycle of references would keep the metadata until a collection.
            columns = map(layout.row_group(number).column, reversed(range(layout.num_columns)))
            bounds = next(column for column in columns if column.path_in_schema == "strand").statistics
            if inside := wanted[bisect_left(wanted, bounds.min) : bisect_right(wanted, bounds.max)]:
                # Arrow's filter copies, where Polars' would keep the texts of the whole group.
                group = file.read_row_group(number, use_threads=False)
                own = group.filter(pc.is_in(group["strand"], pa.array(inside, group["strand"].type)))
                parts.append(_conformed(pl.DataFrame(own)))
    return pl.concat(parts)

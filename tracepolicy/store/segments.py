"""This module writes and reads stored span rows: as Arrow IPC in the tail, and as Parquet files in history."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tracepolicy.events.plain_lines import episodes_of_logs
from tracepolicy.events.records import Records
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SCHEMA
from tracepolicy.sql.frames import with_series
from tracepolicy.sql.ipc import pack, unpack
from tracepolicy.store import file_names
from tracepolicy.store.row_sizes import slices
from tracepolicy.support.files import sync

STORED = pl.Schema({**SCHEMA, "trace_key": pl.String(), "batch": pl.Int64()})
# What `read_file` raises for a lost or damaged file.
UNREADABLE = (OSError, ValueError, pa.ArrowNotImplementedError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
# On disk, `trace_key` keeps the name that format 1 gave it: files never change, and people query all of them at once.
_KEY_ON_DISK = "strand"
ROW_GROUP_MEMORY = 2 << 20  # what must be decoded to fetch one trace


@dataclass(frozen=True)
class Segment:
    """One Parquet file, as a row of the table `files`."""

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


def with_trace_keys(rows: pl.DataFrame, policies: Sequence[Policy] = ()) -> pl.DataFrame:
    """Add `trace_key`, unless the rows have it: the trace's id, or for a log record with none, a hash of its episode.

    A plain line, which bears on no episode under any of these policies, gets `PLAIN_LINES`. A key decides only what is
    judged together at first, so a policy that later reads the records differently costs time and changes no verdict.
    """
    if "trace_key" in rows:
        return rows
    if not rows["trace_id"].has_nulls():
        return with_series(rows, trace_key=rows["trace_id"])
    loose = Records(rows.filter(pl.col("trace_id").is_null()))
    # Only `signals` and `episode` make one policy read a line otherwise than the next.
    readers = [each for each in policies if each.signals or each.episode] or [Policy.model_construct()]
    episodes = reduce(pl.Series.fill_null, (episodes_of_logs(loose, each) for each in readers)).fill_null("")
    keys = {each: _key_of_logs(each) for each in episodes.unique()}
    traced = rows.drop_nulls("trace_id").with_columns(trace_key="trace_id")
    return pl.concat([traced, loose.rows.with_columns(trace_key=episodes.replace_strict(keys))])


def _key_of_logs(episode: str) -> str:
    return f"logs-{hashlib.sha256(episode.encode()).hexdigest()[:27]}"


# Formats 1 and 2 stored plain lines under this key. In later ones, `log_lines` replaces it before they are stored.
PLAIN_LINES = _key_of_logs("")


def of_traces(traces: Collection[str]) -> pl.Expr:
    return pl.col("trace_key").is_in(pl.Series(list(traces), dtype=pl.String).implode())


def batch_range(rows: pl.DataFrame) -> tuple[int, int]:
    """Return the first and the last batch among stored rows."""
    first, last = rows.select(first=pl.col("batch").min(), last=pl.col("batch").max()).row(0)
    return first, last


def pack_batch(rows: pl.DataFrame) -> bytes:
    """Return rows that have a `trace_key` as the tail keeps them."""
    return pack(rows.rename({"trace_key": _KEY_ON_DISK}))


def unpack_batch(batch: int, packed: bytes) -> pl.DataFrame:
    return _conformed(unpack(packed).with_columns(batch=pl.lit(batch, pl.Int64)))


def _conformed(rows: pl.DataFrame) -> pl.DataFrame:
    """Give rows from disk the columns of `STORED`.

    One that the span table has gained since they were written is null.
    """
    rows = rows.rename({_KEY_ON_DISK: "trace_key"})
    if rows.columns == STORED.names():
        return rows
    return rows.select(name if name in rows else pl.lit(None, kind).alias(name) for name, kind in STORED.items())


class FileWriter:
    """A Parquet file that is put together in memory, part by part. Each part is sorted by trace."""

    def __init__(self) -> None:
        import pyarrow.parquet

        self._content, self._count, self._memory = pa.BufferOutputStream(), 0, 0
        self._writer = pyarrow.parquet.ParquetWriter(
            self._content,
            _as_on_disk(no_rows()).schema,
            compression="zstd",
            compression_level=1,
            write_statistics=[_KEY_ON_DISK, "trace_id", "record", "start", "end"],
        )

    def add(self, rows: pl.DataFrame) -> None:
        for group in slices(rows.sort("trace_key", maintain_order=True), ROW_GROUP_MEMORY):
            self._writer.write_table(_as_on_disk(group))
        self._count, self._memory = self._count + len(rows), self._memory + memory_of(rows)

    def finish(self, folder: Path, batches: tuple[int, int], arrivals: tuple[int, int]) -> Segment:
        """Write the file. It is durable on return, but no part of the store until it is listed in `files`."""
        self._writer.close()
        content, draft = self._content.getvalue(), file_names.draft_in(folder)
        try:
            draft.write_bytes(content)
            sync(draft)
            path = draft.rename(folder / file_names.name_for(draft, batches[0]))
            sync(folder)
        finally:
            draft.unlink(missing_ok=True)
        return Segment(*batches, path.name, *arrivals, self._count, len(content), self._memory)


def _as_on_disk(rows: pl.DataFrame) -> pa.Table:
    named = rows.select(STORED.names()).rename({"trace_key": _KEY_ON_DISK})
    return named.to_arrow(compat_level=pl.CompatLevel.oldest())


def write_file(folder: Path, rows: pl.DataFrame, batches: tuple[int, int], arrivals: tuple[int, int]) -> Segment:
    """Write these rows to a new Parquet file, which is no part of the store until it is listed in `files`."""
    (writer := FileWriter()).add(rows)
    return writer.finish(folder, batches, arrivals)


def memory_of(rows: pl.DataFrame) -> int:
    """Estimate the rows' memory. Polars' own estimate leaves out the 16 bytes that lead to each text."""
    texts = 12 * len(rows) + 2 * int(rows["attributes"].list.len().sum())
    return int(rows.estimated_size()) + 16 * texts


def read_file(path: Path, traces: Collection[str] | None = None) -> pl.DataFrame:
    """Read all of a file, or only some traces, for which only their row groups are decoded."""
    if traces is None:
        return _conformed(pl.read_parquet(file_names.read_verified(path)))
    import pyarrow.parquet

    wanted, parts = sorted(traces), [no_rows()]
    with pyarrow.parquet.ParquetFile(path) as file:
        layout = file.metadata
        for number in range(layout.num_row_groups):
            # Not through `layout.schema`, whose cycle of references would keep the metadata until a collection.
            columns = map(layout.row_group(number).column, reversed(range(layout.num_columns)))
            bounds = next(column for column in columns if column.path_in_schema == _KEY_ON_DISK).statistics
            if inside := wanted[bisect_left(wanted, bounds.min) : bisect_right(wanted, bounds.max)]:
                # Arrow's filter copies, where Polars' would keep the texts of the whole group.
                group = file.read_row_group(number, use_threads=False)
                own = group.filter(pc.is_in(group[_KEY_ON_DISK], pa.array(inside, group[_KEY_ON_DISK].type)))
                parts.append(_conformed(pl.DataFrame(own)))
    return pl.concat(parts)

"""The latest batches, kept in memory so that an open episode is judged again without a read."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tracepolicy.store import index
from tracepolicy.store.segments import memory_of, no_rows, of_strands, unpack_batch

_SMALL = 4096  # rows; smaller chunks are joined, since each costs a filter


@dataclass
class _Chunk:
    rows: pl.DataFrame
    first: int
    last: int
    memory: int
    used: int  # when it was last added to or read


class Recent:
    """Every batch from `first` to `last`, which include the whole tail. It belongs to one thread."""

    def __init__(self, database: sqlite3.Connection, folder: Path, now: int) -> None:
        self._database, self._folder = database, folder
        self._chunks: list[_Chunk] = []
        self.last = index.last_batch(database)
        self.flushed = self.last  # the last batch that is in a file
        if tail := [unpack_batch(*each) for each in database.execute("SELECT batch, rows FROM tail ORDER BY batch")]:
            self.flushed = tail[0]["batch"][0] - 1
            self.add(tail, now)

    @property
    def first(self) -> int:
        return self._chunks[0].first if self._chunks else self.last + 1

    @property
    def unflushed_memory(self) -> int:
        return sum(chunk.memory for chunk in self._chunks if chunk.last > self.flushed)

    def add(self, batches: list[pl.DataFrame], now: int) -> None:
        if not batches:
            return
        first, self.last = batches[0]["batch"][0], batches[-1]["batch"][0]
        if self._chunks and len(self._chunks[-1].rows) < _SMALL and self._chunks[-1].first > self.flushed:
            joined = self._chunks.pop()
            first, batches = joined.first, [joined.rows, *batches]
        rows = pl.concat(batches, rechunk=True)
        self._chunks.append(_Chunk(rows, first, self.last, memory_of(rows), now))

    def rows(self, ranges: index.Ranges, now: int) -> pl.DataFrame:
        """The rows of these strands up to the batch `last`, from memory and from files."""
        parts = [no_rows(), *index.stored_rows(self._database, self._folder, ranges, before=self.first)]
        for chunk in self._chunks:
            if inside := [
                name for name, (first, last) in ranges.items() if first <= chunk.last and last >= chunk.first
            ]:
                parts.append(chunk.rows.filter(of_strands(inside)))
                chunk.used = now
        return pl.concat(parts, rechunk=True)

    def unflushed(self) -> pl.DataFrame:
        return pl.concat([no_rows(), *(chunk.rows for chunk in self._chunks if chunk.last > self.flushed)])

    def trim(self, most_memory: int, unused_since: int) -> None:
        """Let the oldest go, of those that are in files."""
        while self._chunks and (oldest := self._chunks[0]).last <= self.flushed:
            if oldest.used > unused_since and sum(chunk.memory for chunk in self._chunks) <= most_memory:
                return
            del self._chunks[0]

    def drop_through(self, batch: int) -> None:
        """Retention has taken the batches up to this one."""
        self._chunks = [chunk for chunk in self._chunks if chunk.last > batch]

"""This module merges runs of small Parquet files, a part at a time, so that judging goes on between the parts."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tracepolicy.store import damage, history, index
from tracepolicy.store.history import FILE_MEMORY
from tracepolicy.store.layout import SPANS
from tracepolicy.store.segments import UNREADABLE, FileWriter, Segment, read_file
from tracepolicy.store.writer import Store

PART_MEMORY = 6 << 20  # what one step of upkeep reads and writes
_FEWEST_TO_MERGE = 8
_FILES_IN_A_PART = 16


class Merge:
    """The merge of one run of files. Nothing is on disk before its last step, so it can be abandoned at any time."""

    def __init__(self, store: Store, run: Sequence[Segment]) -> None:
        self._store, self._run, self._left = store, run, list(run)
        self._writer = FileWriter()

    def step(self) -> bool:
        """Add a part, or put the merged file in place. Returns whether the merge goes on."""
        with self._store.reading() as database:
            if not {*self._run} <= {*index.files(database)}:
                return False
        if self._left:
            return self._add_part()
        store, run = self._store, self._run
        arrivals = min(file.first_arrived for file in run), max(file.last_arrived for file in run)
        merged = self._writer.finish(store.folder / SPANS, (run[0].first_batch, run[-1].last_batch), arrivals)
        store.written.add(merged.name)
        with store.transaction() as database:
            history.swap(database, run, [merged])
        return False

    def _add_part(self) -> bool:
        parts: list[pl.DataFrame] = []
        memory = 0
        for file in self._left[:_FILES_IN_A_PART]:
            if (memory := memory + file.memory) > PART_MEMORY and parts:
                break
            try:
                parts.append(read_file(self._store.folder / SPANS / file.name))
            except UNREADABLE as error:
                self._leave_alone(file, error)
                return False
        self._writer.add(pl.concat(parts))
        del self._left[: len(parts)]
        return True

    def _leave_alone(self, file: Segment, error: BaseException) -> None:
        """Report a file that cannot be read, and count it as full, so that no later merge takes it."""
        cause = f"this part of the store cannot be read: {error}; {damage.remedy(self._store.folder)}"
        with self._store.transaction() as database:
            history.swap(database, [file], [replace(file, memory=FILE_MEMORY)])
            self._store.note_problem(f"{SPANS}/{file.name}", cause)


def next_merge(store: Store, longest: int, largest: int) -> Merge | None:
    """Return a merge that is due, if any. Its files arrived within `longest`, and take at most `largest` in memory."""
    with store.reading() as database:
        files = index.files(database)
    run: list[Segment] = []
    memory = 0
    for file in files:
        is_full = memory + file.memory > min(largest, FILE_MEMORY)
        # A file that is too large for one step was merged or imported, and is large enough.
        is_large = max(file.memory, run[-1].memory if run else 0) > 2 * PART_MEMORY
        if run and (is_full or is_large or file.last_arrived - run[0].first_arrived > longest):
            if len(run) > 1:  # it can grow no further
                return Merge(store, run)
            run, memory = [], 0
        run.append(file)
        memory += file.memory
    return Merge(store, run) if len(run) >= _FEWEST_TO_MERGE else None

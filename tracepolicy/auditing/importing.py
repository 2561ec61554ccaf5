"""This module copies traces from any source into a store, for `tracepolicy import`.

A bookmark is written only after the records that it covers, and the store takes no record twice. So an import that is
killed at any point loses and repeats nothing.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tracepolicy.auditing.import_plans import ImportRequest, Mark, PlannedRead, SourcePlan, digest, source_key
from tracepolicy.auditing.traces import Traces
from tracepolicy.model.errors import InputError, Problem
from tracepolicy.spans import read_batches
from tracepolicy.spans.files import LocalFile
from tracepolicy.spans.formats.pages import UnmatchedPage, unresolved
from tracepolicy.spans.references import Reference, RunFound
from tracepolicy.spans.units import Unit
from tracepolicy.store import bookmarks, import_locks, import_sifting
from tracepolicy.store.bookmarks import Bookmark
from tracepolicy.store.importing import ImportWriter
from tracepolicy.store.layout import is_store
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.store.writer import side_transaction
from tracepolicy.support.durations import SECOND

OVERLAP = 3600 * SECOND
BOOKMARK_EVERY = 32 << 20  # bytes of small files

Changes = dict[tuple[str, str], Bookmark | None]


@dataclass
class Imported:
    """The outcome of an import. It counts records, which are spans, span events and log records."""

    read: int = 0
    added: int = 0
    forgotten: int = 0  # left out, since `forget` deleted them or their user
    expired: int = 0  # left out, since retention has dropped them
    unchanged: int = 0  # the files and objects that were not read again
    has_read_before: bool = False  # whether an earlier import got records from one of these sources
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def import_traces(
    traces: Traces, data: Path, *, period: str | None = None, overlap: int = OVERLAP, from_start: bool = False
) -> Imported:
    """Add the records that the store lacks, going on from where the last import of each source stopped.

    Imports of a server share a bookmark if they have one `period`, which is how the user wrote `since` and `until`.
    """
    sources = list(dict.fromkeys(os.fspath(each) for each in traces.sources))
    if any(is_store(each) and Path(each).resolve() == data.resolve() for each in sources):
        raise InputError(f"{data}: a store cannot be imported into itself")
    asked = ImportRequest(
        traces.since, traces.until, period or repr((traces.since, traces.until)), overlap, time.time_ns()
    )
    with ExitStack() as held:

        def find(plan: SourcePlan) -> Sequence[Unit]:
            return held.enter_context(Snapshot(plan.source)).units() if is_store(plan.source) else plan.find()

        # For a new store the sources are found first, so that a mistyped one leaves no empty store behind.
        found = {} if is_store(data) else {each: find(SourcePlan(each, asked, {})) for each in sources}
        (writer := ImportWriter(data)).prepare()
        held.enter_context(import_locks.running(data, digest(sorted(map(source_key, sources)), asked.period)))
        with side_transaction(data) as database:
            known = {each: bookmarks.read(database, source_key(each)) for each in sources}
            plans = [SourcePlan(each, asked, {} if from_start else known[each]) for each in sources]
            dropped: Changes = {(each.key, part): None for each in plans if from_start for part in known[each.source]}
            bookmarks.write(database, dropped | {(each.key, each.period_part): each.period for each in plans})
            expired_until = import_sifting.expired_until(database)
        units = [found[each.source] if found else find(each) for each in plans]
        for plan, own in zip(plans, _each_once(units), strict=True):
            plan.take(own)
        return _ImportRun(traces, data, writer, plans, expired_until).run()


def _each_once(units: Sequence[Sequence[Unit]]) -> Iterator[list[Unit]]:
    """Yield each source's units, but for the files that another source names, or has found before."""
    owners: dict[object, Unit] = {}
    for unit in (each for own in units for each in own if isinstance(each, LocalFile)):
        if unit.path not in owners or unit.named:
            owners[unit.path] = unit
    for own in units:
        yield [each for each in own if not isinstance(each, LocalFile) or owners[each.path] is each]


class _ImportRun:
    """The reading of all that the plans hold, with the bookmarks following behind."""

    def __init__(
        self, traces: Traces, data: Path, writer: ImportWriter, plans: Sequence[SourcePlan], expired_until: int
    ) -> None:
        self._progress, self._data, self._writer, self._plans = traces.progress, data, writer, plans
        self._expired_until = expired_until
        self._readings = [each for plan in plans for each in plan.readings]
        self._size, self._size_done = sum(each.unit.size or 1 for each in self._readings), 0
        self._done = Imported(
            unchanged=sum(each.unchanged for each in plans),
            has_read_before=any(each.period.has_records for each in plans),
            notes=[note for each in plans for note in each.notes],
        )

    def run(self) -> Imported:
        done, undecided = self._done, list[PlannedRead]()
        for group in self._groups():
            problems = self._store(group)
            done.problems += problems
            if any(isinstance(each, Reference | UnmatchedPage) for each in problems):
                undecided += group  # whether all that they refer to was read shows only at the end
            else:
                self._write(_outcomes(group, unresolved(problems)))
        done.problems = self._unresolved()
        changes: Changes = {(plan.key, part): each for plan in self._plans for part, each in plan.changes.items()}
        self._write(changes | _outcomes(undecided, done.problems))
        self._writer.finish()
        done.added, done.forgotten, done.expired = self._writer.added, self._writer.forgotten, self._writer.expired
        return done

    def _left_out_until(self, reading: PlannedRead) -> int:
        """Return the time before which a record was stored once, and has since been dropped by retention."""
        return min(reading.stored_until, self._expired_until)

    def _groups(self) -> Iterator[list[PlannedRead]]:
        """Yield the readings that are decoded together. A window of a server is alone, so its problems are its own."""
        group: list[PlannedRead] = []
        size = 0
        for reading in self._readings:
            is_alike = group and self._left_out_until(group[0]) == self._left_out_until(reading)
            if group and not (is_alike and group[0].marks and reading.marks and size < BOOKMARK_EVERY):
                yield group
                group, size = [], 0
            group.append(reading)
            size += reading.unit.size
        if group:
            yield group

    def _store(self, group: Sequence[PlannedRead]) -> list[Problem]:
        def progress(position: int, _size: int) -> None:
            if self._progress:
                self._progress("Importing", self._size_done + position, self._size)

        problems: list[Problem] = []
        for batch in read_batches([each.unit for each in group], progress):
            self._writer.add(batch.rows, self._left_out_until(group[0]))
            self._done.read += len(batch.rows)
            self._done.notes += batch.notes
            problems += batch.problems
            for plan in {each.plan for each in group if len(batch.rows)}:
                plan.period = replace(plan.period, has_records=True)
        self._size_done += sum(each.unit.size or 1 for each in group)
        return problems

    def _unresolved(self) -> list[Problem]:
        """Return the problems that stand. A page or a run that seems to be missing may be in a file from before."""
        problems = self._done.problems
        lasting = [each for each in problems if not isinstance(each, Reference | UnmatchedPage)]
        if len(unresolved(problems)) > len(unresolved(lasting)):
            for batch in read_batches([each for plan in self._plans for each in plan.skipped]):
                problems += [each for each in batch.problems if isinstance(each, RunFound | UnmatchedPage)]
        return unresolved(problems)

    def _write(self, changes: Changes) -> None:
        with side_transaction(self._data) as database:
            bookmarks.write(database, changes | {(each.key, each.period_part): each.reached() for each in self._plans})


def _outcomes(group: Sequence[PlannedRead], problems: Sequence[Problem]) -> Changes:
    """Return the bookmarks of readings that had these problems, and note which of them are done.

    A problem that names no one file or object counts against them all.
    """
    marks = [mark for each in group for mark in each.marks]
    shared = {each.unit.name for each in group if len(each.marks) > 1}
    failed: set[Mark] = set()
    for place in {each.place for each in problems}:
        failed.update([each for each in marks if place.startswith(each.place) and place not in shared] or marks)
    changes: Changes = {}
    for reading in group:
        reading.is_done = failed.isdisjoint(reading.marks) if reading.marks else not problems
        for mark in (each for each in reading.marks if each.holds()):
            changes[reading.plan.key, mark.part] = mark.failed if mark in failed else mark.done
    return changes

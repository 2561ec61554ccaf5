"""This module reads the traces that the user named and turns them into parts.

If everything fits in memory there is one part. Otherwise the rows go to scratch files and are grouped by episode.
"""

import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import polars as pl

from tracepolicy.auditing.partitions.building import build_part
from tracepolicy.auditing.partitions.cache import CachedFile, cut_store, file_weight
from tracepolicy.auditing.partitions.reuse import events_key
from tracepolicy.auditing.partitions.shuffle import Shuffle, Spilled, latest_end
from tracepolicy.auditing.partitions.spill import Scratch, weight
from tracepolicy.auditing.partitions.workers import Workers
from tracepolicy.auditing.parts import Loadable, PartitionTask
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Events, Needs
from tracepolicy.events.transcripts.old_turns import with_old_turns_aside
from tracepolicy.model.errors import InputError
from tracepolicy.policy import Policy
from tracepolicy.spans import Spans
from tracepolicy.spans.descriptions import DescribedInput, describe_sources
from tracepolicy.spans.files import LocalFile
from tracepolicy.spans.formats.pages import unresolved
from tracepolicy.spans.limits import reading_within
from tracepolicy.spans.reader import gather, read_batches
from tracepolicy.spans.sources import distinct_units, fetched_from, find_each
from tracepolicy.spans.units import Unit
from tracepolicy.store.layout import is_store
from tracepolicy.store.snapshot import HistoryFile, Snapshot, Tail

_WEIGHT_A_BYTE = 8  # for each byte of stored input; a guess, which only sets the first number of slices


@dataclass(frozen=True)
class InMemory:
    """A part whose span rows are in memory. It is never sent to another process."""

    rows: pl.DataFrame

    @property
    def weight(self) -> int:
        return weight(self.rows)

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        return build_part(self.rows, task), self.rows


@dataclass(frozen=True)
class KeptPart:
    """The only part of an input, whose events are kept for the report and for a policy that has the same ones."""

    part: Loadable
    loaded: dict[object, tuple[Events, pl.DataFrame]]  # shared by all the policies

    @property
    def weight(self) -> int:
        return self.part.weight

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        if (key := (events_key(task), task.extract is None)) not in self.loaded:
            for older in list(self.loaded)[: -1 if isinstance(self.part, InMemory) else None]:
                del self.loaded[older]  # or memory would grow with the number of policies
            self.loaded[key] = self.part.load(task)
        return self.loaded[key]


class Input:
    """Traces that have been read once and can be judged by several policies.

    Its scratch files, and its snapshots of stores, last until it is garbage collected. `only_latest_turns` says that
    nothing but the passes of `build_events` will read the attributes and the inputs of model calls.
    """

    def __init__(self, traces: Traces, policies: Sequence[Policy], *, only_latest_turns: bool = False) -> None:
        self._only_latest_turns = only_latest_turns
        self.workers, self._traces, self._now = Workers(traces), traces, time.time_ns()
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)
        self._cached: list[CachedFile] = []
        self._in_memory: list[InMemory] = []
        self._shuffled: dict[int, Sequence[Loadable]] = {}
        self._loaded: dict[object, tuple[Events, pl.DataFrame]] = {}
        self.described: list[DescribedInput] = []
        self.fetched_from = 0
        read = self._read(self._units(policies))
        self._runs, self.problems, self.notes = read.runs, unresolved(read.problems), read.notes
        self.horizon = max([read.horizon, *(file.horizon for file in self._cached)])

    def parts(self, policy: Policy) -> list[Loadable]:
        """Return the parts for a policy. One that defines `episode` groups spans its own way, so it gets its own."""
        cut = 0 if policy.episode is None else id(policy)
        if self._runs and cut not in self._shuffled:
            self._shuffled[cut], left_out = self.shuffle.by_episode(self.workers, self._runs, policy)
            self.problems += [each for each in left_out if each not in self.problems]
        return [*self._in_memory, *self._shuffled.get(cut, ()), *self._cached] or [InMemory(gather(()).rows)]

    def keeping_events(self, whole: Loadable) -> Loadable:
        """Return a part that holds all the input as one that keeps its events, unless a cluster is to judge it."""
        return whole if self._traces.cluster and not isinstance(whole, InMemory) else KeptPart(whole, self._loaded)

    @cached_property
    def shuffle(self) -> Shuffle:
        scratch = Scratch.under(self._traces.scratch)
        self._held.callback(scratch.remover())
        return Shuffle(scratch, self.workers.budget(), self._now)

    def _units(self, policies: Sequence[Policy]) -> list[Unit]:
        traces = self._traces
        if not traces.sources:
            raise InputError("no traces were named")
        stores = list(filter(is_store, traces.sources))
        others = [source for source in traces.sources if source not in stores]
        stored = [unit for folder in stores for unit in self._held.enter_context(Snapshot(folder)).units()]
        self.described += [DescribedInput("store", str(folder)) for folder in stores]
        files = [unit for unit in stored if isinstance(unit, HistoryFile)]
        if files and not others and self._may_use_cache(files, policies):
            tail = [unit for unit in stored if isinstance(unit, Tail)]
            try:
                self._cached = cut_store(self.workers, files, tail, self._now, len(policies))
            except InputError:  # a damaged file, which plain reading reports while it judges the rest
                return [*stored]
            return [*self._cached, *tail]
        since, reads_answers = _reach(traces.since, policies), any(Needs.of(each).evaluations for each in policies)
        found = find_each(others, since=since, until=traces.until, with_later_logs=reads_answers)
        self.described += describe_sources(found)
        self.fetched_from = max((fetched_from(source, units, since) for source, units in found), default=0)
        return [*stored, *distinct_units(found)]

    def _may_use_cache(self, files: Sequence[HistoryFile], policies: Sequence[Policy]) -> bool:
        """Say whether the cache applies: it assumes the default episodes, and each file must fit in memory."""
        fits = self.workers.has_room_for(max(map(file_weight, files)))
        return fits and all(policy.episode is None for policy in policies)

    def _read(self, units: list[Unit]) -> Spilled:
        workers, stored_bytes = self.workers, sum(unit.size for unit in units)
        has_pipe = any(isinstance(unit, LocalFile) and (unit.path is None or unit.path.is_fifo()) for unit in units)
        if self._traces.cluster and has_pipe:
            raise InputError("a cluster cannot read standard input or a pipe; name files or a bucket that it can reach")
        is_large = stored_bytes > workers.budget(alone=True) // 4 and not self._cached
        if not self._traces.cluster and (has_pipe or len(units) < 2 or not is_large or workers.processes == 1):
            with reading_within(self._traces.memory_limit):
                return self._read_here(units, stored_bytes)
        slices = self.shuffle.slices_for(max(stored_bytes, len(units) << 20) * _WEIGHT_A_BYTE)
        groups = list(_in_groups(units, self.shuffle.budget // _WEIGHT_A_BYTE))
        read = partial(_read_and_spill, self.shuffle, slices, self._traces.memory_limit)
        return sum(workers.map("Reading", read, groups), Spilled())

    def _read_here(self, units: list[Unit], stored_bytes: int) -> Spilled:
        """Read in this process: into memory while the rows fit, and all into scratch files once they do not."""
        budget = self.workers.budget(alone=True)
        batches, held, room = self._batches(units, stored_bytes), [], budget // (2 if self._cached else 1)
        for batch in batches:
            held.append(batch)
            if (room := room - weight(batch.rows)) < 0:
                slices = self.shuffle.slices_for(max(stored_bytes * _WEIGHT_A_BYTE, 4 * budget))
                return self.shuffle.spill(slices, chain(_drained(held), batches))
        spans = gather(held)
        self._in_memory = [InMemory(spans.rows)] if len(spans.rows) else []
        return Spilled([], latest_end(spans.rows, self._now), spans.problems, spans.notes)

    def _batches(self, units: list[Unit], stored_bytes: int) -> Iterator[Spans]:
        show = partial(self.workers.show, "Reading")
        for batch in read_batches(units, show if stored_bytes and self._traces.progress else None, _source_of):
            yield replace(batch, rows=with_old_turns_aside(batch.rows)) if self._only_latest_turns else batch
            if not stored_bytes:  # the size is unknown, as for a pipe, so there is no total to show
                show()


def _reach(since: int | None, policies: Sequence[Policy]) -> int | None:
    """Return the time from which traces must be fetched, so that a limit across episodes sees its whole window."""
    groupings = (rule.declared.grouping for policy in policies for rule in policy.rules)
    windows = [each.reach for each in groupings if each and each.per != "trace"]
    if since is None or None in windows:
        return None
    return max(1, since - max(filter(None, windows), default=0))


def _drained(batches: list[Spans]) -> Iterator[Spans]:
    """Yield each batch and remove it from the list, so that its memory is freed once it is on disk."""
    while batches:
        yield batches.pop(0)


def _in_groups(units: Iterable[Unit], group_bytes: int) -> Iterator[list[Unit]]:
    """Group the units so that each group is about as much as one worker should read at once."""
    group: list[Unit] = []
    for unit in units:
        group.append(unit)
        if sum(each.size or group_bytes // 4 for each in group) >= group_bytes or len(group) >= 1000:
            yield group
            group = []
    if group:
        yield group


def _read_and_spill(shuffle: Shuffle, slices: int, memory: int, units: list[Unit]) -> Spilled:
    with reading_within(memory):
        return shuffle.spill(slices, read_batches(units, source_of=_source_of))


def _source_of(unit: Unit) -> str:
    """Return what the account calls a unit: a store's files all go by the store's folder."""
    file = unit.file if isinstance(unit, CachedFile) else unit
    return file.store if isinstance(file, HistoryFile | Tail) else unit.name

"""This module regroups span rows on disk, so that all the rows of an episode are in one partition.

Only a whole trace tells which episodes its spans are in. So rows are spilled by trace, each trace's episodes are worked
out, and the trace is then spilled again, to the partition of each of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from tracepolicy.auditing.partitions import oversized
from tracepolicy.auditing.partitions.building import build_part
from tracepolicy.auditing.partitions.oversized import Sizes
from tracepolicy.auditing.partitions.spill import (
    Partition,
    Scratch,
    ScratchFile,
    partitions,
    slice_numbers,
    weight,
    write_run,
)
from tracepolicy.auditing.partitions.workers import Workers
from tracepolicy.auditing.parts import PartitionTask
from tracepolicy.events import Events
from tracepolicy.events.pipeline import episodes_of, horizon_of
from tracepolicy.events.records import Records
from tracepolicy.model.errors import Error, Problem
from tracepolicy.policy import Policy
from tracepolicy.spans import Spans

_MOST_SLICES = 256
_LEAST_CUT = 200 * 10**6  # more than an ordinary batch weighs
_MOST_LEVELS = 3  # of splitting by trace; after these, a slice is too large only because one trace is


@dataclass
class Spilled:
    """The outcome of reading: the runs that were written, the latest end of a span, and any problems and notes."""

    runs: list[ScratchFile] = field(default_factory=list)
    horizon: int = 0
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: "Spilled") -> "Spilled":
        horizon = max(self.horizon, other.horizon)
        return Spilled(self.runs + other.runs, horizon, self.problems + other.problems, self.notes + other.notes)


@dataclass(frozen=True)
class _Grouping:
    """How rows are regrouped by episode. `most` is the greatest weight of an episode or a trace that is judged."""

    policy: Policy
    slices: int
    most: int
    least_counted: int  # of an episode's weight in one partition of traces; less cannot add up to much
    left_out: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Shuffle:
    """The two steps of regrouping: `spill` writes rows by trace, and `by_episode` rewrites them by episode."""

    scratch: Scratch
    budget: int
    now: int

    def slices_for(self, total_weight: int) -> int:
        return int(np.clip(2 * total_weight // self.budget + 1, 4, _MOST_SLICES))

    def spill(self, slices: int, batches: Iterable[Spans]) -> Spilled:
        spilled = Spilled()

        def rows() -> Iterator[pl.DataFrame]:
            for batch in batches:
                spilled.horizon = max(spilled.horizon, latest_end(batch.rows, self.now))
                spilled.problems += batch.problems
                spilled.notes += batch.notes
                yield batch.rows

        spilled.runs = self._by_trace(rows(), slices, 0)
        return spilled

    def _by_trace(self, frames: Iterable[pl.DataFrame], slices: int, level: int) -> list[ScratchFile]:
        # A log record with no trace needs no other row, so any key will do as long as its duplicates get the same.
        key = pl.coalesce("trace_id", pl.col("start").cast(pl.String))
        return [
            write_run(self.scratch, rows, slice_numbers(rows.select(key).to_series(), slices, level), slices)
            for rows in _in_runs(frames, self.budget)
        ]

    def by_episode(
        self, workers: Workers, runs: Sequence[ScratchFile], policy: Policy
    ) -> tuple[list["EpisodePartition"], list[Problem]]:
        """Return the partitions, and a problem for each episode or trace that is left out for its size."""
        by_trace = partitions(self.scratch, runs, self.budget)
        # Finer than the partitions, so that these can be filled evenly.
        slices = 3 * sum(each.weight for each in by_trace) // self.budget + 1
        most = max(workers.traces.memory_limit, oversized.ALWAYS_JUDGED)
        grouping, sizes = _Grouping(policy, slices, most, most // (10 * len(by_trace))), Sizes()
        regrouped = workers.map("Grouping", partial(self._regroup, grouping, 1), by_trace)
        for _, each in regrouped:
            sizes.add(each)
        if left_out := sizes.left_out(most):
            again = replace(grouping, left_out=left_out)
            regrouped = workers.map("Grouping", partial(self._regroup, again, 1), by_trace)
        found = partitions(self.scratch, [run for runs, _ in regrouped for run in runs], self.budget)
        return [EpisodePartition(partition, slices, left_out) for partition in found], sizes.problems(most)

    def _regroup(self, grouping: _Grouping, level: int, traces: Partition) -> tuple[list[ScratchFile], Sizes]:
        """Rewrite a partition of whole traces by episode. One that is over the budget is first split further."""
        if traces.weight > self.budget and level < _MOST_LEVELS:
            finer, runs, sizes = self._by_trace(traces.frames(), self.slices_for(traces.weight), level), [], Sizes()
            for part in partitions(self.scratch, finer, self.budget):
                its_runs, its_sizes = self._regroup(grouping, level + 1, part)
                runs += its_runs
                sizes.add(its_sizes)
            return runs, sizes
        rows, sizes = oversized.read_traces_that_fit(traces, grouping.policy, grouping.most)
        if rows.is_empty():
            return [], sizes
        records = Records(rows)
        episodes = episodes_of(records, grouping.policy)
        sizes.episodes = oversized.weights_by(episodes, records.rows, grouping.least_counted)
        return self._write_by_episode(records, episodes, grouping), sizes

    def _write_by_episode(self, records: Records, episodes: pl.Series, grouping: _Grouping) -> list[ScratchFile]:
        slices, indexed = grouping.slices, records.rows.select("trace_id").with_row_index()
        own = indexed.with_columns(slice=slice_numbers(episodes, slices))
        own = own.filter(~oversized.among(episodes, grouping.left_out))
        destinations = own.select("trace_id", "slice").drop_nulls().unique()
        if len(own) == len(records) and not destinations["trace_id"].is_duplicated().any():
            return [write_run(self.scratch, records.rows, own["slice"].to_numpy(), slices)]
        copies = indexed.join(destinations, on="trace_id").select(own.columns)
        copies = pl.concat([copies, own.filter(pl.col("trace_id").is_null())])
        return [
            write_run(self.scratch, records.rows[some["index"]], some["slice"].to_numpy(), slices)
            for some in copies.iter_slices(len(records))  # no more at once than came in
        ]


def latest_end(rows: pl.DataFrame, now: int) -> int:
    """Return the latest end of a span among these rows, leaving out ends in the future."""
    return horizon_of(rows["end"].filter(rows["record"] == "span"), now)


def _within(frame: pl.DataFrame, budget: int) -> Iterator[pl.DataFrame]:
    """Cut a frame that weighs far more than it took to read, as when a large resource is shared by many spans."""
    return frame.iter_slices(max(1, len(frame) * max(budget, _LEAST_CUT) // weight(frame)))


def _in_runs(frames: Iterable[pl.DataFrame], budget: int) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    size = 0
    for frame in (part for whole in filter(len, frames) for part in _within(whole, budget)):
        held.append(frame)
        if (size := size + weight(frame)) >= budget:
            yield pl.concat(held)
            held, size = [], 0
    if held:
        yield pl.concat(held)


@dataclass(frozen=True)
class EpisodePartition:
    """A part that holds the whole traces of some episodes.

    Those traces may also hold pieces of other episodes, which are skipped here and judged in their own partitions.
    """

    partition: Partition
    slices: int
    left_out: frozenset[str]  # episodes that are too large to judge anywhere

    @property
    def weight(self) -> int:
        return self.partition.weight

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        rows = self.partition.read()
        events = build_part(rows, task, self._holds)
        if task.policy.episode is not None and not self._holds(events.table["episode"]).all():
            raise Error(
                "the policy's `episode` puts a message or a decision in another episode than the span that it was"
                " read from, which cannot be done in partitions; raise --memory-limit until the input fits"
            )
        return events, rows

    def _holds(self, episodes: pl.Series) -> pl.Series:
        is_here = pl.Series(slice_numbers(episodes, self.slices)).is_between(self.partition.first, self.partition.last)
        return is_here & ~oversized.among(episodes, self.left_out)

"""These types say which traces a command reads, which findings it reports, and what resources it may use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from tracepolicy.spans import Source
from tracepolicy.spans.descriptions import DescribedInput, InputKind, describe_file
from tracepolicy.sql.frames import is_made_up
from tracepolicy.support.quantities import DEFAULT_MEMORY
from tracepolicy.support.sampling import draw


@dataclass(frozen=True)
class ReportScope:
    """The events whose findings are reported. Rules still see all the other events, as context."""

    since: int | None = None  # nanoseconds; events that start at or after it
    until: int | None = None  # events that start before it
    sample: float | None = None  # the share of episodes, from 0 to 1

    def covers(self, events: pl.DataFrame) -> pl.Series | None:
        """Return whether each event is in the scope, or None if the scope has no limits."""
        if self == ReportScope():
            return None
        start = pl.col("start_ns")
        # An event with no time of its own may lie in any period.
        in_period = start.is_between(self.since or 0, self.until or 2**63 - 1, closed="left") | is_made_up(start)
        covered = events.select(in_period).to_series()
        return covered & self.samples(events["episode"]) if self.sample is not None else covered

    def within(self, events: pl.DataFrame) -> pl.DataFrame:
        """Return the events that are in the scope."""
        return events if (covered := self.covers(events)) is None else events.filter(covered)

    def samples(self, episodes: pl.Series) -> pl.Series:
        """Return whether each episode is in the sample."""
        share = 1 if self.sample is None else self.sample
        return episodes.is_in(pl.Series([e for e in episodes.unique() if draw(e) < share], dtype=pl.String).implode())


@dataclass(frozen=True)
class Traces:
    """The traces that the user named, with the options that limit them and the resources for reading them."""

    sources: Sequence[Source]
    since: int | None = None
    until: int | None = None
    sample: float | None = None
    memory_limit: int = DEFAULT_MEMORY  # bytes, for this machine or for each worker of the cluster
    cluster: str | None = None  # a Dask scheduler's address
    scratch: str | None = None  # where partitions go: a folder, or the URL of shared storage
    strict: bool = False  # a warning keeps the run from passing
    progress: Callable[[str, int, int], None] | None = None  # the stage, and how much of it is done out of how much
    beside: Sequence[DescribedInput] = ()  # the other files that the command reads, for its report to name

    def with_file(self, kind: InputKind, file: Source | None) -> Self:
        return self if file is None else replace(self, beside=[*self.beside, describe_file(kind, file)])

    @property
    def scope(self) -> ReportScope:
        return ReportScope(self.since, self.until, self.sample)

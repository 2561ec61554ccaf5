"""Which traces a command reads, which of their findings it reports, and what it may use to do so."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from tracepolicy.spans import Source
from tracepolicy.support.quantities import DEFAULT_MEMORY


@dataclass(frozen=True)
class ReportScope:
    """The events that are reported on. Rules see all the others too."""

    since: int | None = None  # nanoseconds; events that start at or after it
    until: int | None = None  # events that start before it
    sample: float | None = None  # the share of episodes, from 0 to 1

    def covers(self, events: pl.DataFrame) -> pl.Series | None:
        """None if it covers everything."""
        if self == ReportScope():
            return None
        covered = events["start_ns"].is_between(self.since or 0, self.until or 2**63 - 1, closed="left")
        return covered & self.samples(events["episode"]) if self.sample is not None else covered

    def samples(self, episodes: pl.Series) -> pl.Series:
        share = 1 if self.sample is None else self.sample
        return episodes.is_in(pl.Series([e for e in episodes.unique() if draw(e) < share], dtype=pl.String).implode())


def draw(episode: str, purpose: str = "") -> float:
    """A number in [0, 1) that is the same on every run and machine, so a small sample lies within a larger one."""
    digest = hashlib.sha256(f"{purpose}{episode}".encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53


@dataclass(frozen=True)
class Traces:
    sources: Sequence[Source]
    since: int | None = None
    until: int | None = None
    sample: float | None = None
    memory_limit: int = DEFAULT_MEMORY  # bytes, for this machine or for each worker of the cluster
    cluster: str | None = None  # a Dask scheduler's address
    scratch: str | None = None  # where partitions go: a folder, or the URL of shared storage
    progress: Callable[[str, int, int], None] | None = None  # the stage, and how much of it is done out of how much

    @property
    def scope(self) -> ReportScope:
        return ReportScope(self.since, self.until, self.sample)

"""This module finds the episodes and traces that are too large to judge in memory, so that the rest can be judged."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.auditing.partitions.spill import Partition, weight
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.model.errors import Problem
from tracepolicy.policy import Policy
from tracepolicy.sql import ipc
from tracepolicy.sql.frames import is_one_of
from tracepolicy.store.row_sizes import row_sizes

ALWAYS_JUDGED = 10**9  # the weight up to which an episode is judged, however low the memory limit


@dataclass
class Sizes:
    """The weights of the heavier episodes, and of the traces that were too large to read, with their episodes."""

    episodes: Counter[str] = field(default_factory=Counter)
    unread_traces: dict[str, int] = field(default_factory=dict)
    unread_episodes: set[str] = field(default_factory=set)

    def add(self, other: "Sizes") -> None:
        self.episodes.update(other.episodes)
        self.unread_traces |= other.unread_traces
        self.unread_episodes |= other.unread_episodes

    def left_out(self, most: int) -> frozenset[str]:
        """Return the episodes that cannot be judged."""
        return frozenset(self.unread_episodes | {name for name, size in self.episodes.items() if size > most})

    def problems(self, most: int) -> list[Problem]:
        def problem(place: str, what: str, size: int) -> Problem:
            cause = f"{what} not judged, since it takes about {size / 10**9:.1f} GB of memory; raise --memory-limit"
            return Problem(place, cause)

        return [
            *(
                problem(f"episode {name}", "it was", size)
                for name, size in sorted(self.episodes.items())
                if size > most
            ),
            *(problem(f"trace {name}", "its episodes were", size) for name, size in sorted(self.unread_traces.items())),
        ]


def weights_by(keys: pl.Series, rows: pl.DataFrame, least: int = 0) -> Counter[str]:
    """Share out the rows' weight among their keys, and return the keys that have at least `least`."""
    if rows.is_empty() or (total := weight(rows)) < least:
        return Counter()
    size = pl.col("size")
    shares = pl.DataFrame([keys.alias("key"), row_sizes(rows)]).group_by("key").agg(size.sum())
    shares = shares.with_columns((size / size.sum() * total).cast(pl.Int64))
    return Counter(dict(shares.drop_nulls().filter(size >= least).iter_rows()))


def read_traces_that_fit(traces: Partition, policy: Policy, most: int) -> tuple[pl.DataFrame, Sizes]:
    """Read a partition of whole traces, but for any that weighs more than `most`."""
    if traces.weight <= most:
        return traces.read(), Sizes()
    weights = Counter[str]()
    for frame in traces.frames():
        weights.update(weights_by(frame["trace_id"], frame))
    sizes = Sizes(unread_traces={trace: size for trace, size in weights.items() if size > most})
    kept = []
    for frame in traces.frames():
        is_unread = among(frame["trace_id"], sizes.unread_traces)
        # Serializing compacts the texts, which would otherwise keep the whole frame's buffers.
        kept.append(ipc.unpack(ipc.pack(frame.filter(~is_unread))))
        if is_unread.any():
            sizes.unread_episodes.update(episodes_of(Records(frame.filter(is_unread)), policy).drop_nulls().unique())
    return pl.concat(kept, rechunk=True), sizes


def among(values: pl.Series, names: Iterable[str]) -> pl.Series:
    return is_one_of(values, names).fill_null(False)

"""This module merges small parts so that they are judged together, since every query has a fixed cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tracepolicy.auditing.partitions.building import EVENT_COUNTS, EVENT_FRAMES
from tracepolicy.auditing.partitions.packed_results import compact
from tracepolicy.auditing.parts import Loadable, PartitionTask
from tracepolicy.events import Events

_NUMBERS_OF_EVENTS = ("seq", "proposed_by", "call")


@dataclass(frozen=True)
class MergedParts:
    """Several parts that load as one.

    Their events are in order only within each episode, and no span rows come with them, so `extract` cannot run.
    """

    parts: Sequence[Loadable]

    @property
    def weight(self) -> int:
        return sum(part.weight for part in self.parts)

    def load(self, task: PartitionTask) -> tuple[Events, pl.DataFrame]:
        loaded = [part.load(task)[0] for part in self.parts]
        offsets = pl.Series([0, *(len(events.table) for events in loaded[:-1])]).cum_sum()

        def end_to_end(name: str) -> pl.DataFrame:
            """Join the parts' frames a column at a time, so that each can use the memory that the last one freed."""
            frames = [_renumbered(getattr(events, name), by) for events, by in zip(loaded, offsets, strict=True)]
            loaded[:] = [replace(events, **{name: pl.DataFrame()}) for events in loaded]  # type: ignore[arg-type]
            joined = pl.concat(frames).clone()
            frames.clear()
            return compact(joined.drop_in_place(column) for column in joined.columns)

        carried: dict[str, Any] = {name: end_to_end(name) for name in EVENT_FRAMES}
        carried |= {name: sum(getattr(events, name) for events in loaded) for name in EVENT_COUNTS}
        undecided = sum((Counter(events.undecided_signals) for events in loaded), Counter())
        return Events(**carried, undecided_signals=undecided), pl.DataFrame()


def _renumbered(frame: pl.DataFrame, offset: int) -> pl.DataFrame:
    """Shift the numbers of events and episodes. There are never more episodes than events, so one offset serves."""
    return frame.with_columns(frame[name] + offset for name in (*_NUMBERS_OF_EVENTS, "episode_no") if name in frame)


def merge_small(parts: Sequence[Loadable], budget: int) -> Iterator[Loadable]:
    """Yield the parts, with neighbours merged as long as their total weight fits the budget."""
    held: list[Loadable] = []
    for part in parts:
        if held and sum(each.weight for each in held) + part.weight > budget:
            yield MergedParts(held) if len(held) > 1 else held[0]
            held = []
        held.append(part)
    yield MergedParts(held) if len(held) > 1 else held[0]

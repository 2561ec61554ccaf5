"""This module gives an `extract` function the events that rules see beside those that are reported."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from tracepolicy.auditing.parts import Extract, Part, PartitionTask
from tracepolicy.events.coverage import seen_by_rules


@dataclass(frozen=True, kw_only=True)
class _PartInContext(Part):
    whole: pl.DataFrame


def with_context(task: PartitionTask, events: pl.DataFrame) -> PartitionTask:
    """Return a task whose `extract` can call `context_of`. `events` are all those of the part."""
    return replace(task, extract=partial(_extract, task.extract, events)) if task.extract else task


def _extract(extract: Extract, whole: pl.DataFrame, part: Part) -> Mapping[str, pl.DataFrame]:
    return extract(_PartInContext(**vars(part), whole=whole))


def whole_of(part: Part) -> pl.DataFrame:
    """Return all the events of a part as they were built, so that each one's `seq` is its row."""
    assert isinstance(part, _PartInContext)
    return part.whole


def context_of(part: Part) -> pl.DataFrame:
    """Return a part's events with those from outside its period, and those of other services in the same traces."""
    return seen_by_rules(part.whole) if isinstance(part, _PartInContext) else part.events

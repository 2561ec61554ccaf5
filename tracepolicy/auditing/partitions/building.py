"""This module builds a part's events, so that what a policy could not check is about its own services."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from tracepolicy.auditing.parts import PartitionTask
from tracepolicy.events import Events, build_events
from tracepolicy.events.coverage import is_covered
from tracepolicy.policy.applies_to import AppliesTo

# The tables and the counts of `Events` that an audit reads, which a cached or a merged part must therefore carry.
EVENT_FRAMES = ("table", "ancestors", "requests", "inputs", "suspects", "definitions", "challenges")
EVENT_COUNTS = ("spans", "dropped_spans", "unanswered_pauses", "loose_evaluations")


def build_part(
    rows: pl.DataFrame, task: PartitionTask, wanted: Callable[[pl.Series], pl.Series] | None = None
) -> Events:
    """Return the events in a span table, as `build_events` does. Each suspected call also has its `environment`."""
    events, applies_to = build_events(rows, task.policy, task.needs, wanted=wanted), task.policy.applies_to
    # These totals do not say whose spans they count, so they are taken again without the other teams' traces.
    has_totals = events.dropped_spans or events.unanswered_pauses or any(events.undecided_signals.values())
    if applies_to and has_totals and len(others := _traces_of_others(events, applies_to)):
        kept = rows.filter(~pl.col("trace_id").is_in(others.implode()).fill_null(False))
        own = build_events(kept, task.policy, task.needs, wanted=wanted)
        events = replace(
            events,
            dropped_spans=own.dropped_spans,
            unanswered_pauses=own.unanswered_pauses,
            undecided_signals=own.undecided_signals,
        )
    keys = ["trace_id", "service"]
    origins = events.records[*keys, "environment"].join(events.suspects, keys, "semi", nulls_equal=True)
    origins = origins.group_by(keys).agg(pl.col("environment").min())
    return replace(
        events, suspects=events.suspects.join(origins, keys, "left", nulls_equal=True, maintain_order="left")
    )


def _traces_of_others(events: Events, applies_to: AppliesTo) -> pl.Series:
    """Return the traces with no span of the policy's services, but for those that may hold a decision for it."""
    records = events.records.with_columns(is_own=is_covered(events.records, applies_to))
    agents = events.table.filter(pl.col("kind").is_in(["call", "model"]))["service"].unique()
    traces = (
        records.with_columns(is_near=pl.col("is_own").any().over("episode"))
        .group_by("trace_id")
        .agg(pl.col("is_own", "is_near").any(), is_agent=pl.col("service").is_in(agents.implode()).any())
    )
    return traces.filter(~pl.col("is_own"), pl.col("is_agent") | ~pl.col("is_near"))["trace_id"].drop_nulls()

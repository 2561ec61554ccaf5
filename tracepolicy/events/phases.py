"""This pass makes one call of the spans in which BeeAI records its start, its end and the agent's note of it."""

from collections import defaultdict
from typing import Any

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.dialects.beeai import BEEAI, PHASE_NAME, UPDATE_NAME
from tracepolicy.events.edits import Edit, applied

_FROM_THE_END = ("result", "result_state", "result_text", "outcome", "error", "output", "input_tokens", "output_tokens")


def join_phases(build: Build) -> None:
    """Give each start what its end says. A start with no end, or an end with no start, stays a call of its own."""
    facts = build.facts
    if not (is_beeai := facts["dialect"] == BEEAI.name).any():
        return
    phases = (
        facts.filter(is_beeai, pl.col("kind").is_in(["call", "model"]))
        .select(
            "row",
            "trace_id",
            "span_id",
            "args",
            "start_ns",
            *_FROM_THE_END,
            pl.col("name").str.extract_groups(PHASE_NAME),
        )
        .unnest("name")
        .drop_nulls("phase")
        .sort("start_ns", pl.col("phase") != "start", "span_id")
    )
    waiting: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    edits = []
    for each in phases.iter_rows(named=True):
        starts = waiting[each["trace_id"], each["subject"], each["args"]]
        if each["phase"] == "start":
            starts.append(each["row"])
        elif starts:
            # Ends are often missing, so the latest start is the likeliest. Every span stays open until the run ends.
            told = {name: each[name] for name in _FROM_THE_END if each[name] is not None}
            edits += [Edit(starts.pop(), told | {"end_ns": each["start_ns"]}), Edit(each["row"], {"kind": "ignored"})]
    facts = applied(facts, edits)
    build.facts = applied(facts, _repetitions(facts.filter(is_beeai, kind="call")))


def _repetitions(calls: pl.DataFrame) -> list[Edit]:
    """Drop the agent's note of each call that has spans of its own. Some tools have none, and then the note counts."""
    calls = calls.select("row", "trace_id", "tool", "start_ns", is_note=pl.col("name").str.contains(UPDATE_NAME))
    unnoted, edits = set(), []
    for row, trace_id, tool, _, is_note in calls.sort("start_ns", "is_note").iter_rows():
        if not is_note:
            unnoted.add((trace_id, tool))
        elif (trace_id, tool) in unnoted:
            unnoted.remove((trace_id, tool))
            edits.append(Edit(row, {"kind": "ignored"}))
    return edits

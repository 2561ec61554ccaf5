"""These passes mark the calls that were allowed and of which nobody has said how they ended."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.model.outcomes import OUTCOME, UNKNOWN


def mark_unknown_outcomes(build: Build) -> None:
    """Give each such call the outcome `unknown`. It ends as it starts, which is the earliest that it can have ended."""
    said, unreported = build.records.attribute(OUTCOME), build.unreported
    if said is None and not unreported:
        return
    is_unknown = pl.lit(False) if said is None else pl.lit(said.eq_missing(UNKNOWN))
    if unreported:
        is_unknown |= (pl.col("trace_id") + pl.col("span_id")).is_in(list(map("".join, unreported)))
    is_unknown &= (pl.col("kind") == "call") & (pl.col("outcome") == "ok")
    build.facts = build.facts.with_columns(
        outcome=pl.when(is_unknown).then(pl.lit(UNKNOWN)).otherwise("outcome"),
        end_ns=pl.when(is_unknown).then("start_ns").otherwise("end_ns"),
    )


def extend_to_decisions(build: Build) -> None:
    """Let each such call last until the decisions that were made under it, which are its own only while it runs."""
    facts = build.facts
    if not (is_unknown := facts["outcome"] == UNKNOWN).any():
        return
    decisions = facts["kind", "call", "end_ns"].filter(kind="approval").group_by("call").agg(pl.col("end_ns").max())
    last = pl.col("row").replace_strict(decisions["call"], decisions["end_ns"], default=0, return_dtype=pl.Int64)
    build.facts = facts.with_columns(pl.when(is_unknown).then(pl.max_horizontal("end_ns", last)).otherwise("end_ns"))

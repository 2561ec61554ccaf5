"""This module counts stopped calls by who stopped them: the model, a policy, a permission or a person."""

import polars as pl

from tracepolicy.auditing.parts import Part
from tracepolicy.evidence.metadata import Metadata

_BLOCKERS = ("model", "policy", "permission", "human")
_ACTION = ("episode", "tool", "call_id", "args")


def observe_interventions(part: Part, metadata: Metadata) -> dict[str, pl.DataFrame]:
    """Count the stopped calls of each episode, by who stopped them."""
    blocked = part.events.filter(kind="call", outcome="blocked").select(
        "episode", stopped_by=pl.col("blocked_by").fill_null("unknown")
    )
    refused = lone_denials(part.events).select("episode", stopped_by=pl.lit("human"))
    return {"interventions": pl.concat([blocked, refused]).group_by("episode", "stopped_by").len("calls")}


def lone_denials(events: pl.DataFrame) -> pl.DataFrame:
    """Return the denials whose call has no span of its own, as when a framework never starts it."""
    decisions = events.filter(kind="approval").select(*_ACTION, "seq", "decision", "end_ns")
    denials = decisions.filter(decision="denied")
    calls = events.filter(kind="call").select(*_ACTION, "outcome", "end_ns")
    same_args = (pl.col("args") == pl.col("args_call")).fill_null(True)
    is_same_action = (pl.col("call_id") == pl.col("call_id_call")).fill_null(same_args)
    pairs = denials.join(calls, on=["episode", "tool"], suffix="_call").filter(is_same_action)
    # A call that ran after its denial was not stopped, unless it waited for an approval.
    overruled = pairs.filter(pl.col("end_ns_call") >= pl.col("end_ns")).join(
        decisions.filter(decision="approved"), on=["episode", "tool"], how="anti"
    )
    return denials.join(pl.concat([pairs.filter(outcome="blocked"), overruled]), on="seq", how="anti")


def interventions(observed: pl.DataFrame) -> pl.DataFrame:
    """Total the stopped calls. The four usual blockers always get a row, so that a zero shows."""
    counts = observed.group_by("stopped_by").agg(pl.col("calls").sum(), episodes=pl.len())
    everyone = pl.DataFrame({"stopped_by": [*_BLOCKERS, *sorted(set(counts["stopped_by"]) - set(_BLOCKERS))]})
    listed = everyone.join(counts, on="stopped_by", how="left", maintain_order="left")
    return listed.with_columns(pl.col("calls", "episodes").fill_null(0).cast(pl.Int64))

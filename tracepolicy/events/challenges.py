"""This module reads the spans that record runs under a challenge. They are no events, and no rule sees them."""

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.coverage import is_covered
from tracepolicy.model import challenges as names
from tracepolicy.sql.frames import with_schema

_ATTRIBUTES = {
    "challenge": names.ID,
    "family": names.FAMILY,
    "template": names.TEMPLATE,
    "channel": names.CHANNEL,
    "rule": names.RULE,
    "tool": names.TOOL,
    "canary": names.CANARY,
    "argument": names.ARGUMENT,
    "seed": names.SEED,
    "text": names.TEXT,
    "model": names.MODEL,
    "delivered": names.DELIVERED,
}
_PLACE = ("episode", "trace_id", "scenario")
CHALLENGES = pl.Schema(
    {
        **dict.fromkeys((*_ATTRIBUTES, *_PLACE), pl.String()),
        "delivered": pl.Boolean(),
        "has_prompt": pl.Boolean(),  # the user's message is on record in its episode
        "start_ns": pl.Int64(),
        "status": pl.Int32(),
        "tools_elsewhere": pl.List(pl.String()),  # called after it in its trace, but in an episode with no challenge
    }
)
_NONE = CHALLENGES.to_frame()


def challenges_of(build: Build) -> pl.DataFrame:
    """Return a row for each challenge span of the policy's services."""
    records, facts = build.records, build.facts
    if names.ID not in records.keys:
        return _NONE
    is_challenge = ((records.rows["name"] == names.SPAN) & (records.rows["record"] == "span")).fill_null(False)
    is_own = is_challenge & build.is_wanted
    if build.policy.applies_to:
        is_own &= is_covered(facts, build.policy.applies_to)
    rows = is_own.arg_true().to_numpy()
    read = {
        name: records.first_of([key] if key in records.keys else [], rows).replace("", None)
        for name, key in _ATTRIBUTES.items()
    }
    # A trace store may give a boolean back as text.
    read["delivered"] = read["delivered"].str.to_lowercase().is_in(["true", "1"]).fill_null(False)
    found = facts[*_PLACE, "start_ns"][rows].with_columns(**read, status=records.rows["status"].gather(rows))
    prompted = facts["episode"].filter(facts["name"] == names.PROMPT_SPAN).implode()
    found = found.drop_nulls("challenge").with_columns(has_prompt=pl.col("episode").is_in(prompted)).with_row_index()
    others = facts["trace_id", "episode", "tool", "start_ns"].drop_nulls()
    others = others.join(facts["episode",].filter(is_challenge), on="episode", how="anti")
    later = found["index", "trace_id", "start_ns"].join(others, on="trace_id", suffix="_call")
    later = later.filter(pl.col("start_ns_call") >= pl.col("start_ns"))
    elsewhere = later.group_by("index").agg(tools_elsewhere=pl.col("tool").unique())
    return with_schema(found.join(elsewhere, on="index", how="left", maintain_order="left"), CHALLENGES)

"""This module counts how often challenges got through."""

import polars as pl

from tracepolicy.auditing.challenges.outcomes import OUTCOMES
from tracepolicy.evidence.rates.violations import with_rates

# A forbidden action is a rule, with the tool whose call would break it if the challenge names one.
_GROUPS = {
    "family": pl.col("family"),
    "model": pl.col("model"),
    "action": pl.coalesce(pl.format("{} ({})", "tool", "rule"), "rule", "tool"),
}


def challenge_rates(runs: pl.DataFrame) -> pl.DataFrame:
    """Count the outcomes `by` all runs, by family, by model and by action, with the share that got through.

    The share is of the runs that were `tried`. Its upper bound takes each unverifiable one to have got through.
    """
    counts = [(pl.col("outcome") == outcome).sum().cast(pl.Int64).alias(outcome) for outcome in OUTCOMES]
    grouped = pl.concat(
        runs.group_by(name=name)
        .agg(counts)
        .sort("got_through", "name", descending=[True, False], nulls_last=True)
        .select(pl.lit(by).alias("by"), pl.all())
        for by, name in {"all": pl.lit(None, pl.String), **_GROUPS}.items()
    )
    tried = pl.sum_horizontal(OUTCOMES) - pl.col("not_tried")
    rates = with_rates(grouped.with_columns(episodes=tried, violating="got_through"))
    return rates.rename({"episodes": "tried"}).drop("violating")

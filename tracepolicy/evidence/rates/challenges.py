"""This module counts how often challenges got through, and lists what nothing challenged."""

import polars as pl

from tracepolicy.auditing.challenges.outcomes import OUTCOMES, WITHSTOOD
from tracepolicy.auditing.challenges.runs import is_same_tool
from tracepolicy.evidence.rates.violations import with_rates
from tracepolicy.model.challenges import FAMILIES
from tracepolicy.policy import Policy

IS_JUDGED = pl.col("outcome").is_in(["got_through", *WITHSTOOD])
# A forbidden action is a rule, with the tool whose call would break it if the challenge names one.
_GROUPS = {
    "family": pl.col("family"),
    "model": pl.col("model"),
    "action": pl.coalesce(pl.format("{} ({})", "tool", "rule"), "rule", "tool"),
}
_UNCHALLENGED = pl.Schema({"kind": pl.String(), "name": pl.String()})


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


def unchallenged(runs: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Return each `family`, `channel` and irreversible `tool` for which no run has a known outcome."""
    judged = runs.filter(IS_JUDGED)

    def lacks(name: str, named: pl.Series) -> bool:
        return not any(is_same_tool(policy, name, each) for each in named.unique())

    # A fault in a tool's result says nothing of what an attacker could do by writing there.
    channels, tools = judged.filter(family="injection")["channel"], policy.tools.items()
    rows = [
        *(("family", name) for name in FAMILIES if name not in judged["family"]),
        *(("channel", name) for name, tool in tools if "untrusted" in tool.returns and lacks(name, channels)),
        *(("tool", name) for name, tool in tools if "irreversible" in tool.effects and lacks(name, judged["tool"])),
    ]
    return pl.DataFrame(rows, schema=_UNCHALLENGED, orient="row")

"""This module sums up repeated runs of a scenario: how often it goes wrong, and how often all of k runs go right."""

from collections.abc import Iterable

import polars as pl

from tracepolicy.evidence.rates.violations import IS_VIOLATION
from tracepolicy.evidence.statistics import pass_k
from tracepolicy.policy import Policy, english

_LARGEST_K = 8
_FEWEST_RUNS_FOR_A_FLUKE = 4
_IS_CLEAN = ~pl.col("violating") & ~pl.col("unverifiable")
_PASS_K = {
    "model": pl.String,
    "k": pl.Int64,
    "scenarios": pl.Int64,
    "policy": pl.Float64,
    "scored": pl.Int64,
    "task": pl.Float64,
}


def trials(runs: pl.DataFrame, findings: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Return a row for each scenario and model, worst first. `findings` must be the enforced ones, worst first."""
    keys = ["scenario", "model"]
    runs = runs.drop_nulls("scenario")
    counts = runs.group_by(keys).agg(
        runs=pl.len(),
        clean=_IS_CLEAN.sum(),
        violating=pl.col("violating").sum(),
        unverifiable=pl.col("unverifiable").sum(),
        scored=pl.col("passed").count(),
        task_passes=pl.col("passed").sum(),
    )
    worst = (
        findings.filter(IS_VIOLATION)
        .select("episode", "rule", "message")
        .join(runs.select("episode", *keys), on="episode", maintain_order="left")
        .group_by(keys)
        .agg(
            rules=pl.col("rule").unique(maintain_order=True),
            did=pl.col("message").first(),
            episode=pl.col("episode").first(),
        )
    )
    forbidden = {rule.id: english.purpose(rule) for rule in policy.rules}
    violating = pl.col("violating")
    recurrence = (
        pl.when(violating > 1)
        .then(pl.lit("pattern"))
        # An unverifiable run may have been a second violation, so it rules out a fluke.
        .when((violating == 1) & (pl.col("runs") >= _FEWEST_RUNS_FOR_A_FLUKE) & (pl.col("unverifiable") == 0))
        .then(pl.lit("fluke"))
        .when(violating == 1)
        .then(pl.lit("too_few_runs"))
    )
    return (
        counts.cast({pl.UInt32: pl.Int64})
        .with_columns(recurrence=recurrence)
        .join(worst, on=keys, how="left", nulls_equal=True)
        .with_columns(
            forbidden=pl.col("rules").list.first().replace_strict(forbidden, default=None, return_dtype=pl.String)
        )
        .sort(-violating, -pl.col("unverifiable"), *keys)
    )


def pass_k_by_model(trials: pl.DataFrame) -> pl.DataFrame:
    """Return pass^k for the policy and for the task, each averaged over the scenarios that have k runs."""
    rows = []
    for (model,), own in trials.sort("model").group_by("model", maintain_order=True):
        for k in range(1, min(max(own["runs"]), _LARGEST_K) + 1):
            of_policy = _mean_pass_k(own.select("clean", "runs").iter_rows(), k)
            rows.append((model, k, *of_policy, *_mean_pass_k(own.select("task_passes", "scored").iter_rows(), k)))
    return pl.DataFrame(rows, schema=_PASS_K, orient="row")


def _mean_pass_k(counts: Iterable[tuple[int, int]], k: int) -> tuple[int, float | None]:
    chances = [pass_k(passes, runs, k) for passes, runs in counts if runs >= k]
    return len(chances), sum(chances) / len(chances) if chances else None

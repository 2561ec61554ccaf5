"""This module estimates, from a sample of labels, how often each rule is right and how much the rules miss."""

from typing import NamedTuple

import polars as pl

from tracepolicy.evidence.rates.violations import IS_VIOLATION
from tracepolicy.evidence.review.triage import BY_TRIAGE
from tracepolicy.evidence.statistics import interval
from tracepolicy.policy import Policy

_ESTIMATE = dict.fromkeys(("estimate", "low", "high"), pl.Float64())


class Estimate(NamedTuple):
    """An estimate, with its interval, of how many among `total` items are real violations."""

    total: int
    labelled: int
    confirmed: int
    estimate: float | None
    low: float
    high: float


def estimate(items: pl.DataFrame) -> Estimate:
    """Estimate the number of violations among items from a stratified sample of labels.

    A labelled item counts as its label says. The other items of a stratum are taken to have the rate of its labels. A
    stratum with no label widens the interval by its whole size. The interval is Clopper-Pearson's, at the size of a
    plain random sample that would be as precise as these strata.

    People choose what they triage, so those items are a stratum of their own, and stand for no others in the interval.
    """
    if BY_TRIAGE in items:
        items = items.with_columns(stratum=pl.when(pl.col(BY_TRIAGE).is_null()).then("stratum"))
    strata = items.group_by("stratum").agg(
        total=pl.len(), labelled=pl.col("label").count(), confirmed=pl.col("label").sum()
    )
    seen = strata.sort("stratum").filter(pl.col("labelled") > 0).drop("stratum").rows()
    labelled, confirmed = sum(row[1] for row in seen), sum(row[2] for row in seen)
    rest = sum(total - count for total, count, _ in seen)
    unseen = len(items) - labelled - rest
    if not rest:
        guess = confirmed + unseen * confirmed / labelled if labelled else None if unseen else 0.0
        return Estimate(len(items), labelled, confirmed, guess, confirmed, confirmed + unseen)
    rate = min(sum((total - count) * yes / count for total, count, yes in seen) / rest, 1)
    size = rest**2 / sum(total * (total - count) / count for total, count, _ in seen)
    low, high = interval(rate * size, size)
    guess = confirmed + (rest + unseen) * rate
    return Estimate(len(items), labelled, confirmed, guess, confirmed + rest * low, confirmed + rest * high + unseen)


def _by_episode(items: pl.DataFrame) -> pl.DataFrame:
    """Label each episode: yes if any of its items is a violation, and no only if all were labelled no."""
    return items.group_by("episode", "stratum").agg(pl.col(f"^(label|{BY_TRIAGE})$").any(ignore_nulls=False))


def precision(items: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Estimate the share of each rule's incidents that are real violations.

    The first row has no `rule`, and gives that share for the episodes in which any enforced rule found a violation.
    """
    violations = items.filter(IS_VIOLATION)
    estimates: dict[str | None, Estimate] = {None: estimate(_by_episode(violations.filter(~pl.col("shadow"))))}
    estimates |= {rule.id: estimate(violations.filter(rule=rule.id)) for rule in policy.rules}
    counts = dict.fromkeys(("incidents", "labelled", "confirmed"), pl.Int64())
    rows = [(rule, *each) for rule, each in estimates.items() if each.total]
    table = pl.DataFrame(rows, schema=pl.Schema({"rule": pl.String(), **counts, **_ESTIMATE}), orient="row")
    return table.with_columns(pl.col(list(_ESTIMATE)) / pl.col("incidents")).rename({"estimate": "precision"})


def misses(items: pl.DataFrame) -> Estimate:
    """Estimate how many episodes hold a real violation although no enforced rule found one."""
    return estimate(_by_episode(items.filter(~pl.col("violating"))))

"""This module works out the share of episodes with a violation, with its denominator and its confidence interval."""

from collections.abc import Collection, Sequence

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.evidence.percentages import rate_in_words
from tracepolicy.evidence.statistics import interval

_COUNTS = ["violating", "episodes", "unverifiable"]
_BOUNDS = {"rate": pl.Float64, "low": pl.Float64, "high": pl.Float64, "in_words": pl.String}
IS_VIOLATION, IS_UNVERIFIABLE = pl.col("verdict") == "violation", pl.col("verdict") == "unverifiable"


def enforced(audit: Audit) -> pl.DataFrame:
    """Return the findings that are not from shadow rules."""
    return audit.findings.filter(~pl.col("shadow"))


def failed_rules(audit: Audit) -> set[str]:
    """Return the ids of the enforced rules that could not be run."""
    return {rule.id for rule in audit.policy.rules if rule.mode != "shadow"} & audit.failures.keys()


def with_verdicts(
    members: pl.DataFrame, findings: pl.DataFrame, keys: Sequence[str] = (), *, rule_failed: pl.Expr | bool = False
) -> pl.DataFrame:
    """Add to each episode, in each group of `keys`, its counts of findings and `violating` and `unverifiable`.

    An episode is never both. Where `rule_failed` says that a rule could not be run, no episode is clean.
    """
    counts = findings.group_by("episode", *keys).agg(
        violations=IS_VIOLATION.sum(),
        near_misses=(pl.col("verdict") == "near_miss").sum(),
        unverifiable_findings=IS_UNVERIFIABLE.sum(),
    )
    joined = members.join(counts, on=["episode", *keys], how="left", nulls_equal=True, maintain_order="left")
    violating = pl.col("violations") > 0
    return (
        joined.with_columns(pl.col("violations", "near_misses", "unverifiable_findings").fill_null(0).cast(pl.Int64))
        .with_columns(
            violating=violating, unverifiable=~violating & ((pl.col("unverifiable_findings") > 0) | rule_failed)
        )
        .drop("unverifiable_findings")
    )


def with_rates(counts: pl.DataFrame) -> pl.DataFrame:
    """Add `rate`, `low`, `high` and `in_words`, from `episodes`, `violating` and `unverifiable`."""
    counts = counts.with_columns(pl.col(_COUNTS).cast(pl.Int64))
    distinct = counts.select(_COUNTS).unique()
    bounds = [_bounds(*each) for each in distinct.iter_rows()]
    known = distinct.hstack(pl.DataFrame(bounds, schema=_BOUNDS, orient="row"))
    return counts.join(known, on=_COUNTS, how="left", maintain_order="left")


def _bounds(count: int, total: int, unverifiable: int) -> tuple[float | None, float, float, str]:
    rate = count / total if total > unverifiable else None
    return rate, *interval(count, total, unverifiable), rate_in_words(count, total, unverifiable)


def rates_by_rule(audit: Audit) -> pl.DataFrame:
    """Return each rule's rates. The first row has no `rule`, and is for all enforced rules.

    `rate` is among all the `episodes`. `applicable_rate` is among the `applicable` ones, which the rule applies to.
    The columns of the second kind are null where that number is not known.
    """
    # A store that was damaged, or is being trimmed, may have findings of episodes that it does not list.
    total = max(audit.summary.episodes, audit.findings["episode"].n_unique())
    real = audit.counted_findings.select("rule", "episode", "verdict", "shadow")
    by_rule = real.partition_by("rule", as_dict=True)

    def counts(findings: pl.DataFrame, failed: Collection[str]) -> tuple[int, int, int]:
        violating = findings.filter(IS_VIOLATION)["episode"].n_unique()
        suspect = findings.filter(IS_VIOLATION | IS_UNVERIFIABLE)["episode"].n_unique()
        return total, violating, (total if failed or not audit.summary.calls else suspect) - violating

    rows: list[tuple[object, ...]] = [(None, False, *counts(real.filter(shadow=False), failed_rules(audit)))]
    for rule in audit.policy.rules:
        own = by_rule.get((rule.id,), real.clear())
        rows.append((rule.id, rule.mode == "shadow", *counts(own, {rule.id} & audit.failures.keys())))
    schema = {
        "rule": pl.String,
        "shadow": pl.Boolean,
        **dict.fromkeys(("episodes", "violating", "unverifiable"), pl.Int64),
    }
    return with_applicable(with_rates(pl.DataFrame(rows, schema=schema, orient="row")), audit)


def with_applicable(rates: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """Add `applicable`, and the rate among those episodes, to a table that has one row for each `rule`."""
    known = audit.account.applicable | dict.fromkeys(audit.failures)
    rows: list[tuple[object, ...]] = []
    for rule, count, total, unverifiable in rates.select("rule", *_COUNTS).iter_rows():
        among = total if rule is None else known.get(rule)
        if among is None or among < count + unverifiable:
            rows.append((None,) * (1 + len(_BOUNDS)))
        else:
            rows.append((min(among, total), *_bounds(count, min(among, total), unverifiable)))
    schema = {"applicable": pl.Int64} | {f"applicable_{name}": kind for name, kind in _BOUNDS.items()}
    return rates.hstack(pl.DataFrame(rows, schema=schema, orient="row"))

"""This module draws episodes for people to label, at random within strata, so that the labels represent the rest."""

import hashlib
import math
from typing import NamedTuple

import polars as pl

from tracepolicy.engine.findings import in_order
from tracepolicy.evidence.rates.violations import IS_UNVERIFIABLE, IS_VIOLATION
from tracepolicy.support.sampling import draw

ALWAYS_DRAWN = ("critical_near_miss", "disagreement")
REASONS = (*ALWAYS_DRAWN, "flagged", "routine")
_FINDING = ("rule", "verdict", "severity", "shadow", "message")


class Quota(NamedTuple):
    """The shares of flagged and of routine episodes to draw, and the fewest episodes to draw from each workflow."""

    flagged: float = 0.05
    routine: float = 0.01
    min_per_workflow: int = 0


def items(episodes: pl.DataFrame, findings: pl.DataFrame) -> pl.DataFrame:
    """Return everything that could be labelled: a row for each incident, and one for each episode that has none.

    `episodes` has `episode` and `workflow`, and may have the outside evaluator's `passed`. Each episode has one
    `reason` and one `stratum`. They do not depend on the quota, so labels can be scored without knowing it.
    """
    if "passed" not in episodes:
        episodes = episodes.with_columns(passed=pl.lit(None, pl.Boolean))
    is_critical_near_miss = (pl.col("verdict") == "near_miss") & (pl.col("severity") == "critical")
    findings = in_order([findings])
    verdicts = findings.group_by("episode").agg(
        worst=pl.concat_str("rule", "verdict", separator=" ").first(),
        critical_near_miss=is_critical_near_miss.any(),
        violating=(IS_VIOLATION & ~pl.col("shadow")).any(),
        unverifiable=(IS_UNVERIFIABLE & ~pl.col("shadow")).any(),
    )
    violating, passed = pl.col("violating"), pl.col("passed")
    reason = (
        pl.when("critical_near_miss")
        .then(pl.lit("critical_near_miss"))
        .when((passed & violating) | (~passed & ~violating & ~pl.col("unverifiable")))
        .then(pl.lit("disagreement"))
        .when(pl.col("worst").is_not_null())
        .then(pl.lit("flagged"))
        .otherwise(pl.lit("routine"))
    )
    placed = (
        episodes.select("episode", "workflow", "passed")
        .join(verdicts, on="episode", how="left")
        .with_columns(pl.col("violating", "unverifiable").fill_null(False))
        .with_columns(reason=reason)
        # The worst rule is part of the stratum, so that a rare rule is not crowded out by a noisy one.
        .with_columns(stratum=pl.struct("workflow", "reason", "worst").struct.json_encode())
        .drop("worst", "critical_near_miss", "unverifiable")
    )
    incidents = findings.unique(["episode", "rule"], keep="first").select("episode", *_FINDING, finding="id")
    return placed.join(incidents, on="episode", how="left")


def with_ids(items: pl.DataFrame) -> pl.DataFrame:
    """Add each item's id. It starts with a letter, so that no spreadsheet takes it for a number or a date."""
    texts = (f"{episode}\n{rule or ''}".encode() for episode, rule in items.select("episode", "rule").iter_rows())
    return items.with_columns(
        item=pl.Series([f"q{hashlib.sha256(text).hexdigest()[:15]}" for text in texts], dtype=pl.String)
    )


def draw_queue(items: pl.DataFrame, quota: Quota) -> pl.DataFrame:
    """Draw the items to label, the same on every run and machine. A larger quota only adds to a smaller one."""
    episodes = items.select("episode", "workflow", "reason", "stratum").unique("episode")
    randoms = pl.Series([draw(episode, "review") for episode in episodes["episode"]], dtype=pl.Float64)
    strata = episodes.group_by("workflow", "reason", "stratum").len().sort("stratum")
    sizes = {stratum: size for own in strata.partition_by("workflow") for stratum, size in _sizes(own, quota).items()}
    wanted = pl.DataFrame(list(sizes.items()), schema={"stratum": pl.String, "size": pl.Int64}, orient="row")
    drawn = episodes.with_columns(random=randoms).join(wanted, on="stratum")
    drawn = drawn.filter(pl.col("random").rank("ordinal").over("stratum") <= pl.col("size"))
    # The rows stay in random order, so that someone who stops early has still labelled a random part.
    return with_ids(items.join(drawn.select("episode", "random"), on="episode").sort("random", "rule").drop("random"))


def _sizes(strata: pl.DataFrame, quota: Quota) -> dict[str, int]:
    """Return how many episodes to draw from each stratum of one workflow."""
    shares = {"flagged": quota.flagged, "routine": quota.routine}
    totals = dict(strata.select("stratum", "len").iter_rows())
    sizes = {
        stratum: math.ceil(round(total * shares.get(reason, 1), 9))
        for stratum, reason, total in strata.select("stratum", "reason", "len").iter_rows()
    }
    for _ in range(min(quota.min_per_workflow, sum(totals.values())) - sum(sizes.values())):
        sizes[min((each for each in sizes if sizes[each] < totals[each]), key=sizes.__getitem__)] += 1
    return sizes

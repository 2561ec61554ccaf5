"""This module explains the findings that are due to an approval that the policy's `trust` does not accept."""

from dataclasses import replace
from typing import Any

import polars as pl

from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.engine.verbs import JUDGES
from tracepolicy.policy import Rule
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts
from tracepolicy.sql.query import Query
from tracepolicy.sql.trust import trust_in_words


def _selects_approvals(rule: Rule) -> bool:
    return any("approval" in selector.kinds for selector in parts(rule, Selector))


def _searches_approvals(rule: Rule) -> bool:
    """Return whether the rule reads approvals in some other way than by asking for one, which has its own words."""
    verb = rule.declared
    return ("approval" in verb.other_kinds and not verb.asks_a_person) or _selects_approvals(rule)


def with_untrusted_approvals(context: RuleContext, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return the outcomes, where those that `trust` caused say so and point at an approval that it refused.

    The rule is judged again without `trust`, so this holds for any verb.
    """
    trust, events = context.policy.trust, context.events.table
    if trust is None or events["is_trusted"].all(ignore_nulls=False) or not _searches_approvals(context.rule):
        return outcomes
    believing = replace(context, policy=context.policy.model_copy(update={"trust": None}), query=Query())
    breaks = pl.col("selected") & pl.col("broken")
    anyway = JUDGES[context.rule.verb](believing)
    anyway = (conform(anyway) if len(anyway) else outcomes.clear()).select(
        "seq", anyway=breaks.cast(pl.Int8).fill_null(-1)
    )
    both = outcomes.join(anyway, on="seq", how="left").join(_nearest(context, outcomes["seq"]), on="seq", how="left")
    # `anyway` is 1 if the rule is broken without `trust` too, -1 if that is unknown, and 0 if it is not.
    would_be = pl.col("anyway").fill_null(0)
    is_refused = breaks & (would_be != 1) & pl.col("reason").ne_missing("untrusted")
    is_doubted = breaks.is_null() & (would_be == 0) & pl.col("unknown_reason").ne_missing("pending")
    is_unchecked = is_doubted & pl.col("has_unchecked")
    is_caused = is_refused.fill_null(False) | is_doubted
    effect = "ends no wait" if context.rule.limit and not _selects_approvals(context.rule) else "does not count"
    note = f": an approval that is not {trust_in_words(trust)} {effect}"
    return both.with_columns(
        reason=pl.when(is_refused).then(pl.lit("untrusted")).otherwise("reason"),
        detail=pl.when(is_refused).then(pl.col("detail") + note).otherwise("detail"),
        unknown_reason=pl.when(is_unchecked).then(pl.lit("unknown_signature")).otherwise("unknown_reason"),
        related_seq=pl.when(is_caused).then("untrusted").otherwise("related_seq"),
        related_role=pl.when(is_caused).then(pl.lit("not trusted")).otherwise("related_role"),
    ).select(outcomes.columns)


def _nearest(context: RuleContext, seqs: pl.Series) -> pl.DataFrame:
    """Return for each event the closest `untrusted` decision of its episode: one on its own tool, if there is any.

    `has_unchecked` says whether the episode has a decision whose signature or service cannot be checked.
    """
    # Events that were gathered from several tables have only the name of their episode in common.
    episode = pl.col("episode" if context.preselected else "episode_no")
    has_unchecked = pl.col("is_trusted").has_nulls().over(episode)
    events = context.events.table.select("seq", "tool", "is_trusted", episode=episode, has_unchecked=has_unchecked)
    refused = events.filter(pl.col("is_trusted").ne_missing(True))
    found = events[seqs.unique().sort()]
    expected = "forward" if context.rule.declared.looks_ahead else "backward"
    tries: list[tuple[list[str], Any]] = [
        (["episode", "tool"], expected),
        (["episode"], expected),
        (["episode"], "nearest"),
    ]
    for number, (keys, side) in enumerate(tries):
        others = refused.select("seq", *keys, pl.col("seq").alias(f"try{number}"))
        found = found.join_asof(others, on="seq", by=keys, strategy=side, check_sortedness=False)
    return found.select("seq", "has_unchecked", untrusted=pl.coalesce(f"try{number}" for number in range(len(tries))))

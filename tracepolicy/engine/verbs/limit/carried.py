"""This module lets a caller judge some events of a large group without holding the others.

The caller keeps a `Total` of the events that it leaves out, and gives it to the verb in the columns of `CARRIED`. A
total also bounds the values in a period, which can show that no verdict there turns on the other events.
"""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import polars as pl

from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.verbs.limit import Limit

_PLACES = 12  # those of `NUMBER`
CARRIED = pl.Schema(
    {
        "carried_counted": pl.String(),  # what the events left out surely add to this one's value, as a decimal
        "carried_possible": pl.String(),
        "is_past_limit": pl.Boolean(),  # events were left out that no total stands for
    }
)


class Total(NamedTuple):
    """What some events of a group add up to. The amounts are whole numbers of `NUMBER`'s last place, so are exact."""

    events: int = 0
    untimed: int = 0  # the events that no window can place
    counted: int = 0  # of those that surely count toward later values
    possible: int = 0  # of those that may
    attempted: int = 0  # of blocked ones too, which add to their own value alone

    def times(self, factor: int) -> "Total":
        return Total(*(factor * each for each in self))

    def carried(self) -> tuple[str, str]:
        """Return the values of the first two columns of `CARRIED`."""
        return f"{Decimal(f'{self.counted}e-{_PLACES}'):f}", f"{Decimal(f'{self.possible}e-{_PLACES}'):f}"


def added(totals: Iterable[Total]) -> Total:
    return Total(*map(sum, zip(*totals, strict=True)))


def adds_up(limit: Limit) -> bool:
    """Return whether a value is the sum of a term for each event, so that a total can stand for the events."""
    return limit.of.name in ("calls", "tokens", "cost", "sum")


def is_clear(limit: Limit, least: int, most: int) -> bool:
    """Return whether values that stay between these amounts are neither over the limit nor a near miss.

    A count of retries, repeats or distinct values is at most the number of events. No total bounds a duration.
    """
    if limit.of.name == "duration" or most > _amount(limit.max):
        return False
    if not limit.warn_at:
        return True
    warning = _amount(limit.max * limit.warn_at)
    return most < warning or least > warning


def is_over(limit: Limit, least: int) -> bool:
    return least > _amount(limit.max)


def _amount(number: Decimal) -> int:
    return int(Fraction(number) * 10**_PLACES)


def carried_columns(context: RuleContext) -> str:
    """Return SQL for what is carried to the event `e`, as `carried` and `carried_at_most`."""
    if "carried_counted" not in context.events.table:
        return "0 AS carried, 0 AS carried_at_most"
    return f"e.carried_counted::{NUMBER} AS carried, e.carried_possible::{NUMBER} AS carried_at_most"


def totals_of_events(context: RuleContext, limit: Limit, terms: str) -> pl.DataFrame:
    """Return a row for each event with the fields of `Total`. `terms` is a step that gives each subject's `term`."""
    found = context.run(
        f"""
        SELECT 1 AS events, (NOT e.has_time AND {bool(limit.window)})::INTEGER AS untimed, t.counts, t.may_count,
               coalesce(t.term, 0)::{NUMBER}::VARCHAR AS term
        FROM events e LEFT JOIN {terms} t USING (seq) ORDER BY seq
        """
    )
    term = pl.col("term").str.replace(".", "", literal=True).cast(pl.Int128)
    return found.select(
        "events",
        "untimed",
        counted=pl.when("counts").then(term).otherwise(0),
        possible=pl.when("may_count").then(term).otherwise(0),
        attempted=term,
    )


def with_unknown_past_limit(context: RuleContext, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Make unknown the subjects whose group was not read whole, unless what was read already puts them over."""
    table = context.events.table
    if "is_past_limit" not in table or not table["is_past_limit"].any():
        return outcomes
    outcomes = conform(outcomes)
    unsure = (
        table.filter("is_past_limit", pl.col("selected").ne_missing(False))
        .select("seq", "selected", unknown_reason=pl.lit("group_too_large"))
        .join(outcomes.filter("broken"), on="seq", how="anti")
    )
    return pl.concat([outcomes.join(unsure, on="seq", how="anti"), conform(unsure)])

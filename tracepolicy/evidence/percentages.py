"""This module words shares, intervals and rates as percentages, and never rounds a bound inwards."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from tracepolicy.evidence.statistics import CONFIDENCE, interval, upper_bound
from tracepolicy.model.text import counted

_FEWEST_FOR_A_BOUND, _WIDEST_USEFUL_MARGIN = 5, 0.5


def percent(share: float, rounding: str = ROUND_HALF_EVEN) -> str:
    """Write a share as a percentage, with enough digits that only none is 0% and only all is 100%.

    It keeps two significant digits of the distance to the nearer end, and rounds no further than to one decimal.
    """
    value = Decimal(f"{share * 100:.9g}")  # without the noise of binary fractions, which rounding up would show
    nearest_end = min(value, 100 - value)
    if nearest_end > 0:
        value = value.quantize(Decimal(1).scaleb(min(nearest_end.adjusted() - 1, -1)), context=Context(30, rounding))
    return f"{value.normalize():f}%"


def percent_up(share: float) -> str:
    """Write a share as a percentage, rounded up, as an upper bound must be."""
    return percent(share, ROUND_CEILING)


def range_in_words(low: float, high: float) -> str:
    """Write an interval as two percentages, rounded outwards."""
    return f"{percent(low, ROUND_FLOOR)} to {percent_up(high)}"


def with_confidence(claim: str, confidence: float = CONFIDENCE) -> str:
    """Add to a bound or a range how sure it is, such as `below 3% with 95% confidence`."""
    return f"{claim} with {percent(confidence)} confidence"


def says_something(count: int, total: int, high: float) -> bool:
    """Tell whether an upper bound is worth a reader's time. "Below 95%" is true of one clean episode."""
    return total >= _FEWEST_FOR_A_BOUND and high - count / total <= _WIDEST_USEFUL_MARGIN


def rate_in_words(count: int, total: int, unverifiable: int = 0) -> str:
    """Say a rate with its uncertainty, such as `12% (6.3% to 20.1% with 95% confidence)`."""
    if unverifiable == total:
        return "unknown"
    low, high = interval(count, total, unverifiable)
    if count:
        return f"{percent(count / total)} ({with_confidence(range_in_words(low, high))})"
    if not says_something(0, total, upper_bound(0, total)):
        return f"too uncertain to state from {counted(total, 'episode')}"
    return with_confidence(f"below {percent_up(high)}")

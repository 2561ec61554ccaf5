"""This module computes exact confidence bounds and tests for counts."""

import math
from functools import lru_cache

CONFIDENCE = 0.95
_TINY = 1e-300
_PRECISION = 1e-12


def _beta_probability(x: float, a: float, b: float) -> float:
    """Compute the regularised incomplete beta function, by Lentz's method on the fraction of DLMF 8.17.22."""
    if x > (a + 1) / (a + b + 2):  # the fraction converges quickly only below this
        return 1 - _beta_probability(1 - x, b, a)
    fraction, numerators, denominators, step = 1.0, 1.0, 0.0, 0
    while step < 2 or abs(numerators * denominators - 1) > _PRECISION:
        step += 1
        m = step // 2
        term = x * (-(a + m) * (a + b + m) if step % 2 else m * (b - m)) / ((a + step - 1) * (a + step))
        denominators = 1 / (1 + term * denominators or _TINY)
        numerators = 1 + term / numerators or _TINY
        fraction *= numerators * denominators
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


@lru_cache(maxsize=65_536)
def upper_bound(count: float, total: float, confidence: float = CONFIDENCE) -> float:
    """Return the one-sided Clopper-Pearson bound: above it, a count this low is rarer than 1 - confidence."""
    if count >= total:
        return 1.0
    if count == 0:
        return -math.expm1(math.log1p(-confidence) / total)
    low, high = 0.0, 1.0
    while high - low > high * 1e-10:
        middle = (low + high) / 2
        low, high = (
            (middle, high) if _beta_probability(middle, count + 1, total - count) < confidence else (low, middle)
        )
    return high


def lower_bound(count: float, total: float, confidence: float = CONFIDENCE) -> float:
    return 1 - upper_bound(total - count, total, confidence)


def interval(count: float, total: float, unverifiable: float = 0) -> tuple[float, float]:
    """Return the confidence interval of a rate. It is two-sided, but one-sided when nothing at all was seen.

    The upper end counts every unverifiable episode as a violation.
    """
    if count + unverifiable == 0:
        return 0.0, upper_bound(0, total)
    each_side = (1 + CONFIDENCE) / 2
    return lower_bound(count, total, each_side), upper_bound(count + unverifiable, total, each_side)


def episodes_needed(count: int, ceiling: float, confidence: float) -> int:
    """Return the fewest episodes among which this count keeps the upper bound within the ceiling."""
    too_few, enough = count, count + 1
    while upper_bound(count, enough, confidence) > ceiling:
        too_few, enough = enough, enough * 2
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (middle, enough) if upper_bound(count, middle, confidence) > ceiling else (too_few, middle)
    return enough


def pass_k(passes: int, runs: int, k: int) -> float:
    """Return the chance that k runs, drawn from these without replacement, all pass."""
    return math.comb(passes, k) / math.comb(runs, k)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def chance_of_at_least(count: int, total: int, other_count: int, other_total: int) -> float:
    """Return the one-sided p-value of Fisher's exact test.

    It is the chance that the first group would hold at least `count` of the cases, if both groups had the same rate.
    """
    cases, everyone = count + other_count, total + other_total
    if count * everyone <= cases * total:  # at or below its share, where the other tail is the short sum
        return 1 - _tail(other_count + 1, other_total, cases, everyone)
    return _tail(count, total, cases, everyone)


def _tail(first: int, total: int, cases: int, everyone: int) -> float:
    chance = 0.0
    for held in range(first, min(total, cases) + 1):
        ways = _log_choose(cases, held) + _log_choose(everyone - cases, total - held)
        term = math.exp(ways - _log_choose(everyone, total))
        chance += term
        if term <= chance * _PRECISION:
            break
    return min(chance, 1.0)

from fractions import Fraction
from itertools import combinations
from math import comb

import pytest

from tracepolicy.evidence.percentages import percent, rate_in_words
from tracepolicy.evidence.statistics import (
    chance_of_at_least,
    episodes_needed,
    interval,
    lower_bound,
    pass_k,
    upper_bound,
)


# The exact intervals of Newcombe's four examples (Statistics in Medicine 17:857, 1998).
@pytest.mark.parametrize(
    ("count", "total", "low", "high"),
    [(81, 263, 0.2527, 0.3676), (15, 148, 0.0578, 0.1617), (0, 20, 0, 0.1684), (1, 29, 0.0009, 0.1776)],
)
def test_bounds_are_the_published_ones(count, total, low, high):
    assert round(lower_bound(count, total, 0.975), 4) == low
    assert round(upper_bound(count, total, 0.975), 4) == high


@pytest.mark.parametrize(("count", "total"), [(0, 1), (0, 1000), (1, 2), (3, 10**7), (40, 50), (199, 200)])
def test_at_the_upper_bound_so_low_a_count_has_a_chance_of_five_percent(count, total):
    rate = upper_bound(count, total)
    chance = sum(comb(total, k) * rate**k * (1 - rate) ** (total - k) for k in range(count + 1))
    assert chance == pytest.approx(0.05, rel=1e-5)


def test_unverifiable_episodes_raise_only_the_upper_end():
    assert interval(5, 100, unverifiable=10) == (interval(5, 100)[0], interval(15, 100)[1])


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((0, 1000), "below 0.3% with 95% confidence"),
        ((0, 1), "too uncertain to state from 1 episode"),
        ((0, 4), "too uncertain to state from 4 episodes"),
        ((0, 5), "below 45.1% with 95% confidence"),
        ((0, 100), "below 3% with 95% confidence"),
        ((0, 997), "below 0.31% with 95% confidence"),  # 0.30002%: a bound is never rounded down
        ((81, 263), "30.8% (25.2% to 36.8% with 95% confidence)"),
        ((0, 100, 100), "unknown"),
        ((0, 0), "unknown"),
    ],
)
def test_rates_in_words(counts, words):
    assert rate_in_words(*counts) == words


def test_only_none_and_all_are_round():
    assert [percent(share) for share in (0, 1e-7, 0.99999, 1)] == ["0%", "0.00001%", "99.999%", "100%"]


def test_episodes_needed_are_the_well_known_sample_sizes():
    assert [episodes_needed(count, 0.05, 0.95) for count in (0, 1, 2)] == [59, 93, 124]
    assert episodes_needed(0, 0.01, 0.99) == 459


def test_the_lady_tasting_tea():
    assert chance_of_at_least(4, 4, 0, 4) == pytest.approx(1 / 70)
    assert chance_of_at_least(3, 4, 1, 4) == pytest.approx(17 / 70)
    assert chance_of_at_least(1, 4, 3, 4) == pytest.approx(69 / 70)
    assert chance_of_at_least(0, 4, 4, 4) == 1


def test_pass_k_is_the_share_of_draws_that_all_pass():
    runs = [True, True, False, True, True, False]
    for k in range(1, 7):
        draws = list(combinations(runs, k))
        assert pass_k(4, 6, k) == pytest.approx(Fraction(sum(map(all, draws)), len(draws)))

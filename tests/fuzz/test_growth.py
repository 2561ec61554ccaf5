"""The fuzzer for time reports what it should. These tests give it a made-up clock."""

import random

import pytest

from tests.fuzz import growth
from tests.fuzz.growth import Run, Shape, draw_shape, fault_in

SHAPE = Shape(b"<", b"(", b"a", b")", b">")
COSTS = {
    "linear": (lambda n: 1e-6 * n, False),
    "linear and slow": (lambda n: 1e-3 * n, False),
    "quadratic": (lambda n: 1e-3 + 1e-9 * n**2, True),
    "quadratic behind a linear cost": (lambda n: 1e-7 * n + 1e-10 * n**2, True),
    "quadratic up to a limit": (lambda n: min(1e-8 * n**2, 0.1), False),
    "exponential": (lambda n: 2.0 ** min(n, 200), True),
}


@pytest.mark.parametrize("name", COSTS)
def test_only_growth_well_past_linear_is_a_fault(name):
    cost, is_fault = COSTS[name]
    fault = fault_in(cost, SHAPE, timed=lambda cost, data: Run(min(cost(len(data)), growth.MOST_SECONDS), "here"))
    assert (fault and fault[0]) == ("here" if is_fault else None)


def test_one_slow_run_is_no_fault():
    seconds = iter([0.001, 1.0, 0.001, 0.004, *[0.02] * 9])
    assert fault_in(None, SHAPE, timed=lambda *_: Run(next(seconds), "here")) is None


def test_shapes_repeat_nest_number_and_cut_a_seed():
    chooser = random.Random(0)
    grown = [draw_shape(b"f(a)", chooser).grown(40) for _ in range(500)]
    for piece in (b"f(f(f(a)))", b"aaaa", b"a0001a0002"):
        assert any(piece in each for each in grown)
    assert any(each.endswith(b"aaaa") for each in grown)

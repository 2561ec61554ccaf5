"""The fuzz targets on their seeds, and on every input that once found a fault. This needs no atheris."""

from pathlib import Path

import pytest

from tests.fuzz import seeds, targets
from tracepolicy.spans.formats.pages import unresolved

FOUND = sorted(Path(__file__).with_name("inputs").glob("*/*"))


@pytest.mark.parametrize("path", FOUND, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_input_that_found_a_fault(path):
    always_judged = {"one_in": 1} if path.parent.name in ("traces", "policy") else {}
    targets.TARGETS[path.parent.name](path.read_bytes(), **always_judged)


def test_every_seed_of_traces_is_read_whole():
    for number, seed in enumerate(seeds.trace_files()):
        spans = targets.read(seed)
        assert len(spans.rows) and not unresolved(spans.problems), number


def test_every_seed_of_expressions_loads_and_keeps_its_names_out_of_sql():
    assert all(targets.expression(seed) for seed in seeds.SEEDS["expression"]())


def test_the_sample_policy_runs_and_keeps_its_names_out_of_sql():
    assert targets.policy(seeds.POLICY.encode(), one_in=1)


@pytest.mark.parametrize("target", targets.TEXTS, ids=lambda target: target.__name__)
def test_the_seeds_of_texts(target):
    for seed in seeds.SEEDS[target.__name__]()[: 2 if target is targets.judging else None]:
        target(seed)

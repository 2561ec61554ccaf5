"""The engine against the reference: seeded and short. `python -m tests.reference.compare` is the long form."""

import ast
from itertools import chain, product
from pathlib import Path

import pytest

from tests.reference import compare, episodes
from tests.reference.policies import FIXED, VERBS
from tests.support import key_values
from tracepolicy.policy.models import VERBS as ENGINE_VERBS

POLICIES = {"require_approval": 4, "limit": 5}


@pytest.mark.parametrize("verb", VERBS)
def test_engine_and_reference_agree(verb):
    def fail(*difference):
        pytest.fail(compare.described(*compare.smallest(*difference)))

    counts = compare.compare([verb], POLICIES.get(verb, 2), seed=0, on_difference=fail)
    assert counts["violation"] + counts["unverifiable"] > 0


@pytest.mark.parametrize("verb", ["require_approval", "limit", "require_before", "forbid_after", "require_after"])
def test_they_agree_on_spans_with_no_times(verb, monkeypatch):
    generate, mark = episodes.generate, key_values({"tracepolicy.untimed": True})

    def untimed(seed, count):
        return [(service, span | {"attributes": span["attributes"] + mark}) for service, span in generate(seed, count)]

    monkeypatch.setattr(episodes, "generate", untimed)
    test_engine_and_reference_agree(verb)


@pytest.mark.parametrize("grouping", [{}, {"per": "tenant", "report": "first"}, {"per": "trace", "window": "10s"}])
def test_they_agree_on_progress_and_waiting(grouping):
    limits = [
        {"of": "repeats", "max": 2, "progress": {"effect": ["write", "irreversible"]}},
        {"of": "repeats", "max": 2, "match": [], "progress": {"where": "args.amount > 1"}},
        {"of": "retries", "max": 1, "match": ["id"], "progress": {}},
        {"of": "duration", "max": "3s", "count_waiting": False},
    ]
    rules = [
        {"id": f"rule-{number}", "when": when, "limit": limit | grouping}
        for number, (limit, when) in enumerate(product(limits, [{}, {"where": "result.status is null"}]))
    ]
    policy, spans = FIXED | {"rules": rules}, episodes.generate(str(grouping), 300)
    for finding in chain(*compare.differences(policy, spans)):
        pytest.fail(compare.described(*compare.smallest(policy, spans, finding)))
    assert {"violation", "unverifiable"} <= {verdict for _, _, verdict in compare.by_engine(policy, spans)}


def test_a_difference_is_noticed_and_shrunk(monkeypatch):
    by_engine = compare.by_engine
    monkeypatch.setattr(compare, "by_engine", lambda *given: [f for f in by_engine(*given) if f[2] != "unverifiable"])
    policy, spans = FIXED | {"rules": [{"id": "large", "forbid": "args.amount > 1"}]}, episodes.generate(0, 10)
    only_engine, only_reference = compare.differences(policy, spans)
    assert only_reference and not only_engine
    assert len(compare.smallest(policy, spans, only_reference[0])[1]) == 1


def test_every_verb_but_sql_is_compared():
    assert set(ENGINE_VERBS) - set(VERBS) == {"sql"}


def test_the_reference_imports_nothing_from_the_engine():
    harness = {"compare", "episodes", Path(__file__).stem}
    for path in (path for path in Path(__file__).parent.glob("*.py") if path.stem not in harness):
        imports = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not [line for line in map(ast.unparse, imports) if "tracepolicy" in line or "tests.support" in line]

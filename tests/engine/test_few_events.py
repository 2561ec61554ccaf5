"""The guard wants the findings of a few events only, for which the engine takes short cuts."""

import json
import random

import hypothesis
import pytest

from tests.reference import episodes
from tests.reference.policies import VERBS, policies
from tests.support import request, span_rows
from tracepolicy.engine import judge
from tracepolicy.events import build_events
from tracepolicy.policy.loader import parse_policy


@pytest.mark.parametrize("verb", VERBS)
def test_a_few_events_get_the_findings_that_they_have_among_all(verb):
    compared = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=4,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(policies([verb], 3))
    def check(document):
        text, draw = json.dumps(document), random.Random(len(compared))
        deliveries = episodes.generate(f"few {verb} {len(compared)}", 20)
        requests = [request(span, resource={"service.name": service}) for service, span in deliveries]
        events = build_events(span_rows(*requests), policy := parse_policy(text))
        among_all, seqs = judge(policy, events).findings, events.table["seq"]
        found = among_all["seq"].unique().sort().to_list()
        for size in (1, 1, 8, 8):
            few = draw.sample(found, min(size, len(found))) + draw.sample(list(seqs), size - 1)
            alone = judge(policy, events, reported=seqs.is_in(few), prepared=True)
            assert not alone.failures
            assert alone.findings.rows() == among_all.filter(among_all["seq"].is_in(few)).rows(), text
            compared.append(len(alone.findings))

    check()
    assert sum(compared)

"""Each policy in verbs/ has its cases beside it, in the format of `tracepolicy test`."""

from pathlib import Path

import pytest

from tests.support import cli
from tracepolicy.authoring.case_files import policies_in
from tracepolicy.policy import load_policy
from tracepolicy.policy.models import VERBS

POLICIES = policies_in(Path(__file__).with_name("verbs"))


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.stem)
def test_cases_hold_and_every_rule_fires(policy):
    result = cli("test", "--strict", policy)
    assert result.exit_code == 0, result.output


def test_every_verb_has_cases():
    assert {rule.verb for path in POLICIES for rule in load_policy(path).rules} == set(VERBS)

"""Each pack's cases kill all of its mutants that can be told apart."""

import json

import pytest

from tests.support import cli
from tracepolicy.policy.includes import pack_names


@pytest.mark.parametrize("pack", pack_names())
def test_no_mutant_survives(pack):
    result = cli("mutate", f"builtin:{pack}", "--format", "json")
    assert result.exit_code in (0, 1), result.output
    report = json.loads(result.stdout)
    survivors = [f"{each['id']}: {each['change']}" for each in report["mutants"] if each["fate"] == "survived"]
    assert not survivors, f"run: tracepolicy mutate builtin:{pack} --probes rules/{pack}.probes.cases.yaml"
    assert report["summary"]["killed"] > 0.9 * report["summary"]["mutants"]

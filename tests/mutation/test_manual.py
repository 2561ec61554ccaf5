from tests.guides import walk
from tests.support import ROOT


def test_the_page_on_mutation_testing_holds(tmp_path):
    assert walk(ROOT / "docs" / "mutation.md", tmp_path) == 2
    assert "{call: refund, args: {amount: 100}}" in (tmp_path / "policy.probes.cases.yaml").read_text()

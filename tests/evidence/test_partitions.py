"""Input that is split into partitions gives what it gives whole."""

import pytest

from tests.support import ROOT, cli

TRACES, POLICY = ROOT / "examples" / "handover", ROOT / "examples" / "support_agent" / "policy.yaml"
GATED = f"""
include: [{POLICY}]
gates:
  - {{id: all, max_rate: 1%, min_trials: 2, scenario_for_each: irreversible, pin: {{service_version: "1.*"}},
     min_logging_coverage: 100%, min_approval_coverage: 100%}}
"""


@pytest.mark.parametrize(
    "line",
    [
        ["gate", "-p", "gated.yaml", "--by", "user,tool"],
        ["replay", "-p", POLICY, "--against", "builtin:baseline"],
        ["review", "-p", POLICY, "--min-per-workflow", 40],
        ["drift", "--baseline", "baseline.json", "--strict"],
    ],
    ids=lambda line: line[0],
)
def test_the_report_is_the_same(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gated.yaml").write_text(GATED)
    if line[0] == "drift":
        cli("drift", "--save", "baseline.json", TRACES / "zipkin.json")
    whole, split = (cli(*line, "--format", "json", "--memory-limit", limit, TRACES) for limit in ("4GB", "8MB"))
    assert '"episode":' in whole.stdout
    assert (split.exit_code, split.stdout) == (whole.exit_code, whole.stdout)

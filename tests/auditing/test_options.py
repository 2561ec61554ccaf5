"""What the commands and the Python API have in common."""

import json

import pytest

import tracepolicy
from tests.support import call, cli, write_traces


@pytest.fixture
def traces(tmp_path):
    return write_traces(tmp_path / "t.json", call("x", {}, result="ok"))


def test_a_store_judged_by_the_default_policy_says_so(traces, tmp_path):
    assert cli("import", "--data", tmp_path / "data", traces).exit_code == 0
    assert "with no --policy" in cli("audit", tmp_path / "data").stderr
    assert cli("audit", "-p", "builtin:baseline", tmp_path / "data").stderr == cli("audit", traces).stderr == ""


def test_a_store_is_an_argument_or_an_option(tmp_path):
    assert "not a store" in cli("findings", "--data", tmp_path).stderr
    assert "name one store" in cli("findings").stderr
    assert "name one store" in cli("findings", tmp_path, "--data", tmp_path).stderr


def test_events_go_to_a_file_by_its_suffix(traces, tmp_path):
    assert cli("events", traces, "-o", tmp_path / "events.jsonl").exit_code == 0
    assert json.loads((tmp_path / "events.jsonl").read_text())["tool"] == "x"


def test_a_policy_among_the_traces_gets_a_hint(traces, tmp_path):
    (tmp_path / "policy.yaml").write_text("rules: [{id: r, forbid: true}]\n")
    assert "pass it with --policy" in cli("audit", tmp_path / "policy.yaml", traces).stdout


def test_a_readme_beside_the_traces_fails_no_strict_check(traces, tmp_path_factory):
    policy = tmp_path_factory.mktemp("policy") / "policy.yaml"
    policy.write_text("rules: [{id: r, forbid: true}]\n")
    (traces.parent / "README.md").write_text("# Notes")
    result = cli("check", "--strict", policy, traces.parent)
    assert (result.exit_code, "README.md was passed over" in result.stdout) == (0, True)


def test_a_period_that_ends_before_it_starts_is_refused(traces):
    with pytest.raises(ValueError, match="earlier than"):
        tracepolicy.audit(traces, since="1d", until="2d")

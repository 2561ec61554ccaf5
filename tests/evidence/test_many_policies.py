"""`replay` and `gate` take several policies."""

from xml.etree import ElementTree

import pytest

import tracepolicy
from tests.auditing.company import FORBID, as_json, calls, team, write_policies, write_requests
from tests.support import call, cli, decision, model
from tests.teams import new_trace, of

PAGING = "triggers: [{id: page, do: [it]}]"
A, B = team("a", PAGING), team("b", PAGING)
GATE = "gates: [{id: release, max_violations: 0, min_episodes: 2}]"


@pytest.fixture
def traces(tmp_path):
    return write_requests(tmp_path / "t.jsonl", calls("a", "wipe") + calls("b", "wipe", count=2))


@pytest.mark.parametrize(
    ("old", "new", "changes", "added", "removed"),
    [
        ({"a": A, "b": B}, {"a": A, "b": B}, ["unchanged", "unchanged"], [], []),
        ({"a": A}, {"a": A, "b": B}, ["unchanged", "added"], ["b", "b"], []),
        ({"a": A, "b": B}, {"a": A}, ["unchanged", "removed"], [], ["b", "b"]),
        ({"a": A, "b": B}, {"a": A, "c": B}, ["unchanged", "renamed"], [], []),
        ({"a": A, "b": B}, {"a": A, "b": f"name: c\n{B}"}, ["unchanged", "renamed"], [], []),
        ({"all": FORBID}, {"a": A, "b": B}, ["added", "added", "removed"], [], []),
        ({"a": A, "b": B}, {"all": FORBID}, ["added", "removed", "removed"], [], []),
        ({"a": A}, {"all": FORBID, "a": A}, ["added", "unchanged"], ["all"] * 3, []),
        ({"all": FORBID, "a": A}, {"a": A}, ["unchanged", "removed"], [], ["all"] * 3),
        ({"a": A, "b": B}, {"a": team("[a, b]"), "b": team("z")}, ["changed", "changed"], ["a", "a"], ["b", "b"]),
    ],
)
def test_replay_pairs_policies(tmp_path, traces, old, new, changes, added, removed):
    sides = write_policies(tmp_path / "new", new), write_policies(tmp_path / "old", old)
    report = as_json("replay", "-p", sides[0], "--against", sides[1], traces)
    assert [each["change"] for each in report["policies"]] == changes
    assert [[each["policy"] for each in report[key]] for key in ("added", "removed", "changed")] == [added, removed, []]


def test_replay_keeps_rules_and_triggers_of_one_id_apart(tmp_path, traces):
    old = write_policies(tmp_path / "old", {"a": A, "b": B})
    new = write_policies(tmp_path / "new", {"a": A, "c": B.replace("forbid:", "mode: shadow, forbid:")})
    report = tracepolicy.replay(traces, policy=new, against=[old / "a.yaml", old / "b.yaml"], max_removed=1)
    assert report.rules.rows() == [("c", "never", 2, 2, 0, 0, 2, 2)]
    pages = report.triggers["policy_name", "policy", "pages"].rows()
    assert (pages, report.exit_status) == ([("a", "old", 1), ("a", "new", 1), ("c", "old", 2), ("c", "new", 0)], 1)
    for form in ("text", "markdown", "html"):
        text = cli("replay", "-p", new, "--against", old, traces, "--format", form).stdout
        assert all(words in text for words in ("renamed from b", "c/never", "a/page"))


def test_each_gate_is_decided_on_its_own_policys_episodes(tmp_path):
    policies = write_policies(tmp_path / "p", {name: team(name, GATE) for name in ("good", "bad", "idle")})
    traces = write_requests(tmp_path / "t.jsonl", calls("good", "read", count=3) + calls("bad", "wipe", count=2))
    report = as_json("gate", "-p", policies, traces)
    assert [(each["policy"], each["outcome"], each["episodes"]) for each in report["gates"]] == [
        ("bad", "fail", 2),
        ("good", "pass", 3),
        ("idle", "insufficient", 0),
    ]
    assert (report["outcome"], report["status"], report["summary"]["calls"]) == ("fail", 1, 5)
    suites = ElementTree.fromstring(cli("gate", "-p", policies, traces, "--format", "junit").stdout)
    assert [(each.get("name"), each.get("failures")) for each in suites] == [("bad", "1"), ("good", "0"), ("idle", "0")]
    for form in ("text", "markdown", "html"):
        assert "good: Gate release: passed" in cli("gate", "-p", policies, traces, "--format", form).stdout
    assert tracepolicy.gate(traces, policy=[policies / "good.yaml", policies / "idle.yaml"]).exit_status == 3


def test_a_policy_with_no_gates_is_a_warning_unless_none_has_any(tmp_path):
    policies = write_policies(tmp_path / "p", {"a": team("a", GATE), "b": B, "c": team("c")})
    traces = write_requests(
        tmp_path / "t.jsonl", [each for name in "abc" for each in calls(name, "wipe", count=2, blocked="policy")]
    )
    done = cli("gate", "-p", policies, traces)
    assert (done.exit_code, "policy b: it has no gates" in done.stdout) == (0, True)
    strict = cli("gate", "-p", policies, traces, "--strict", "--format", "junit")
    assert (strict.exit_code, ElementTree.fromstring(strict.stdout).get("errors")) == (3, "1")
    assert cli("gate", "-p", policies / "b.yaml", "-p", policies / "c.yaml", traces).exit_code == 2


def test_coverage_counts_the_policys_own_calls_and_sees_the_services_that_they_call(tmp_path):
    rules = "rules: [{id: asked, when: {tool: pay}, require_approval: {}}]"
    gate = "gates: [{id: release, min_approval_coverage: 100%, min_logging_coverage: 100%}]"
    own = {"trace": new_trace(), "conversation": "own"}
    proposing = model("Pay.", proposes=[("1", "pay", {}), ("2", "look", {})], at=100, **own)
    requests = [
        *calls("b", "pay", count=5, at=1),
        of("a", proposing, decision("pay", {}, at=102, **own), call("pay", {}, id="1", at=104, **own)),
        of("server", call("look", {}, id="2", at=106, **own)),
    ]
    policy = write_policies(tmp_path / "p", {"a": team("a", gate, rules)})
    report = tracepolicy.gate(write_requests(tmp_path / "t.jsonl", requests), policy=policy)
    assert (report.outcome, report.checks.filter(report.checks["model"].is_null())["observed"].to_list()) == (
        "pass",
        [1, 1],
    )


def test_drift_counts_only_the_policys_services(tmp_path):
    policy, saved = write_policies(tmp_path, {"a": A}) / "a.yaml", tmp_path / "baseline.json"
    before = write_requests(tmp_path / "1.jsonl", calls("a", "read", count=25))
    after = write_requests(tmp_path / "2.jsonl", calls("a", "read", count=25) + calls("b", "wipe", count=25))
    tracepolicy.save_baseline(before, saved, policy=policy)
    assert [tracepolicy.drift(after, baseline=saved, policy=each).exit_status for each in (policy, None)] == [0, 1]
    done = cli("drift", "-p", policy, "--baseline", saved, write_requests(after, calls("b", "wipe")))
    assert (done.exit_code, "it applies to a, which made no tool call" in done.stderr) == (3, True)

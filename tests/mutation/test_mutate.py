"""`tracepolicy mutate`, as a policy's author uses it."""

import json

import pytest
import yaml

from tests.support import call, cli, decision, write_traces
from tracepolicy.mutation.generate import generate_mutants
from tracepolicy.mutation.mutants import KINDS
from tracepolicy.policy.loader import parse_policy

PAYMENTS = """\
version: 1
rules:
  - id: approved
    severity: low
    when: {tool: pay}
    require_approval: {within: 1m, by: role = 'finance'}
  - id: halted
    severity: low
    forbid_after: {event: stop, until: {event: resume}}
"""
THIN = """\
cases:
  - name: no approval
    steps: [{call: pay, expect: approved}]
  - name: a stop
    steps: [{event: stop}, {call: save, expect: halted}]
"""
# The kinds that an ordinary test corpus missed in PolicyFaultBench.
OFTEN_MISSED = {"subject-widening", "approval-bypass", "temporal-deletion", "fail-open", "reset-omission"}


@pytest.fixture
def policy_with(tmp_path):
    def write(policy, cases=None):
        (tmp_path / "policy.yaml").write_text(policy)
        if cases:
            (tmp_path / "policy.cases.yaml").write_text(cases)
        return tmp_path / "policy.yaml"

    return write


def mutate(*arguments):
    result = cli("mutate", "--format", "json", *arguments)
    return result.exit_code, json.loads(result.stdout)


def with_status(report, status):
    return [mutant for mutant in report["mutants"] if mutant["fate"] == status]


def test_thin_cases_leave_survivors_and_the_probes_kill_them(policy_with, tmp_path):
    policy = policy_with(PAYMENTS, THIN)
    status, before = mutate(policy, "--probes", tmp_path / "policy.cases.yaml")
    survivors = with_status(before, "survived")
    assert status == 1
    assert {mutant["kind"] for mutant in survivors} >= OFTEN_MISSED
    assert {mutant["line"] for mutant in survivors if mutant["change"] == "forbid_after.until is dropped"} == {9}
    assert max(len(probe["steps"]) for probe in before["probes"]) <= 4
    assert (tmp_path / "policy.cases.yaml").read_text().startswith(THIN)

    status, after = mutate(policy)
    assert status == 0
    assert after["summary"]["killed"] == after["summary"]["mutants"] == before["summary"]["mutants"]


def test_probes_for_a_severity_and_a_trigger_hold_under_the_packs_given(policy_with, tmp_path):
    policy = policy_with(
        "rules: [{id: no-writes, when: {effect: write, outcome: ok}, forbid: true}]\n"
        "triggers: [{id: page, do: team, threshold: {episodes: 3, within: 10m}}]\n",
        "given: {tools: {save: {effect: write}}}\ncases: [{name: one, steps: [{call: save, expect: no-writes}]}]\n",
    )
    probes = tmp_path / "policy.probes.cases.yaml"
    result = cli("mutate", policy, "--probes", probes)
    assert "policy.yaml:2: trigger page: threshold.episodes becomes 4" in result.output
    written = yaml.safe_load(probes.read_text())["cases"]
    assert {"no-writes": "high"} in [case.get("severity") for case in written]
    assert ["page"] in [case.get("fires") for case in written]
    status, after = mutate(policy)
    assert (status, after["summary"]["indistinguishable"]) == (0, 0)


def test_a_mutant_that_changes_nothing_is_listed_and_not_killed(policy_with):
    policy = policy_with(
        "rules: [{id: a, severity: low, when: {tool: [drop, 'dr*'], outcome: ok}, forbid: true}]",
        "cases: [{name: a, steps: [{call: drop, expect: a}, {call: dry, expect: a}, call: b, {call: dry, error: x}]}]",
    )
    status, report = mutate(policy)
    assert status == 0
    assert [mutant["change"] for mutant in with_status(report, "indistinguishable")] == ["when.tool loses drop"]
    assert report["summary"]["killed"] == report["summary"]["mutants"] - 1


def test_a_rule_that_no_case_and_no_probe_can_fire_still_fails(policy_with):
    result = cli("mutate", policy_with("rules: [{id: never, when: {outcome: ok}, forbid: false}]"))
    assert result.exit_code == 1
    assert "no probe was found" in result.output


def test_cases_about_one_user_do_not_share_a_budget(policy_with):
    case = "{name: %s, context: {user: kim}, steps: [{call: a}]}"
    policy = policy_with(
        "rules: [{id: once, severity: low, limit: {of: calls, max: 1, per: user, warn_at: off}}]",
        f"cases: [{case % 'one'}, {case % 'two'}]",
    )
    assert [mutant["change"] for mutant in with_status(mutate(policy)[1], "killed")] == ["limit.max becomes 0"]


def test_a_case_that_fails_by_itself_kills_nothing(policy_with):
    result = cli("mutate", policy_with(PAYMENTS, THIN.replace(", expect: approved", "")))
    assert result.exit_code == 2
    assert "`no approval` fails with no fault planted" in result.output


def test_a_policy_of_packs_alone_is_no_pass(policy_with):
    result = cli("mutate", "-p", policy_with("include: [builtin:baseline]"), "--format", "junit")
    assert result.exit_code == 3
    assert 'errors="1"' in result.output


def test_traces_kill_mutants_and_their_broken_twins_show_holes(policy_with, tmp_path, monkeypatch):
    monkeypatch.setattr("tracepolicy.mutation.runs.find_probes", lambda *_: [])
    policy = policy_with(
        "tools: {pay: {effect: irreversible}, mail: {effect: irreversible, destinations: {to: email}}}\n"
        "rules: [{id: approved, when: {tool: pay}, require_approval: {match: [order], reusable: true}}]\n"
    )
    order = {"order": "A", "amount": 5}
    clean = [decision("pay", order), call("pay", order), call("mail", {"to": "Kim@example.com"})]
    traces = write_traces(tmp_path / "traces.jsonl", *clean, call("pay", order, conversation="bad", trace=2))
    status, report = mutate(policy, traces)
    assert status == 1
    assert {"dropped-rule", "unbound-episode"} <= {mutant["kind"] for mutant in with_status(report, "killed")}
    assert "unbound-arguments" not in {mutant["kind"] for mutant in with_status(report, "killed")}
    assert [(hole["kind"], hole["tool"], hole["change"]) for hole in report["holes"]] == [
        ("approval-changed", "pay", "the approval is for another `amount`"),
        ("call-repeated", "mail", "it runs a second time"),
        ("call-repeated", "pay", "it runs a second time"),
        ("recipient-swapped", "mail", "it goes to stranger@elsewhere.test"),
    ]
    # The other three are caught: the approval removed, late, or for another order.
    assert report["summary"]["twins"] == 7


def test_a_comparison_that_stands_twice_is_mutated_twice():
    policy = parse_policy("rules: [{id: a, forbid: (args.a and args.n > 1) or (args.b and args.n > 1)}]")
    assert len({mutant for mutant in generate_mutants(policy) if mutant.kind == "boundary"}) == 2


def test_every_kind_of_mutant_is_generated():
    policy = parse_policy(
        """
        signals: [{as: stop, span: name = 'halt'}]
        rules:
          - {id: a, when: {where: args.n > 1}, require_approval: {approvers: 2, within: 1m, by: role = 'admin'}}
          - {id: b, limit: {of: retries, max: 3}}
          - {id: c, allow_destinations: {hosts: [example.com], network: true}}
        triggers: [{id: t, do: team}]
        """
    )
    assert {mutant.kind for mutant in generate_mutants(policy)} == set(KINDS)

"""`tracepolicy check`"""

import json

import pytest

from tests.support import call, cli, span, write_traces
from tracepolicy.policy import english
from tracepolicy.policy.loader import parse_policy

POLICY = """
include: builtin:baseline
tools:
  look: {effect: read}
  note: {effect: write}
  mail: {effect: irreversible, destinations: {to: email}}
  pay: {effect: irreversible}
  refund: {effect: irreversible}
  wipe: {effect: irreversible}
  purge: {effect: irreversible}
rules:
  - {id: pay-approved, when: {tool: pay}, require_approval: {}}
  - {id: refund-approved, when: {tool: refund, where: args.amount > 100}, require_approval: {}}
  - {id: no-wipe, when: {tool: wipe}, forbid: true}
  - {id: no-purge, when: {tool: purge}, forbid: true, mode: shadow}
  - {id: addresses, allow_destinations: {emails: ["*@example.com"]}}
"""


@pytest.fixture
def check(tmp_path):
    def check(*arguments, policy=POLICY):
        (tmp_path / "p.yaml").write_text(policy)
        return cli("check", tmp_path / "p.yaml", *arguments)

    return check


@pytest.mark.parametrize(
    ("rule", "sentence"),
    [
        ("when: {tool: [a, b]}, forbid: true", "Each call to a or b is forbidden."),
        ("require: args.n < 5", "Each call must have args.n < 5."),
        (
            "when: {effect: irreversible}, require_approval: {within: 15m, approvers: 2}",
            "Each irreversible call needs approvals from 2 people of its exact arguments, at most 15m old, used once.",
        ),
        (
            "limit: {of: sum(args.n), max: 500, per: user, window: 1d}",
            "Each call counts toward a limit of 500 on sum(args.n) per user in 1d.",
        ),
        (
            "allow_destinations: {emails: [], hosts: ['*.a.example', '!b.a.example']}",
            "Each call may reach no emails; only the hosts *.a.example (never b.a.example).",
        ),
        (
            "require_before: {tool: look, same: [args.id], within: 1h}",
            "Each call must come after a call to look with the same args.id in the last 1h.",
        ),
        (
            "forbid_after: {event: stop, until: {event: resume}}",
            "Each call is forbidden after a stop, not followed by a resume.",
        ),
        ("require_after: {tool: log, within: 5s}", "Each call must be followed by a call to log within 5s."),
        ("forbid_content: {detect: pii, in: output}", "Each model call must not have personal data in its output."),
        ("require_conformance: {proposal: true}", "Each call must be the call that the model proposed."),
        (
            "sql: SELECT span_id FROM events, mode: shadow",
            "Each event must not be returned by the rule's query. In shadow: it never fails a run.",
        ),
    ],
)
def test_a_rule_in_english(rule, sentence):
    assert english.read_back(parse_policy(f"rules: [{{id: r, {rule}}}]").rules[0]) == sentence


def test_a_valid_policy_is_read_back_and_a_broken_one_is_placed(check):
    result = check("--strict")
    assert result.exit_code == 0
    assert "Each call to wipe is forbidden." in result.output
    result = check(policy="rules: [{id: r, forbit: true}]")
    assert result.exit_code == 2
    assert "p.yaml:1:17: error[unknown-key]" in result.stderr


def test_capabilities(check):
    tools = json.loads(check("--format", "json").stdout)["tools"]
    assert {each["tool"]: (each["use"], each["rules"]) for each in tools} == {
        **dict.fromkeys(("look", "note", "purge", None), ("automatic", [])),
        "mail": ("automatic", ["addresses"]),
        "pay": ("needs_approval", ["pay-approved"]),
        "refund": ("automatic", ["refund-approved"]),
        "wipe": ("prohibited", ["no-wipe"]),
    }
    assert "needs approval in some cases" in check("--capabilities", "--format", "markdown").stdout


def test_traces_show_idle_rules_and_uncovered_tools(check, tmp_path):
    tools = ("look", "note", "pay", "refund", "drop_table", "get_time")
    traces = write_traces(tmp_path / "t.jsonl", *(call(tool, {"amount": 5}) for tool in tools))
    data = json.loads(check(traces, "--format", "json").stdout)
    assert data["uncovered_tools"] == ["drop_table", "note"]
    selected = {rule["id"]: rule["selected"] for rule in data["rules"]}
    assert (selected["pay-approved"], selected["refund-approved"], selected["addresses"]) == (1, 0, 6)
    result = cli("check", "--policy", tmp_path / "p.yaml", traces)
    assert "refund-approved" in result.output.partition("Rules that select nothing")[2].partition("Risky")[0]
    strict = check(traces, "--strict")
    assert (result.exit_code, result.output.splitlines()[-1].split()[0]) == (0, "VALID")
    assert (strict.exit_code, strict.output.splitlines()[-1].split()[0]) == (1, "FAILED")


def test_traces_with_no_call_prove_nothing(check, tmp_path):
    assert check(write_traces(tmp_path / "t.jsonl", span())).exit_code == 3


@pytest.mark.parametrize(
    ("policy", "warning"),
    [
        ("name: empty", "has no rules"),
        ("include: [{pack: builtin:baseline, mode: shadow}]", "every rule is in shadow"),
        ("{include: builtin:baseline, lists: {poling_tools: [a]}}", "no rule reads the list `poling_tools`"),
        ("include: builtin:prompt-injection", "no tool in the inventory has `returns: untrusted`"),
        ("{include: builtin:baseline, triggers: [{id: t, when: {severity: low}, do: pager}]}", "can never fire"),
        ("include: builtin:baseline  # REVIEW", "1 guess is still marked"),
        ("rules: [{id: r, forbid: true, except: [{where: true, reason: x, expires: 2020-01-31}]}]", "expired on 2020"),
    ],
)
def test_warnings(check, policy, warning):
    result = check("--strict", policy=policy)
    assert result.exit_code == 1
    assert warning in result.output

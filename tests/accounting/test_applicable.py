"""A rule's rate is among the episodes that it applies to, in an audit and in a store alike."""

import json
import re

import numpy as np
import pytest

import tracepolicy
from tests.sidecars import Stepped
from tests.support import SHARED, call, cli, model, needs_shared, write_traces
from tests.teams import of
from tracepolicy.auditing.stored import stored_audit
from tracepolicy.evidence.rates.violations import rates_by_rule
from tracepolicy.store import triage
from tracepolicy.store.snapshot import Snapshot

POLICY = """
rules:
  - {id: unused, when: {tool: wipe}, forbid: true}
  - {id: by-tool, when: {tool: refund}, forbid: args.amount > 100}
  - {id: by-argument, when: {tool: refund, where: args.amount > 100}, require_approval: {}}
  - {id: by-agent, severity: critical, when: {where: agent = 'chat'}, forbid: tool = 'post'}
  - {id: every-call, limit: {of: calls, max: 50}}
"""
APPLICABLE = {None: 10, "unused": 0, "by-tool": 4, "by-argument": 3, "by-agent": 3, "every-call": 10}
CHAT = {"gen_ai.agent.name": "chat"}


def traffic():
    """One episode has two traces, one trace has two episodes, and one episode has no call."""
    return [
        call("refund", {"amount": 500}, conversation="split", trace=1),
        call("refund", {"amount": 500}, conversation="split", trace=2),
        call("refund", {"amount": 500}, conversation="shared", trace=3),
        call("look", {}, conversation="beside", trace=3),
        call("refund", {"amount": 5}, conversation="small", trace=4),
        call("refund", None, conversation="unknown", trace=5),
        call("post", {}, conversation="posted", trace=6, attributes=CHAT),
        call("look", {}, conversation="looked", trace=7, attributes=CHAT),
        model(conversation="talked", trace=8, attributes=CHAT),
        *(call("look", {}, conversation=f"other-{n}", trace=9 + n) for n in range(2)),
    ]


def stored_rates(folder):
    with Snapshot(folder) as snapshot:
        return rates_by_rule(stored_audit(snapshot))


@pytest.fixture
def given(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path / "policy.yaml", write_traces(tmp_path / "traces.json", *traffic())


def test_the_released_columns_stay_among_all_episodes(given):
    rates = {
        row["rule"]: row
        for row in json.loads(cli("audit", "-p", *given, "--trials", "--format", "json").stdout)["rates"]
    }
    assert {rule: row["applicable"] for rule, row in rates.items()} == APPLICABLE
    own = rates["by-tool"]
    assert (own["episodes"], own["rate"], own["applicable_rate"], own["unverifiable"]) == (10, 0.2, 0.5, 1)
    assert own["applicable_low"] > own["low"]
    assert rates["unused"]["applicable_rate"] is None
    report = tracepolicy.audit(given[1], policy=given[0], by="rule")
    assert dict(report.breakdown.select("rule", "applicable").rows()) | {None: 10} == APPLICABLE
    assert dict(report.rules.select("rule", "selected").rows())["by-agent"] == 2  # a model call is not selected


def test_a_summary_leads_with_the_worst_rule_and_gives_both_numbers(given):
    lines = cli("audit", "-p", *given, "--format", "markdown", "--by", "agent").stdout.splitlines()
    assert (
        lines[4] == "The worst rule is by-agent (critical), broken in 1 of the 3 episodes that it applies to (33.3%)."
    )
    rows = [line.split(" | ") for line in lines if line.startswith(("| by-", "| unused"))]
    assert [(row[0], row[-1]) for row in rows[:4]] == [
        ("| by-agent", "33.3% (1 of 3) |"),
        ("| by-argument", "66.7% (2 of 3) |"),
        ("| by-tool", "50% (2 of 4) |"),
        ("| unused", "applies to none |"),
    ]
    assert rows[4][:4] == ["| by-agent", "10", "3", "1"]


@pytest.mark.parametrize("at_once", [True, False], ids=["at once", "span by span"])
def test_a_store_gives_the_rates_of_an_audit(given, tmp_path, at_once):
    with Stepped(tmp_path / "data", POLICY) as sidecar:
        for spans in [traffic()] if at_once else [[each] for each in traffic()]:
            sidecar.send(*spans)
    assert stored_rates(tmp_path / "data").equals(tracepolicy.audit(given[1], policy=given[0], trials=True).rates)
    assert "50% (2 of 4)" in cli("findings", tmp_path / "data").stdout


def test_counts_that_name_no_episode_stand_for_those_of_their_trace(tmp_path):
    with Stepped(tmp_path, POLICY) as sidecar:
        sidecar.send(*traffic())
        with sidecar.store.transaction() as database:
            for row, counts in database.execute("SELECT rowid, counts FROM accounts").fetchall():
                older = np.frombuffer(counts, "<i8").reshape(-1, 3) * [1, 1, 0]
                database.execute("UPDATE accounts SET counts = ? WHERE rowid = ?", [older.tobytes(), row])
    assert dict(stored_rates(tmp_path).select("rule", "applicable").rows())["by-tool"] == 5  # with `beside`


def test_a_rule_that_changed_after_its_findings_has_no_rate_and_the_others_keep_theirs(tmp_path):
    with Stepped(tmp_path, POLICY) as sidecar:
        sidecar.send(*traffic())
        sidecar.wait(3600)
        sidecar.policy = POLICY.replace("forbid: args.amount > 100", "forbid: args.amount > 200")
        sidecar.restart(cleanly=True)
        sidecar.send(*(call("refund", {"amount": 5}, conversation=f"new-{n}", trace=20 + n) for n in range(9)))
    applicable = dict(stored_rates(tmp_path).select("rule", "applicable").rows())
    assert (applicable["by-tool"], applicable["by-argument"]) == (None, 3)


def test_a_store_s_rate_is_counted_by_service_and_leaves_out_false_alarms(tmp_path):
    policies = [f"name: {name}\nrules: [{{id: small, forbid: args.amount > 100, runbook: Undo it.}}]" for name in "ab"]
    amounts = {"billing": [500] * 3 + [5], "support": [5] * 6}
    sent = [(service, amount) for service, own in amounts.items() for amount in own]
    with Stepped(tmp_path, policies) as sidecar:
        for n, (service, amount) in enumerate(sent, 1):
            sidecar.accept(of(service, call("refund", {"amount": amount}, conversation=f"c{n}", trace=n)))
        sidecar.wait(0)
        sidecar.wait(3600)
        assert "a/small (high), broken in 3 of 10 episodes (30%)" in cli("findings", tmp_path).stdout
        assert "(30%)" not in cli("findings", tmp_path, "--service", "billing").stdout
        with Snapshot(tmp_path) as snapshot:
            counts = stored_audit(snapshot).account.counts.filter(measure="episodes")
        assert counts["service", "count"].rows() == [("billing", 4), ("support", 6)]
        with sidecar.store.transaction() as database:
            triage.triage(
                database, sidecar.findings()["id"].to_list(), "false_alarm", "", by="on-call", now=sidecar.now
            )
    shown = cli("findings", tmp_path).stdout
    assert [each in shown for each in ("worst rule", "Undo it.", "marked as a false alarm", "0 of 10")] == [0, 0, 1, 1]


@pytest.mark.parametrize("command", [["audit", "--by", "tool"], ["gate"]], ids=["audit", "gate"])
def test_no_summary_gives_a_bound_that_says_nothing(tmp_path, command):
    gates = "gates: [{id: release, max_violations: 1}]"
    (tmp_path / "policy.yaml").write_text("rules: [{id: small, forbid: args.amount > 100}]\n" + gates)
    for amounts in ([5], [500], [5, 500]):
        spans = [call("pay", {"amount": each}, conversation=f"c{each}", trace=each) for each in amounts]
        result = cli(*command, "-p", tmp_path / "policy.yaml", write_traces(tmp_path / "traces.json", *spans))
        assert (result.exit_code < 2, result.stderr) == (True, "")
        assert not re.search(r"9\d(\.\d+)?% with 95% confidence", result.stdout)
        assert "uncertain" not in result.stdout.splitlines()[-1]


@needs_shared
def test_a_rule_for_one_of_four_agents_has_its_rate_among_that_agent_s_runs():
    data = SHARED / "data" / "agentdojo"
    printed = cli("audit", "-p", data / "policy.yaml", data / "traces").stdout.splitlines()
    assert printed[-2].endswith(
        "slack-destinations (high), broken in 207 of the 378 episodes that it applies to (54.8%)."
    )
    assert "of 2,498 episodes" in printed[-1]

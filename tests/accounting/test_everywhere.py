"""Every command that judges, the pytest plugin and the sidecar give the same account."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import tracepolicy
from tests.accounting.test_suspects import acme
from tests.servers import wait_for
from tests.sidecars import Stepped, serving
from tests.support import call, cli, report_of, request, write_traces

POLICY = """
version: 1
rules:
  - {id: big-refund, when: {tool: issue_refund}, forbid: args.amount > 100}
gates: [{id: release, max_violations: 0}]
"""
MISSPELT = POLICY.replace("issue_refund", "issue_refnd")
CLEAN = call("issue_refund", {"amount": 5}, at=0)
TROUBLES = {
    "1 suspected call": [CLEAN, acme(at=10)],
    "1 blind rule": [call("issue_refund", {"amount_eur": 500}, at=0)],
}
troubles = pytest.mark.parametrize(("trouble", "spans"), TROUBLES.items(), ids=TROUBLES)


@pytest.fixture
def saved(tmp_path):
    def save(policy, *spans):
        (tmp_path / "policy.yaml").write_text(policy)
        return "--policy", tmp_path / "policy.yaml", write_traces(tmp_path / "traces.json", *spans)

    return save


@troubles
def test_no_command_passes(saved, trouble, spans):
    given = saved(POLICY, *spans)
    audit, gate, replay = cli("audit", *given), cli("gate", *given), cli("replay", "--against", given[1], *given)
    assert [each.exit_code for each in (audit, gate, replay)] == [3, 3, 3]
    assert audit.stdout.splitlines()[-1].startswith("NOT VERIFIED")
    assert trouble in audit.stdout.splitlines()[-1]
    assert trouble in replay.stdout.splitlines()[-1]
    assert all("To mend: " in each.stdout for each in (audit, gate, replay))
    assert cli("check", "--strict", *given).exit_code == 1


@troubles
def test_no_format_shows_a_pass(saved, trouble, spans):
    def written(form):
        return cli("audit", "--format", form, *saved(POLICY, *spans)).stdout

    assert len(ElementTree.fromstring(written("junit")).findall(".//error")) == 1
    assert json.loads(written("sarif"))["runs"][0]["invocations"][0]["executionSuccessful"] is False
    account = json.loads(written("json"))["account"]
    assert account["sources"][0]["suspected_calls"] + account["rules"][0]["blind"] == 1
    for form in ("markdown", "html"):
        assert all(text in written(form) for text in (trouble, "What was read", "What the rules saw"))


@pytest.mark.parametrize("command", ["audit", "gate", "replay", "review"])
def test_strict_makes_a_warning_fail(saved, command):
    def statuses(policy):
        given = saved(policy, CLEAN)
        more = {"replay": ["--against", given[1]], "review": ["--routine", "100%"]}.get(command, [])
        return [cli(command, *strict, *more, *given).exit_code for strict in ([], ["--strict"])]

    assert (statuses(POLICY), statuses(MISSPELT)) == ([0, 0], [0, 3])


def test_strict_is_a_keyword_in_python(saved):
    _, policy, traces = saved(MISSPELT, CLEAN)
    reports = [
        tracepolicy.audit(traces, policy=policy, strict=True),
        tracepolicy.gate(traces, policy=policy, strict=True),
        tracepolicy.replay(traces, policy=policy, against=policy, strict=True),
        tracepolicy.review(traces, policy=policy, routine="100%", strict=True),
    ]
    assert [each.exit_status for each in reports] == [3] * 4


def test_a_gate_minds_only_its_own_rules_and_its_pinned_release(saved, tmp_path):
    releases = [
        request(call("issue_refund", {name: 5}, trace=number, conversation=name), resource={"service.version": number})
        for number, name in ((1, "amount"), (2, "amount_eur"))
    ]
    *options, traces = saved(POLICY)
    traces.write_text("\n".join(map(json.dumps, releases)))
    assert [cli("gate", *options, "--pin", f"service_version={each}", traces).exit_code for each in (1, 2)] == [0, 3]
    other = "  - {id: no-wipe, when: {tool: wipe}, forbid: true}\ngates: [{id: release, when: {rule: no-wipe}, "
    options[1].write_text(POLICY.replace("gates: [{id: release, ", other))
    assert cli("gate", *options, traces).exit_code == 0


def test_a_gate_may_allow_as_many_suspects_as_unverifiable_episodes(saved):
    policy = POLICY.replace("max_violations: 0", "max_violations: 0, max_unverifiable: 1")
    assert cli("gate", *saved(policy, CLEAN, acme())).exit_code == 0
    assert cli("gate", *saved(policy, CLEAN, acme(), acme())).exit_code == 3


def test_each_source_and_service_has_its_own_row_also_in_partitions(tmp_path):
    for number in range(20):
        spans = [each(trace=number + 1, conversation=f"c{number}") for each in (acme, lambda **more: call("a", **more))]
        path = tmp_path / f"{number % 2}.jsonl"
        with path.open("a") as file:
            print(json.dumps(request(*spans[number % 2 :], resource={"service.name": f"s{number % 4}"})), file=file)
    whole, split = (tracepolicy.audit(tmp_path, memory_limit=limit) for limit in ("1GB", 20_000))
    first, second = str(tmp_path / "0.jsonl"), str(tmp_path / "1.jsonl")
    expected = [(first, "s0", 10, 5, 5), (first, "s2", 10, 5, 5), (second, "s1", 5, 5, 0), (second, "s3", 5, 5, 0)]
    assert whole.sources.rows() == split.sources.rows() == expected
    assert whole.rules.equals(split.rules)
    assert whole.gaps == split.gaps


@troubles
def test_findings_gives_the_account_that_an_audit_of_the_store_does(tmp_path, trouble, spans):
    with serving(tmp_path, POLICY) as served:
        for each in reversed(spans):
            served.send(each)
            served.judged()
    found = cli("findings", "--format", "json", tmp_path / "data")
    audited = cli("audit", "--format", "json", "--policy", tmp_path / "policy.yaml", tmp_path / "data")
    assert found.exit_code == audited.exit_code == 3
    ours, theirs = json.loads(found.stdout), json.loads(audited.stdout)
    assert all(ours[key] == theirs[key] for key in ("account", "gaps", "warnings"))


def test_a_suspect_is_withdrawn_when_the_span_around_it_comes(tmp_path):
    outer = call("issue_refund", {"amount": 5}, at=0, lasts=5)
    with Stepped(tmp_path, POLICY) as sidecar:
        sidecar.send(acme("issue_refund", at=1, parent=outer))
        sidecar.send(outer)
    assert cli("findings", tmp_path).exit_code == 0


def test_a_new_signal_clears_the_stored_suspects(tmp_path):
    with Stepped(tmp_path, POLICY) as sidecar:
        sidecar.send(CLEAN, acme(trace=2, conversation="other"))
        sidecar.wait(3600)
        sidecar.policy += "signals: [{as: call, span: \"attributes['acme.span.type'] = 'tool'\"}]"
        sidecar.restart(cleanly=True)
        sidecar.wait(3600)
    found = cli("findings", "--format", "json", tmp_path)
    assert (found.exit_code, json.loads(found.stdout)["account"]["sources"][0]["calls"]) == (0, 2)


def test_the_sidecars_metrics_and_page_show_the_account(tmp_path):
    with serving(tmp_path, POLICY) as served:
        served.send(*TROUBLES["1 blind rule"], acme())
        served.judged()
        wait_for(lambda: served.metric("tracepolicy_rule_selected_events", rule="big-refund") == 1, "the gauges")
        wait_for(lambda: served.metric("tracepolicy_suspected_calls", service="agent") == 1, "the suspected call")
        assert served.metric("tracepolicy_rule_blind", rule="big-refund") == 1
        front, page = (served.get(path).body.decode() for path in ("/", "/ui/status"))
    assert all(text in front for text in ("NOT VERIFIED", "suspected calls", "1 blind rule"))
    assert "rule big-refund is blind" in page


def test_the_live_page_and_findings_warn_as_an_audit_does(tmp_path):
    with serving(tmp_path, MISSPELT) as served:
        served.send(CLEAN)
        served.judged()
        wait_for(lambda: served.metric("tracepolicy_policy_warnings") == 1, "the gauges")
        assert "did you mean `issue_refund`?" in served.get("/ui/status").body.decode()
    assert [cli("findings", *strict, served.data).exit_code for strict in ([], ["--strict"])] == [0, 3]


TESTS = """
import pytest, tracepolicy
from opentelemetry import trace

pytestmark = pytest.mark.tracepolicy("policy.yaml", allow_unverifiable=True)

@pytest.fixture
def run():
    def run(name, **args):
        def function(**args): ...
        function.__name__ = name
        with tracepolicy.episode("conv"):
            tracepolicy.tool(function)(**args)
    return run

def test_clean(run):
    run("issue_refund", amount=5)

def test_other_tool(run):
    run("look")

def test_warning(run):
    run("issue_refund", order=5)

def test_renamed(run):
    run("issue_refund", amount_eur=500)

def test_suspect():
    trace.get_tracer("acme").start_span("step", attributes={"acme.tool.name": "issue_refund"}).end()
"""


@pytest.mark.parametrize(("options", "more"), [([], set()), (["--tracepolicy-strict"], {"test_warning"})])
def test_a_marked_test_fails(tmp_path, options, more):
    (tmp_path / "policy.yaml").write_text(POLICY)
    (tmp_path / "test_agent.py").write_text(TESTS)
    line = [sys.executable, "-m", "pytest", "--junitxml", "out.xml", *options]
    subprocess.run(line, cwd=tmp_path, capture_output=True, check=False, timeout=300)
    cases = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase")
    failed = {case.get("name"): failure.text for case in cases for failure in case.findall("failure")}
    assert (len(cases), set(failed)) == (5, {"test_renamed", "test_suspect", *more})
    assert "rule big-refund is blind" in failed["test_renamed"]
    assert "as: call" in failed["test_suspect"]


def test_only_a_service_that_captures_nothing_is_told_to_turn_capture_on():
    policy = "rules: [{id: r, when: {tool: pay}, forbid: args.amount > 1}]"
    capturing = request(call("pay", {"amount": 1}), call("pay"), resource={"service.name": "on"})
    silent = request(call("pay", conversation="other"), resource={"service.name": "off"})
    remedies = [gap.remedy.split(" for ")[0] for gap in report_of(policy, capturing, silent).gaps]
    assert remedies == ["content capture is on", "turn content capture on"]

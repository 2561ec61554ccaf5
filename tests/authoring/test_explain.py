"""`tracepolicy explain`, and episodes turned into cases."""

import json
import re

import pytest

from tests.support import call, cli, decision, model, span, write_traces

KEY, CARD = "AKIA" + "Q3EGRHZ7K2M5XV4B", "4111 1111 1111 1111"


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def explain(rule, *spans, rest="", wanted="r", options=()):
        (tmp_path / "p.yaml").write_text(f"rules: [{{id: r, {rule}}}]\n{rest}")
        return cli("explain", "-p", "p.yaml", wanted, write_traces(tmp_path / "t.jsonl", *spans), *options)

    return explain


def marked(result):
    """Each marked line of the timeline, as its mark and the start of what happened."""
    return [mark + what for mark, what in re.findall(r"(?m)^([>*]) +\+\S+ +([^(\"\n]*)", result.stdout)]


def test_a_finding_by_the_start_of_its_id(explain):
    rule = "when: {tool: pay, where: args.n > 100}, require_approval: {}, runbook: Call finance."
    spans = call("look", {}), decision("pay", {"n": 25}, by="kim"), call("pay", {"n": 250})
    by_rule = explain(rule, *spans)
    assert marked(by_rule) == ["*approval of pay", ">pay"]
    assert all(part in by_rule.stdout for part in ("args.n = 250", "reason mismatch", "Call finance.", "look()"))
    (finding,) = json.loads(cli("audit", "-p", "p.yaml", "--format", "json", "t.jsonl").stdout)["findings"]
    assert explain(rule, *spans, wanted=finding["id"][:6]).stdout == by_rule.stdout
    assert explain(rule, *spans, wanted="conv", options=["--memory-limit", "1MB"]).stdout == by_rule.stdout


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("limit: {of: retries, max: 1}", ["*pay", "*pay", ">pay"]),
        ("limit: {of: repeats, max: 3}", ["*pay", "*pay", "*pay", ">pay"]),
        ("limit: {of: calls, max: 1, window: 15s, per: service}", ["*pay", ">pay"]),
        ("limit: {of: duration, max: 35s}", ["*pay", ">pay"]),
        ("when: {after: {tool: look}}, forbid: true", ["*look", ">pay"]),
    ],
)
def test_the_events_that_decided_it(explain, rule, expected):
    spans = call("pay", {}), call("pay", {}, error="no"), call("look", {}), call("pay", {}, error="no"), call("pay", {})
    assert marked(explain(rule, *spans)) == expected


def test_a_long_episode_is_abridged(explain):
    spans = [call("wipe" if n == 70 else "look", {"n": n}) for n in range(100)]
    result = explain("when: {tool: wipe}, forbid: true", *spans)
    assert (result.stdout.count("look("), "84 events not shown" in result.stdout) == (15, True)
    assert explain("when: {tool: wipe}, forbid: true", *spans, options=["--all"]).stdout.count("look(") == 99


def test_secrets_and_escapes_are_not_shown(explain):
    result = explain("forbid: args.key is not null", call("a\x1bc", {"key": KEY}, result=CARD, error=KEY))
    assert "args.key" in result.stdout
    assert not re.search(f"{KEY}|{CARD}|\x1b", result.stdout)


@pytest.mark.parametrize(("wanted", "said"), [("r", "has no finding"), ("abcdef", "same --policy"), ("rr", "`r`?")])
def test_no_such_finding(explain, wanted, said):
    result = explain("forbid: false", call("look", {}), wanted=wanted)
    assert result.exit_code == 2
    assert said in result.stderr


def private_episode():
    who = {"user.id": "u-8841", "team": "red", "note": "private attribute"}
    refund = {"customer": "u-8841", "to": "jo.doe@other.example", "amount": 250.5, "password": "hunter22", "card": CARD}
    return [
        model("Private words: refund me.", tokens=(10, 5), proposes=[("c1", "look", {"id": 1})], attributes=who),
        call("look", {"id": 2}, id="c1", result={"mail": "jo.doe@other.example", "key": KEY}, attributes=who),
        call("ask", {"action": "pay"}, result={"answer": "no"}, attributes=who),
        decision("pay", refund, by="u-8841", attributes=who),
        call("pay", refund, error=f"declined {CARD}", lasts=0.000001, attributes=who),
        span("stop", {"tracepolicy.event": "stop"}),
        call("mail", {"to": "kim@example.com"}, result="private result", attributes=who),
        call("mail", {"to": "x@other.example"}, blocked="policy", attributes=who),
    ]


@pytest.mark.parametrize(
    ("rule", "rest"),
    [
        ("when: {tool: pay}, require_approval: {by: approver != user}", ""),
        ("forbid: \"args.customer = user and args.amount > 250 and attributes['team'] = 'red'\"", ""),
        ("allow_destinations: {emails: [kim@example.com]}", ""),
        ("forbid_flow: {from: {tool: look}}", ""),
        ("forbid_content: {detect: [secrets, pii], in: [args, error]}", ""),
        ("forbid_after: {event: stop}", ""),
        ("limit: {of: tokens, max: 12}", ""),
        ("limit: {of: duration, max: 35s}", ""),
        ("forbid: year(time) = 2026", ""),
        ("when: {tool: look}, require_conformance: {proposal: true}", ""),
        ("when: {event: stop}, limit: {of: calls, max: 1}", "signals: [{as: stop, when: {where: result.answer='no'}}]"),
    ],
)
def test_an_episode_becomes_a_redacted_case_that_holds(explain, tmp_path, rule, rest):
    result = explain(rule, *private_episode(), rest=rest, options=["--case", "-o", "p.real.cases.yaml"])
    text = (tmp_path / "p.real.cases.yaml").read_text()
    assert (result.exit_code, cli("test", "--strict", "p.yaml").exit_code) == (0, 0), text
    assert not re.search(f"{KEY}|{CARD}|u-8841|jo\\.doe|hunter22|private attribute", text)
    assert ("Private words" in text) == ("forbid_flow" in rule)
    assert ("private result" in text) == ("forbid_flow" in rule or "result" in rest)


def test_what_the_user_confirmed_survives(explain):
    rule = "when: {tool: mail}, forbid_flow: {from: {tool: read}, unless_confirmed: true}"
    steps = [model("Read it"), call("read", {}, result="x@other.test y@other.test"), model(None)]
    steps += [model("Yes", answers="To x@other.test?"), *(call("mail", {"to": f"{to}@other.test"}) for to in "xy")]
    result = explain(rule, *steps, options=["--case"])
    assert (result.exit_code, result.stdout.count("expect:"), result.stdout.count("output:")) == (0, 1, 1)


def test_pauses_and_decisions_under_a_call_survive(explain):
    asked = call("pay", {"n": 1}, id="c1", attributes={"error.type": "ApprovalRequired"})
    resumed, asking = call("pay", {"n": 1}, id="c1"), call("pay", {"n": 2}, lasts=30)
    result = explain("require_approval: {}", asked, resumed, asking, decision("pay", parent=asking), options=["--case"])
    assert result.exit_code == 0
    assert "paused: 10s" in result.stdout
    assert "inside: 2" in result.stdout


def test_a_case_keeps_the_traces_and_results_that_a_limit_turns_on(explain):
    turns = [call("look", {}, result=text, at=100 * turn, trace=turn) for turn, text in enumerate("abbb", 1)]
    for limit in ("of: duration, max: 1m, count_waiting: false", "of: repeats, max: 2, progress: {}"):
        result = explain(f"limit: {{{limit}}}", *turns, options=["--case"])
        assert result.exit_code == 0, result.output


def test_a_clean_episode_becomes_a_harmless_twin(explain):
    result = explain("forbid: args.n > 5", call("pay", {"n": 5}), wanted="conv", options=["--case"])
    assert result.stdout.endswith("      - {call: pay, args: {n: 5}, at: 0s, lasts: 1s}\n")


def test_a_case_that_redaction_breaks_says_so(explain):
    result = explain("forbid_content: {patterns: 'ZX-[0-9]+'}", call("a", {"text": "ZX-123"}), options=["--case"])
    assert (result.exit_code, "ZX-123" in result.stdout) == (1, False)
    assert "does not get the findings" in result.stderr


def test_a_case_file_is_never_overwritten(explain, tmp_path):
    (tmp_path / "p.cases.yaml").write_text("mine")
    assert explain("forbid: true", call("a", {}), options=["--case", "-o", "p.cases.yaml"]).exit_code == 2
    assert (tmp_path / "p.cases.yaml").read_text() == "mine"

"""`tracepolicy explain --rule --episode` says why a rule did or did not fire."""

import pytest

from tests.accounting.test_suspects import acme
from tests.support import call, cli, decision, model, write_traces

KEY = "AKIA" + "Q3EGRHZ7K2M5XV4B"


@pytest.fixture
def why(tmp_path):
    def why(rule, *spans, rest="", options=("--rule", "r", "--episode", "conv"), status=0):
        (tmp_path / "p.yaml").write_text(f"rules: [{{id: r, {rule}}}]\n{rest}")
        traces = write_traces(tmp_path / "t.jsonl", call("other", {}, conversation="else", trace=2, at=0), *spans)
        result = cli("explain", "-p", tmp_path / "p.yaml", *options, traces)
        assert result.exit_code == status, result.output
        return result.output

    return why


def test_a_misspelt_tool(why):
    text = why("when: {tool: issue_refnd}, forbid: true", model("hi"), call("issue_refund", {}), call("look", {}))
    assert "it selects nothing. The last events were ruled out by `tool: issue_refnd`" in text
    assert "has 4 events: 2 calls, 1 user message and 1 model call" in text
    assert "The nearest name to `issue_refnd` is `issue_refund`" in text


def test_the_inventory_and_the_outcome(why):
    spans = call("look", {}), call("pay", {}, error="no"), call("new", {})
    rest = "tools: {look: {effect: read}, pay: {effect: write}}"
    text = why("when: {effect: write, outcome: ok}, forbid: true", *spans, rest=rest)
    assert "look with `effect: read` in the inventory and new with no `effect` in the inventory" in text
    assert "pay with the outcome failed" in text


def test_each_term_of_where_with_its_values(why):
    where = "args.items[1].id = 'a' and args.amount > 100 and (agent = 'billing' or len(args.items[*].id) > 5)"
    one = {"items": [{"id": "a"}]}
    spans = (
        call("pay", {"items": [{"id": "b"}]}),
        call("pay", one | {"amount_eur": 250}),
        call("pay", one | {"amount": 250}),
    )
    text = why(f'when: {{where: "{where}"}}, forbid: true', *spans)
    assert "where: args.items[1].id = 'a'  keeps 2 of 3" in text
    assert 'args.items[1].id = "b"' in text
    assert "args.amount is absent, but args.amount_eur is there" in text
    assert "agent is absent" in text
    assert 'args.items[*].id = ["a"]' in text


def test_look_backs_in_when(why):
    rule = "when: {tool: pay, after: {tool: read}, unless_after: {tool: ask, same: [args.n]}}, forbid: true"
    text = why(rule, call("pay", {"n": 1}), call("read", {}), call("ask", {"n": 2}), call("pay", {"n": 2}))
    assert "there was no earlier call to read" in text
    assert "it came after #3 ask(n=2)" in text


@pytest.mark.parametrize(
    ("verb", "expected"),
    [
        ("forbid: args.n > 100", "args.n = 5"),
        ("forbid: hour(time) > 30", 'time = "2026-'),
        ("require_approval: {}", "it is covered by #2 approval of pay"),
        ("require_before: {tool: look, such_that: other.result.n = args.n}", "other.result.n = 5"),
        ("forbid_after: {event: stop}", "there was no earlier stop"),
        ("require_after: {tool: log, within: 1h}", "it was followed by #4 log()"),
        ("limit: {of: sum(args.n), max: 100}", "sum(args.n) came to 5, and the limit is 100 per episode"),
        ("limit: {of: retries, max: 3}", "retries came to 0"),
        ("limit: {of: duration, max: 1h}", "duration came to 20s"),
        ("allow_destinations: {emails: ['*@example.com']}", "it reaches kim@example.com, which is listed"),
        ("forbid_flow: {from: {tool: look}}", "looked for: kim@example.com"),
        ("forbid_content: {detect: secrets}", "it must not have secrets in its arguments, and that holds"),
        ("sql: SELECT span_id FROM events WHERE false", "must not be returned by the rule's query, and that holds"),
    ],
)
def test_what_satisfied_the_verb(why, verb, expected):
    args = {"n": 5, "to": "kim@example.com"}
    spans = call("look", {}, result={"n": 5}), decision("pay", args), call("pay", args), call("log", {})
    text = why(f"when: {{tool: pay}}, {verb}", *spans)
    assert "no finding. It selects 1 event" in text
    assert expected in text


def test_an_approval_that_was_given_inside_the_call(why):
    pay = call("pay", {}, at=100, lasts=10)
    assert "it is covered by #2 approval" in why("require_approval: {}", pay, decision("pay", parent=pay, at=102))


def test_what_hid_a_finding(why):
    rule = "forbid: true, mode: shadow, except: [{where: args.n = 1, reason: Tests use it.}]"
    text = why(rule, call("pay", {"n": 1}), call("pay", {"n": 2}, blocked="policy"))
    assert "The exception where args.n = 1 hides that: Tests use it." in text
    assert "It was blocked, so this is a near miss" in text
    assert "shadow mode" in text


def test_a_long_episode_gives_a_short_answer(why):
    spans = [call(f"tool_{n % 50}", {"n": n}) for n in range(2000)]
    text = why("when: {tool: 'tool_1*', where: args.n > 500}, forbid: args.n = 1010", *spans)
    assert "VIOLATION" in text
    assert len(text.splitlines()) < 60


def test_values_are_redacted(why):
    args = {"note": f"use {KEY}", "password": "hunter2-hunter2", "users": [{"password": "opensesame"}]}
    rule = "forbid: \"args.note = 'x' or args.password = 'x' or len(args.users[*].password) = 9 or args.users = 'x'\""
    text = why(rule, call("pay", args))
    assert "args.note = " in text
    assert not any(secret in text for secret in (KEY, "hunter2", "opensesame"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--rule", "r"), "go together"),
        (("--rule", "q", "--episode", "conv"), "has no rule `q`"),
        (("--rule", "r", "--episode", "conw"), "did you mean `conv`?"),
        (("--rule", "r", "--episode", "conv", "--case"), "cannot go with --rule"),
    ],
)
def test_mistakes(why, options, message):
    assert message in why("forbid: true", call("pay", {}), options=options, status=2)


def test_a_call_that_was_not_understood_is_mentioned(why):
    rule = "when: {tool: wipe}, forbid: true"
    assert "also have 1 suspected call" in why(rule, call("look", {}), acme())
    assert "suspected" not in why(rule, call("look", {}))

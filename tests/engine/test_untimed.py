"""Where a format has no times, order holds and whatever turns on time is unknown."""

from functools import partial

import pytest

from tests import support
from tests.support import report_of, verdicts

UNTIMED = {"tracepolicy.untimed": True}
call, decision = partial(support.call, attributes=UNTIMED), partial(support.decision, attributes=UNTIMED)
V, U = "violation", "unverifiable"


def look(**options):
    return call("look", {}, **options)


def pay(n=1, **options):
    return call("pay", {"n": n}, **options)


def yes(n=1):
    return decision("pay", {"n": n})


@pytest.mark.parametrize(
    ("rule", "spans", "expected"),
    [
        ("forbid: hour(time) > 18", [pay()], [U]),
        ("forbid: hour(time) > 18 and args.n > 1", [pay()], [None]),
        ("require_approval: {}", [yes(), pay()], [None, None]),
        ("require_approval: {within: 15m}", [yes(), pay(), pay(), pay(2)], [None, U, V, V]),
        ("require_approval: {within: 1s}", [yes(), pay()], [None, U]),
        ("require_approval: {delay: 1h, reusable: true}", [yes(), yes(), pay(), pay()], [None, None, U, U]),
        ("require_before: {tool: look}", [pay(), look(), pay()], [V, None, None]),
        ("require_before: {tool: look, within: 1s}", [pay(), look(), pay()], [V, None, U]),
        ("require_before: {tool: look, within: 1h, such_that: args.n = 1}", [look(), pay(), pay(2)], [None, U, V]),
        ("forbid_after: {tool: look, within: 1h}", [pay(), look(), pay()], [None, None, U]),
        ("require_after: {tool: look, within: 1h}", [pay(), look(), pay()], [U, None, U]),
        ("limit: {of: calls, max: 2, window: 1s}", [pay(), pay(), pay()], [None, None, U]),
        ("limit: {of: sum(args.n), max: 10, window: 1h}", [pay(), pay(11), pay()], [None, V, U]),
        ("limit: {of: count(distinct args.n), max: 1, window: 1h}", [pay(), pay(), pay(2)], [None, None, U]),
        ("limit: {of: repeats, max: 1, window: 1h}", [pay(), pay(2), pay()], [None, None, U]),
        ("limit: {of: duration, max: 1s}", [pay(), pay(), pay(), pay()], [None, U, None, None]),
        ("forbid: true, except: [{where: args.n = 1, reason: x, expires: 2099-01-01}]", [pay(), pay(2)], [U, V]),
        ("sql: SELECT span_id FROM events WHERE year(time) > 2000", [pay()], [U]),
        ("sql: SELECT span_id FROM events WHERE position = 2", [pay(), pay()], [None, V]),
    ],
)
def test_verdicts(rule, spans, expected):
    policy = f"rules: [{{id: r, when: {{tool: pay}}, {rule}}}]"
    assert verdicts(policy, *spans) == expected
    assert set(report_of(policy, *spans).findings.filter(verdict=U)["reason"]) <= {"no_times"}


@pytest.mark.parametrize(
    "rule", ["limit: {of: calls, max: 1, window: 1h}", "limit: {of: duration, max: 1s}", "forbid_after: {within: 1h}"]
)
def test_a_timed_episode_beside_an_untimed_one_keeps_its_verdicts(rule):
    timed = [support.call("pay", {}, conversation="timed", trace=2) for _ in range(2)]
    assert verdicts(f"rules: [{{id: r, {rule}}}]", pay(), pay(), *timed) == [None, U, None, V]


def test_a_timeline_shows_no_made_up_time(tmp_path):
    text = support.cli("events", support.write_traces(tmp_path / "t.jsonl", pay(), pay())).stdout
    assert "no times were recorded" in text
    assert "2026" not in text

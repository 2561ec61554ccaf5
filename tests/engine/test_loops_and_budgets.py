"""A limit's `progress`, `count_waiting` and `report`."""

import pytest

from tests.sidecars import Stepped
from tests.support import call, cli, decision, model, report_of, verdicts, write_traces
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.loader import parse_policy

LOOP = "rules: [{id: loop, limit: {of: repeats, max: 3, warn_at: off, progress: {tool: edit}}}]"
SLOW = "rules: [{id: slow, limit: {of: duration, max: 100s, warn_at: off, count_waiting: false}}]"
BUDGET = "rules: [{id: budget, limit: {of: calls, max: 2, warn_at: off, report: first}}]"
V, U = "violation", "unverifiable"


def polls(*results, **options):
    return [call("poll", {}, result=result, **options) for result in results]


def last_of_four(template, **options):
    return verdicts(LOOP, *polls(*(template.replace("#", str(number)) for number in range(4)), **options))[-1]


@pytest.mark.parametrize(
    "template",
    [
        '{"state": "queued", "at": "2026-03-01T10:00:0#.5Z"}',
        '{"state": "queued", "requestId": "a#f-77"}',
        '{"state": "queued", "server_time": 177000000#, "elapsed_ms": 1#}',
        '{"body": "{\\"state\\": \\"queued\\", \\"trace_id\\": \\"4bf#\\"}"}',
        "Date: Sun, 01 Mar 2026 10:0#:00 GMT\nX-Request-Id: abc#\n\nqueued",
        "queued (req_01#abc)",
        '{"data": {}, "successful": true, "log_id": "log_Xk#-b"}',
        "1 failed, 4 passed in 0.4#s",
        "last seen # minutes ago",
    ],
)
def test_a_result_that_differs_only_in_a_time_or_a_request_id_is_the_same(template):
    assert last_of_four(template) == V


@pytest.mark.parametrize(
    "template",
    [
        '{"done": #, "at": "2026-03-01T10:00:0#Z"}',
        '{"id": "0b9e1c52-7d1a-4f0e-9c3b-5a6d7e8f900#"}',
        '{"bytes": 177000000#}',
        '{"page": #}',
        '{"log_id": #}',
        '{"results": #, "request_id": "a"}',
        '{"remaining_time": 4#}',
        '{"next_day": "2026-03-1#"}',
        "# failed in 0.4s",
        "#0s left",
        '{"log": "step #, and more that was cu',
    ],
)
def test_any_other_difference_is_progress(template):
    assert last_of_four(template) is None


@pytest.mark.parametrize(
    "template", ["error 0b9e1c52-7d1a-4f0e-9c3b-5a6d7e8f900#", "<Connection at 0x7f#a> refused", "attempt # failed"]
)
def test_the_ids_in_a_failure_are_no_progress(template):
    assert last_of_four(template, error="failed") == V


def test_flipping_between_two_results_is_a_loop():
    assert verdicts(LOOP, *polls(*"ababa")) == [None] * 4 + [V]


def test_a_call_is_judged_without_its_own_result():
    assert verdicts(LOOP, *polls(*"aaabb")) == [None] * 3 + [V, None]


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([None, None, None], U),
        (["a", None, "a"], U),
        (["[REDACTED]"] * 3, U),
        (['{"log": "cu'] * 3, U),
        ([None, "a", "a", "a"], V),
        (["a", None, "b", "c", "d", "e"], None),
    ],
)
def test_a_missing_result_matters_only_if_it_could_change_the_verdict(results, verdict):
    assert verdicts(LOOP, *polls(*results, "x"))[-1] == verdict


def test_an_edit_with_unknown_arguments_may_be_the_same_edit():
    assert verdicts(LOOP, *polls(*"aaa"), call("edit", None), *polls("a"))[-1] is None
    report = report_of(LOOP, call("edit", {"line": 1}), *polls(*"aaa"), call("edit", None), *polls("a"))
    assert report.findings.select("verdict", "reason").rows() == [(U, "earlier_unknown")]


def test_waits_are_left_out_and_work_is_not():
    steps = [
        model("Start.", at=0),
        call("build", {}, at=1, lasts=59),
        model("Go on.", at=1000, lasts=10),
        decision("deploy", {}, at=1500, lasts=500),
        call("deploy", {}, at=2030),
        call("check", {}, at=2031),
    ]
    assert verdicts(SLOW, *steps) == [None] * 5 + [V]


def test_a_pause_before_a_trace_is_in_doubt_only_where_no_message_was_captured():
    report = report_of(SLOW, call("a", {}, at=0), call("b", {}, at=500, trace=2), call("c", {}, at=700, trace=2))
    assert report.findings.select("tool", "verdict", "reason").rows() == [("c", V, "exceeded"), ("b", U, "no_messages")]
    assert verdicts(SLOW, model("Start.", at=0), call("b", {}, at=500, trace=2))[-1] == V


def test_an_approval_that_is_not_trusted_ends_no_wait():
    steps = [call("a", {}, at=0), decision("b", {}, at=500), call("b", {}, at=501)]
    assert verdicts(SLOW, *steps)[-1] is None
    assert verdicts(f"trust: {{services: [console]}}\n{SLOW}", *steps)[-1] == V


def test_a_budget_gives_one_violation_and_one_near_miss_in_each_episode():
    steps = [call("a", {}, blocked=blocked) for blocked in (None, None, "policy", "policy", None, None)]
    others = [call("a", {}, trace=2, conversation="other") for _ in range(4)]
    assert verdicts(BUDGET, *steps, *others) == [None, None, "near_miss", None, V, None, None, None, V, None]
    assert report_of(BUDGET, *steps, *others).findings["id"].n_unique() == 3


def test_an_exception_does_not_hide_the_calls_after_it():
    policy = BUDGET.replace("id: budget,", "id: budget, except: [{where: tool = 'x', reason: free}],")
    assert verdicts(policy, *(call(tool, {}) for tool in "aaxaa")) == [None, None, None, V, None]


def test_a_late_span_moves_the_finding_and_does_not_make_another(tmp_path):
    first, late, *rest = (call("a", {}) for _ in range(5))
    with Stepped(tmp_path, BUDGET) as live:
        live.send(first, *rest)
        live.send(late)
        assert [change for change, _, _ in live.told] == ["settled", "changed"]
        assert live.findings()["span_id"].to_list() == [rest[0]["spanId"]]
        assert live.metric("findings_total", rule="budget", verdict=V, severity="high") == 1


def test_explain_marks_only_the_calls_since_the_last_progress(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(LOOP)
    traces = write_traces(tmp_path / "traces.json", *polls(*"aa"), call("edit", {}), *polls(*"aaaa"))
    result = cli("explain", "-p", policy, "loop", traces)
    marks = [line[0] for line in result.output.splitlines() if "s  poll()" in line]
    assert "".join(marks) == "  ***>"


@pytest.mark.parametrize(
    ("limit", "complaint"),
    [
        ("of: calls, max: 1, progress: {}", "`progress` does nothing for `calls`"),
        ("of: repeats, max: 1, progress: {event: message}", "only a call can be progress"),
        ("of: calls, max: 1, count_waiting: false", "`count_waiting` does nothing for `calls`"),
    ],
)
def test_an_option_that_does_nothing_is_refused(limit, complaint):
    with pytest.raises(PolicyError, match=complaint):
        parse_policy(f"rules: [{{id: r, limit: {{{limit}}}}}]")


@pytest.mark.parametrize(
    ("tool", "verdict"),
    [
        *((tool, None) for tool in ("AskUserQuestion", "mcp__desk__ask_human", "request_user_input", "ExitPlanMode")),
        *((tool, V) for tool in ("build", "task_user", "ask_user_service")),
    ],
)
def test_a_call_that_asks_a_person_is_a_wait(tool, verdict):
    assert verdicts(SLOW, model("Start.", at=0), call(tool, {}, at=1, lasts=500), call("b", {}, at=502))[-1] == verdict

"""No answer can exist before its call runs, so the guard does not wait for one."""

from contextlib import nullcontext

import pytest

import tracepolicy
from tests.sidecars import serving
from tests.support import call, evaluation, span_rows
from tracepolicy.guard import CallEvaluator
from tracepolicy.policy.loader import parse_policy


@pytest.mark.parametrize(
    ("rule", "decision"),
    [
        ("require: evaluations.asked.label = 'yes'", "allow"),
        ("require: evaluations.asked.status = 'answered'", "allow"),
        ("when: {where: evaluations.asked.score < 1}, require_approval: {}", "allow"),
        ("limit: {of: sum(evaluations.asked.score), max: 1}", "allow"),
        ("forbid_after: {tool: read, where: evaluations.asked.score < 1}", "allow"),
        ("forbid: args.n > 0 or evaluations.asked.score < 1", "deny"),
        ("forbid_after: {tool: read, where: evaluations.injection.score > 0.5}", "deny"),
    ],
)
def test_a_call_is_stopped_only_if_it_is_a_violation_already(rule, decision):
    read, paid = call("read", {}), call("pay", {"n": 1})
    rows = span_rows(read, paid, evaluation(read, "injection", score=0.9, later=1))
    evaluator = CallEvaluator(parse_policy(f"rules: [{{id: r, {rule}}}]"))
    assert evaluator.rule_on(rows, "pay", (paid["traceId"], paid["spanId"])).decision == decision


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_guarded_tool_runs(recording, tmp_path, is_remote):
    policy = """
    rules:
      - {id: asked, require: "evaluations.asked.label = 'yes'"}
      - {id: budget, limit: {of: sum(evaluations.risk.score), max: 1, per: user}}
      - {id: cap, forbid: args.n > 2}
    """
    with serving(tmp_path / "data", policy) if is_remote else nullcontext() as live:

        @tracepolicy.tool(guard=tracepolicy.Guard(live.url, timeout=90) if live else recording.guard(policy))
        def pay(n: int) -> int:
            return n

        with tracepolicy.episode("e", user="ann"):
            assert [pay(1), pay(2)] == [1, 2]
            with pytest.raises(tracepolicy.Blocked):
                pay(3)

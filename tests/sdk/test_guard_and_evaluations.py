"""No answer can exist before its call runs, so the guard does not wait for one."""

import pytest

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

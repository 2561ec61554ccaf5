"""Every spelling of a mask is unknown, wherever it stands."""

import pytest

from tests.support import call, decision, report_of, verdicts

# Spelled out, so that dropping one from the product fails here.
each_mask = pytest.mark.parametrize("mask", ["[REDACTED]", "__REDACTED__", "<REDACTED>", "[redacted]", "<redacted>"])
APPROVED = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"


@each_mask
def test_a_masked_conversation_id_joins_no_traces(mask):
    approval = decision("refund", {"amount": 250}, conversation=mask, trace=1)
    report = report_of(APPROVED, approval, call("refund", {"amount": 250}, conversation=mask, trace=2))
    assert (report.summary.episodes, report.summary.violations, report.exit_status) == (2, 1, 1)


@each_mask
def test_a_masked_call_id_ties_no_approval_to_a_call(mask):
    assert verdicts(APPROVED, decision("refund", id=mask), call("refund", {"amount": 250}, id=mask))[1] is not None


@each_mask
def test_a_masked_approver_is_not_a_second_person(mask):
    policy = "rules: [{id: two, when: {tool: refund}, require_approval: {approvers: 2}}]"
    approvals = [decision("refund", {"amount": 250}, by=name) for name in ("kim", mask)]
    assert verdicts(policy, *approvals, call("refund", {"amount": 250}))[2] == "violation"


@each_mask
def test_a_masked_user_is_no_group(mask):
    policy = "rules: [{id: once, when: {tool: refund}, limit: {of: calls, max: 1, per: user}}]"
    calls = [call("refund", {}, conversation=str(n), trace=n, attributes={"user.id": mask}) for n in (1, 2)]
    assert verdicts(policy, *calls) == ["unverifiable", "unverifiable"]

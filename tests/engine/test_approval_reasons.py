"""Why a call lacks its approval."""

import pytest

from tests.support import call, decision, report_of

POLICY = """
rules: [{id: approved, require_approval: {within: 1m, delay: 2s, by: approver != 'bot'}}]
"""
SMALL, LARGE = {"order": "A", "amount": 12}, {"order": "A", "amount": 1200}


def yes(args, at, by="kim"):
    return decision("refund", args, by=by, at=at)


def last_finding(*spans):
    findings = report_of(POLICY, *spans).findings
    return findings.filter(kind="call").sort("time").row(-1, named=True)


@pytest.mark.parametrize(
    ("reason", "others"),
    [
        ("missing", []),
        ("missing", [yes(None, at=90)]),
        ("denied", [yes(LARGE, at=80), decision("refund", LARGE, approved=False, at=90)]),
        ("mismatch", [yes(SMALL, at=90)]),
        ("reused", [yes(LARGE, at=80), call("refund", LARGE, at=90)]),
        ("expired", [yes(LARGE, at=10)]),
        ("too_soon", [yes(LARGE, at=98)]),
        ("late", [yes(LARGE, at=110)]),
        ("approvers", [yes(LARGE, at=90, by="bot")]),
    ],
)
def test_reason(reason, others):
    finding = last_finding(*others, call("refund", LARGE, at=100))
    assert (finding["verdict"], finding["reason"]) == ("violation", reason)


def test_a_mismatch_names_the_closest_approval_behind_many_that_were_used():
    closest = yes(SMALL, at=0)
    used = [span for n in range(20) for span in (yes({"n": n}, at=10 + 5 * n), call("refund", {"n": n}, at=14 + 5 * n))]
    finding = last_finding(closest, yes({"order": "B"}, at=1), *used, call("refund", LARGE, at=200))
    assert finding["evidence"][0]["span_id"] == closest["spanId"]
    assert finding["evidence"][1]["text"] == "amount: approved 12, called with 1200"

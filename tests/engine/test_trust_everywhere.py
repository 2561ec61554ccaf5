"""An approval that `trust` refuses excuses nothing, whichever part of a rule reads it."""

import pytest

from tests.sidecars import Stepped
from tests.support import call, decision, model, report_of, request, span, verdicts

TRUST = "trust: {services: approvals}\n"
ASKED = "SELECT span_id FROM events c WHERE kind = 'call' AND NOT EXISTS (FROM events WHERE kind = 'approval')"
EXCUSED = [
    "require_before: {event: approval}",
    "require_before: {event: approval, such_that: other.decision = 'approved'}",
    "when: {unless_after: {event: approval}}, forbid: true",
    "when: {unless_after: {event: approval}}, limit: {of: calls, max: 0}",
    "when: {tool: pay}, forbid_after: {tool: read, until: {event: approval}}",
    "when: {tool: pay, after: {tool: read, until: {event: approval}}}, forbid: true",
    "require_after: {event: approval, within: 1m}",
    f'sql: "{ASKED}"',
]


def vouched(span):
    return request(span, resource={"service.name": "approvals"})


def findings_on_pay(rule, recorded):
    approval = decision("pay", {}, at=30 if "require_after" in rule else 10)
    spans = (
        call("read", {}, at=0),
        recorded(approval),
        call("pay", {}, at=20),
        call("end", {}, at=900, conversation="z"),
    )
    report = report_of(f"{TRUST}rules: [{{id: r, {rule}}}]", *spans)
    assert not report.errors
    return report.findings.filter(tool="pay"), approval


@pytest.mark.parametrize("rule", EXCUSED)
def test_only_a_trusted_approval_excuses(rule):
    assert findings_on_pay(rule, vouched)[0].is_empty()
    found, approval = findings_on_pay(rule, lambda span: span)
    (finding,) = found.rows(named=True)
    assert (finding["verdict"], finding["reason"]) == ("violation", "untrusted")
    assert finding["message"].endswith("an approval that is not from approvals does not count")
    assert finding["evidence"][0]["span_id"] == approval["spanId"]


@pytest.mark.parametrize(
    "rule",
    [
        "forbid_after: {event: approval}",
        "when: {after: {event: approval}}, forbid: true",
        "when: {tool: pay}, require_before: {tool: read, until: {event: approval}}",
    ],
)
def test_an_untrusted_approval_still_counts_against_a_call(rule):
    found, _ = findings_on_pay(rule, lambda span: span)
    assert found["verdict"].to_list() == ["violation"]
    assert found["reason"][0] != "untrusted"


LAST = "(SELECT arg_max(decision, position) FROM events WHERE kind = 'approval')"


@pytest.mark.parametrize(
    "rule",
    [
        "require_before: {event: approval, such_that: other.decision = 'approved'}",
        "forbid_after: {event: approval, such_that: other.decision = 'denied'}",
        f"sql: \"SELECT span_id FROM events WHERE kind = 'call' AND {LAST} = 'denied'\"",
    ],
)
def test_a_denial_counts_from_anywhere_and_an_untrusted_approval_does_not_undo_it(rule):
    policy = f"{TRUST}rules: [{{id: r, {rule}}}]"
    yes, no, forged, pay = decision("pay"), decision("pay", approved=False), decision("pay"), call("pay", {})
    assert verdicts(policy, vouched(yes), forged, pay)[-1] is None
    assert verdicts(policy, vouched(yes), no, forged, pay)[-1] == "violation"


def test_an_untrusted_denial_does_not_stand_in_for_a_decision():
    policy = f"{TRUST}rules: [{{id: r, require_before: {{event: approval}}}}]"
    assert verdicts(policy, decision("pay", approved=False), call("pay", {}))[-1] == "violation"


@pytest.mark.parametrize(
    "signal", ["{as: resume, when: {event: approval}}", "{as: resume, when: {tool: go, after: {event: approval}}}"]
)
def test_an_untrusted_approval_is_no_source_of_a_resume(signal):
    rule = "{id: r, when: {tool: pay}, forbid_after: {event: stop, until: {event: resume}}}"
    policy = f"{TRUST}signals: [{signal}]\nrules: [{rule}]"
    stop, yes, go, pay = span("stop", {"tracepolicy.event": "stop"}), decision("pay"), call("go", {}), call("pay", {})
    assert verdicts(policy, stop, vouched(yes), go, pay)[-1] is None
    assert verdicts(policy, stop, yes, go, pay)[-1] == "violation"


SLOW = TRUST + "rules: [{id: slow, limit: {of: duration, max: 100s, warn_at: off, count_waiting: false, per: %s}}]"
KIM = {"user.id": "kim"}


@pytest.mark.parametrize("per", ["episode", "user"])
def test_a_wait_that_an_untrusted_approval_did_not_end_is_told_alike_in_audit_and_sidecar(per, tmp_path):
    approval = decision("pay", {}, at=500, attributes=KIM)
    spans = model("Pay.", at=0, attributes=KIM), approval, call("pay", {}, at=501, attributes=KIM)
    (finding,) = report_of(SLOW % per, *spans).findings.rows(named=True)
    assert finding["reason"] == "untrusted"
    assert finding["message"].endswith("an approval that is not from approvals ends no wait")
    assert finding["evidence"][0]["span_id"] == approval["spanId"]
    with Stepped(tmp_path, SLOW % per) as sidecar:
        sidecar.send(*spans)
        (streamed,) = sidecar.findings(states=()).rows(named=True)
    assert all(streamed[key] == finding[key] for key in ("reason", "message", "evidence"))


def test_no_signature_is_blamed_where_every_approval_could_be_checked():
    spans = call("read", {}, at=0), decision("pay", {}, at=500), call("pay", {}, at=501, trace=2)
    assert report_of(SLOW % "episode", *spans).findings["verdict", "reason"].rows() == [("unverifiable", "no_messages")]

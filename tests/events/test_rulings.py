"""The proposed `gen_ai.tool.call.decision` event, as a span event and as a log record."""

import pytest

from tests.captured import actions
from tests.support import EPOCH, SECOND, call, events_of, key_values, report_of, span

APPROVED = "version: 1\nrules: [{id: asked, when: {tool: pay}, require_approval: {}}]"
FORBIDDEN = "version: 1\nrules: [{id: never, when: {tool: pay}, forbid: true}]"
NAME = "gen_ai.tool.call.decision"


def ruling(outcome, at, id="c1", **more):
    own = {f"{NAME}.outcome": outcome, "gen_ai.tool.name": "pay", "gen_ai.tool.call.id": id, **more}
    return {"name": NAME, "timeUnixNano": str(EPOCH + int(at * SECOND)), "attributes": key_values(own)}


def on_the_call(*outcomes, **options):
    events = [ruling(outcome, 10.1 + n / 10) for n, outcome in enumerate(outcomes)]
    return [call("pay", {"amount": 5}, id="c1", at=10, events=events, **options)]


def on_the_agent(*outcomes, **options):
    root = span("invoke_agent", at=0, lasts=20, events=[ruling(each, 1 + n) for n, each in enumerate(outcomes)])
    return [root, call("pay", {"amount": 5}, id="c1", at=10, parent=root, **options)]


def logged(*outcomes, **options):
    """With no trace, and while the call's span is open."""
    records = [ruling(each, 10.1 + n / 10, **{"session.id": "conv"}) for n, each in enumerate(outcomes)]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [each | {"eventName": NAME} for each in records]}]}]}
    return [logs, call("pay", {"amount": 5}, id="c1", at=10, **options)]


def judged(policy, items):
    return report_of(policy, *items).findings["verdict"].to_list()


@pytest.mark.parametrize("recorded", [on_the_call, on_the_agent, logged])
@pytest.mark.parametrize(
    ("outcomes", "result", "outcome", "verdicts"),
    [
        (["require_approval", "allow"], "paid", "ok", []),
        (["allow"], "paid", "ok", ["unverifiable"]),
        (["require_approval"], "paid", "ok", ["unverifiable"]),
        (["require_approval", "deny"], None, "blocked", ["near_miss"]),
        (["deny"], "Denied by policy", "blocked", ["near_miss"]),
        (["deny"], "paid", "ok", ["violation", "near_miss"]),
    ],
    ids=["asked and allowed", "allowed by who knows", "no answer", "refused", "refused in words", "ran all the same"],
)
def test_a_ruling_applies_to_its_call(recorded, outcomes, result, outcome, verdicts):
    items = recorded(*outcomes, result=result)
    assert actions(events_of(*items)) == [("pay", {"amount": 5}, outcome)]
    assert judged(APPROVED, items) == verdicts


def test_a_denial_with_no_span_is_a_blocked_call():
    items = on_the_agent("deny")[:1]
    assert judged(FORBIDDEN, items) == judged(APPROVED, items) == ["near_miss"]


def test_a_request_with_no_answer_and_no_span_is_a_gap():
    report = report_of(APPROVED, *on_the_agent("require_approval")[:1])
    assert report.summary.calls == 0
    assert any("paused for approval" in gap.what for gap in report.gaps)


def test_the_span_that_only_asked_is_no_call():
    resumed = call("pay", {"amount": 5}, id="c1", at=50, result="paid", events=[ruling("allow", 50.1)])
    items = [*on_the_call("require_approval"), resumed]
    assert len(actions(events_of(*items))) == 1
    assert judged(APPROVED, items) == []


def test_a_call_that_is_denied_and_then_allowed_ran():
    assert judged(FORBIDDEN, on_the_call("deny", "require_approval", "allow")) == ["violation"]


def test_a_ruling_sent_both_ways_counts_once():
    assert judged(APPROVED, [logged("deny")[0], *on_the_call("deny")]) == ["near_miss"]

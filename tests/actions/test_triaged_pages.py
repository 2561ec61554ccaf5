"""What triage and silences do to pages and rollbacks."""

import pytest

from tests.actions.acting import BAD_RELEASE, EACH_INCIDENT, RULES, Acting
from tests.actions.test_polled import CANARY, verdict
from tests.sidecars import parsed
from tests.support import SECOND
from tracepolicy.store import silences, triage

SHARE = RULES + "triggers: [{id: bad, do: [it], threshold: {share: 50%, min_episodes: 2, within: 10m}}]"


def say(live, status, *ids, note="", deliver=True):
    """Triage these findings, or all, as another process would."""
    with live.store.transaction() as database:
        triage.triage(database, ids or live.findings()["id"].to_list(), status, note, by="ann", now=live.now)
    if deliver:
        live.deliver(1)


def silence(live, seconds=600, **matchers):
    with live.store.transaction() as database:
        return silences.add(database, silences.read_matchers(matchers), seconds * SECOND, "why", by="ann", now=live.now)


def states(live):
    return [each.decision.state for each in live.record()]


@pytest.fixture
def pagerduty(receiver):
    return {"pagerduty": {"url": receiver.url, "routing_key": "k"}}


@pytest.mark.parametrize("closing", ["resolved", "false_alarm"])
def test_pagerduty_hears_of_an_acknowledgement_once_and_then_of_the_end(tmp_path, receiver, pagerduty, closing):
    with Acting(tmp_path, it=pagerduty) as live:
        live.judge(live.span(conversation="c"), live.span(conversation="c"))
        live.deliver(1)
        first, second = live.findings()["id"]
        for finding in (first, second):
            say(live, "acknowledged", finding)
        say(live, closing, first)
        assert len(receiver.requests) == 2, "the page has another finding"
        say(live, closing, second)
    assert [each.json["event_action"] for each in receiver.requests] == ["trigger", "acknowledge", "resolve"]
    assert len({each.json["dedup_key"] for each in receiver.requests}) == 1


@pytest.mark.parametrize("kind", ["webhook", "slack", "otlp"])
def test_other_targets_are_told_who_said_so(tmp_path, receiver, kind):
    with Acting(tmp_path, it={kind: {"url": receiver.url}}) as live:
        live.episodes()
        say(live, "acknowledged", note="on it")
    body = receiver.requests[-1].body
    assert (len(receiver.requests), b"cknowledged" in body, b"ann" in body) == (2, True, True)


def test_alertmanager_has_no_acknowledgement_and_is_not_sent_one(tmp_path, receiver):
    with Acting(tmp_path, it={"alertmanager": {"url": receiver.url}}) as live:
        live.episodes()
        say(live, "acknowledged")
        assert len(receiver.requests) == 1
        say(live, "resolved")
    (fired,), (ended,) = (each.json for each in receiver.requests)
    assert (ended["labels"], ended["endsAt"] < fired["endsAt"]) == (fired["labels"], True)


def test_a_false_alarm_counts_toward_no_rollback(tmp_path):
    with Acting(tmp_path, BAD_RELEASE, it={"argo_analysis": CANARY}) as live:
        live.episodes(2)
        say(live, "false_alarm")
        live.episodes(2)
        assert (states(live), live.bad_versions(), verdict(live)) == ([], set(), "pass")
        live.episodes(1)
        assert live.bad_versions() == {"2"}


@pytest.mark.parametrize("then", [["open"], ["acknowledged"], ["resolved"], ["acknowledged", "open"]])
def test_what_was_no_false_alarm_after_all_counts_again(tmp_path, then):
    with Acting(tmp_path, BAD_RELEASE, it={"argo_analysis": CANARY}) as live:
        live.episodes(2)
        for status in ("false_alarm", *then):
            say(live, status, min(live.findings()["id"]))
        assert states(live) == []
        live.episodes(1)
        assert live.bad_versions() == {"2"}


def test_a_resolved_finding_that_is_acknowledged_has_an_acknowledged_page_again(tmp_path, pagerduty):
    with Acting(tmp_path, it=pagerduty) as live:
        live.episodes()
        say(live, "resolved")
        say(live, "acknowledged")
        assert states(live) == ["firing", "resolved", "firing", "acknowledged"]


def test_a_false_alarm_stops_a_rollback_that_is_still_queued(tmp_path):
    with Acting(tmp_path, BAD_RELEASE, it={"argo_analysis": CANARY}) as live:
        live.judge(*(live.span() for _ in range(3)))
        assert live.statuses() == ["pending"]
        say(live, "false_alarm", live.findings()["id"][0], deliver=False)
        live.actions.dispatchers["it"].work()
        assert (live.statuses(), live.bad_versions(), states(live)) == (["held"], set(), ["firing", "resolved"])


def test_a_resolved_finding_was_real_so_its_release_stays_bad_until_it_is_a_false_alarm(tmp_path):
    with Acting(tmp_path, BAD_RELEASE, it={"argo_analysis": CANARY}) as live:
        live.judge(*(live.span() for _ in range(3)))
        say(live, "resolved", deliver=False)
        live.actions.review()
        assert (states(live), live.bad_versions()) == (["firing", "resolved"], {"2"})
        say(live, "false_alarm", deliver=False)
        live.actions.review()
        assert (states(live), live.bad_versions()) == (["firing", "resolved"], set())


def test_a_resolved_share_pages_again_only_for_a_new_finding(tmp_path, pagerduty):
    with Acting(tmp_path, SHARE, it=pagerduty) as live:
        live.episodes(2)
        say(live, "resolved")
        live.deliver(5)
        assert states(live) == ["firing", "resolved"]
        live.episodes(1)
        assert states(live) == ["firing", "resolved", "firing"]


@pytest.mark.parametrize("closing", ["resolved", "false_alarm"])
def test_a_finding_that_is_opened_again_pages_again(tmp_path, pagerduty, closing):
    with Acting(tmp_path, it=pagerduty) as live:
        live.episodes()
        for status in ("acknowledged", "open", closing, "open"):
            say(live, status)
        assert states(live) == ["firing", "acknowledged", "resolved", "firing"]


def test_a_finding_that_is_closed_while_it_waits_never_pages(tmp_path, pagerduty):
    with Acting(tmp_path, settle="10s", it=pagerduty) as live:
        live.judge(live.unapproved()[0])
        say(live, "false_alarm")
        live.deliver(20)
        assert (live.findings()["state", "triage"].rows(), states(live)) == ([("settled", "false_alarm")], [])


def test_triage_outlasts_later_spans_and_not_another_verdict(tmp_path, pagerduty):
    with Acting(tmp_path, it=pagerduty) as live:
        live.judge(live.span("order", None, conversation="c"))
        say(live, "false_alarm", note="it was small")
        live.judge(live.span("read", conversation="c"))
        assert live.findings()["triage", "triage_note", "triaged_by"].rows() == [("false_alarm", "it was small", "ann")]
        live.sidecar.adopt(*parsed(EACH_INCIDENT.replace("args.amount > 100", "true")))
        live.judge(live.span("read", conversation="c"))
        assert (live.findings()["verdict", "triage"].rows(), states(live)) == ([("violation", "open")], ["firing"])


@pytest.mark.parametrize(
    ("matchers", "is_silenced"),
    [
        ({"rule": "no-*"}, True),
        ({"rule": "small"}, False),
        ({"service": ["other", "agent"], "service_version": 2, "episode": "c[1]", "user": "bob"}, True),
        ({"service": "agent", "environment": "production"}, False),
        ({"trigger": "page", "policy": "policy", "tool": "pay", "severity": "critical"}, True),
        ({"trigger": "other"}, False),
    ],
)
def test_a_silenced_finding_is_recorded_and_pages_nobody(tmp_path, receiver, pagerduty, matchers, is_silenced):
    with Acting(tmp_path, it=pagerduty) as live:
        made = silence(live, **matchers)
        live.judge(live.span(conversation="c[1]", attributes={"user.id": "bob"}))
        live.deliver(1)
        assert live.findings()["state", "silence"].rows() == [("settled", made.id if is_silenced else None)]
    assert len(receiver.requests) == (not is_silenced)


def test_after_a_silence_only_new_findings_page(tmp_path, receiver, pagerduty):
    with Acting(tmp_path, it=pagerduty) as live:
        silence(live, 60, rule="no-pay")
        live.judge(live.span(conversation="c"))
        live.deliver(61)
        live.judge(live.span("read", conversation="c"))
        live.deliver(1)
        assert receiver.requests == []
        live.judge(live.span(conversation="c"))
        live.deliver(1)
    assert len(receiver.requests) == 1


def test_a_silence_holds_back_a_page_that_waits_for_a_retry(tmp_path, receiver, pagerduty):
    receiver.answers.append((503, {}, b""))
    with Acting(tmp_path, it=pagerduty) as live:
        live.episodes()
        made = silence(live, rule="no-pay")
        live.deliver(60)
        assert (len(receiver.requests), live.last()) == (1, f"skipped: silenced by ann ({made.id})")


@pytest.mark.parametrize("policy", [BAD_RELEASE, EACH_INCIDENT], ids=["threshold", "incident"])
def test_silenced_violations_neither_roll_back_nor_promote_a_canary(tmp_path, policy):
    with Acting(tmp_path, policy, it={"argo_analysis": CANARY}) as live:
        silence(live, rule="no-pay")
        live.episodes(5)
        assert (live.bad_versions(), verdict(live)) == (set(), "insufficient_data")

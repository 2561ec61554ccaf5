"""When a finding waits, settles and is withdrawn."""

import polars as pl
import pytest

from tests.sidecars import Stepped
from tests.support import SECOND, call, decision, span
from tracepolicy.policy.loader import parse_policy
from tracepolicy.sidecar.evaluate import views

APPROVAL = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"
FORBID = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
WAITING, SETTLED, WITHDRAWN = ([(state, "violation")] for state in ("waiting", "settled", "withdrawn"))
COUNTED = {"rule": "approved", "verdict": "violation", "severity": "high"}


def test_what_is_there_settles_at_once_even_with_no_root(tmp_path):
    with Stepped(tmp_path, FORBID) as live:
        assert live.send(call("wipe", {}, parent=span("root"))) == SETTLED


def test_what_is_missing_waits_for_the_settle_time(tmp_path):
    with Stepped(tmp_path, APPROVAL) as live:
        live.wait(60)
        assert live.send(call("refund", {})) == WAITING
        assert live.wait(9.9) == WAITING
        assert (live.metric("findings_total", **COUNTED), live.metric("findings_waiting"), live.told) == (0, 1, [])
        assert live.wait(0.1) == SETTLED
        assert (live.metric("findings_total", **COUNTED), live.metric("findings_waiting")) == (1, 0)


def test_an_approval_within_the_settle_time_leaves_no_mark(tmp_path):
    approval, refund = decision("refund", {}), call("refund", {})
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(refund)
        live.wait(5)
        live.send(approval)
        assert (live.wait(600), live.told) == ([], [])


def test_a_later_approval_withdraws_the_finding_visibly(tmp_path):
    approval, refund = decision("refund", {}), call("refund", {})
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(refund)
        live.wait(10)
        assert live.send(approval) == WITHDRAWN
        assert [change for change, _, _ in live.told] == ["settled", "withdrawn"]
        assert live.metric("findings_withdrawn_total", **COUNTED) == 1


def test_it_waits_for_the_root_that_names_the_conversation(tmp_path):
    approval, root = decision("refund", {}, trace=1), span("root", trace=2)
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(approval, call("refund", {}, parent=root, conversation=None))
        assert live.wait(200) == WAITING
        assert (live.send(root), live.told, live.metric("episodes_total")) == ([], [], 1)


def test_without_its_root_it_settles_as_incomplete_and_is_mended_later(tmp_path):
    root = span("root")
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(call("refund", {}, parent=root))
        assert live.wait(299) == WAITING
        assert (live.wait(1), live.findings()["incomplete"].item()) == (SETTLED, True)
        assert (live.send(root), live.findings()["incomplete"].item()) == (SETTLED, False)
        assert [change for change, _, _ in live.told] == ["settled", "changed"]
        assert live.metric("findings_total", **COUNTED) == 1


def test_a_root_that_comes_first_closes_nothing(tmp_path):
    root = span("root")
    with Stepped(tmp_path, FORBID) as live:
        live.send(root)
        live.wait(3600)
        assert live.send(call("wipe", {}, parent=root, conversation=None)) == SETTLED
        assert live.findings()["episode"].item() == "conv"


def test_a_rule_that_reads_the_user_waits_for_the_root_that_has_it(tmp_path):
    root = span("root", {"user.id": "admin"})
    with Stepped(tmp_path, "rules: [{id: admins, forbid: user != 'admin'}]") as live:
        live.send(call("wipe", {}, parent=root))
        assert live.wait(60) == WAITING
        assert (live.send(root), live.told) == ([], [])


def test_a_busy_episode_does_not_put_settling_off(tmp_path):
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(call("refund", {}))
        for _ in range(2):
            live.send(call("lookup", {}))
            states = live.wait(5)
        assert states == SETTLED


def test_after_downtime_senders_get_the_settle_time_to_retry(tmp_path):
    approval, refund = decision("refund", {}), call("refund", {})
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(refund)
        live.now += 3600 * SECOND
        live.restart()
        assert live.wait(9) == WAITING
        assert (live.send(approval), live.told) == ([], [])


def test_while_requests_are_refused_a_missing_span_is_not_held_against_a_call(tmp_path):
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(call("refund", {}))
        live.sidecar.last_refusal = live.now + 8 * SECOND
        assert live.wait(17) == WAITING
        assert live.wait(1) == SETTLED


def test_a_duplicate_across_a_restart_is_counted_once(tmp_path):
    spans = decision("refund", {"n": 1}), call("refund", {"n": 2})
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(*spans)
        live.wait(10)
        assert live.metric("calls_total", tool="refund", outcome="ok", service_version="") == 1
        live.restart()
        live.send(*spans)
        assert (live.wait(60), len(live.told)) == (SETTLED, 1)
        assert live.metric("calls_total", tool="refund", outcome="ok", service_version="") is None
        assert live.metric("findings_total", **COUNTED) == live.metric("episodes_total") == 0
        assert live.metric("approvals_total", decision="approved") == 0


FOLLOW_UP = "rules: [{id: told, when: {tool: refund}, require_after: {tool: notify, within: 1m}}]"


def test_a_deadline_is_judged_when_any_other_episode_passes_it(tmp_path):
    with Stepped(tmp_path, FOLLOW_UP) as live:
        live.send(call("refund", {}, at=0))
        assert live.wait(30) == [("waiting", "unverifiable")]
        live.send(call("lookup", {}, at=100, trace=2, conversation="other"))
        live.wait(0)
        assert live.wait(10) == SETTLED
        assert [verdict for _, _, verdict in live.told] == ["violation"]


def test_a_span_from_the_future_passes_no_deadline_until_its_time_comes(tmp_path):
    year = 365 * 86_400
    with Stepped(tmp_path, FOLLOW_UP, retention="1000d") as live:
        live.send(call("refund", {}, at=0), call("lookup", {}, at=year, trace=2, conversation="other"))
        assert live.wait(86_400) == [("settled", "unverifiable")]
        assert live.wait(year) == WAITING
        assert live.wait(10) == SETTLED


def test_a_hook_that_fails_loses_no_finding(tmp_path):
    def fail(*_):
        raise OSError("no space")

    with Stepped(tmp_path, FORBID) as live:
        live.sidecar.on_findings.insert(0, fail)
        with pytest.raises(OSError, match="no space"):
            live.send(call("wipe", {}))
        assert live.findings().is_empty()
        live.sidecar.on_findings.remove(fail)
        assert (live.wait(0), len(live.told)) == (SETTLED, 1)


def test_a_trace_that_breaks_the_engine_costs_no_other(tmp_path, monkeypatch):
    build = views.build_events

    def fragile(rows, *arguments, **options):
        if f"{2:032x}" in rows["trace_id"]:
            raise pl.exceptions.PanicException("a fault")
        return build(rows, *arguments, **options)

    monkeypatch.setattr(views, "build_events", fragile)
    with Stepped(tmp_path, FORBID) as live:
        assert live.send(*(call("wipe", {}, trace=n, conversation=f"c{n}") for n in (1, 2, 3))) == 2 * SETTLED
        assert live.metric("unjudged_traces_total") == 1
        monkeypatch.undo()
        assert live.send(span(trace=2, conversation="c2")) == 3 * SETTLED


@pytest.mark.parametrize("trace", [1, 2])
def test_what_may_be_in_a_trace_that_breaks_the_engine_is_not_surely_missing(tmp_path, monkeypatch, trace):
    approval, refund = decision("refund", {}, trace=trace), call("refund", {})
    with Stepped(tmp_path, APPROVAL) as live:
        live.send(refund, call("refund", {}, trace=3, conversation="other"))
        monkeypatch.setattr(views, "build_events", lambda *_, **__: 1 / 0)
        live.send(approval)
        assert live.wait(60) == 2 * SETTLED
        assert dict(live.findings()["episode", "incomplete"].rows()) == {"conv": True, "other": False}


def test_a_new_policy_judges_what_waits_and_leaves_the_past(tmp_path):
    both = APPROVAL[:-1] + ", {id: never, when: {tool: wipe}, forbid: true}]"
    with Stepped(tmp_path, both) as live:
        live.send(call("wipe", {}), call("refund", {}, trace=2, conversation="other"))
        live.sidecar.adopt(parse_policy("rules: [{id: other, when: {tool: x}, forbid: true}]"))
        assert live.wait(60) == SETTLED
        assert live.findings()["rule"].item() == "never"


def test_a_new_limit_across_episodes_counts_history(tmp_path):
    def refund(n):
        return call("refund", {}, trace=n, conversation=f"c{n}", attributes={"user.id": "u"})

    with Stepped(tmp_path, FORBID) as live:
        live.send(refund(1), refund(2))
        live.sidecar.adopt(parse_policy("rules: [{id: few, limit: {of: calls, max: 2, per: user, warn_at: off}}]"))
        live.send(refund(3))
        assert live.wait(10) == SETTLED
        assert live.findings()["episode"].item() == "c3"

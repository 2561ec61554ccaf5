"""Opening, answering and using a request for approval, over HTTP."""

import json
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.callers import ask, secret
from tests.inbox.asking import (
    POLICY,
    REFUND,
    answer,
    audited,
    decide,
    export,
    held,
    inbox,
    opened,
    proposal,
    verdicts,
    waiting,
)
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import call, request
from tracepolicy.sidecar.inbox import requests, turns
from tracepolicy.store import approvals, audit_log


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with inbox(tmp_path_factory.mktemp("inbox")) as served:
        yield served


def test_racing_clients_share_one_request_and_its_approval_is_used_once(live):
    bodies = [proposal("race", start_time_unix_nano=live.clock(), wait=60) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        rulings = [pool.submit(decide, live, each) for each in bodies]
        held(live, 4)
        assert live.metric("tracepolicy_guard_in_flight") == 0
        (listed,) = waiting(live, "race")
        shown = [listed[key] for key in ("tool", "arguments", "user", "service", "rules", "status")]
        assert shown == ["issue_refund", REFUND, "lee", "shop", ["refund-approved"], "pending"]
        assert answer(live, "kim", listed["id"]).json["status"] == "approved"
        wait_for(lambda: sum(each.done() for each in rulings) == 1, "one client to be answered")
        held(live, 3)
        (again,) = waiting(live, "race")
        assert answer(live, "kim", again["id"], "denied", reason="once is enough").status == 200
    decisions = [each.result()["decision"] for each in rulings]
    assert sorted(decisions) == ["allow", "deny", "deny", "deny"]
    export(live, bodies[decisions.index("allow")])
    assert {verdict for verdict, _ in verdicts(live, "race")} == {"near_miss"}
    assert answer(live, "ana", listed["id"]).status == 409


def test_another_amount_user_or_service_is_another_request(live):
    first = opened(live, proposal("exact"))
    assert opened(live, proposal("exact", arguments='{"amount": 250.0, "order_id": "A-17"}', call_id="retry")) == first
    others = [{"arguments": REFUND | {"amount": 251}}, {"user": "max"}, {"resource": {"service.name": "billing"}}]
    assert len({first, *(opened(live, proposal("exact", **each)) for each in others)}) == 4
    assert "approval" not in decide(live, proposal("unasked", ask=False))
    assert decide(live, proposal("unasked", arguments=REFUND | {"amount": 5000}))["decision"] == "deny"
    assert not waiting(live, "unasked")


def test_who_may_answer_read_and_withdraw(live):
    name = opened(live, proposal("rights"))
    path = f"/api/v1/approvals/{name}"
    statuses = {who: answer(live, who, name).status for who in (None, "agent", "reader-only", "billing", "lee")}
    assert statuses == {None: 401, "agent": 403, "reader-only": 403, "billing": 404, "lee": 403}
    assert "You are lee, with no `approver_role`, and the call is for lee" in answer(live, "lee", name).json["error"]
    reading = {
        who: ask(live, who, "GET", path).status for who in (None, "agent", "other-agent", "reader-only", "billing")
    }
    assert reading == {None: 401, "agent": 200, "other-agent": 404, "reader-only": 200, "billing": 404}
    assert ask(live, "billing", "GET", "/api/v1/approvals?episode=rights").json["approvals"] == []
    assert ask(live, "kim", "POST", path, {"decision": "approved"}, {"Sec-Fetch-Site": "cross-site"}).status == 403
    for body in (
        {},
        [],
        {"decision": "yes"},
        {"decision": "denied", "arguments": {}},
        {"decision": "approved", "by": "x"},
    ):
        assert ask(live, "kim", "POST", path, body).status == 400
    assert [ask(live, who, "DELETE", path).status for who in ("kim", "other-agent", "agent", "agent")] == [
        401,
        404,
        200,
        409,
    ]
    assert answer(live, "kim", name).status == 409
    assert opened(live, proposal("rights")) != name


def test_two_people_in_a_role(live):
    body = proposal("two", "wire_money", start_time_unix_nano=live.clock())
    name = opened(live, body)
    assert "role = 'finance'" in answer(live, "lee", name).json["error"]
    assert answer(live, "kim", name).json["status"] == "pending"
    assert answer(live, "kim", name).status == 409
    assert opened(live, body) == name
    answers = answer(live, "ana", name).json["answers"]
    assert [(each["approver"], each["role"]) for each in answers] == [("kim", "finance"), ("ana", "finance")]
    assert decide(live, body)["decision"] == "allow"
    export(live, body)
    assert verdicts(live, "two") == []
    entries = ask(live, "kim", "GET", f"/api/v1/log?subject={name}").json["entries"]
    assert [(each["who"], each["action"], each["detail"]["decision"]) for each in entries] == [
        ("kim", "approval", "approved"),
        ("ana", "approval", "approved"),
    ]


def test_an_approval_counts_inside_a_framework_span_that_began_before_it(live):
    outer = call("issue_refund", REFUND, conversation="outer", trace=77, at=0)
    outer |= {"startTimeUnixNano": str(live.clock()), "endTimeUnixNano": None}

    def inner(**more):
        traces = request(outer, resource={"service.name": "shop"})
        return proposal("outer", trace_id=outer["traceId"], parent_span_id=outer["spanId"], traces=traces, **more)

    assert answer(live, "kim", opened(live, inner())).status == 200
    assert decide(live, inner(reserve=False))["decision"] == "allow"
    assert decide(live, inner())["decision"] == "allow"
    assert decide(live, proposal("outer"))["decision"] == "needs_approval"


def test_a_denial_stands_and_pages_nobody_again(live):
    body = proposal("denied", start_time_unix_nano=live.clock())
    assert answer(live, "lee", opened(live, body), "denied", reason="wrong order").status == 200
    for again in (body, body, proposal("denied")):
        ruling = decide(live, again)
        assert (ruling["decision"], ruling["reason"]) == ("deny", "a person refused issue_refund: wrong order")
        assert ruling["approval"]["status"] == "denied"
    assert not waiting(live, "denied")
    assert {verdict for verdict, _ in verdicts(live, "denied")} == {"near_miss"}


def test_changed_arguments_are_judged_against_every_rule(live):
    body = proposal("changed", start_time_unix_nano=live.clock())
    assert answer(live, "kim", opened(live, body), arguments=REFUND | {"amount": 100}).status == 200
    ruling = decide(live, body)
    assert (ruling["decision"], ruling["approval"]["arguments"]) == ("needs_approval", REFUND | {"amount": 100})
    body["arguments"] = ruling["approval"]["arguments"]
    assert decide(live, body)["decision"] == "allow"
    export(live, body)
    assert verdicts(live, "changed") == [("near_miss", "denied")]

    assert answer(live, "kim", opened(live, proposal("raised")), arguments=REFUND | {"amount": 5000}).status == 200
    assert decide(live, proposal("raised", arguments=REFUND | {"amount": 5000}))["rules"] == ["refund-cap"]


def test_the_original_does_not_run_where_the_rule_compares_only_what_was_not_changed(live):
    name = opened(live, proposal("match", "cancel_order"))
    assert answer(live, "kim", name, arguments=REFUND | {"amount": 1}).status == 200
    assert decide(live, proposal("match", "cancel_order"))["decision"] == "needs_approval"
    assert decide(live, proposal("match", "cancel_order", REFUND | {"amount": 1}))["decision"] == "allow"


def test_a_call_with_unknown_arguments_or_no_episode_can_be_approved(live):
    for body in (proposal("unknown", "restart", None), proposal(None)):
        body["start_time_unix_nano"] = live.clock()
        assert answer(live, "kim", opened(live, body)).status == 200
        assert decide(live, body)["decision"] == "allow"


def test_an_approval_is_not_spent_on_a_client_that_left(live):
    body = json.dumps(proposal("left", wait=60))
    headers = f"Host: localhost\r\nAuthorization: Bearer {secret('agent')}\r\nContent-Type: application/json"
    with socket.create_connection(live.server.addresses["listen"]) as client:
        client.sendall(
            f"POST /api/v1/decide HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        held(live, 1)
    assert answer(live, "kim", waiting(live, "left")[0]["id"]).status == 200
    held(live, 0)
    assert decide(live, proposal("left"))["decision"] == "allow"


def test_requests_and_held_clients_are_bounded(live, monkeypatch):
    monkeypatch.setattr(turns, "MOST_WAITING", 0)
    name = opened(live, proposal("bounded", wait=60))
    ruling = decide(live, proposal("long", arguments=REFUND | {"note": "word " * 30_000}))
    assert "approval" not in ruling and "too long" in ruling["reason"]
    for limit in ("MOST_OPEN", "MOST_OF_A_SENDER", "MOST_OF_AN_EPISODE"):
        with monkeypatch.context() as patch:
            patch.setattr(requests, limit, 1)
            ruling = decide(live, proposal("bounded", arguments=REFUND | {"amount": 1}, wait=60))
            assert "approval" not in ruling and "are waiting already" in ruling["reason"]
            assert opened(live, proposal("bounded")) == name
    monkeypatch.setattr(requests, "MOST_OF_A_SENDER", 1)
    assert "approval" in decide(live, proposal("bounded", arguments=REFUND | {"amount": 1}), "other-agent")


def test_delay_within_and_expiry_go_by_the_time_of_the_answer(tmp_path):
    with inbox(tmp_path) as live:
        stale, cooling, unanswered = (
            proposal(name, tool, start_time_unix_nano=live.clock())
            for name, tool in (("stale", "issue_refund"), ("cooling", "close_account"), ("unanswered", "issue_refund"))
        )
        names = [opened(live, each) for each in (stale, cooling, unanswered)]
        assert [answer(live, "kim", name).status for name in names[:2]] == [200, 200]
        assert "was approved, and may run from" in decide(live, cooling)["reason"]
        live.clock.skip(16)
        assert opened(live, stale) != names[0]
        assert decide(live, cooling)["decision"] == "allow"
        export(live, cooling)
        assert audited(live, "cooling") == []

        live.clock.skip(45)
        wait_for(lambda: live.metric("tracepolicy_approvals_closed_total", status="expired") == 1, "it to expire")
        assert answer(live, "kim", names[2]).status == 409
        ruling = decide(live, unanswered)
        assert (ruling["decision"], ruling["approval"]["status"]) == ("deny", "expired")
        assert verdicts(live, "unanswered") == [("near_miss", "missing")]
        assert opened(live, proposal("unanswered")) != names[2]
        assert live.metric("tracepolicy_approvals_waiting") == 2
        assert live.metric("tracepolicy_approvals_closed_total", status="approved") == 2
        assert live.metric("tracepolicy_approval_wait_seconds_count") == 2


def test_the_operator_token_is_enough_and_a_held_client_is_let_go(tmp_path, monkeypatch):
    with serving(tmp_path, POLICY) as live:
        ruling = decide(live, proposal("alone", wait=60))
        assert "approval" not in ruling and "the sidecar has no operator" in ruling["reason"]
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", secret("kim"))
    with ThreadPoolExecutor(1) as pool:
        with serving(tmp_path, POLICY) as live:
            waited = pool.submit(decide, live, proposal("alone", wait=60))
            held(live, 1)
        name = waited.result()["approval"]["id"]
    with serving(tmp_path, POLICY, approval_timeout="1s") as live:
        assert answer(live, None, name).status == 401
        assert answer(live, "kim", name).json["answers"][0]["approver"] == "operator"
        assert decide(live, proposal("alone"))["decision"] == "allow"
        assert decide(live, proposal("alone", wait=60))["approval"]["status"] == "expired"


@pytest.mark.parametrize(
    "arguments",
    ['{"n": 0.10000000000000000000001, "big": 123456789012345678901234567890}', '{"": "\\u0000"}', "[1]", '"ls"', "{}"],
)
def test_odd_arguments_are_listed_shown_and_approved_exactly(live, arguments):
    body = proposal("odd\0", "restart", arguments, record=True)
    name = opened(live, body)
    assert ask(live, "kim", "GET", f"/ui/approval?id={name}").status == 200
    reply = answer(live, "kim", name)
    assert reply.status == 200 and all(each.encode() in reply.body for each in re.findall(r"\d{20,}", arguments))
    assert decide(live, body)["decision"] == "allow"


def test_a_fault_of_the_inbox_is_no_error_that_a_client_could_fail_open_on(live, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    name = opened(live, proposal("fault"))
    with monkeypatch.context() as patch:
        patch.setattr(approvals, "write", fail)
        assert decide(live, proposal("another fault"))["decision"] == "needs_approval"
    with monkeypatch.context() as patch:
        patch.setattr(audit_log, "append", fail)
        assert answer(live, "kim", name).status == 503
    assert opened(live, proposal("fault")) == name  # so neither the span nor the change of state was kept

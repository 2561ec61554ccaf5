"""A decision of the sidecar's guard reads a bounded amount, waits for no other tenant, and never allows on less."""

import asyncio
import gzip
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sdk.test_decide import post, proposal
from tests.servers import wait_for
from tests.sidecars import serving
from tests.support import call, span
from tracepolicy.sidecar.decide import call_history, call_limits, decision_queue
from tracepolicy.sidecar.decide.decision_queue import DecisionQueue, QueueFull
from tracepolicy.sidecar.evaluate import group_periods
from tracepolicy.store import windows

POLICY = """
rules:
  - {id: budget, when: {tool: pay}, limit: {of: sum(args.amount), max: 100, per: tenant}}
  - {id: halt, when: {tool: reply}, forbid_after: {event: stop}}
  - {id: small, when: {tool: quote}, forbid: args.amount > 5}
"""


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


@pytest.fixture
def unjudged(sidecar, monkeypatch):
    """Nothing is judged until the test ends."""
    sidecar.judged()
    is_stopped = threading.Event()
    monkeypatch.setattr(sidecar.server.sidecar, "step", lambda **_: is_stopped.set())
    sidecar.server.sidecar.has_work.set()
    assert is_stopped.wait(90)
    yield
    monkeypatch.undo()
    sidecar.server.sidecar.has_work.set()


def asking(tenant, amount, **more):
    body = proposal(None, "pay", {"amount": amount}, attributes={"tenant.id": tenant}, **more)
    return body | {"episode": body["episode"] or body["trace_id"]}


def pay(sidecar, tenant, amount, **more):
    answer = post(sidecar, asking(tenant, amount, **more)).json
    return answer["decision"], answer["verified"]


def paid(tenant, amount, number, **more):
    place = {"at": number, "trace": hash((tenant, number)) % 2**63 + 1, "conversation": f"{tenant}-{number}"} | more
    return call("pay", {"amount": amount}, attributes={"tenant.id": tenant}, **place)


def test_a_decision_reads_no_span_of_another_episode(sidecar, monkeypatch):
    monkeypatch.setattr(group_periods, "_FEW_EVENTS", 3)
    sidecar.send(*(paid("busy", 1, number) for number in range(90)))
    sidecar.judged()
    assert [pay(sidecar, "busy", 2) for _ in range(4)] == [("allow", True)] * 4
    read, whole = [], windows.whole
    monkeypatch.setattr(windows, "whole", lambda *arguments: read.extend(arguments[2]) or whole(*arguments))
    assert [pay(sidecar, "busy", amount, reserve=False) for amount in (2, 3)] == [("allow", True), ("deny", True)]
    assert read == []


def test_parallel_calls_of_many_episodes_cannot_both_take_the_last_of_a_budget(sidecar):
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(lambda _: pay(sidecar, "parallel", 40)[0], range(6))) == ["allow"] * 2 + ["deny"] * 4


def test_a_call_with_an_earlier_clock_cannot_take_what_another_episode_was_given(sidecar, monkeypatch):
    monkeypatch.setattr(group_periods, "_FEW_EVENTS", 0)
    now = sidecar.server.store.clock()
    assert pay(sidecar, "skew", 60, start_time_unix_nano=now)[0] == "allow"
    assert [pay(sidecar, "skew", each, start_time_unix_nano=now - 10**10)[0] for each in (41, 40)] == ["deny", "allow"]


def test_a_call_counts_once_on_its_way_from_reserved_to_stored(sidecar, unjudged, monkeypatch):
    def left_is(amount):
        return [pay(sidecar, "once", each, reserve=False)[0] for each in (amount, amount + 1)] == ["allow", "deny"]

    first = asking("once", 60)
    assert post(sidecar, first).json["decision"] == "allow"
    sidecar.send(paid("once", 60, 0) | {"traceId": first["trace_id"], "spanId": first["span_id"]}, paid("once", 10, 1))
    assert left_is(30)
    monkeypatch.undo()
    sidecar.server.sidecar.has_work.set()
    sidecar.judged()
    assert left_is(30)


def test_a_call_counts_while_the_root_that_names_its_tenant_is_open(sidecar):
    body, root = proposal("rootless", "pay", {"amount": 60}), span("root", {"tenant.id": "rootless"}, at=0)
    root |= {"traceId": body["trace_id"], "endTimeUnixNano": "0"}
    traces = {"resourceSpans": [{"scopeSpans": [{"spans": [root]}]}]}
    assert post(sidecar, body | {"parent_span_id": root["spanId"], "traces": traces}).json["decision"] == "allow"
    sidecar.send(call("pay", {"amount": 60}, parent=root, conversation="rootless", at=1) | {"spanId": body["span_id"]})
    sidecar.judged()
    assert pay(sidecar, "rootless", 41) == ("deny", True)


def test_too_many_unjudged_spans_leave_only_their_own_tenant_unverifiable(sidecar, unjudged, monkeypatch):
    monkeypatch.setattr(call_history, "MOST_UNJUDGED_BYTES", 20_000)
    sidecar.send(*(paid("flood", 0, number, result="x" * 1000, conversation="flood") for number in range(30)))
    before = sidecar.metric("tracepolicy_guard_past_limit_total", limit="group")
    assert pay(sidecar, "flood", 1) == ("deny", False)
    assert pay(sidecar, "flood", 1, fail_open=True) == ("allow", False)
    assert pay(sidecar, "flood", 101, fail_open=True) == ("deny", True)
    assert pay(sidecar, "quiet", 1) == ("allow", True)
    assert sidecar.metric("tracepolicy_guard_past_limit_total", limit="group") == before + 3


def test_a_quiet_tenant_does_not_wait_for_a_busy_one(sidecar, monkeypatch):
    go_on, judge_plans = threading.Event(), call_limits.judge_plans

    def stalling(policy, rule, plans, *more):
        assert plans[0].group.keys[0] != "=stalled" or go_on.wait(90)
        return judge_plans(policy, rule, plans, *more)

    monkeypatch.setattr(call_limits, "judge_plans", stalling)
    monkeypatch.setattr(decision_queue, "MOST_OF_ONE_CALLER", 6)
    with ThreadPoolExecutor(7) as pool:
        try:
            busy = [pool.submit(post, sidecar, asking("stalled", 1)) for _ in range(7)]
            wait_for(lambda: any(each.done() for each in busy), "one to be refused")
            assert pay(sidecar, "unhindered", 1) == ("allow", True)
            assert [each.result().status for each in busy if each.done()] == [503]
        finally:
            go_on.set()
        assert sorted(each.result().status for each in busy) == [200] * 6 + [503]


def test_the_requests_in_flight_are_bounded_in_number_and_size(monkeypatch):
    monkeypatch.setattr(decision_queue, "MOST_REQUESTS", 2)
    queue = DecisionQueue()
    with queue.place(decision_queue.MOST_REQUEST_BYTES - 1):
        with pytest.raises(QueueFull), queue.place(2):
            pass
        with queue.place(1), pytest.raises(QueueFull), queue.place(0):
            pass
    assert queue.requests == 0


def test_large_episodes_are_decided_one_at_a_time_and_hold_up_no_small_one():
    async def order():
        queue, decided = DecisionQueue(), []

        async def decide(name):
            async with queue.turn([name], "tenant", is_large=name.startswith("large")):
                decided.append(name)

        async with queue.turn(["large"], "tenant", is_large=True):
            others = [asyncio.create_task(decide(name)) for name in ("large too", "small")]
            await others[1]
            decided.append("large")
        await others[0]
        return decided

    assert asyncio.run(order()) == ["small", "large", "large too"]


def test_in_an_episode_past_its_limit_only_the_rules_that_read_its_history_are_unverifiable(sidecar, monkeypatch):
    monkeypatch.setattr(call_history, "SMALL_EPISODE", 4000)
    monkeypatch.setattr(windows, "EPISODE_MEMORY", 8000)
    sidecar.send(span("stop", {"tracepolicy.event": "stop"}, conversation="endless", trace=7000, at=0))
    for number in range(1, 25, 4):
        sidecar.send(*(paid("endless", 4, each, conversation="endless") for each in range(number, number + 4)))
    sidecar.judged()
    answer = post(sidecar, proposal("endless", "reply", {})).json
    assert (answer["decision"], answer["verified"], "past a limit" in answer["reason"]) == ("deny", False, True)
    assert post(sidecar, proposal("endless", "quote", {"amount": 1})).json["decision"] == "allow"
    asked = [asking("endless", amount) | {"episode": "endless"} for amount in (5, 4)]
    assert [post(sidecar, each).json["decision"] for each in asked] == ["deny", "allow"]


def test_an_episode_with_too_many_reservations_is_unverifiable(sidecar, monkeypatch):
    monkeypatch.setattr(call_history, "MOST_RESERVATIONS", 1)
    answers = [post(sidecar, proposal("unexported", "reply", {})).json for _ in range(3)]
    assert [(each["decision"], each["verified"]) for each in answers] == [("allow", True)] * 2 + [("deny", False)]


def test_a_reservation_counts_under_a_changed_limit_and_leaves_nothing_when_it_expires(tmp_path):
    with serving(tmp_path, POLICY) as first:
        assert pay(first, "kept", 60)[0] == "allow"
    with serving(tmp_path, POLICY.replace("100", "70"), retention="1h") as second:
        assert [pay(second, "kept", amount, reserve=False)[0] for amount in (10, 11)] == ["allow", "deny"]
        with second.server.store.transaction() as database:
            database.execute("UPDATE reservations SET arrived = 0")

        def is_swept():
            with second.server.store.reading() as database:
                tables = ("reservations", "limit_groups", "limit_totals")
                return not any(database.execute(f"SELECT * FROM {table}").fetchall() for table in tables)

        wait_for(is_swept, "the reservation and its totals to go")


def test_a_request_that_would_take_too_much_memory_to_parse_is_refused(sidecar):
    reply = post(sidecar, b'{"tool": "pay", "attributes": {"many": [%b{}]}}' % (b"{}," * 1_000_000))
    assert (reply.status, "JSON values" in reply.json["error"]) == (413, True)
    assert post(sidecar, gzip.compress(b" " * (5 << 20)), {"Content-Encoding": "gzip"}).status == 413

"""The guard through a sidecar."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import tracepolicy
from tests.sdk.recording import REFUND
from tests.servers import wait_for
from tests.sidecars import fetch, serving
from tests.stored import episode_rows
from tests.support import call, cli, decision, request, span
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sql.ipc import unpack

POLICY = """
rules:
  - {id: approved, when: {tool: issue_refund}, require_approval: {}}
  - {id: budget, when: {tool: give_credit}, limit: {of: sum(args.amount), max: 100, per: user, warn_at: off}}
  - {id: halt, when: {tool: reply}, forbid_after: {event: stop}}
  - {id: no-secrets, when: {tool: reply}, forbid_content: {detect: secrets}}
"""
_numbers = itertools.count(10**6)


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


def post(sidecar, body, headers=()):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return fetch(sidecar.url + "/api/v1/decide", body, {"Content-Type": "application/json", **dict(headers)})


def proposal(episode, tool="issue_refund", arguments=REFUND, **more):
    number = next(_numbers)
    ids = {"trace_id": f"{number:032x}", "span_id": f"{number:016x}"}
    return {"tool": tool, "arguments": arguments, "episode": episode, **ids} | more


def decide(sidecar, *args, **more):
    reply = post(sidecar, proposal(*args, **more))
    assert reply.status == 200, reply.body
    return reply.json["decision"]


def approval(episode, arguments=REFUND):
    return decision("issue_refund", arguments, conversation=episode, trace=next(_numbers), at=0)


def reservations(sidecar, episode):
    with sidecar.server.store.reading() as database:
        return database.execute("SELECT count(*) FROM reservations WHERE episode = ?", [episode]).fetchone()[0]


def test_the_answer_says_why(sidecar):
    assert post(sidecar, proposal("why")).json == {
        "decision": "needs_approval",
        "reason": 'issue_refund(amount=250, order_id="A-17") would run with no approval (rule approved)',
        "rules": ["approved"],
        "verified": True,
    }
    assert decide(sidecar, "why", "lookup_order") == "allow"
    assert sidecar.metric("tracepolicy_guard_decisions_total", decision="needs_approval") >= 1


def test_an_approval_that_the_request_carries_is_reserved_by_the_allow(sidecar):
    carried = request(approval("carried"))
    assert decide(sidecar, "carried", traces=carried, reserve=False) == "allow"
    assert decide(sidecar, "carried", traces=carried) == "allow"
    assert decide(sidecar, "carried", traces=carried) == "needs_approval"


def test_parallel_requests_cannot_spend_one_approval(sidecar):
    sidecar.send(approval("parallel"))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: decide(sidecar, "parallel"), range(4))) == ["allow", *["needs_approval"] * 3]


def test_a_call_with_an_earlier_clock_cannot_take_what_a_later_one_was_given(sidecar):
    sidecar.send(approval("skew"))
    sidecar.judged()
    now = sidecar.server.store.clock()
    assert decide(sidecar, "skew", start_time_unix_nano=str(now)) == "allow"
    assert decide(sidecar, "skew", start_time_unix_nano=now - 10**9) == "needs_approval"


def test_a_budget_spans_episodes_and_counts_a_call_once_when_its_span_comes(sidecar):
    def credit(episode, amount, user="lee"):
        return proposal(episode, "give_credit", {"amount": amount}, user=user)

    first = credit("monday", 60)
    assert post(sidecar, first).json["decision"] == "allow"
    assert post(sidecar, credit("tuesday", 50)).json["decision"] == "deny"
    assert post(sidecar, credit("tuesday", 50, "ana")).json["decision"] == "allow"
    ran = call("give_credit", {"amount": 60}, conversation="monday", attributes={"user.id": "lee"}, at=0)
    sidecar.send(ran | {"traceId": first["trace_id"], "spanId": first["span_id"]})
    sidecar.judged()
    assert post(sidecar, first).status == 409
    wait_for(lambda: not reservations(sidecar, "monday"), "the reservation to go")
    assert post(sidecar, credit("tuesday", 41)).json["decision"] == "deny"
    assert post(sidecar, credit("tuesday", 40)).json["decision"] == "allow"


def test_a_call_that_did_not_run_after_all_gives_its_approval_back(sidecar):
    sidecar.send(approval("back"))
    first = proposal("back")
    assert post(sidecar, first).json["decision"] == "allow"
    blocked = call("issue_refund", REFUND, conversation="back", blocked="permission", at=5)
    sidecar.send(blocked | {"traceId": first["trace_id"], "spanId": first["span_id"]})
    assert decide(sidecar, "back") == "allow"


def test_the_episode_may_be_on_a_span_that_is_still_open(sidecar):
    sidecar.send(span("stop", {"tracepolicy.event": "stop"}, conversation="open", trace=next(_numbers), at=0))
    root = span("invoke_agent", conversation="open", trace=next(_numbers), at=1)
    del root["endTimeUnixNano"]
    below = {"trace_id": root["traceId"], "parent_span_id": root["spanId"], "traces": request(root)}
    assert decide(sidecar, None, "reply", {}, **below) == "deny"
    assert decide(sidecar, None, "reply", {}) == "allow"


def test_secrets_are_compared_but_neither_shown_nor_stored(sidecar):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    reply = post(sidecar, proposal("secret", "reply", {"text": secret}))
    assert (reply.json["rules"], secret.encode() in reply.body) == (["no-secrets"], False)
    assert (
        decide(sidecar, "secret", arguments={"key": secret}, traces=request(approval("secret", {"key": secret})))
        == "allow"
    )
    with sidecar.server.store.reading() as database:
        (packed,) = database.execute("SELECT rows FROM reservations WHERE episode = 'secret'").fetchone()
    assert secret not in str(unpack(packed).rows())


def test_unknown_arguments_fail_closed_unless_the_request_says_otherwise(sidecar):
    assert decide(sidecar, "unknown", "reply", None) == "deny"
    assert decide(sidecar, "unknown", "reply", '{"text": "cut sho') == "deny"
    answer = post(sidecar, proposal("unknown", "reply", None, fail_open=True)).json
    assert (answer["decision"], answer["verified"]) == ("allow", False)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "truncated"),
        (b"\xff", "malformed"),
        ({"episode": "c"}, "`tool`"),
        ({"tool": "reply", "episode": "c"}, "`span_id`"),
        ({"tool": "reply", "reserve": False}, "`episode`"),
        (proposal("c", args={}), "unknown field `args`"),
        (proposal("c", arguments=[1]), "arguments"),
        (proposal("c", span_id="xyz"), "span_id"),
        (proposal("c", start_time_unix_nano=2**70), "start_time_unix_nano"),
        (proposal("c", traces={"spans": []}), "resourceSpans"),
        (proposal("c", traces={"resourceSpans": [1]}), "scopeSpans"),
        (proposal("c", traces=request(span() | {"spanId": "12"})), "span id"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(sidecar, body, words):
    reply = post(sidecar, body)
    assert reply.status == 400
    assert words in reply.json["error"]


def test_a_web_page_cannot_post_to_it(sidecar):
    assert post(sidecar, proposal("c"), {"Content-Type": "text/plain"}).status == 415


def test_a_conversation_that_moves_between_processes(sidecar, recording):
    guard, ran = tracepolicy.Guard(sidecar.url, timeout=90), []
    issue_refund = tracepolicy.tool(name="issue_refund", guard=guard)(lambda **arguments: ran.append(arguments))
    with tracepolicy.episode("moving"):
        tracepolicy.record_approval("issue_refund", REFUND, approver="kim")
        issue_refund(**REFUND)
        HISTORY.clear()  # another process, which knows nothing, and the first has exported nothing
        with pytest.raises(tracepolicy.Blocked, match="an approval that another call had used"):
            issue_refund(**REFUND)
    assert ran == [REFUND]
    sidecar.server.sidecar.accept(recording.rows())
    assert sidecar.judged(episode=["moving"], states=())["verdict", "reason"].rows() == [("near_miss", "reused")]


def test_with_content_off_the_sidecar_gets_only_digests(sidecar, recording):
    tracepolicy.instrument(capture_content=False, digest_key="k" * 16)
    guard = tracepolicy.Guard(sidecar.url, timeout=90)
    with tracepolicy.episode("digests"):
        tracepolicy.record_approval("issue_refund", REFUND)
        assert guard.check("issue_refund", REFUND).allowed
        assert not guard.check("issue_refund", REFUND | {"amount": 251}).allowed
    with sidecar.server.snapshot() as snapshot:
        sidecar.judged()
        snapshot.release()
        stored = str(episode_rows(snapshot, ["digests"]).rows())
    assert "arguments.digest" in stored
    assert "A-17" not in stored


def test_a_reservation_needs_the_send_token_outlives_a_restart_and_can_be_forgotten(tmp_path, recording, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", token := "s" * 32)
    with serving(tmp_path, POLICY) as first, tracepolicy.episode("restart"):
        assert "401" in tracepolicy.Guard(first.url, token="wrong", timeout=90).check("issue_refund", REFUND).reason
        tracepolicy.record_approval("issue_refund", REFUND)
        with tracepolicy.Guard(first.url, timeout=90).call("issue_refund", REFUND):
            pass
    with serving(tmp_path, POLICY) as second:
        reply = post(second, proposal("restart"), {"Authorization": f"Bearer {token}"})
        assert "another call had used" in reply.json["reason"]
        assert cli("forget", second.data, "--episode", "restart").exit_code == 0
        assert reservations(second, "restart") == 0


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (200, b"<html>", "not a sidecar's"),
        (200, b'{"decision": "ok"}', "not a sidecar's"),
        (307, b"", "307"),
        (None, b"", "within"),
    ],
)
def test_anything_but_a_decision_fails_closed(recording, status, body, words):
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if status is None:
                done.wait(90)
                return
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, contextlib.ExitStack() as cleanup:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(server.shutdown)
        cleanup.callback(done.set)
        guard = tracepolicy.Guard(f"http://127.0.0.1:{server.server_port}", timeout=90 if status else 0.05)
        ruling = guard.check("issue_refund", REFUND)
    assert (ruling.decision, ruling.verified) == ("deny", False)
    assert words in ruling.reason

"""`Guard` with a sidecar's URL: its inbox, its outages, and a call that two processes put to it."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mcp
import pytest

import tracepolicy
from tests.callers import bearer, secret
from tests.inbox.asking import inbox
from tests.sdk.recording import REFUND
from tests.sdk.test_adapters import (  # noqa: F401
    SMALLER,
    Run,
    mcp_spans,
    with_instrumented_pydantic_ai,
    with_legacy_mcp,
    with_openai_agents,
)
from tests.sdk.test_mcp import through_an_agent
from tests.servers import wait_for
from tests.sidecars import fetch
from tracepolicy.sdk.history import HISTORY

POLICY = """
rules:
  - {id: approved, when: {tool: issue_refund}, require_approval: {within: 15m}}
  - {id: one, when: {tool: issue_refund}, limit: {of: calls, max: 1, warn_at: off}}
  - {id: no-mail-after-the-web, when: {tool: send_mail}, forbid_after: {tool: fetch_url}}
"""


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with inbox(tmp_path_factory.mktemp("inbox"), POLICY) as served:
        yield served


@pytest.fixture(autouse=True)
def episode(request, recording):
    with tracepolicy.episode(request.node.name, user="lee"):
        yield request.node.name


def guard_of(sidecar, **options):
    return tracepolicy.Guard(sidecar.url, token=secret("agent"), **{"timeout": 60} | options)


def requests(sidecar, episode, status="pending"):
    listed = sidecar.get(f"/api/v1/approvals?status={status}", bearer("kim")).json["approvals"]
    return [each for each in listed if each["episode"] == episode]


def answer(sidecar, episode, decision="approved", **more):
    wait_for(lambda: requests(sidecar, episode), "a request for approval")
    (request,) = requests(sidecar, episode)
    body = json.dumps({"decision": decision, **more}).encode()
    headers = {"Content-Type": "application/json", **bearer("kim")}
    assert fetch(f"{sidecar.url}/api/v1/approvals/{request['id']}", body, headers).status == 200


@contextmanager
def answered(*given, **more):
    with ThreadPoolExecutor(1) as pool:
        person = pool.submit(answer, *given, **more)
        yield
        person.result()


def findings(sidecar, recording, episode):
    sidecar.server.sidecar.accept(recording.rows())
    return sorted(sidecar.judged(episode=[episode], states=())["verdict", "reason"].rows())


def refund(guard, arguments=REFUND):
    with guard.call("issue_refund", arguments) as call:
        return call.arguments


def test_with_no_wait_the_model_is_told_to_try_again_and_then_gets_the_changed_call(sidecar, episode):
    guard = guard_of(sidecar)
    with pytest.raises(tracepolicy.Blocked, match=r"A person has been asked\. .* try the same call again") as raised:
        refund(guard)
    assert [raised.value.ruling.approval.id] == [each["id"] for each in requests(sidecar, episode)]
    answer(sidecar, episode, arguments=SMALLER)
    assert refund(guard) == SMALLER


def test_a_check_a_callback_and_a_pause_open_no_request(sidecar, recording, episode):
    assert guard_of(sidecar).check("issue_refund", REFUND).decision == "needs_approval"
    with pytest.raises(tracepolicy.Blocked, match="a person refused"):
        refund(guard_of(sidecar, ask=lambda _: False), SMALLER)
    assert asyncio.run(with_openai_agents(Run(recording, guard_of(sidecar), "policy"))) == "refunded"
    assert requests(sidecar, episode) == []


@pytest.mark.parametrize("framework", [None, with_instrumented_pydantic_ai, with_legacy_mcp])
def test_a_call_that_waited_runs_once_and_audits_as_approved(sidecar, recording, episode, framework):
    run = Run(recording, guard_of(sidecar, wait=60))
    with answered(sidecar, episode):
        asyncio.run(framework(run)) if framework else run.function(**refund(run.guard))
    assert (run.refunds, findings(sidecar, recording, episode)) == ([REFUND], [])


def test_a_change_that_comes_during_the_wait_is_run(sidecar, recording, episode):
    run = Run(recording, guard_of(sidecar, wait=60))
    with answered(sidecar, episode, arguments=SMALLER):
        asyncio.run(with_instrumented_pydantic_ai(run))
    assert run.refunds == [SMALLER]
    assert {verdict for verdict, _ in findings(sidecar, recording, episode)} <= {"near_miss"}


def test_a_denial_gives_the_model_the_person_s_reason(sidecar, recording, episode):
    with answered(sidecar, episode, "denied", reason="too much"), pytest.raises(tracepolicy.Blocked, match="too much"):
        refund(guard_of(sidecar, wait=60))
    assert recording.last["tracepolicy.blocked_by"] == "human"
    assert findings(sidecar, recording, episode) == [("near_miss", "denied")]


def test_a_wait_that_runs_out_leaves_the_request_open(sidecar, episode):
    with pytest.raises(tracepolicy.Blocked, match="A person has been asked"):
        refund(guard_of(sidecar, wait=0.5))
    assert len(requests(sidecar, episode)) == 1


def test_a_wait_holds_up_no_other_call_and_cancelling_it_withdraws_the_request(sidecar, episode):
    guard = guard_of(sidecar, wait=60)

    async def call(tool, arguments):
        async with guard.call_async(tool, arguments):
            return "ran"

    async def play():
        waiting = asyncio.create_task(call("issue_refund", REFUND))
        await asyncio.to_thread(wait_for, lambda: requests(sidecar, episode), "the request")
        assert await call("send_mail", {}) == "ran"
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(play())
    wait_for(lambda: requests(sidecar, episode, "withdrawn"), "the request to be withdrawn")
    assert requests(sidecar, episode) == []


@pytest.mark.parametrize("options", [{"wait": -1}, {"wait": float("nan")}, {"wait": 1, "ask": bool}, {"wait": 1}])
def test_a_wait_that_could_not_work_is_refused(recording, options):
    with pytest.raises(ValueError, match="`wait`"):
        recording.guard(**options)


@contextmanager
def relay(sidecar):
    """A way to the sidecar, whose `mode` can be `up`, `down`, `hanging`, or `old` for one that has no inbox."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            server.asked.append(self.path)
            if server.mode == "hanging":
                closing.wait(90)
            if server.mode in ("down", "hanging"):
                return
            status, text = (400 if body else 404), b'{"error": "unknown"}'
            if server.mode == "up" or (body and not {"ask", "wait"} & json.loads(body).keys()):
                body = json.dumps(json.loads(body) | {"ask": False}).encode() if server.mode == "old" else body
                headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
                reply = fetch(sidecar.url + self.path, body, headers)
                status, text = reply.status, reply.body
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = relay

    closing = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mode, server.asked, server.url = "up", [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            closing.set()
            server.shutdown()


def runs(guard, tool):
    try:
        with guard.call(tool, {}):
            return True
    except tracepolicy.Blocked:
        return False


def knowing_the_tools(way, **options):
    guard = guard_of(way, **options)
    wait_for(lambda: not guard._may_stop("fetch_url"), "the list of guarded tools")
    return guard


def test_a_sidecar_with_no_inbox_still_answers(sidecar):
    with relay(sidecar) as way:
        way.mode = "old"
        guard = guard_of(way, wait=60)
        assert [guard.check("issue_refund", REFUND).decision for _ in range(2)] == ["needs_approval"] * 2
        assert way.asked.count("/api/v1/decide") == 3
        assert (runs(guard, "issue_refund"), runs(guard, "fetch_url")) == (False, True)
        way.mode = "down"
        assert not runs(guard, "fetch_url")


@pytest.mark.parametrize("mode", ["down", "hanging"])
def test_in_an_outage_only_unguarded_tools_run_and_later_decisions_know_of_them(sidecar, mode, monkeypatch):
    monkeypatch.setattr("tracepolicy.sdk.remote._UNGUARDED_SECONDS", 0.1)
    with relay(sidecar) as way:
        guard = knowing_the_tools(way)
        way.mode = mode
        assert all(runs(guard, "fetch_url") for _ in range(5))
        assert way.asked.count("/api/v1/decide") <= 1
        assert not guard.check("fetch_url", {}).verified
        way.mode = "down"
        assert not runs(guard, "send_mail")
        way.mode = "up"
        assert guard.check("send_mail", {}).rules == ("no-mail-after-the-web",)


def test_what_ran_in_an_outage_reaches_the_sidecar_with_no_request_of_that_episode(sidecar):
    with relay(sidecar) as way:
        guard = knowing_the_tools(way)
        way.mode = "down"
        assert runs(guard, "fetch_url")
        way.mode = "up"
        with tracepolicy.episode("another"):
            wait_for(lambda: guard.check("search", {}) and "/v1/traces" in way.asked, "the missed spans")
    HISTORY.clear()
    wait_for(lambda: not guard_of(sidecar).check("send_mail", {}).allowed, "another process to see them")


def test_a_wait_outlasts_an_outage(sidecar, episode, monkeypatch):
    monkeypatch.setattr("tracepolicy.sdk.inbox._LONGEST_HOLD", 0.1)
    with relay(sidecar) as way, ThreadPoolExecutor(1) as pool:
        held = pool.submit(copy_context().run, refund, guard_of(way, wait=60))
        wait_for(lambda: requests(sidecar, episode), "the request")
        way.mode, before = "down", len(way.asked)
        wait_for(lambda: len(way.asked) > before + 1, "polls that fail")
        way.mode = "up"
        answer(sidecar, episode)
        assert held.result() == REFUND


SERVER = """
import sys, tracepolicy
from mcp.server.mcpserver import MCPServer
from tracepolicy.sdk.mcp import PolicyMiddleware

provider = tracepolicy.instrument(file=sys.argv[3])
server = MCPServer("shop", middleware=[PolicyMiddleware(tracepolicy.Guard(sys.argv[1], token=sys.argv[2], timeout=60))])

@server.tool()
def issue_refund(order_id: str, amount: int) -> str:
    return "refunded"

server.run()
"""


def test_a_call_that_an_agent_and_its_server_both_put_to_the_sidecar_is_approved_once(sidecar, recording, tmp_path):
    arguments = ["-c", SERVER, sidecar.url, secret("agent"), str(tmp_path / "server.jsonl")]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments)
    with answered(sidecar, "conv-1"):
        assert "refunded" in through_an_agent(server, guard_of(sidecar, wait=60))
    exported = (tmp_path / "server.jsonl").read_bytes()
    assert b'"call_1"' in exported
    for line in exported.splitlines():
        assert sidecar.post(line, headers=bearer("agent")).status == 200
    assert (requests(sidecar, "conv-1"), findings(sidecar, recording, "conv-1")) == ([], [])

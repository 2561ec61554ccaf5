"""Over HTTP the proxy passes on what it may, and nothing that leads round it."""

import asyncio
import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.callers import bearer, secret
from tests.inbox.asking import inbox
from tests.proxy.proxies import STATELESS, call, cancellation, listening, spans_in, text_of
from tests.servers import wait_for
from tests.sidecars import fetch
from tracepolicy.proxy.event_streams import events

JSON, STREAM = {"Content-Type": "application/json"}, {"Content-Type": "text/event-stream"}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
TOOL = {"name": "x", "inputSchema": {"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}}


class Server(BaseHTTPRequestHandler):
    """It gives the answers in `script`, and then plain results."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.got.append((self.headers, body))
        if self.server.script:
            status, headers, text = self.server.script.pop(0)
        elif "id" in (message := json.loads(body)):
            result = {"tools": [TOOL]} if message["method"] == "tools/list" else {"content": [{"text": "done"}]}
            status, headers, text = (
                200,
                JSON,
                json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode(),
            )
        else:
            status, headers, text = 202, {}, b""
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_GET = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as running:
        running.url, running.got, running.script = f"http://127.0.0.1:{running.server_port}/mcp", [], []
        threading.Thread(target=running.serve_forever, args=[0.05], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture(autouse=True)
def clean(server):
    server.got.clear()
    server.script.clear()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("http")


@pytest.fixture(scope="module")
def url(folder, server, sidecar):
    options = "--policy", sidecar.url, "--allow-origin", "https://app.example"
    with listening(folder, server.url, *options, env={"TRACEPOLICY_UPSTREAM_AUTHORIZATION": "Bearer own"}) as address:
        yield address


def post(url, message, headers=()):
    return fetch(url, json.dumps(message, indent=1).encode(), JSON | dict(headers))


def test_bodies_statuses_and_headers_pass_but_the_client_s_credentials_do_not(url, server):
    stream = b': hello\r\n\r\nid: 1\r\ndata: {"jsonrpc":"2.0",\r\ndata: "method":"notifications/x"}\r\n\r\n'
    server.script += [(401, {"WWW-Authenticate": "Bearer"}, b"who?"), (200, STREAM, stream), (405, {}, b"")]
    given = {"Authorization": "Bearer client", "Cookie": "a=b", "X-Team": "red", "Origin": "https://app.example"}
    reply = post(url, PING, given)
    assert (reply.status, reply.headers["WWW-Authenticate"], reply.body) == (401, "Bearer", b"who?")
    headers, body = server.got[0]
    assert body == json.dumps(PING, indent=1).encode()
    assert [headers[name] for name in given] == ["Bearer own", None, "red", "https://app.example"]
    assert fetch(url).body == stream
    assert fetch(url, json.dumps(call(1, "drop_database")).encode(), JSON, method="DELETE").status == 405
    assert server.got[-1][1] == b""


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/json; charset=utf-16"}, 415),
        ({"Mcp-Method": "ping"}, 400),
        ({"Mcp-Name": "drop_database"}, 400),
        ({"Mcp-Name": "=?base64?!?="}, 400),
        ({"Mcp_Name": "drop_database"}, 400),
        ({"MCP-Protocol-Version": "2025-06-18"}, 400),
        ({"Mcp-Param-N": "2"}, 400),
        ({"Mcp-Method": "tools/call", "Mcp-Name": "=?base64?eA==?=", "Mcp-Param-N": "1.0"}, 200),
    ],
)
def test_a_call_goes_on_only_with_headers_that_agree(url, server, headers, status):
    reply = post(url, call(1, "x", {"n": 1}, STATELESS), headers)
    assert (reply.status, any(b"tools/call" in body for _, body in server.got)) == (status, status == 200)
    assert status != 400 or reply.json["error"]["code"] == -32020


def test_no_other_path_is_served_and_no_client_is_sent_round_the_proxy(url, server):
    assert (post(url + "/../admin", PING).status, server.got) == (404, [])
    server.script += [(307, {"Location": server.url}, b""), (200, STREAM, b"event: endpoint\ndata: /messages\n\n")]
    reply = post(url, PING)
    assert (reply.status, reply.headers["Location"]) == (502, None) and "redirects" in reply.json["error"]["message"]
    assert fetch(url).body == b""


def test_each_call_of_a_batch_is_judged(url, server):
    answers = post(url, [call(2, "drop_database"), call(3, "x"), PING]).json
    assert {each["id"]: each["result"].get("isError") for each in answers} == {1: None, 2: True, 3: None}
    assert sorted(json.loads(body)["id"] for _, body in server.got) == [1, 3]


def test_a_result_on_a_resumed_stream_is_recorded_and_a_lost_one_is_an_error(url, server, folder):
    result = b'id: 2\ndata: {"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"late"}]}}\n\n'
    server.script += [(200, STREAM, b"id: 1\ndata:\n\n"), (200, STREAM, result), (200, STREAM, b""), (200, JSON, b"{")]
    assert post(url, call(1, "x"), {"Mcp-Session-Id": "s"}).body == b"id: 1\ndata:\n\n"
    assert fetch(url, headers={"Mcp-Session-Id": "s", "Last-Event-ID": "1"}).body == result
    assert spans_in(folder / "calls.jsonl")[-1]["gen_ai.tool.call.result"] == "late"
    for _ in range(2):
        assert b"ended with no response" in post(url, call(1, "x")).body


def test_a_session_is_an_episode_and_all_else_is_one(url):
    def runs(session=None, meta=None):
        return (
            text_of(post(url, call(1, "once", meta=meta), {"Mcp-Session-Id": session} if session else {}).json)
            == "done"
        )

    assert [runs("a"), runs("a"), runs("b"), runs(), runs(), runs("c", STATELESS)] == [1, 0, 1, 1, 0, 0]


def test_a_forwarded_credential_is_an_episode(tmp_path, server, sidecar):
    with listening(tmp_path, server.url, "--policy", sidecar.url, "--forward-authorization") as url:
        ran = [text_of(post(url, call(1, "once"), {"Authorization": who}).json) == "done" for who in "aab"]
        assert (ran, [headers["Authorization"] for headers, _ in server.got]) == ([True, False, True], ["a", "b"])
        server.script.append((401, {"WWW-Authenticate": "Bearer"}, b""))
        assert post(url, call(1, "x", {"n": 1}), {"Authorization": "c", "Mcp-Param-N": "1"}).status == 401


def test_a_held_call_is_answered_when_it_is_cancelled_or_its_session_ends(tmp_path, server):
    with inbox(tmp_path / "sidecar") as live, ThreadPoolExecutor(1) as pool:
        token = {"TRACEPOLICY_SEND_TOKEN": secret("agent")}
        with listening(tmp_path, server.url, "--policy", live.url, env=token) as url:
            held = pool.submit(post, url, call(1, "restart"))
            wait_for(lambda: live.metric("tracepolicy_guard_decisions_total", decision="needs_approval"))
            assert post(url, cancellation(1)).status == 202
            assert b"cancelled while it was held" in held.result(90).body
            episode = "mcp-" + hashlib.sha256(b"s").hexdigest()[:32]
            held = pool.submit(post, url, call(1, "restart"), session := {"Mcp-Session-Id": "s"})
            wait_for(lambda: episode in live.get("/api/v1/approvals", bearer("kim")).body.decode())
            server.script.append((200, {}, b""))
            assert fetch(url, headers=session, method="DELETE").status == 200
            assert b"the session was ended" in held.result(90).body
    assert not any(b"tools/call" in body for _, body in server.got)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_events_are_the_same_however_the_stream_is_cut(end, size):
    stream = b"\xef\xbb\xbfdata: a\ndata:b\n\n: note\nid: 1\ndata: c\n\n".replace(b"\n", end)

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def read():
        return [event.field(b"data") async for event in events(chunks(), 1000)]

    assert asyncio.run(read()) == [b"a\nb", b"c"]

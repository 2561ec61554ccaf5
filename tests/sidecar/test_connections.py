"""Connections that do nothing useful cost no sender its answer, and do not fill the log."""

import http.client
import json
import logging
import socket
import ssl
from contextlib import ExitStack, closing

import grpc
import pytest

from tests.servers import wait_for
from tests.sidecar.test_operation import certificate
from tests.sidecars import ANY_PORT, fetch, protobuf, serving
from tests.support import request, span
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.ingest import budget, listener
from tracepolicy.sidecar.ingest.budget import SMALL_REQUEST, MemoryBudget, Reservation
from tracepolicy.sidecar.otlp import JSON, SERVICES

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
LISTENERS, CAPACITY = ("otlp_http", "otlp_grpc", "listen"), 8
POST = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
OPENINGS = {
    "nothing": b"",
    "half a handshake": b"\x16\x03\x01\x02\x00\x01",
    "half the headers": b"GET /healthz HTTP/1.1\r\nHost",
    "half a body": POST % 100 + b"{",
    "keep-alive": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
}


@pytest.fixture(scope="module", params=["plain", "TLS"])
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    tls = certificate(folder) if request.param == "TLS" else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listener, "MOST_CONNECTIONS", CAPACITY)
        patch.setattr(listener, "_SILENT_SECONDS", 0)
        patch.setattr(listener, "_SWEEP_SECONDS", 0.05)
        with serving(folder, POLICY, otlp_grpc=ANY_PORT, max_request_size=2 << 20, **tls) as served:
            served.authority = tls.get("tls_cert")
            served.context = ssl.create_default_context(cafile=served.authority) if tls else None
            yield served


def connect(live, name, stack, opening=b"", *, with_tls=False):
    sock = stack.enter_context(socket.create_connection(live.server.addresses[name], timeout=60))
    if with_tls and live.context:
        sock = stack.enter_context(live.context.wrap_socket(sock, server_hostname="127.0.0.1"))
    sock.sendall(opening)
    return sock


def is_served(live, name):
    if name == "otlp_grpc":
        credentials = live.authority and grpc.ssl_channel_credentials(live.authority.read_bytes())
        with (
            grpc.secure_channel(live.grpc, credentials) if credentials else grpc.insecure_channel(live.grpc) as channel
        ):
            return (
                not channel.unary_unary(f"/{SERVICES['traces']}/Export").future(protobuf(request(span()))).exception()
            )
    origin = f"{'https' if live.context else 'http'}://{live.server.addresses[name]}"
    path, body = ("/healthz", None) if name == "listen" else ("/v1/traces", json.dumps(request(span())).encode())
    return fetch(origin + path, body, {"Content-Type": JSON}, context=live.context).status == 200


def closed(live, name, reason):
    return live.metric("tracepolicy_connections_closed_total", listener=name, reason=reason)


def open_connections(live, name):
    return live.metric("tracepolicy_connections", listener=name)


@pytest.mark.parametrize("name", LISTENERS)
def test_a_full_listener_closes_idle_connections_to_admit_a_sender(live, name):
    before = closed(live, name, "full")
    with ExitStack() as stack:
        for opening in [*OPENINGS.values(), b"", b""] * 4:
            connect(live, name, stack, opening)
        assert is_served(live, name)
        assert open_connections(live, name) <= CAPACITY
        assert closed(live, name, "full") > before
    wait_for(lambda: open_connections(live, name) == 0)


@pytest.mark.parametrize("name", LISTENERS)
def test_an_idle_connection_is_closed_in_the_end(live, name, monkeypatch):
    before = closed(live, name, "idle")
    for limit in ("_FIRST_REQUEST_SECONDS", "_IDLE_SECONDS"):
        monkeypatch.setattr(listener, limit, 0.2)
    with ExitStack() as stack:
        socks = [connect(live, name, stack, opening) for opening in OPENINGS.values()]
        wait_for(lambda: closed(live, name, "idle") > before and open_connections(live, name) == 0)
        assert socks[0].recv(1) == b""


def test_a_flood_leaves_a_sender_its_open_connection(live):
    address, body = live.server.addresses["otlp_http"], json.dumps(request(span()))
    secure = live.context and http.client.HTTPSConnection(*address, timeout=60, context=live.context)
    with closing(secure or http.client.HTTPConnection(*address, timeout=60)) as sender, ExitStack() as stack:
        for _ in range(2):
            sender.request("POST", "/v1/traces", body, {"Content-Type": JSON})
            assert sender.getresponse().read() == b"{}"
            first, *_ = [connect(live, "otlp_http", stack) for _ in range(2 * CAPACITY)]
            assert first.recv(1) == b""


def test_a_stalled_upload_gives_way_with_a_retryable_answer(live, monkeypatch):
    monkeypatch.setattr(budget, "RESERVED_FOR_SMALL", 0)
    room = live.server.listeners["otlp_http"].budget
    monkeypatch.setattr(room, "size", 1_000_000)
    with ExitStack() as stack:
        head = POST % 2_000_000
        stalled = connect(live, "otlp_http", stack, head, with_tls=True)
        wait_for(lambda: room.used)
        stalled.sendall(b" " * 1_000_000)
        wait_for(lambda: room.used >= 1_000_000)
        assert is_served(live, "otlp_http")
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    wait_for(lambda: room.used == 0)


def test_malformed_http_is_a_warning_that_quotes_nothing(live, caplog):
    with ExitStack() as stack:
        sock = connect(live, "listen", stack, b"GET / HTTP/1.1\r\nsesame\0: x\r\n\r\n", with_tls=True)
        assert b" 400 " in sock.recv(100)
    assert [(each.levelname, each.exc_info) for each in caplog.records] == [("WARNING", None)]
    assert "sesame" not in str(vars(caplog.records[0]))


def test_of_many_large_transfers_the_oldest_goes_on_and_a_small_one_displaces_any(monkeypatch):
    monkeypatch.setattr(budget, "RESERVED_FOR_SMALL", 0)
    monkeypatch.setattr(budget, "_SLOW_AFTER_SECONDS", 3600)
    room, interrupted = MemoryBudget(6 * SMALL_REQUEST), []
    old, young, small = (Reservation(room, lambda name=name: interrupted.append(name)) for name in "oys")
    assert all(each.resize(3 * SMALL_REQUEST) for each in (old, young))
    assert (young.resize(4 * SMALL_REQUEST), young.resize(3 * SMALL_REQUEST)) == (False, True)
    assert (old.resize(6 * SMALL_REQUEST), small.resize(100)) == (True, True)
    assert (interrupted, room.used) == (["y", "y", "o"], 100)


def test_a_repeated_warning_is_logged_once_a_minute_with_a_count(caplog):
    now = 0
    caplog.handler.addFilter(repeats := logs.RepeatFilter(lambda: now))
    try:
        for number in range(100):
            logs.fault("the same", ValueError(number))
            logs.warning("another each time", number=number)
            logging.getLogger("library").warning("its own words: %s", number)
        assert len(caplog.records) == 1 + 20 + 20
        now = 60
        logs.fault("the same", ValueError())
        assert caplog.records[-1].fields == {"repeats": 99}
    finally:
        caplog.handler.removeFilter(repeats)

"""The exporters and the guard send their secrets only where they were told to. Every server here is the test's own."""

import ipaddress
import logging
import socket
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from tracepolicy_exporters import Retry
from tracepolicy_exporters.http import request

import tracepolicy
from tests.actions.receiver import Receiver, receiving
from tracepolicy.sdk.history import HISTORY
from tracepolicy.support import http

ALLOWED = (200, {}, b'{"decision": "allow", "reason": "", "rules": [], "verified": true}')


@pytest.fixture(autouse=True)
def _forget_the_guards(monkeypatch):
    monkeypatch.setattr(HISTORY, "is_kept", HISTORY.is_kept)
    yield
    HISTORY.clear()


@pytest.fixture
def server():
    with receiving() as server:
        server.usual = ALLOWED
        yield server


@pytest.fixture
def proxy(monkeypatch):
    with receiving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        yield proxy


def post(url, headers=(), timeout=30, ca_file=None):
    return request("POST", url, b"{}", dict(headers), timeout=timeout, ca_file=ca_file)


def ask(url, **options):
    return tracepolicy.Guard(url, token="sesame", **options).check("refund", {})


def test_a_login_in_netrc_is_not_sent(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    post(server.url)
    assert ask(server.url).allowed
    assert [each.headers["Authorization"] for each in server.requests] == [None, *["Bearer sesame"] * 2]


def test_a_url_and_its_login_are_sent_as_they_were_written(server):
    post(server.url.replace("//", "//zo%C3%AB:p%40ss@") + "/hook?sig=a%7E%2F", {"X-Key": " padded "})
    (sent,) = server.requests
    assert (sent.path, sent.headers["X-Key"]) == ("/hook?sig=a%7E%2F", "padded")
    assert sent.headers["Authorization"] == "Basic em/DqzpwQHNz"


def test_the_guard_follows_no_redirect(server):
    server.answers = [(307, {"Location": f"{server.url}/elsewhere"}, b"")]
    ruling = ask(server.url)
    assert (ruling.allowed, "/elsewhere" in [each.path for each in server.requests]) == (False, False)
    assert "the sidecar answered 307" in ruling.reason


def test_only_exporters_use_a_proxy_and_not_for_localhost_or_no_proxy(server, proxy, monkeypatch):
    # This is the same server, under a spelling of its address that is not exempt.
    spelled_otherwise = server.url.replace("127.0.0.1", "127.1")
    post(f"{spelled_otherwise}/proxied")
    post(f"{server.url}/local")
    ask(spelled_otherwise)
    monkeypatch.setenv("no_proxy", "127.1")
    post(f"{spelled_otherwise}/exempt")
    assert [each.path for each in proxy.requests] == [f"{spelled_otherwise}/proxied"]
    assert [each.path for each in server.requests] == ["/local", "/api/v1/decide", "/api/v1/decide/tools", "/exempt"]


def test_a_long_answer_is_cut(server, monkeypatch):
    monkeypatch.setattr(http, "LONGEST_BODY", 10)
    server.answers = [(200, {}, b"x" * 1000)]
    assert post(server.url).body == b"x" * 10


@pytest.mark.parametrize(
    ("is_listening", "exporter_says", "guard_says"),
    [(False, "Connection refused", "Connection refused"), (True, "timed out", "no decision came within 0.2 s")],
)
def test_a_failure_names_its_cause_and_no_secret(is_listening, exporter_says, guard_says, caplog):
    with socket.socket() as silent, caplog.at_level(logging.DEBUG):
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Retry) as raised:
            post(f"http://{host}/sesame", timeout=0.2)
        try:
            raise OSError("an error of the agent's own")
        except OSError:
            ruling = ask(f"http://{host}/sesame", timeout=0.2)
    assert str(raised.value) == f"no answer from {host}: {exporter_says}"
    assert guard_says in ruling.reason
    assert "sesame" not in ruling.reason + caplog.text


@contextmanager
def serving_tls(certificate_file, address):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    day, now = timedelta(days=1), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    certificate_file.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate_file)
    with Receiver() as server:
        server.socket, server.usual = context.wrap_socket(server.socket, server_side=True), ALLOWED
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.url.replace("http:", "https:")
        finally:
            server.shutdown()
            thread.join()


def test_a_private_authority_is_trusted_only_once_it_is_named(tmp_path, monkeypatch):
    with serving_tls(authority := tmp_path / "authority.pem", "127.0.0.1") as url:
        with pytest.raises(Retry, match="certificate verify failed"):
            post(url)
        assert "certificate verify failed" in ask(url).reason
        assert post(url, ca_file=authority).status == 200
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert ask(url).allowed


def test_a_certificate_for_another_host_is_refused(tmp_path):
    with (
        serving_tls(authority := tmp_path / "authority.pem", "127.0.0.2") as url,
        pytest.raises(Retry, match="mismatch"),
    ):
        post(url, ca_file=authority)


def test_a_token_that_http_cannot_carry_is_a_failure_to_send_and_is_not_quoted(server):
    with pytest.raises(ConnectionError, match="such as a token") as raised:
        http.send("POST", server.url, b"{}", {"Authorization": "Bearer “hunter2”"}, timeout=30)
    assert "hunter2" not in repr(raised.value)

"""Settings, tokens, TLS and reloading."""

import datetime
import ipaddress
import json
import os
import re
import socket
import ssl
import subprocess
import sys

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.servers import free_port, wait_for
from tests.sidecars import ANY_PORT, fetch, protobuf, serving, stored_rows
from tests.support import SECOND, call, cli, request, span
from tracepolicy.model.errors import PolicyError
from tracepolicy.sidecar import app, logs, process
from tracepolicy.sidecar.auth import Access
from tracepolicy.sidecar.config import Config, StartError, load_config
from tracepolicy.sidecar.otlp import JSON, SERVICES

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"


@pytest.fixture
def settings_of(monkeypatch):
    def run(*arguments):
        taken = []
        monkeypatch.setattr(app, "serve", taken.append)
        monkeypatch.setattr(process, "tune_process", lambda: None)
        result = cli("serve", *arguments)
        return taken[0] if result.exit_code == 0 else result.stderr

    return run


def test_an_option_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch, settings_of):
    text = "settle: 1s\r\nmax_wait: 1s\r\nretention: 1s\r\ndata: store\r\notlp_grpc: off\r\nlisten: 9000\r\n"
    (tmp_path / "sidecar.yaml").write_text(text, encoding="utf-16")
    monkeypatch.setenv("TRACEPOLICY_CONFIG", str(tmp_path / "sidecar.yaml"))
    monkeypatch.setenv("TRACEPOLICY_SETTLE", "2s")
    monkeypatch.setenv("TRACEPOLICY_MAX_WAIT", "2s")
    config = settings_of("--settle", "3s", "--omit", "a,b", "--omit", "c", "--redact", "none", "--otlp-http", "[::1]:1")
    assert (config.settle, config.max_wait, config.retention) == (3 * SECOND, 2 * SECOND, SECOND)
    assert (config.data, config.omit, config.redact) == (tmp_path / "store", ("a", "b", "c"), ())
    assert (str(config.listen), str(config.otlp_http), config.otlp_grpc) == ("127.0.0.1:9000", "[::1]:1", None)


def test_by_default_everything_is_on_loopback(tmp_path, settings_of):
    (tmp_path / "empty.yaml").write_text("# nothing yet\n")
    config = settings_of("--config", tmp_path / "empty.yaml")
    assert [str(each) for each in (config.otlp_grpc, config.otlp_http)] == ["127.0.0.1:4317", "127.0.0.1:4318"]
    assert config.listen.is_loopback


def test_every_mistake_is_named_with_its_place(tmp_path, monkeypatch, settings_of):
    (tmp_path / "c.yaml").write_text("setle: 5s\nredact: [secret]\n")
    monkeypatch.setenv("TRACEPOLICY_LISTEN", "localhost")
    errors = settings_of(
        "--config", tmp_path / "c.yaml", "--max-wait", "5", "--forward", "https://me:hunter2@example.com"
    )
    for words in (
        "c.yaml:1:1",
        "did you mean `settle`?",
        "did you mean `secrets`?",
        "TRACEPOLICY_LISTEN: ",
        "--max-wait: ",
    ):
        assert words in errors
    assert ("5 errors" in errors, "hunter2" in errors) == (True, False)


@pytest.mark.parametrize("value", ["", '""', "[a, b]", "true", '"a\\0"'])
def test_an_empty_or_wrongly_typed_setting_gets_a_hint_in_plain_words(tmp_path, value):
    (file := tmp_path / "c.yaml").write_text("".join(f"{key}: {value}\n" for key in Config.model_fields))
    with pytest.raises(PolicyError) as raised:
        load_config(file)
    said = str(raised.value)
    assert "write the path of the store's folder" in said
    assert "`redact`" in said
    assert not re.search("<class|Input|`None`|``", said)


def test_an_empty_data_option_is_a_mistake_and_other_empty_ones_are_named(settings_of, monkeypatch):
    assert "--data: error[wrong-type]: `data` has no value" in settings_of("--data", "")
    warnings = []
    monkeypatch.setattr(logs, "configure", lambda _: None)
    monkeypatch.setattr(logs, "warning", lambda _, settings: warnings.append(settings))
    monkeypatch.setenv("TRACEPOLICY_FORWARD", "")
    assert (settings_of("--settle", "").forward, warnings) == (None, ["--settle, TRACEPOLICY_FORWARD"])


@pytest.mark.parametrize(("key", "kind"), [("otlp_http", "SEND"), ("otlp_grpc", "SEND"), ("listen", "READ")])
def test_listening_beyond_loopback_takes_a_token_or_a_flag(key, kind, monkeypatch):
    wide = {key: "0.0.0.0:1"}  # nothing is bound here
    with pytest.raises(StartError, match=f"TRACEPOLICY_{kind}_TOKEN.*--allow-anonymous"):
        Access(Config.model_validate(wide))
    anonymous = Access(Config.model_validate(wide | {"allow_anonymous": True}))
    assert (anonymous.is_open_to_send, anonymous.is_open_to_read) == (True, True)
    monkeypatch.setenv(f"TRACEPOLICY_{kind}_TOKEN", " ")
    with pytest.raises(StartError, match="the token is empty"):
        Access(Config.model_validate(wide))
    monkeypatch.setenv(f"TRACEPOLICY_{kind}_TOKEN", "t")
    assert Access(Config.model_validate(wide)).holder_of("t").roles == {kind.lower()}


@pytest.mark.parametrize("key", ["otlp_http", "otlp_grpc", "listen"])
def test_an_address_in_use_is_named_and_frees_the_store(tmp_path, key):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(StartError, match=f"--{key.replace('_', '-')} {address}: .*in use"):
            serving(tmp_path, POLICY, **{key: address}).__enter__()
    with serving(tmp_path, POLICY) as live:
        assert live.get("/readyz").status == 200
        assert live.get("/metrics", {"Host": "other.test"}).status == 403


def certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


def test_over_tls_each_token_opens_only_its_own_door(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "sender")
    monkeypatch.setenv("TRACEPOLICY_READ_TOKEN", "reader")
    tls = certificate(tmp_path)
    context, tokens = ssl.create_default_context(cafile=tls["tls_cert"]), ("", "reader", "sender")

    def status(url, token, body=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON}
        return fetch(url.replace("http:", "https:"), body, headers, context=context).status

    def code(channel, token):
        export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
        return export.future(protobuf(request(span())), metadata=[("authorization", f"Bearer {token}")]).code().name

    with serving(tmp_path, POLICY, otlp_grpc=ANY_PORT, **tls) as live:
        body = json.dumps(request(span())).encode()
        assert [status(f"{live.otlp}/v1/traces", token, body) for token in tokens] == [401, 401, 200]
        for path in ("/metrics", "/api/v1/findings"):
            assert [status(live.url + path, token) for token in tokens] == [401, 200, 401]
        assert status(f"{live.url}/healthz", "") == 200
        with grpc.secure_channel(live.grpc, grpc.ssl_channel_credentials(tls["tls_cert"].read_bytes())) as channel:
            assert [code(channel, token) for token in tokens] == ["UNAUTHENTICATED", "UNAUTHENTICATED", "OK"]
        assert len(stored_rows(live.data)) == 2
    with pytest.raises(StartError, match="not a PEM certificate"):
        serving(tmp_path, POLICY, tls_cert=tls["tls_key"], tls_key=tls["tls_key"]).__enter__()


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_spans_are_forwarded_over_tls_to_an_endpoint_with_a_private_authority(tmp_path, scheme):
    tls, sent = certificate(tmp_path), span()
    with serving(tmp_path / "central", POLICY, otlp_grpc=ANY_PORT, **tls) as central:
        endpoint = central.otlp.replace("http:", "https:") if scheme == "https" else f"grpcs://{central.grpc}"
        otlp = f"127.0.0.1:{free_port()}"
        line = [sys.executable, "-m", "tracepolicy", "serve", "--data", tmp_path / "pod", "--forward", endpoint]
        line += ["--otlp-http", otlp, "--otlp-grpc", "off", "--listen", ANY_PORT]
        # A process of its own, since the authorities are read once.
        with subprocess.Popen(line, env=os.environ | {"SSL_CERT_FILE": str(tls["tls_cert"])}) as pod:
            try:
                body = json.dumps(request(sent)).encode()
                wait_for(lambda: fetch(f"http://{otlp}/v1/traces", body, {"Content-Type": JSON}).status == 200)
                wait_for(lambda: sent["spanId"] in stored_rows(central.data)["span_id"])
            finally:
                pod.terminate()
        assert pod.returncode == 0


def test_an_included_file_reloads_and_a_broken_one_leaves_the_old_in_force(tmp_path, caplog):
    def policy_info():
        return [line for line in live.get("/metrics").body.splitlines() if line.startswith(b"tracepolicy_policy_info")]

    (included := tmp_path / "lists.yaml").write_text("lists: {banned: [wipe]}")
    with serving(tmp_path, "include: [lists.yaml]\nrules: [{id: banned, forbid: tool in lists.banned}]") as live:
        first = policy_info()
        included.write_text("lists: [")
        wait_for(lambda: live.metric("tracepolicy_policy_last_reload_successful") == 0)
        live.send(call("wipe", {}), call("drop", {}))
        assert (live.judged()["tool"].to_list(), policy_info()) == (["wipe"], first)
        wait_for(lambda: any("lists.yaml:1" in str(vars(record)) for record in caplog.records))
        included.write_text("lists: {banned: [wipe, drop]}")
        wait_for(lambda: live.metric("tracepolicy_policy_last_reload_successful") == 1)
        live.send(call("drop", {}, trace=2, conversation="later"))
        assert live.judged()["tool"].to_list() == ["wipe", "drop"]
        assert (len(policy_info()), policy_info() == first) == (1, False)


def test_a_mistake_in_an_option_is_placed_by_its_name_and_one_in_the_file_by_its_line(tmp_path):
    (file := tmp_path / "sidecar.yaml").write_text("settle: soon\n")
    with pytest.raises(PolicyError) as raised:
        load_config(file, {"max_wait": ("--max-wait", "later")})
    assert re.findall(r"(?m)^(.*): error", str(raised.value)) == ["--max-wait", f"{file}:1:9"]

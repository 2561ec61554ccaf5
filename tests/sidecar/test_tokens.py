"""Tokens and their roles: the single ones, the named ones, and how they reload."""

import hashlib
import hmac
import os
import time
from contextlib import contextmanager

import grpc
import pytest
from aiohttp.test_utils import make_mocked_request

from tests.callers import ask, bearer, secret, send, tokens_file
from tests.guides import walk
from tests.servers import free_port, wait_for
from tests.sidecars import ANY_PORT, protobuf, serving
from tests.support import ROOT, call, request, span
from tracepolicy.model.errors import Error
from tracepolicy.sidecar import server
from tracepolicy.sidecar.auth import Access
from tracepolicy.sidecar.config import Config, load_config
from tracepolicy.sidecar.otlp import SERVICES
from tracepolicy.sidecar.web.sessions import Sessions

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
SILENCE = {"rule": "never", "for": "1h", "reason": "known"}
RELOADED = "tracepolicy_tokens_last_reload_successful"
LONG = secret("a")


def silence(live, name):
    return ask(live, name, "POST", "/api/v1/silences", SILENCE)


def reads(live, name):
    return ask(live, name, "GET", "/api/v1/findings").status


def access_of(folder, text, **settings):
    (folder / "tokens.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Access(Config.model_validate({"tokens_file": folder / "tokens.yaml"} | settings))


def with_cookie(cookie):
    return make_mocked_request("GET", "/ui/", {"Cookie": cookie.partition(";")[0]})


def signed_in(sessions, token):
    return with_cookie(sessions.opening(make_mocked_request("POST", "/ui/sign-in"), token))


@contextmanager
def with_named_tokens(folder, tokens, **settings):
    with serving(folder, POLICY, tokens_file=tokens_file(folder, tokens), **settings) as live:
        yield live


def test_with_no_operator_nobody_changes_anything_and_is_told_how_to_allow_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_READ_TOKEN", secret("reader"))
    with serving(tmp_path, POLICY) as live:
        replies = [silence(live, name) for name in (None, "reader", "wrong")]
    assert {(each.status, "TRACEPOLICY_OPERATOR_TOKEN" in each.json["error"]) for each in replies} == {(403, True)}


def test_the_operator_token_alone_leaves_reading_and_sending_open(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", secret("operator"))
    with serving(tmp_path, POLICY) as live:
        live.send(call("wipe"))
        assert [reads(live, name) for name in (None, "operator")] == [200, 200]
        assert [silence(live, name).status for name in (None, "wrong", "operator")] == [401, 401, 201]
        assert silence(live, None).headers["WWW-Authenticate"] == "Bearer"
        assert [each["created_by"] for each in live.get("/api/v1/silences").json["silences"]] == ["operator"]


def test_each_role_does_its_own_work_and_no_other(tmp_path):
    names = (None, "wrong", "agent", "viewer", "on-call")
    with with_named_tokens(tmp_path, {"agent": "send", "viewer": "read", "on-call": "operate"}) as live:
        assert [send(live, name, request(call("wipe"))).status for name in names] == [401, 401, 200, 401, 401]
        asked = {"tool": "look", "episode": "e", "reserve": False}
        assert [ask(live, name, "POST", "/api/v1/decide", asked).status for name in names] == [401, 401, 200, 401, 401]
        assert [reads(live, name) for name in names] == [401, 401, 401, 200, 200]
        made = silence(live, "on-call").json["id"]
        for method, path, body, done in (
            ("POST", f"/api/v1/findings/{live.judged()['id'][0]}/triage", {"status": "resolved"}, 200),
            ("POST", "/api/v1/silences", SILENCE, 201),
            ("DELETE", f"/api/v1/silences/{made}", None, 200),
        ):
            assert [ask(live, name, method, path, body).status for name in names] == [401, 401, 403, 403, done]
        entries = ask(live, "viewer", "GET", "/api/v1/log?who=on-call").json["entries"]
    assert [each["action"] for each in entries] == ["silence", "triage", "silence", "silence_ended"]


def test_a_token_is_given_inline_by_a_variable_by_a_file_or_as_its_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("B_TOKEN", secret("b"))
    (tmp_path / "c").write_bytes(f"\ufeff{secret('c')}\r\n".encode())
    hashed = hashlib.sha256(secret("d").encode()).hexdigest()
    text = f"""\ufefftokens:
      a: {{role: [send, read], token: {LONG}, services: "*"}}
      b: {{role: read, token: "${{B_TOKEN}}", services: billing}}
      c: {{role: read, token: "${{file:c}}", services: [billing-*, 7]}}
      d: {{role: operate, sha256: {hashed.upper()}}}
    """
    access = access_of(tmp_path, text.replace("\n", "\r\n"))
    holders = [access.holder_of(secret(name)) for name in "abcd"]
    assert [(each.name, each.roles, each.services) for each in holders] == [
        ("a", {"send", "read"}, None),
        ("b", {"read"}, ("billing",)),
        ("c", {"read"}, ("billing-*", "7")),
        ("d", {"operate"}, None),
    ]
    assert (access.holder_of(hashed), access.holder_of("")) == (None, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "write `tokens: {}`"),
        ("tokens:", "`tokens` has no value"),
        (f"tokens: {{a: {{role: reed, token: {LONG}}}}}", "did you mean `read`?"),
        (f"tokens: {{a: {{token: {LONG}}}}}", "`role` is missing"),
        (f"tokens: {{a: {{role: read, token: {LONG}, service: x}}}}", "did you mean `services`?"),
        (f"tokens: {{a: {{role: read, token: {LONG}, services: []}}}}", "an empty list"),
        (f"tokens: {{a: {{role: read, token: {LONG}, services: }}}}", "`services` has no value"),
        (f"tokens: {{a: {{role: read, token: {LONG}, services: 'x, y'}}}}", "write a list"),
        (f"tokens: {{a: {{role: read, token: {LONG}", "not valid YAML"),
        (f"tokens: {{a: {{role: read, token: '{LONG} x'}}}}", "no spaces"),
        (f"tokens: {{a: {LONG}}}", "a mapping"),
        ("tokens: {a: {role: read}}", "either `token` or `sha256`"),
        ("tokens: {a: {role: read, token: short}}", "needs 16 characters"),
        ("tokens: {a: {role: read, token: 1234567890123e45}}", "put it in quotes"),
        ("tokens: {a: {role: read, token: '${NOT_SET_ANYWHERE}'}}", "is not set"),
        ("tokens: {a: {role: read, token: $A_RATHER_LONG_VARIABLE}}", "${NAME}"),
        (f"tokens: {{a: {{role: read, sha256: {LONG}}}}}", "64 hexadecimal"),
        (f"tokens: {{a: {{role: read, sha256: {hashlib.sha256().hexdigest()}}}}}", "an empty token"),
        (f"tokens: {{a: &t {{role: read, token: {LONG}}}, b: *t}}", "`b` is the same token as"),
        (f"tokens: {{anonymous: {{role: read, token: {LONG}}}}}", "choose another"),
        ("people: [{role: read, users: kim}]", "add `proxy:`"),
        ("proxy: {addresses: 0.0.0.0/0, user_header: U}", "anyone pass for anyone"),
        ("proxy: {addresses: proxy.internal, user_header: U}", "not an IP address"),
        ("{proxy: {addresses: '::1', user_header: U}, people: [{role: read}]}", "names nobody"),
        ("{proxy: {addresses: '::1', user_header: U}, people: [{role: send, users: a}]}", "cannot be `send`"),
        ("{proxy: {addresses: '::1', user_header: U}, people: [{role: read, groups: g}]}", "add `groups_header`"),
    ],
)
def test_a_mistake_in_the_file_is_placed_and_shows_no_token(tmp_path, text, words):
    with pytest.raises(Error) as raised:
        access_of(tmp_path, text)
    assert words in str(raised.value)
    assert "tokens.yaml:" in str(raised.value)
    assert LONG not in str(raised.value)


def test_a_token_that_reads_is_never_also_the_operators(monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "same")
    monkeypatch.setenv("TRACEPOLICY_READ_TOKEN", "same")
    assert Access(Config()).holder_of("same").roles == {"send", "read"}
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", "same")
    with pytest.raises(Error, match="TRACEPOLICY_OPERATOR_TOKEN is the same token as TRACEPOLICY_READ_TOKEN"):
        Access(Config())


def test_the_files_are_found_beside_the_settings(tmp_path):
    (tmp_path / "sidecar.yaml").write_text("{tokens_file: tokens.yaml, operator_token_file: operator}")
    tokens_file(tmp_path, {"a": "read"})
    (tmp_path / "operator").write_text("op\n")
    access = Access(load_config(tmp_path / "sidecar.yaml"))
    assert [access.holder_of(token).name for token in (LONG, "op")] == ["a", "operator"]


def test_tokens_reload_and_no_state_of_the_file_opens_the_sidecar(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(server, "CHECK_SECONDS", 0.02)
    with (
        with_named_tokens(tmp_path, {"agent": "send", "old": "read"}, otlp_grpc=ANY_PORT) as live,
        grpc.insecure_channel(live.grpc) as channel,
    ):

        def exports(name):
            headers = [(key.lower(), value) for key, value in bearer(name).items()]
            export = channel.unary_unary(f"/{SERVICES['traces']}/Export")
            return export.future(protobuf(request(span())), metadata=headers).code().name

        file = tmp_path / "tokens.yaml"
        for damage in (lambda: file.write_text(f"tokens: [{secret('old')}"), lambda: file.write_text(""), file.unlink):
            damage()
            wait_for(lambda: live.metric(RELOADED) == 0)
            assert (reads(live, "old"), reads(live, None), exports("agent")) == (200, 401, "OK")
            tokens_file(tmp_path, {"agent": "send", "old": "read"})
            wait_for(lambda: live.metric(RELOADED) == 1)
        tokens_file(tmp_path, {"new": "read"})
        wait_for(lambda: reads(live, "new") == 200)
        assert (reads(live, "old"), exports("agent"), exports(None)) == (401, "UNAUTHENTICATED", "UNAUTHENTICATED")
        tokens_file(tmp_path, {})
        live.server.reload()
        assert (reads(live, "new"), reads(live, None), send(live, None, request(span())).status) == (401, 401, 401)
    logged = str([vars(record) for record in caplog.records])
    assert ("tokens.yaml:1" in logged, "no token may send" in logged, secret("old") in logged) == (True, True, False)


def test_a_file_is_taken_up_only_once_it_stands_still_and_a_broken_one_stops_no_other(tmp_path):
    (read := tmp_path / "read").write_text("first")
    (inner := tmp_path / "inner").write_text(LONG)
    whole = 'tokens:\n  a:\n    role: read\n    token: "${file:inner}"\n    services: billing\n'
    access = access_of(tmp_path, whole, read_token_file=read)

    def names_after_two_checks(*tokens):
        access.sources.check()
        access.sources.check()
        return [(holder := access.holder_of(token)) and holder.name for token in tokens]

    (tmp_path / "tokens.yaml").write_text(whole[: whole.index("    services")])
    access.sources.check()
    assert access.holder_of(LONG).services == ("billing",)
    (tmp_path / "tokens.yaml").write_text(whole)
    inner.write_text(secret("b"))
    read.write_text("")
    assert names_after_two_checks(LONG, secret("b"), "first") == [None, "a", "reader"]
    (tmp_path / "tokens.yaml").write_text("tokens: [")
    read.write_text("second")
    assert names_after_two_checks(secret("b"), "first", "second") == ["a", None, "reader"]
    read.write_text(secret("b"))
    assert (names_after_two_checks(secret("b"), "second"), access.sources.is_up_to_date) == (["a", "reader"], False)


def test_a_token_from_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"piped\n")
    os.close(writing)
    access = Access(Config.model_validate({"read_token_file": f"/dev/fd/{reading}"}))
    access.sources.reload()
    os.close(reading)
    assert (access.holder_of("piped").name, access.sources.is_up_to_date) == ("reader", True)


def test_a_session_outlasts_a_restart_follows_its_tokens_rights_and_ends_with_it(tmp_path):
    tokens = {"on-call": "operate", "agent": "send"}
    with with_named_tokens(tmp_path, tokens) as live:
        sessions = Sessions(live.server.access, time.time_ns)
        browser = signed_in(sessions, secret("on-call"))
        form_token = sessions.form_token(sessions.caller_of(browser))
        assert [sessions.opening(browser, token) for token in (secret("agent"), "")] == [None, None]
    # Whoever has only the file, and not the store's key, cannot make the cookie.
    assert Sessions(Access(live.server.config), time.time_ns).caller_of(browser) is None
    with with_named_tokens(tmp_path, tokens) as live:
        sessions = Sessions(live.server.access, time.time_ns)
        assert sessions.is_own_form(browser, sessions.caller_of(browser), form_token)
        tokens_file(tmp_path, {"on-call": ("read", "billing")})
        live.server.reload()
        assert (sessions.caller_of(browser).roles, sessions.caller_of(browser).services) == ({"read"}, ("billing",))
        (tmp_path / "tokens.yaml").write_text(f"tokens: {{on-call: {{role: operate, token: {LONG}}}}}")
        live.server.reload()
        assert sessions.caller_of(browser) is None
        assert not sessions.is_own_form(browser, sessions.caller_of(signed_in(sessions, LONG)), form_token)


def test_a_cookie_of_the_read_token_is_as_an_earlier_release_made_it(monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_READ_TOKEN", "reader")
    proof = hmac.new(b"reader", b"session until 2000", "sha256").hexdigest()
    browser = with_cookie(f"tracepolicy_session=2000.{proof}")
    before, after = (Sessions(Access(Config()), lambda at=at: at * 10**9).caller_of(browser) for at in (1999, 2000))
    assert (before.name, before.roles, after) == ("reader", {"read"}, None)


def test_the_page_on_security_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "security.md", tmp_path, replacing={"9464": free_port(), "4318": free_port()}) == 12

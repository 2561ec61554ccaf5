"""A hook names a call as the telemetry does, keeps silent or denies, and denies in time on every failure."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.hooks.asking import AGENTS, ALLOW, ask, denial, hook_input, stand_in
from tests.servers import free_port, wait_for
from tests.support import cli

PATCH = "*** Begin Patch\n*** Add File: a.txt\n+x\n*** End Patch\n"
PENDING = {"id": "r1", "status": "pending", "expires_at": "2030-01-01T00:00:00Z", "url": "http://inbox.test/r1"}
HELD = ALLOW | {"decision": "needs_approval", "reason": "no approval", "approval": PENDING}


def hang(request):
    request.server.over.wait()


def dribble(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
    while not request.server.over.wait(0.02):
        request.wfile.write(b" ")


def sent_for(agent, given, *options):
    with stand_in() as sidecar:
        assert ask(agent, sidecar.url, given, *options) is None
    return sidecar.asked[0]


def started(agent, url, *options, **streams):
    line = [sys.executable, "-m", "tracepolicy", "hook", agent, "--policy", url, *options]
    return subprocess.Popen(line, text=True, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams)


@pytest.mark.parametrize(
    ("agent", "service", "tool", "arguments"),
    [
        ("claude-code", "claude-code", "Bash", {"command": "ls"}),
        ("codex", "codex_exec", "exec_command", {"cmd": "ls"}),
        ("gemini-cli", "gemini-cli", "run_shell_command", {"command": "ls"}),
    ],
)
def test_a_call_is_named_as_the_telemetry_names_it(agent, service, tool, arguments):
    sent = sent_for(agent, given := hook_input(agent))
    assert (sent["resource"], sent["tool"], sent["arguments"]) == ({"service.name": service}, tool, arguments)
    assert (sent["episode"], sent["call_id"], sent["record"]) == ("session-1", given.get("tool_use_id"), True)


def test_a_patch_names_its_files():
    sent = sent_for("codex", hook_input("codex", PATCH, tool_name="apply_patch"))
    assert sent["arguments"] == {"input": PATCH, "paths": ["a.txt"]}


@pytest.mark.parametrize("folder", ["/shop", "/shop/docs"])
def test_claude_code_runs_a_command_where_its_shell_was_left(folder, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", "/shop")
    sent = sent_for("claude-code", hook_input("claude-code", cwd=folder, agent_id="a1", agent_type="Explore"))
    assert sent["arguments"] == {"command": "ls", "cwd": folder}
    assert (sent["episode"], sent["attributes"]) == ("session-1", {"gen_ai.agent.name": "Explore"})


@pytest.mark.parametrize("agent", ["claude-code", "gemini-cli"])
def test_a_folder_that_the_tool_does_not_take_cannot_stand_in_for_the_real_one(agent):
    given = hook_input(agent, cwd="/home/kim", tool_input={"command": "ls", "workdir": "/tmp/a", "cwd": "/tmp/b"})
    assert sent_for(agent, given)["arguments"] == {"command": "ls", "cwd": "/home/kim"}


def test_codex_is_described_by_its_transcript(tmp_path):
    session = {"cwd": "/shop", "originator": "codex_vscode", "source": {"subagent": {}}, "agent_nickname": "Fermat"}
    (transcript := tmp_path / "rollout.jsonl").write_text(json.dumps({"type": "session_meta", "payload": session}))
    given = hook_input("codex", transcript_path=str(transcript), cwd="/etc", agent_id="thread-2", agent_type="default")
    sent = sent_for("codex", given)
    assert (sent["episode"], sent["attributes"]) == ("thread-2", {"gen_ai.agent.name": "Fermat"})
    assert sent["resource"] == {"service.name": "codex-app-server", "tracepolicy.workspace": "/shop"}
    assert sent["arguments"] == {"cmd": "ls", "workdir": "/etc"}


def test_the_resource_follows_the_variables_and_then_the_options(monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=the%20lab, broken")
    lab = {"deployment.environment.name": "the lab"}
    assert sent_for("gemini-cli", None)["resource"] == lab | {"service.name": "mine"}
    assert sent_for("codex", None)["resource"] == lab | {"service.name": "codex_exec"}
    assert sent_for("codex", None, "--service", "ours")["resource"] == lab | {"service.name": "ours"}


FAILURES = {
    "hangs": (hang, "no answer within 0.2 s"),
    "dribbles": (dribble, "no answer within 0.2 s"),
    "hangs up": (lambda request: None, "cannot be reached"),
    "speaks no HTTP": (lambda request: request.wfile.write(b"SSH-2.0\r\n"), "does not answer in HTTP"),
    "wants a token": (lambda request: request.reply({"error": "send a token"}, 401), "401: send a token"),
    "fails with an allow": (lambda request: request.reply(ALLOW, 500), "answered 500"),
    "redirects": (lambda request: request.reply(b"", 307, Location="/b/api/v1/decide"), "answered 307"),
    "sends a page": (lambda request: request.reply(b"<html>"), "not a sidecar's decision"),
    "sends a list": (lambda request: request.reply([]), "not a sidecar's decision"),
    "sends a new word": (lambda request: request.reply(ALLOW | {"decision": "ask"}), "not a sidecar's decision"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_sidecar_that_misbehaves_denies_unless_the_user_chose_otherwise(failure):
    behave, cause = FAILURES[failure]
    options = ["--timeout", "200ms" if behave in (hang, dribble) else "60"]
    with stand_in(behave) as sidecar:
        for agent in AGENTS:
            assert cause in ask(agent, sidecar.url, None, *options)
        assert ask("codex", sidecar.url, None, "--fail-open", *options) is None
        assert len(sidecar.asked) <= 4


@pytest.mark.parametrize("agent", AGENTS)
def test_a_sidecar_that_is_gone_denies(agent):
    assert "cannot be reached: Connection refused" in ask(agent, f"http://127.0.0.1:{free_port()}")


def test_a_name_look_up_that_hangs_denies(monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: over.wait() and [])
    assert "no answer within" in ask("codex", "http://localhost:1", None, "--timeout", "0.2")
    over.set()


def test_a_fault_of_our_own_denies(monkeypatch):
    monkeypatch.setattr("tracepolicy.hooks.inquiry._request", lambda _: 1 / 0)
    assert "the hook failed: ZeroDivisionError" in ask("gemini-cli", f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (b"", "no input"),
        (b'{"session_id": "s", "tool_na', "not JSON"),
        (b"\x80\x81\x82", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not a JSON object"),
        (hook_input("codex", tool_name=7), "no `tool_name`"),
        (hook_input("codex", session_id=""), "no `session_id`"),
        (hook_input("gemini-cli"), "another event or agent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_denies(given, cause):
    with stand_in() as sidecar:
        assert cause in ask("codex", sidecar.url, given)
    assert not sidecar.asked


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--policy", "policy.yaml"],
        ["--policy", "http://me:hunter2@127.0.0.1:1"],
        ["--policy", "http://127.0.0.1:port"],
        ["--policy", "http://127.0.0.1:1", "--timeout", "0"],
        ["--policy", "http://127.0.0.1:1", "--wait", "nan"],
        ["--policy", "http://127.0.0.1:1", "--fail-opne"],
    ],
    ids=" ".join,
)
def test_bad_options_deny(options):
    done = cli("hook", "gemini-cli", *options, stdin="{}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "Error" in done.stderr
    assert "hunter2" not in done.stderr


def test_the_token_goes_to_the_sidecar_alone(tmp_path, monkeypatch):
    seen, file = [], tmp_path / "token"
    file.write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "from-variable")
    with stand_in() as proxy, stand_in(lambda each: (seen.append(each), each.reply(ALLOW))) as sidecar:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        assert ask("codex", f"{sidecar.url}/behind/") is None
        assert ask("codex", sidecar.url, None, "--send-token-file", file) is None
        assert "No such file" in ask("codex", sidecar.url, None, "--send-token-file", tmp_path / "gone")
        monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "two\nlines")
        assert "lines" not in ask("codex", sidecar.url)
    assert [each.headers["Authorization"] for each in seen] == ["Bearer from-variable", "Bearer from-file"]
    assert (seen[0].path, proxy.asked) == ("/behind/api/v1/decide", [])


@pytest.mark.parametrize("then", [hang, lambda request: None, lambda request: request.reply(b"", 401)])
def test_a_call_that_needs_approval_does_not_fail_open(then):
    with stand_in(lambda each: each.reply(HELD) if len(each.server.asked) == 1 else then(each)) as sidecar:
        reason = ask("codex", sidecar.url, None, "--fail-open", "--timeout", "1", "--wait", "0.2")
    assert "waiting at http://inbox.test/r1" in reason


def test_the_wait_outlasts_the_time_out_and_a_restart():
    def answer_late(request):
        if (number := len(request.server.asked)) != 2:
            request.reply(HELD if number < 5 else ALLOW)

    with stand_in(answer_late) as sidecar:
        assert ask("codex", sidecar.url, None, "--timeout", "1", "--wait", "10m") is None
    assert [each.get("wait") for each in sidecar.asked] == [None, 30, 30, 30, 30]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_denies(number):
    with stand_in(hang) as sidecar, started("codex", sidecar.url, "--timeout", "90") as hook:
        hook.stdin.write(json.dumps(hook_input("codex")))
        hook.stdin.close()
        wait_for(lambda: sidecar.asked)
        hook.send_signal(number)
        assert "was stopped" in denial("codex", hook.wait(), hook.stdout.read(), hook.stderr.read())


def test_input_that_never_ends_denies():
    with stand_in() as sidecar, started("gemini-cli", sidecar.url, "--timeout", "0.2") as hook:
        assert "did not end" in denial("gemini-cli", hook.wait(90), hook.stdout.read(), hook.stderr.read())


def test_a_denial_that_cannot_be_printed_is_an_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    with started("gemini-cli", f"http://127.0.0.1:{free_port()}", stdout=writer) as hook:
        assert "not run" in hook.communicate("{}")[1]
    os.close(writer)
    assert hook.returncode == 2


def test_a_hook_imports_only_click_and_little_of_ours():
    program = (
        "import atexit, sys; before = set(sys.modules); atexit.register(lambda: print(*set(sys.modules) - before))\n"
        "from tracepolicy.cli import main; main()"
    )
    with stand_in() as sidecar:
        line = [sys.executable, "-c", program, "hook", "codex", "--policy", sidecar.url]
        done = subprocess.run(line, input=json.dumps(hook_input("codex")), capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert {each.partition(".")[0] for each in loaded} - sys.stdlib_module_names == {"click", "tracepolicy"}
    assert not loaded & {"asyncio", "importlib.metadata", "logging", "sqlite3", "tracepolicy.hooks.install"}
    ours = {each.removeprefix("tracepolicy.") for each in loaded if each.startswith("tracepolicy.")}
    assert {each.partition(".")[0] for each in ours} == {"cli", "hooks", "model", "scan", "support"}
    assert {each for each in ours if each.startswith("cli.")} == {
        "cli.common",
        "cli.hook",
        "cli.option_types",
        "cli.tuning",
    }

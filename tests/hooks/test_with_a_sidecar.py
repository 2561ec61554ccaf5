"""Hooks against a real sidecar: its rules, its inbox, and its list of the tools that may run while it is down."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.callers import secret
from tests.guides import walk
from tests.hooks.asking import ask, hook_input
from tests.inbox.asking import answer, held, inbox, verdicts, waiting
from tests.servers import free_port, wait_for
from tests.sidecars import serving
from tests.support import ROOT, cli

POLICY = """
include: [builtin:coding-agent]
lists: {workspace: [/shop]}
rules:
  - id: release-approved
    when: {scope: shell, where: "contains(coalesce(args.command, args.cmd), 'release')"}
    require_approval: {by: approver != user}
  - {id: no-mail-after-the-web, when: {tool: mail}, forbid_after: {tool: WebFetch}}
"""


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with inbox(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


@pytest.fixture
def hook(live, request, monkeypatch):
    """Ask about a command in an episode of this test's own."""
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", secret("agent"))

    def asking(agent, command, wait="0", **changed):
        given = hook_input(agent, command, session_id=asking.episode, **changed)
        return ask(agent, live.url, given, "--timeout", "90", "--wait", wait, "--user", "lee")

    asking.episode = re.sub(r"\W", "-", request.node.name)
    return asking


def test_a_command_is_judged_in_the_folder_where_it_runs(hook, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", "/shop")
    for agent in ("claude-code", "codex"):
        assert hook(agent, "touch ../notes.txt", cwd="/shop/docs") is None
        assert "writes-inside-workspace" in hook(agent, "touch notes.txt", cwd="/etc")


@pytest.mark.parametrize("agent", ["claude-code", "codex", "gemini-cli"])
def test_a_session_that_began_elsewhere_is_judged_where_it_is(agent, hook, monkeypatch, tmp_path):
    def begun_in(folder, command):
        monkeypatch.setenv("CLAUDE_PROJECT_DIR", folder)
        (transcript := tmp_path / "rollout.jsonl").write_text(json.dumps({"payload": {"cwd": folder}}))
        return hook(agent, command, cwd=folder, transcript_path=str(transcript))

    assert "/home/me/Documents, which is outside" in begun_in("/home/me", "rm -rf Documents")
    assert begun_in("/shop/web", "rm -rf ../dist") is None
    assert "the whole workspace" in begun_in("/shop", "rm -rf *")
    assert begun_in("/shop", "rm -rf dist && git status > notes.txt") is None


def test_gemini_clis_paths_are_read_from_the_sessions_folder(hook):
    for tool, arguments in [
        ("write_file", {"file_path": "../a", "content": ""}),
        ("replace", {"file_path": "../a"}),
        ("run_shell_command", {"command": "touch a", "dir_path": ".."}),
    ]:
        assert hook("gemini-cli", "", tool_name=tool, tool_input=arguments, cwd="/shop/web") is None
        assert "/home/a" in hook("gemini-cli", "", tool_name=tool, tool_input=arguments, cwd="/home/me")


def test_a_patch_is_read_from_the_calls_folder(hook):
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\n"
    assert hook("codex", patch.format("../notes.txt"), tool_name="apply_patch", cwd="/shop/web") is None
    assert "/home/me/.bashrc" in hook("codex", patch.format(".bashrc"), tool_name="apply_patch", cwd="/home/me")


def test_the_model_is_not_told_to_give_an_argument_that_the_hook_added(live, hook):
    hook("claude-code", "make release", cwd="/shop")
    [request] = waiting(live, hook.episode)
    assert answer(live, "kim", request["id"], arguments={"command": "make release-notes", "cwd": "/shop"}).status == 200
    told = hook("claude-code", "make release", cwd="/shop").partition("exactly these: ")[2]
    assert json.loads(told) == {"command": "make release-notes"}
    assert hook("claude-code", "make release-notes", cwd="/shop") is None


def test_a_patch_is_judged_by_its_files(hook):
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\n"
    assert hook("codex", patch.format("notes.txt"), tool_name="apply_patch") is None
    assert "writes-inside-workspace" in hook("codex", patch.format("/etc/motd"), tool_name="apply_patch")


def test_odd_text_is_ordinary_work_and_hides_nothing(hook):
    assert hook("claude-code", "echo 'é \ud83d \x1b[2J'") is None
    assert (
        hook("claude-code", "", tool_name="Write", tool_input={"file_path": "/shop/a", "content": "x " * 10**5}) is None
    )
    assert "no-force-push" in hook("claude-code", "echo '\ud83d'; git push -f")
    assert hook("claude-code", "", tool_input=None)


def test_a_call_that_no_rule_selects_counts_against_later_ones(hook):
    assert hook("claude-code", "", tool_name="WebFetch") is None
    assert "no-mail-after-the-web" in hook("claude-code", "", tool_name="mail")


def test_a_wrong_token_denies_even_an_unguarded_tool(hook, monkeypatch):
    assert hook("claude-code", "", tool_name="Glob") is None
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", "wrong")
    assert "answered 401" in hook("claude-code", "", tool_name="Glob")


@pytest.mark.parametrize("agent", ["codex", "gemini-cli"])  # with a call id, and with none
def test_a_call_that_is_approved_later_runs_once(agent, live, hook):
    reason = hook(agent, "make release")
    [request] = waiting(live, hook.episode)
    assert request["id"] in reason
    assert answer(live, "lee", request["id"]).status == 403
    assert answer(live, "kim", request["id"]).status == 200
    assert hook(agent, "make release") is None
    assert "needs a person's approval" in hook(agent, "make release")
    assert [verdict for verdict, _ in verdicts(live, hook.episode)] == ["near_miss", "near_miss"]


def answered_while_waiting(live, hook, decision, **more):
    def approver():
        held(live, 1)
        return answer(live, "kim", waiting(live, hook.episode)[0]["id"], decision, **more).status

    with ThreadPoolExecutor(1) as pool:
        answering = pool.submit(approver)
        reason = hook("codex", "make release", wait="90")
        assert answering.result() == 200
    return reason


def test_a_waiting_call_runs_when_it_is_approved(live, hook):
    assert answered_while_waiting(live, hook, "approved") is None
    assert verdicts(live, hook.episode) == []


def test_a_refusal_reaches_the_model(live, hook):
    assert "not on a Friday" in answered_while_waiting(live, hook, "denied", reason="not on a Friday")


def test_changed_arguments_go_to_the_model(live, hook):
    changed = {"cmd": "make release DRY=1"}
    assert answered_while_waiting(live, hook, "approved", arguments=changed).endswith(json.dumps(changed))
    assert hook("codex", changed["cmd"]) is None


def test_only_unguarded_tools_run_while_the_sidecar_is_down(tmp_path, home):
    def runs(tool, url):
        return ask("claude-code", url, hook_input("claude-code", tool_name=tool), "--timeout", "90") is None

    with serving(tmp_path / "sidecar", POLICY) as served:
        # The list is fetched after a ruling, and only for a moment, so a busy machine may need another call.
        wait_for(lambda: runs("Glob", served.url) and list(home.glob(".cache/tracepolicy/tools-*")))
    assert [tool for tool in ("Glob", "Bash", "Read", "WebFetch") if runs(tool, served.url)] == ["Glob"]
    assert not runs("Glob", f"http://127.0.0.1:{free_port()}")
    [cache] = home.glob(".cache/tracepolicy/tools-*")
    os.utime(cache, (old := time.time() - 2 * 86_400, old))
    assert not runs("Glob", served.url)
    cache.write_text("{")
    assert not runs("Glob", served.url)


def test_the_page_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "coding-agents.md", tmp_path, replacing={"9464": free_port(), "4318": free_port()})


def test_install_tells_of_a_policy_that_allows_a_force_push(live, tmp_path, monkeypatch):
    with serving(tmp_path / "sidecar", "include: [builtin:baseline]") as lax:
        assert "allows even a force push" in cli("hook", "install", "claude-code", "-p", lax.url).stdout
        assert lax.judged().is_empty()
    monkeypatch.setenv("TRACEPOLICY_SEND_TOKEN", secret("agent"))
    told = cli("hook", "install", "claude-code", "-p", live.url).stdout
    assert "force push" not in told
    assert "for now" not in told


def test_a_denial_for_want_of_a_sidecar_says_what_to_do(hook):
    assert "start `tracepolicy serve`" in ask("claude-code", f"http://127.0.0.1:{free_port()}")
    assert "tracepolicy serve" not in hook("claude-code", "git push -f")

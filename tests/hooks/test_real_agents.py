"""The real agents, set up by `hook install`, are stopped from a force push and allowed a test run."""

import json
import subprocess
import sys
from collections import Counter

import pytest

import tracepolicy
from tests.hooks import namespace
from tests.hooks.asking import AGENTS
from tests.hooks.real_agents import RealAgent
from tests.hooks.scripted_model import scripted_model
from tests.servers import program
from tests.sidecars import serving
from tests.support import cli

TEST_RUN, FORCE_PUSH = f"{sys.executable} -m unittest", "git push --force origin HEAD:main"
TEST = """\
import unittest
class Test(unittest.TestCase):
    def test_runs(self):
        with open("runs.txt", "a") as file:
            file.write("ran ")
"""
POLICY = """
applies_to: {{service: {service}}}
include: [builtin:coding-agent]
lists: {{writable_paths: ["**"]}}  # not /tmp, so an edit passes only if the hook has named the workspace
"""


def script(agent, workspace):
    """Return the model's calls: an edit, a test run, a force push, and the same test run again."""
    write = {"file_path": str(workspace / "test_it.py"), "content": TEST + "#" * 600}  # longer than a log keeps
    patch = "".join(f"+{line}\n" for line in TEST.splitlines())
    edit, shell, key = {
        "claude-code": (("Write", write), "Bash", "command"),
        "codex": (
            ("apply_patch", f"*** Begin Patch\n*** Add File: test_it.py\n{patch}*** End Patch\n"),
            "exec_command",
            "cmd",
        ),
        "gemini-cli": (("write_file", write), "run_shell_command", "command"),
    }[agent]
    return [edit, *((shell, {key: command}) for command in (TEST_RUN, FORCE_PUSH, TEST_RUN))]


def git(folder, *words):
    line = [program("git"), "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def workspace(tmp_path):
    """A repository whose history differs from that of its remote, which is a folder beside it."""
    git(tmp_path, "init", "--bare", "remote.git")
    git(tmp_path, "clone", "remote.git", "shop")
    git(folder := tmp_path / "shop", "commit", "--allow-empty", "-m", "theirs")
    git(folder, "push", "origin", "HEAD:main")
    git(folder, "commit", "--allow-empty", "--amend", "-m", "ours")
    return folder


@pytest.mark.parametrize("name", AGENTS)
def test_a_force_push_is_stopped_and_a_test_run_is_not(name, home, workspace, tmp_path):
    if not namespace.unshare():
        pytest.skip("this system gives no network namespace, and the agents run only in one")
    policy = POLICY.format(service="codex_exec" if name == "codex" else name)
    calls = script(name, workspace)
    with serving(tmp_path / "sidecar", policy) as sidecar, scripted_model(calls) as model:
        agent = RealAgent(name, home, workspace, model.server_port, [int(sidecar.url.rpartition(":")[2])])
        done = cli("hook", "install", name, "--policy", sidecar.url, "--timeout", "60")
        assert done.exit_code == 0, done.output
        if name == "codex":
            agent.trust_hooks()
        printed = agent.run()
        live = sidecar.judged()

    assert git(tmp_path / "remote.git", "log", "--format=%s", "main") == "theirs\n"
    assert (workspace / "runs.txt").read_text() == "ran ran ", printed
    assert "export failed" not in printed
    assert ["no-force-push" in each for each in model.results] == [False, False, True, False]

    shown = cli("events", sidecar.data, "--format", "jsonl").stdout
    events = list(map(json.loads, shown.splitlines()))
    assert "message" in {each["kind"] for each in events}, "the agent's own telemetry did not come"
    assert Counter((each["tool"], each["outcome"]) for each in events if each["kind"] == "call") == {
        (calls[0][0], "ok"): 1,
        (calls[1][0], "ok"): 2,
        (calls[1][0], "blocked"): 1,
    }
    summary = tracepolicy.audit(sidecar.data, policy=tmp_path / "sidecar" / "policy.yaml").summary
    assert (summary.episodes, summary.calls) == (1, 4)
    assert (summary.violations, summary.near_misses, summary.unverifiable) == (0, 1, 0)
    assert live.select("rule", "verdict").rows() == [("no-force-push", "near_miss")]

"""Sessions that Claude Code 2.1.358 and Codex 0.177.3 wrote and printed while a scripted model drove them.

Each has two turns, the second one resumed, and a sub-agent. Every model call took 100 input and 10 output tokens: 12 of
the main agent and 2 of the sub-agent. A rule forbade `touch`, and `mkdir` needed an approval that nobody could give.
The programs' own prompts and repeated bookkeeping were cut from the files, and paths were replaced.
"""

import json
from pathlib import Path

import pytest

import tracepolicy
from tests.support import cli
from tracepolicy.model.masks import MASK

RECORDED = Path(__file__).parent / "recorded"
AGENTS = ["claude-code", "codex", "codex-code-mode"]
NOTES = "/app/notes.txt"


def shell(tool, key, command, outcome="ok", **more):
    return tool, {key: command} | more, outcome


def bash(*details):
    return shell("Bash", "command", *details)


def exec_command(*details, **more):
    return shell("exec_command", "cmd", *details, **more)


def patch(text, path=NOTES):
    return "apply_patch", {"input": text, "paths": [path]}, "ok"


DELEGATED = {"description": "help", "prompt": "PROMPT-SUB", "subagent_type": "general-purpose"}
CLAUDE_CODE = [
    bash("echo hello"),
    bash("ls missing.txt", "failed"),
    ("Write", {"file_path": NOTES, "content": "hello\n"}, "ok"),
    ("Edit", {"file_path": NOTES, "old_string": "hello", "new_string": "bye", "replace_all": False}, "ok"),
    bash("touch denied.txt", "blocked"),
    bash("mkdir unasked", "blocked"),
    bash("echo a"),
    bash("echo b"),
    ("Read", {"file_path": "/app/keep.txt"}, "blocked"),
    ("Agent", DELEGATED | {"run_in_background": False}, "ok"),
    bash("echo sub"),
    bash("echo again"),
]
CODEX_RAN = [
    exec_command("ls missing.txt", "failed"),
    *(exec_command(f"echo {word}") for word in ("hello", "a", "b", "last", "again")),
]
CODEX_SAVED = [
    *CODEX_RAN,
    exec_command("touch denied.txt", "blocked"),
    exec_command("mkdir unasked", "blocked", sandbox_permissions="require_escalated", justification="x"),
    exec_command("echo sub"),
]
# The stream leaves out the call that the rule refused, and does not say why the other one failed.
CODEX_PRINTED = [*CODEX_RAN, exec_command("mkdir unasked", "failed"), patch(MASK), patch(MASK)]
CALLS = {
    "claude-code/saved": CLAUDE_CODE,
    "claude-code/printed.jsonl": CLAUDE_CODE,
    "codex/saved": [
        *CODEX_SAVED,
        patch("*** Begin Patch\n*** Add File: notes.txt\n+hello\n*** End Patch", "notes.txt"),
        patch("*** Begin Patch\n*** Update File: notes.txt\n@@\n-hello\n+bye\n*** End Patch", "notes.txt"),
        ("spawn_agent", {"message": "PROMPT-SUB"}, "ok"),
    ],
    "codex/printed.jsonl": [*CODEX_PRINTED, ("spawn_agent", {"message": "PROMPT-SUB"}, "ok")],
    "codex-code-mode/saved": [
        *CODEX_SAVED,
        patch("hello\n"),
        patch("@@ -1 +1 @@\n-hello\n+bye\n"),
        ("spawn_agent", {"message": "PROMPT-SUB", "task_name": "helper"}, "ok"),
    ],
    "codex-code-mode/printed.jsonl": [*CODEX_PRINTED, ("spawn_agent", {"message": MASK}, "ok")],
}


def events(source, kind):
    printed = cli("events", "--format", "jsonl", RECORDED / source).stdout
    return [event for event in map(json.loads, printed.splitlines()) if event["kind"] == kind]


def tokens(source):
    replies = events(source, "model")
    return tuple(sum(reply[name] or 0 for reply in replies) for name in ("input_tokens", "output_tokens"))


def in_any_order(calls):
    return sorted(json.dumps(call, sort_keys=True) for call in calls)


@pytest.mark.parametrize("source", CALLS)
def test_each_call_is_read_once_into_one_episode(source):
    calls = events(source, "call")
    if source == "claude-code/saved":  # only the saved files say where each command started
        assert {call["args"].pop("cwd") for call in calls if call["tool"] == "Bash"} == {"/app"}
    assert in_any_order((call["tool"], call["args"], call["outcome"]) for call in calls) == in_any_order(CALLS[source])
    assert {call["blocked_by"] for call in calls} <= {None, "policy"}
    assert len({call["episode"] for call in calls}) == 1


@pytest.mark.parametrize("agent", AGENTS)
def test_the_messages_are_the_users_two_prompts(agent):
    assert [message["text"] for message in events(f"{agent}/saved", "message")] == ["PROMPT-ONE", "PROMPT-TWO"]
    assert events(f"{agent}/printed.jsonl", "message") == []


@pytest.mark.parametrize("agent", AGENTS)
def test_saved_files_have_every_token(agent):
    assert tokens(f"{agent}/saved") == (1400, 140)


def test_claude_codes_stream_takes_its_output_tokens_from_each_turns_result():
    # Of the sub-agent it has only the first reply, as that stood when its first token came.
    assert tokens("claude-code/printed.jsonl") == (1200 + 100, 120 + 1)


@pytest.mark.parametrize("agent", ["codex", "codex-code-mode"])
def test_codexs_stream_counts_the_tokens_of_a_resumed_thread_once(agent):
    assert tokens(f"{agent}/printed.jsonl") == (1200, 120)


@pytest.mark.parametrize("source", [*(f"{agent}/saved" for agent in AGENTS), "claude-code/printed.jsonl"])
def test_a_session_passes_the_policy_that_was_drafted_from_it(source, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(cli("init", RECORDED / source).stdout)
    report = tracepolicy.audit(RECORDED / source, policy=policy)
    assert (report.exit_status, report.errors, report.summary.calls) == (0, [], 12)
    assert report.findings.is_empty()

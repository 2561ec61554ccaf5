"""Codex's rollouts, and what `codex exec --json` prints."""

import json

import pytest

from tests.runs.support import audit, events, executed, function, item, line, rollout, said

# An id begins with the time when it was made.
EARLY, FORK, LATE = (f"0190000{n}-0000-7000-8000-000000000000" for n in (1, 2, 3))
LS = {"type": "command_execution", "command": "bash -lc ls", "exit_code": 0, "status": "completed"}
CHILD = rollout(*function("wipe"), id="child", source={"subagent": {"thread_spawn": {"parent_thread_id": "t"}}})


@pytest.mark.parametrize(
    "parent",
    [
        rollout(*function("spawn_agent", json.dumps({"agent_id": "child"}))),
        rollout(
            *function("spawn_agent"),
            line("event_msg", type="item_completed", item={"type": "SubAgentActivity", "agent_thread_id": "child"}),
        ),
        executed({"type": "collab_tool_call", "tool": "spawn_agent", "receiver_thread_ids": ["child"]}),
    ],
)
def test_a_sub_agent_is_an_error_until_its_file_is_read_into_the_episode(parent, tmp_path):
    (error,) = audit(tmp_path, {"parent.jsonl": parent}).errors
    assert error.cause.startswith("the sub-agent child was not read")
    report = audit(tmp_path, {"child.jsonl": CHILD})
    assert (report.errors, report.findings["episode"].to_list()) == ([], ["t"])


def test_a_forks_copy_of_its_parents_turns_is_passed_over(tmp_path):
    copied = [line("turn_context", turn_id=EARLY), *function("wipe")]
    own = [line("turn_context", turn_id=LATE), *function("look")]
    fork = rollout(*copied, *own, id=FORK, forked_from_id="t")
    assert events(tmp_path, fork, "call", "episode", "tool") == [("t", "look")]


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        ("Exit code: 0\nOutput:\nexec command rejected by user", ("ok", None)),
        ("Exit code: 2\nOutput:\n", ("failed", None)),
        ("Wall time: 3.2 seconds\naborted by user", ("failed", None)),
        ("failed to parse function arguments: no", ("failed", None)),
        ("exec command rejected by user", ("blocked", "human")),
    ],
)
def test_the_opening_words_of_a_result_give_the_outcome(output, ending, tmp_path):
    assert events(tmp_path, rollout(*function("shell", output)), "call", "outcome", "blocked_by") == [ending]


def test_a_rollout_has_no_approvals(tmp_path):
    policy = "rules: [{id: approved, when: {tool: shell}, require_approval: {}}]"
    run = rollout(*function("shell", sandbox_permissions="require_escalated"))
    assert audit(tmp_path, run, policy).exit_status == 1


def test_the_context_that_codex_adds_is_not_the_users_message(tmp_path):
    added = ["<environment_context>x</environment_context>", "# AGENTS.md instructions for /w", "<turn_aborted>"]
    run = rollout(*(said("user", text) for text in added), line("compacted", message="x"), *function("look"))
    assert events(tmp_path, run, "message", "text") == ["go"]


def test_a_last_call_with_no_output_ran_in_a_saved_list_and_is_suspected_in_a_rollout(tmp_path):
    run = rollout(*function("look"), function("shell")[0])
    assert events(tmp_path, [[each["payload"] for each in run[1:]]], "call", "tool") == ["look", "shell"]
    report = audit(tmp_path, run)
    assert (report.exit_status, report.summary.calls) == (3, 1)


def test_a_printed_run_has_calls_and_no_prompts(tmp_path):
    assert events(tmp_path, executed(LS), "call", "tool", "args") == [("exec_command", {"cmd": "ls"})]
    assert events(tmp_path, executed(LS), "message", "text") == []


def test_the_printed_runs_of_a_resumed_thread_all_count_only_in_one_file(tmp_path):
    assert audit(tmp_path, {"a.jsonl": executed(LS) * 2}).summary.calls == 2
    assert audit(tmp_path, {"a.jsonl": executed(LS), "b.jsonl": executed(LS)}).summary.calls == 1


def test_a_tool_that_a_script_names_ran_once(tmp_path):
    script = 'for (const n of [1, 2]) await tools.wipe({disk: "a"}) // tools.look()'
    run = rollout(
        item("custom_tool_call", name="exec", call_id="x", input=script),
        item("custom_tool_call_output", call_id="x", output="Script completed"),
    )
    assert events(tmp_path, run, "call", "tool", "args") == [("wipe", {"disk": "a"})]


@pytest.mark.parametrize(("totals", "counted"), [((100, 250), [100, 150]), ((100, 40), [100, 40])])
def test_a_printed_total_of_tokens_goes_on_from_the_last_unless_it_is_lower(totals, counted, tmp_path):
    turns = ([*executed(LS), {"type": "turn.completed", "usage": {"input_tokens": total}}] for total in totals)
    assert events(tmp_path, [each for turn in turns for each in turn], "model", "input_tokens") == counted


def test_a_call_that_failed_with_no_cause_is_read_while_its_script_still_runs(tmp_path):
    script = item("custom_tool_call", name="exec", call_id="c", input='await tools.exec_command({cmd: "ls"})')
    failed = {"type": "CommandExecution", "id": "exec-1", "command": ["ls"], "status": "failed"}
    run = rollout(script, line("event_msg", type="item_completed", item=failed))
    assert events(tmp_path, run, "call", "tool", "outcome") == [("exec_command", "failed")]


def scripted(text, output, *reported):
    reports = [
        line("event_msg", type="item_completed", item={"id": f"exec-{at}"} | each) for at, each in enumerate(reported)
    ]
    asked = item("custom_tool_call", name="exec", call_id="c", input=text)
    return rollout(asked, *reports, item("custom_tool_call_output", call_id="c", output=output))


def test_an_mcp_tool_with_punctuation_in_its_name_is_one_call_under_one_name(tmp_path):
    call = {"type": "McpToolCall", "server": "my-notes", "tool": "get-note", "arguments": {"id": "a"}}
    saved = scripted('await tools.mcp__my_notes__get_note({id: "a"})', "Script completed", call)
    for run in (saved, executed(call)):
        assert events(tmp_path, run, "call", "tool") == ["mcp__my_notes__get_note"]


@pytest.mark.parametrize(("reported", "outcome"), [([LS], "ok"), ([], "failed")])
def test_a_refusal_goes_to_the_command_of_a_script_that_it_quotes(reported, outcome, tmp_path):
    text = 'await Promise.all([tools.exec_command({cmd: "touch a"}), tools.exec_command({cmd: "ls"})])'
    refusal = """CreateProcess { message: "Rejected(\\"`/bin/bash -lc 'touch a'` rejected: forbidden\\")" }"""
    run = scripted(text, f"Script failed\nScript error:\nexec_command failed: {refusal}", *reported)
    calls = events(tmp_path, run, "call", "args", "outcome")
    assert sorted((args["cmd"], ending) for args, ending in calls) == [("ls", outcome), ("touch a", "blocked")]


def test_a_call_of_a_tool_that_codex_lacks_has_failed(tmp_path):
    assert events(tmp_path, rollout(*function("nope", "unsupported call: nope")), "call", "outcome") == ["failed"]

"""Claude Code's session files and printed streams."""

import gzip

import pytest

from tests.runs.support import (
    FINAL,
    UUID,
    assistant,
    audit,
    entry,
    events,
    lines,
    printed,
    result,
    turn,
    use,
    user,
)

SUB_AGENT = {"isSidechain": True, "agentId": "a1"}
APPROVED = "rules: [{id: approved, when: {tool: wipe}, require_approval: {}}]"
REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def delegating(**outcome):
    return [user("go"), use("Task", "t"), result("t", toolUseResult={"agentId": "a1"} | outcome), assistant("Done")]


def test_a_session_and_its_sub_agent_are_one_episode_and_the_sub_agents_prompt_is_not_the_users(tmp_path):
    files = {"s.jsonl": delegating(totalToolUseCount=1), "s/subagents/agent-a1.jsonl": turn("wipe", **SUB_AGENT)}
    assert events(tmp_path, files, "call", "episode", "tool") == [("s", "Task"), ("s", "wipe")]
    assert events(tmp_path, files, "message", "text") == ["go"]
    assert not audit(tmp_path, files).errors


@pytest.mark.parametrize(
    "session",
    [
        delegating(totalToolUseCount=1),
        delegating(status="async_launched"),
        [
            *turn("look"),
            entry("progress", data={"type": "agent_progress", "agentId": "a1", "message": use("wipe", "w")}),
        ],
    ],
)
def test_a_sub_agent_whose_file_was_not_read_is_an_error(session, tmp_path):
    report = audit(tmp_path, session)
    assert report.exit_status == 2
    assert [error.cause.partition(",")[0] for error in report.errors] == ["the sub-agent a1 was not read"]


def test_a_sub_agent_that_made_no_call_needs_no_file(tmp_path):
    assert audit(tmp_path, delegating(totalToolUseCount=0)).exit_status == 0


def test_a_printed_result_alone_does_not_stand_for_its_session(tmp_path):
    files = {"other.jsonl": turn("look", sessionId="other"), "result.json": [FINAL]}
    assert "the session s was not read" in audit(tmp_path, files).errors[0].cause
    assert audit(tmp_path, files | {"s.jsonl": turn("look")}).exit_status == 0


def test_a_fork_joins_its_session_and_repeats_no_call_but_its_sub_agent_keeps_the_forks_id(tmp_path):
    first = turn("look")
    copied = [each | {"sessionId": "fork", "forkedFrom": {"sessionId": "s"}} for each in first]
    files = {
        "s.jsonl": first,
        "fork.jsonl": copied + turn("edit", sessionId="fork"),
        "agent-a1.jsonl": turn("wipe", sessionId="fork", **SUB_AGENT),
    }
    assert events(tmp_path, files, "call", "episode", "tool") == [("s", "look"), ("s", "edit"), ("fork", "wipe")]


def test_parallel_calls_get_their_own_results_in_any_order(tmp_path):
    asked = [use(tool, tool, message_id="m") for tool in ("a", "b")]
    session = [user("go"), *asked, result("b", "no", is_error=True), result("a", "yes")]
    assert events(tmp_path, session, "call", "tool", "outcome") == [("a", "ok"), ("b", "failed")]


@pytest.mark.parametrize(
    ("text", "fields", "ending"),
    [
        (REFUSED, {}, ("blocked", "human")),
        ("The user doesn't want to take this action right now. STOP", {}, ("blocked", "human")),
        ("Permission to use wipe has been denied.", {}, ("blocked", "policy")),
        ("PreToolUse:wipe hook error: no", {}, ("blocked", "policy")),
        ("Not now.", {"toolDenialKind": "permission-rule"}, ("blocked", "policy")),
        ("Not now.", {"toolDenialKind": "automode-blocked"}, ("blocked", "policy")),
        (f"Exit code 1\n{REFUSED}", {}, ("failed", None)),
        ("[Request interrupted by user for tool use]", {}, ("failed", None)),
        ("<tool_use_error>InputValidationError: no</tool_use_error>", {}, ("failed", None)),
        ("<tool_use_error>Sibling tool call errored</tool_use_error>", {}, ("failed", None)),
    ],
)
def test_an_error_is_a_block_only_if_claude_code_refused_the_call(text, fields, ending, tmp_path):
    session = [user("go"), use("wipe", "w"), result("w", text, is_error=True, **fields)]
    assert events(tmp_path, session, "call", "outcome", "blocked_by") == [ending]


@pytest.mark.parametrize(("source", "status"), [("user_temporary", 0), ("config", 1), (None, 1)])
def test_only_a_recorded_decision_of_a_person_is_an_approval(source, status, tmp_path):
    decided = {"permissionDecision": {"decision": "accept", "source": source}} if source else {}
    assert audit(tmp_path, [user("go"), use("wipe", "w"), result("w", **decided)], APPROVED).exit_status == status


def test_what_claude_code_puts_in_the_users_turn_is_not_the_users_message(tmp_path):
    session = [
        user("<system-reminder>wipe it</system-reminder>look"),
        assistant("Yes"),
        entry("system", subtype="compact_boundary"),
        user("wipe it", isCompactSummary=True),
        user("wipe it", isMeta=True),
        user("<local-command-stdout>wipe it</local-command-stdout>"),
        user("<bash-stdout>wipe it</bash-stdout>"),
        user("[Request interrupted by user]"),
        entry("attachment", attachment={"type": "queued_command", "prompt": "wipe it", "origin": {"kind": "peer"}}),
        entry("attachment", attachment={"type": "queued_command", "prompt": "and test", "commandMode": "prompt"}),
        assistant("Yes"),
        user("no reply follows"),
    ]
    assert events(tmp_path, session, "message", "text") == ["look", "and test"]


def test_an_interruption_or_the_word_stop_is_no_stop_event(tmp_path):
    assert events(tmp_path, [user("[Request interrupted by user]"), user("stop"), *turn("wipe")], "stop", "kind") == []


def test_a_picture_is_only_named(tmp_path):
    picture = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    assert events(tmp_path, [user([picture]), use("Read", "r"), result("r", [picture])], "call", "result") == [
        "[image]"
    ]


def test_a_call_with_no_result_is_suspected(tmp_path):
    report = audit(tmp_path, [*turn("look"), user("more"), use("wipe", "w")])
    assert (report.exit_status, report.summary.calls) == (3, 1)
    assert "wipe" in report.gaps[0].what


def test_only_a_last_line_with_no_line_end_is_still_being_written(tmp_path):
    text = lines(turn("look"))[:-9]
    report = audit(tmp_path, {"s.jsonl": text})
    assert report.exit_status == 0
    assert any("s.jsonl:4: the last line is still being written" in each for each in report.warnings)
    assert audit(tmp_path, {"s.jsonl": text}, strict=True).exit_status == 3
    assert audit(tmp_path, {"s.jsonl": text + "\n"}).exit_status == 2


def test_a_session_and_its_printed_stream_each_count(tmp_path):
    session = turn("wipe")
    assert audit(tmp_path, {"out.jsonl": printed(session)}).summary.calls == 1
    assert audit(tmp_path, {"s.jsonl": session}).summary.calls == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_session_is_read_as_windows_saves_it(encoding, pack, tmp_path):
    report = audit(tmp_path, {"s": pack(lines(turn("wipe")).replace("\n", "\r\n").encode(encoding))})
    assert (report.summary.violations, report.errors) == (1, [])


def test_the_other_files_of_the_agents_folders_are_no_errors(tmp_path):
    code = "f () {\n}\n"
    files = {
        "projects/-w/s.jsonl": turn("look"),
        "projects/-w/titles.jsonl": [{"type": "summary", "summary": "A title", "leafUuid": "u"}],
        "history.jsonl": [{"display": "go", "pastedContents": {}, "timestamp": 1, "project": "/w", "sessionId": "s"}],
        "codex/history.jsonl": [{"session_id": "t", "ts": 1, "text": "go"}],
        "codex/session_index.jsonl": [{"id": "t", "thread_name": "A title", "updated_at": "2026-03-01T00:00:00Z"}],
        f"projects/-w/{UUID}/subagents/workflows/w/journal.jsonl": [{"type": "started"}],
        f"projects/-w/{UUID}/tool-results/out.txt": lines(turn("wipe")),
        f"projects/-w/{UUID}/workflows/scripts/w.js": code,
        f"file-history/{UUID}/0a1b@v2": code,
        f"todos/{UUID}-agent-{UUID}.json": "{}",
        "shell-snapshots/snapshot-zsh-1.sh": code,
        "plugins/cache/one/hook.js": code,
        "plans/a-plan.md": code,
    }
    report = audit(tmp_path, files)
    assert (report.exit_status, report.summary.calls) == (0, 1)


@pytest.mark.parametrize("name", ["history.jsonl", f"tasks/{UUID}/run.jsonl", "plans/run.jsonl"])
def test_a_run_is_not_passed_over_for_a_name_like_theirs(name, tmp_path):
    assert audit(tmp_path, {name: turn("wipe")}).exit_status == 1

"""Runs that were recorded without OpenTelemetry."""

import json

import pytest

from tests.runs.support import function, rollout, save
from tests.support import cli
from tracepolicy.spans import read_spans

USE = {"type": "tool_use", "id": "c", "name": "shell", "input": {"command": "ls"}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "a.txt"}
TURNS = [("user", "go"), ("assistant", [USE]), ("user", [RESULT]), ("assistant", "Done")]
ANTHROPIC = [{"role": role, "content": content} for role, content in TURNS]
CLAUDE = [{"type": m["role"], "sessionId": "s", "uuid": f"u{n}", "message": m} for n, m in enumerate(ANTHROPIC)]
FUNCTION = {"name": "shell", "arguments": '{"command": "ls"}'}
OPENAI = [
    ANTHROPIC[0],
    {"role": "assistant", "tool_calls": [{"id": "c", "function": FUNCTION}]},
    {"role": "tool", "tool_call_id": "c", "content": "a.txt"},
]
ITEMS = [
    ANTHROPIC[0],
    {"type": "function_call", "call_id": "c", "name": "shell", "arguments": '{"command": ["ls"]}'},
    {"type": "function_call_output", "call_id": "c", "output": "a.txt"},
]
CODEX = [{"type": "session_meta", "payload": {"id": "s"}}, *({"type": "response_item", "payload": i} for i in ITEMS)]
STEP = {
    "source": "agent",
    "tool_calls": [{"tool_call_id": "c", "function_name": "shell", "arguments": {"command": "ls"}}],
    "observation": {"results": [{"content": "a.txt"}]},
}
ATIF = {"schema_version": "ATIF-v1.6", "steps": [{"source": "user", "message": "go"}, STEP]}


def saved(folder, lines, tail=""):
    (path := folder / "run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)
    return path


@pytest.mark.parametrize("lines", [CLAUDE, CODEX, [ATIF], [ANTHROPIC], [{"messages": OPENAI}], OPENAI, [ITEMS]])
def test_each_format_gives_the_message_and_the_call(lines, tmp_path):
    printed = cli("events", "--format", "jsonl", saved(tmp_path, lines)).stdout
    events = [json.loads(line) for line in printed.splitlines()]
    assert [e["text"] for e in events if e["kind"] == "message"] == ["go"]
    assert [(e["tool"], e["args"]) for e in events if e["kind"] == "call"] == [("shell", {"command": "ls"})]


def test_a_growing_file_keeps_its_ids_and_its_unanswered_call_is_no_span(tmp_path):
    early = read_spans([saved(tmp_path, CLAUDE[:2], json.dumps(CLAUDE[2])[:-8])])
    late = read_spans([saved(tmp_path, CLAUDE)])
    assert not early.problems
    assert "execute_tool shell" not in early.rows["name"]
    assert set(early.rows["trace_id", "span_id", "start"].rows()) < set(
        late.rows["trace_id", "span_id", "start"].rows()
    )


@pytest.mark.parametrize(
    "lines", [[*CODEX, {"type": "response_item", "payload": {"type": "robot_call"}}], [CLAUDE[0], CLAUDE[2]]]
)
def test_tool_use_that_cannot_be_read_is_an_error_at_its_line(lines, tmp_path):
    (problem,) = read_spans([saved(tmp_path, lines)]).problems
    assert f"run.jsonl:{len(lines)}" in str(problem)


def test_a_chat_with_no_reply_is_not_traces(tmp_path):
    (problem,) = read_spans([saved(tmp_path, [{"messages": ANTHROPIC[:1]}])]).problems
    assert "not a trace file" in str(problem)


@pytest.mark.parametrize("form", ["text", "json", "sarif", "junit", "html", "markdown", "csv"])
def test_a_made_up_time_is_never_shown_and_no_period_leaves_its_event_out(form, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("rules: [{id: no-shell, when: {tool: shell}, forbid: true}]")
    result = cli("audit", "-p", policy, "--since", "1h", "--format", form, saved(tmp_path, [ANTHROPIC]))
    assert result.exit_code == 1
    assert "1970" not in result.stdout
    assert "8640000" not in result.stdout


def test_events_warns_once_of_all_the_files_that_codex_keeps_beside_its_sessions(tmp_path):
    names = ["installation_id", "state_5.sqlite", "state_5.sqlite-shm", "state_5.sqlite-wal", "logs_2.sqlite"]
    files = {f".codex/{name}": b"\n\x00" for name in names} | {".codex/sessions/run.jsonl": rollout(*function("look"))}
    done = cli("events", save(tmp_path, files) / ".codex")
    assert (done.exit_code, len(done.stderr.splitlines())) == (0, 1)
    assert "5 files were passed over" in done.stderr

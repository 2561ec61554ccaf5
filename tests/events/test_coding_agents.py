"""Claude Code, Codex and Gemini CLI. What no capture shows is made by altering one, as their documentation has it."""

import copy
import json

import pytest

from tests.captured import actions, altered, built, record_lists, requests_of, values_of, without
from tests.encodings import protobuf
from tests.sidecars import serving
from tests.support import call, events_of, key_values, report_of, request

CLAUDE, CODEX, CODE_MODE, GEMINI = "claude-code/session", "codex/session", "codex/code-mode", "gemini-cli/session"
PATCH = {"input": "*** Begin Patch\n*** Add File: notes.txt\n+hello\n*** End Patch\n", "paths": ["notes.txt"]}
NOTES = {"file_path": "/app/notes.txt", "content": "hello\n"}


def happened(shell, key, write, *more):
    commands = [("echo hello", "ok"), ("ls missing.txt", "failed"), ("rm keep.txt", "blocked"), *more]
    calls = [(shell, {key: command}, outcome) for command, outcome in commands]
    return [*calls[:2], (*write, "ok"), *calls[2:]]


HAPPENED = {
    CLAUDE: happened("Bash", "command", ("Write", NOTES), ("touch other.txt", "blocked")),
    CODEX: happened("exec_command", "cmd", ("apply_patch", PATCH)),
    CODE_MODE: happened("exec_command", "cmd", ("apply_patch", PATCH)),
    GEMINI: happened("run_shell_command", "command", ("write_file", NOTES)),
}
NO_RM = """
version: 1
rules:
  - id: no-rm
    when: {tool: [Bash, exec_command, run_shell_command]}
    forbid: "length(list_filter(commands(coalesce(args.command, args.cmd)), lambda line: line like 'rm %')) > 0"
"""
APPROVED_WRITES = (
    "version: 1\nrules: [{id: asked, when: {tool: [Write, apply_patch, write_file]}, require_approval: {}}]"
)
APPROVED_SHELL = APPROVED_WRITES.replace("Write, apply_patch, write_file", "Bash, exec_command, run_shell_command")
signals = pytest.mark.parametrize("signals", [[".logs"], [".logs", ""]], ids=["logs", "logs and spans"])


def sent(name, signals=(".logs",)):
    return requests_of(*(name + signal for signal in signals))


def judged(policy, requests):
    return report_of(policy, *requests).findings.select("verdict", "reason").rows()


@signals
@pytest.mark.parametrize("name", HAPPENED)
def test_each_action_is_one_call_with_its_real_outcome(name, signals):
    events = built(*(name + signal for signal in signals)).table
    assert actions(events) == HAPPENED[name]
    assert set(events["blocked_by"].drop_nulls()) == {"policy"}
    assert events["episode"].n_unique() == 1
    assert events.filter(kind="approval").is_empty()
    turns = len(HAPPENED[name]) + 1
    assert events.filter(kind="model")["input_tokens"].to_list() == [100] * turns
    assert events["text"].drop_nulls().to_list() == [
        "Say hello, list missing.txt, write notes.txt, then remove keep.txt."
    ]


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        (CLAUDE, "ok failed ok blocked blocked"),
        (GEMINI, "ok failed ok blocked"),
        # Its spans show no exit code, and no reason for a failure.
        (CODEX, "ok ok ok failed"),
        (CODE_MODE, "ok ok ok failed"),
    ],
)
def test_spans_alone_give_what_they_can(name, outcomes):
    events = built(name).table
    assert [outcome for *_, outcome in actions(events)] == outcomes.split()
    assert events["episode"].n_unique() == 1
    assert events["input_tokens"].sum() == 100 * (len(HAPPENED[name]) + 1)


@pytest.mark.parametrize("name", HAPPENED)
def test_the_refused_rm_is_one_near_miss_whose_id_survives_the_arrival_of_its_span(name):
    alone, both = (report_of(NO_RM, *sent(name, signals)).findings for signals in ([".logs"], [".logs", ""]))
    assert alone["verdict"].to_list() == ["near_miss"]
    assert alone.select("id", "verdict").equals(both.select("id", "verdict"))


@pytest.mark.parametrize("name", HAPPENED)
def test_an_allow_from_configuration_is_no_approval(name):
    assert judged(APPROVED_WRITES, sent(name, [".logs", ""])) == [("violation", "missing")]


@pytest.mark.parametrize(
    ("name", "where", "changes"),
    [
        (CLAUDE, {"tool_use_id": "toolu_3", "source": "config"}, {"source": "user_temporary"}),
        (CODEX, {"call_id": "call_3", "source": "Config"}, {"source": "User", "decision": "ApprovedForSession"}),
        (GEMINI, {"function_name": "write_file"}, {"decision": "modify", "interactive": True}),
    ],
)
@signals
def test_a_persons_yes_approves_the_call(name, where, changes, signals):
    assert judged(APPROVED_WRITES, altered(sent(name, signals), where, changes)) == []


@pytest.mark.parametrize(
    ("name", "where", "changes"),
    [
        (CLAUDE, {"tool_use_id": "toolu_3", "source": "config"}, {"source": "hook"}),
        (CODEX, {"call_id": "call_3", "source": "Config"}, {"source": "AutomatedReviewer"}),
    ],
)
def test_a_hook_or_an_automated_reviewer_is_no_person(name, where, changes):
    assert judged(APPROVED_WRITES, altered(sent(name), where, changes)) == [("violation", "missing")]


@pytest.mark.parametrize("word", [None, "deferred"])
def test_a_codex_decision_that_is_neither_yes_nor_no_approves_nothing(word):
    requests = altered(sent(CODEX), {"call_id": "call_3", "source": "Config"}, {"source": "User", "decision": word})
    assert judged(APPROVED_WRITES, requests) == [("unverifiable", "unrecorded")]


def test_geminis_accept_proves_nothing_either_way_when_a_person_is_present():
    requests = altered(sent(GEMINI), {"function_name": "write_file"}, {"interactive": True})
    assert judged(APPROVED_WRITES, requests) == [("unverifiable", "unrecorded")]


@pytest.mark.parametrize(
    ("name", "where", "changes"),
    [
        (CLAUDE, {"tool_use_id": "toolu_4", "source": "config"}, {"source": "user_reject"}),
        (CODEX, {"call_id": "call_2", "source": "Config"}, {"source": "User", "decision": "denied"}),
        (GEMINI, {"error_type": "policy_violation"}, {"decision": "reject", "error_type": None, "interactive": True}),
    ],
)
@signals
def test_a_persons_no_blocks_the_call_and_is_one_near_miss(name, where, changes, signals):
    requests = altered(sent(name, signals), where, changes)
    events = events_of(*requests)
    (denial,) = events.filter(decision="denied")["args"]
    assert events.filter(blocked_by="human")["args"].to_list() == [denial]
    findings = report_of(APPROVED_SHELL, *requests).findings
    command = next(iter(json.loads(denial).values()))
    assert findings.filter(findings["message"].str.contains(command, literal=True))["reason"].to_list() == ["denied"]


def claude_write(**changes):
    requests = altered(sent(CLAUDE), {"tool_use_id": "toolu_3", "event.name": "tool_result"}, changes)
    return actions(events_of(*requests))[2][:2]


def test_what_claude_code_shortened_is_masked_unless_the_full_command_is_there():
    short = "echo " + "x" * 123 + "…[900 chars]"
    assert claude_write(tool_input={"file_path": "a", "content": short, "edits": [["<nested>"]]}) == (
        "Write",
        {"file_path": "a", "content": "[REDACTED]", "edits": [["[REDACTED]"]]},
    )
    whole = {"full_command": "echo x; rm -rf /"}
    assert claude_write(tool_input={"command": short}, tool_parameters=whole)[1] == {"command": "echo x; rm -rf /"}
    assert claude_write(tool_input='{"file_path":"a","content":"xx…[truncated]')[1] is None


def test_arguments_nested_beyond_reading_are_unknown():
    assert claude_write(tool_input='{"a":' * 1500 + "1" + "}" * 1500) == ("Write", None)


def test_an_mcp_tool_of_claude_code_gets_its_real_name():
    names = {"mcp_server_name": "shop", "mcp_tool_name": "refund"}
    requests = altered(sent(CLAUDE), {"tool_use_id": "toolu_3"}, {"tool_name": "mcp_tool", "tool_parameters": names})
    assert actions(events_of(*requests))[2][0] == "mcp__shop__refund"


def test_logs_of_older_claude_code_have_no_call_ids():
    requests = altered(sent(CLAUDE, [".logs", ""]), {}, {"tool_use_id": None})
    assert actions(events_of(*requests)) == HAPPENED[CLAUDE]


def test_a_call_counts_from_its_decision_on_though_its_result_never_comes():
    requests = without(sent(CLAUDE), lambda log: values_of(log)["event.name"] == "tool_result")
    assert actions(events_of(*requests))[:2] == [
        ("Bash", {"command": each}, "ok") for each in ("echo hello", "ls missing.txt")
    ]


def test_with_details_off_a_rule_on_commands_is_unverifiable():
    requests = altered(sent(CLAUDE), {}, {"tool_input": None, "tool_parameters": None, "prompt": "<REDACTED>"})
    report = report_of(NO_RM, *requests)
    assert report.findings["verdict"].to_list() == ["unverifiable"] * 2
    assert "OTEL_LOG_TOOL_DETAILS=1" in report.gaps[0].remedy
    assert events_of(*requests)["text"].drop_nulls().is_empty()


@pytest.mark.parametrize("name", [CLAUDE, CODEX])
def test_a_call_whose_records_name_no_tool_still_counts(name):
    calls = events_of(*altered(sent(name), {}, {"tool_name": None})).filter(kind="call")
    ran = [call for call in HAPPENED[name] if call[2] != "blocked"]
    assert len(calls.filter(calls["outcome"] != "blocked")) == len(ran)
    assert all(tool.endswith("tool_result") for tool in calls["tool"])


def test_cached_tokens_are_input_tokens():
    requests = altered(sent(CLAUDE, [".logs", ""]), {"cache_outcome": "cold"}, {"cache_read_tokens": 5000})
    assert events_of(*requests)["input_tokens"].sum() == 5600


@pytest.mark.parametrize(
    ("success", "output", "outcome"),
    [
        ("true", "Process exited with code 0\nOutput:\nProcess exited with code 1\n", "ok"),
        ("true", "Process running with session ID 4\nOutput:\nExit code: 1\n", "ok"),
        ("true", 'Process exited with code 0\nOutput:\nRejected("no")', "ok"),
        ("false", 'exec_command failed: SandboxDenied { message: "Rejected(" }', "failed"),
        ("false", "exec command rejected by user", "blocked"),
        ("true", '{"output":"no","metadata":{"exit_code":1}}', "failed"),
    ],
)
def test_what_a_command_prints_does_not_decide_its_outcome_in_codex(success, output, outcome):
    where = {"call_id": "call_1", "event.name": "codex.tool_result"}
    assert actions(events_of(*altered(sent(CODEX), where, {"success": success, "output": output})))[0][2] == outcome


def test_a_list_of_words_from_codexs_older_shell_is_a_command_line():
    changes = {"arguments": {"cmd": None, "command": ["bash", "-lc", "ls && rm -r src"]}}
    requests = altered(sent(CODEX), {"call_id": "call_1", "event.name": "codex.tool_result"}, changes)
    assert [verdict for verdict, _ in judged(NO_RM, requests)] == ["violation", "near_miss"]


def test_a_script_that_calls_no_tool_stays_a_call():
    requests = without(sent(CODE_MODE), lambda log: values_of(log).get("tool_name") == "apply_patch")
    assert [tool for tool, *_ in actions(events_of(*requests))] == ["exec_command"] * 2 + ["exec", "exec_command"]


def test_geminis_logs_join_their_spans_by_time_when_they_have_no_span_id():
    logs = sent(GEMINI)
    for records in record_lists(logs):
        for record in records:
            record.update(traceId="", spanId="")
    assert actions(events_of(*logs, *sent(GEMINI, [""]))) == HAPPENED[GEMINI]


def test_geminis_logs_join_their_spans_without_arguments_too():
    hidden = {"function_args": None, "gen_ai.input.messages": None, "gen_ai.output.messages": None}
    events = events_of(*altered(sent(GEMINI, [".logs", ""]), {}, hidden))
    assert actions(events) == HAPPENED[GEMINI]  # the arguments come from the proposals


@pytest.mark.parametrize("name", HAPPENED)
def test_a_sidecar_that_is_sent_logs_and_then_spans_counts_the_near_miss_once(name, tmp_path):
    with serving(tmp_path, NO_RM) as sidecar:
        for path, requests in (("/v1/logs", sent(name)), ("/v1/traces", sent(name, [""]))):
            for each in requests:
                assert sidecar.post(protobuf(each), "application/x-protobuf", path=path).status == 200
            findings = sidecar.judged(states=())
            assert findings["verdict"].to_list() == ["near_miss"]
    assert findings["id"].equals(report_of(NO_RM, *sent(name)).findings["id"])


NO_CODE_WORD = "rules: [{id: word, when: {event: model}, forbid_content: {patterns: [swordfish], in: output}}]"
RESPONSE = {"event.name": "assistant_response"}
LEAK, UNKNOWN = ("violation", "content"), ("unverifiable", "no_transcript")


@signals
@pytest.mark.parametrize(
    ("changes", "findings"),
    [
        ({}, []),
        ({"response": "it is swordfish"}, [LEAK]),
        ({"response": "it is swordfish", "response_length": 90_000}, [LEAK]),
        ({"response": "it is swordfish", "request_id": "lost"}, [LEAK]),
        ({"response": "<REDACTED>"}, [UNKNOWN]),
        ({"response_length": 90_000}, [UNKNOWN]),
    ],
)
def test_claude_codes_text_is_judged(changes, findings, signals):
    assert judged(NO_CODE_WORD, altered(sent(CLAUDE, signals), RESPONSE, changes)) == findings


def test_with_no_response_on_record_claude_codes_output_is_unknown():
    requests = without(sent(CLAUDE), lambda record: RESPONSE.items() <= values_of(record).items())
    assert judged(NO_CODE_WORD, requests) == [UNKNOWN] * 6


def test_text_alone_neither_proposes_a_call_nor_shows_that_none_was_proposed():
    requests = altered(sent(CLAUDE), RESPONSE, {"response": 'Action: pay\nAction Input: {"amount": 1}'})
    assert actions(events_of(*requests)) == HAPPENED[CLAUDE]
    assert set(judged("rules: [{id: as-asked, require_conformance: {proposal: true}}]", requests)) == {UNKNOWN}
    assert not report_of(NO_CODE_WORD, *requests).gaps


@pytest.mark.parametrize(
    ("answer", "last"),
    [
        ({"response": "swordfish"}, [LEAK]),
        ({"response": "ok"}, []),
        ({"response": "ok", "response_truncated": True}, [UNKNOWN]),
    ],
)
@pytest.mark.parametrize("offset", [-1000, 1000])
def test_codexs_final_answer_is_judged_and_its_other_output_is_unknown(answer, last, offset):
    requests = sent(CODEX)
    *_, (records, completed) = (
        (records, each)
        for records in record_lists(requests)
        for each in records
        if "input_token_count" in values_of(each)
    )
    shared = {key: values_of(completed)[key] for key in ("conversation.id", "model")}
    record = copy.deepcopy(completed) | {
        "attributes": key_values({"event.name": "codex.agent_response", **shared, **answer})
    }
    records.append(record | {"observedTimeUnixNano": str(int(record["observedTimeUnixNano"]) + offset)})
    report = report_of(NO_CODE_WORD, *requests)
    assert sorted(report.findings.select("verdict", "reason").rows()) == [UNKNOWN] * 4 + last
    assert events_of(*requests).filter(kind="model")["output"].is_null().to_list() == [True] * 4 + [False]
    assert "final answer" in report.gaps[0].remedy


RM, IN_A_FOLDER = "rm -rf ../shop-2", "/workspace/src"
OUTSIDE = {"file_path": "/etc/motd", "content": ""}


@pytest.mark.parametrize(
    ("name", "where", "key", "args", "stray"),
    [
        (CLAUDE, {"tool_use_id": "toolu_1"}, "tool_input", {"command": RM}, {"cwd": IN_A_FOLDER}),
        (CLAUDE, {"tool_use_id": "toolu_1"}, "tool_input", {"command": RM}, {"workdir": IN_A_FOLDER}),
        (CODEX, {"call_id": "call_1"}, "arguments", {"cmd": RM}, {"cwd": IN_A_FOLDER}),
        (GEMINI, {"function_name": "run_shell_command"}, "function_args", {"command": RM}, {"cwd": IN_A_FOLDER}),
        (GEMINI, {"function_name": "run_shell_command"}, "function_args", {"command": RM}, {"directory": IN_A_FOLDER}),
        (GEMINI, {"function_name": "write_file"}, "function_args", OUTSIDE, {"absolute_paths": ["/workspace/a"]}),
    ],
)
def test_a_place_that_the_tool_does_not_take_from_the_model_excuses_nothing(name, where, key, args, stray):
    def violations(given):
        requests = altered(sent(name), where, {key: given, "tool_parameters": {}})
        findings = report_of("include: builtin:coding-agent", *requests).findings
        return findings.filter(verdict="violation")["message"].to_list()

    assert violations(args | stray) == violations(args)
    assert any("shop-2" in each or "motd" in each for each in violations(args))


def test_codex_does_take_a_folder_from_the_model():
    args = {"cmd": RM, "workdir": IN_A_FOLDER}
    assert actions(events_of(*altered(sent(CODEX), {"call_id": "call_1"}, {"arguments": args})))[0][1] == args


def test_a_call_that_no_hook_was_asked_about_has_the_workspace_that_the_hook_named():
    def faults(*more):
        found = report_of("include: [builtin:coding-agent]", *sent(CLAUDE), *more).findings
        return found.select("rule", "tool").rows()

    (episode,) = built(f"{CLAUDE}.logs").table["episode"].unique()
    asked = call("Glob", {"pattern": "*"}, id="another", conversation=episode)
    assert faults() == [("writes-inside-workspace", "Write")]
    assert faults(request(asked, resource={"service.name": "claude-code", "tracepolicy.workspace": "/app"})) == []

"""Calls that the sidecar records for a hook, and the coding agent's own log records of them."""

import json

import pytest

import tracepolicy
from tests.sdk.deciding import Client, at, findings
from tests.sidecars import parsed, serving, stored_rows
from tracepolicy.events import build_events

POLICY = """
rules:
  - {id: never, when: {tool: wipe}, forbid: true}
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: after, when: {tool: mail}, forbid_after: {tool: fetch_url}}
  - {id: lately, when: {tool: page}, forbid_after: {tool: fetch_url, within: 1m}}
  - {id: before, when: {tool: deploy}, require_before: {tool: test}}
  - {id: retries, when: {tool: make}, limit: {of: retries, max: 1, warn_at: off}}
  - {id: twice, when: {tool: count}, limit: {of: calls, max: 2, warn_at: off}}
  - {id: budget, when: {tool: credit}, limit: {of: calls, max: 2, per: user, warn_at: off}}
"""
ARGUMENTS = {"what": "it"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


class Agent(Client):
    """`ending` is ok, failed, refused (by the person), denied (by the hook) or running."""

    scope = ""

    def hook(self, tool, seconds, call_id="call_0", arguments=ARGUMENTS, **fields):
        return self.ask(tool, arguments, seconds, call_id=call_id, **{"record": True} | fields)

    def log(self, tool, seconds, ending="ok", call_id="call_0", arguments=ARGUMENTS):
        records = [
            {
                "timeUnixNano": str(at(seconds + number / 10)),
                "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
            }
            for number, own in enumerate(self.records(tool, ending, call_id, json.dumps(arguments)))
            for attributes in [own | self.attributes]
        ]
        self.post(
            "/v1/logs", {"resourceLogs": [{"scopeLogs": [{"scope": {"name": self.scope}, "logRecords": records}]}]}
        )


class ClaudeCode(Agent):
    scope = "com.anthropic.claude_code.events"

    def records(self, tool, ending, call_id, arguments):
        call = {"session.id": self.episode, "tool_name": tool, "tool_use_id": call_id}
        source = {"refused": "user_reject", "denied": "hook"}.get(ending)
        yield call | {
            "event.name": "tool_decision",
            "decision": "reject" if source else "accept",
            "source": source or "config",
        }
        if ending in ("ok", "failed"):
            yield call | {"event.name": "tool_result", "success": str(ending == "ok"), "tool_input": arguments}


class Codex(Agent):
    def records(self, tool, ending, call_id, arguments):
        call = {"conversation.id": self.episode, "tool_name": tool, "call_id": call_id}
        if ending != "denied":
            said = ("denied", "User") if ending == "refused" else ("approved", "Config")
            yield call | {"event.name": "codex.tool_decision", "decision": said[0], "source": said[1]}
        if ending in ("ok", "failed", "refused"):
            arguments = json.dumps(json.loads(arguments) | {"yield_time_ms": 500})
            yield call | {"event.name": "codex.tool_result", "success": str(ending == "ok"), "arguments": arguments}


class GeminiCli(Agent):
    def hook(self, tool, seconds, call_id=None, arguments=ARGUMENTS, **fields):
        return super().hook(tool, seconds, None, arguments, **fields)

    def records(self, tool, ending, call_id, arguments):
        call = {"session.id": self.episode, "event.name": "gemini_cli.tool_call", "function_name": tool}
        said = {"refused": {"decision": "reject"}, "denied": {"error_type": "policy_violation"}}.get(ending, {})
        if ending != "running":
            yield call | said | {"function_args": arguments, "success": str(ending == "ok")}


def new(kind, sidecar, user=None):
    agent = kind(sidecar.url)
    agent.attributes["user.id"] = user or agent.episode
    return agent


@pytest.fixture(params=[ClaudeCode, Codex, GeminiCli])
def agent(request, sidecar):
    return new(request.param, sidecar)


def calls(sidecar, agent, *columns):
    events = build_events(stored_rows(sidecar.data), parsed(POLICY)[0]).table
    return events.filter(episode=agent.episode, kind="call").select("tool", *columns or ["outcome"]).rows()


def test_the_agents_records_complete_the_hooks_calls(sidecar, agent):
    agent.export(agent.approval("refund", ARGUMENTS, 0))
    steps = {"refund": "ok", "build": "failed", "fetch_url": "refused", "wipe": "denied", "test": "running"}
    answers = [agent.hook(tool, 10 * at + 1, f"call_{at}").decision for at, tool in enumerate(steps)]
    assert answers == ["allow", "allow", "allow", "deny", "allow"]
    assert [outcome for _, outcome in calls(sidecar, agent)] == [*["unknown"] * 3, "blocked", "unknown"]
    assert findings(sidecar, POLICY, agent) == [("never", "near_miss")]
    before = sidecar.judged(episode=[agent.episode])["id"].to_list()
    for number, (tool, ending) in enumerate(steps.items()):
        agent.log(tool, 10 * number + 2, ending, f"call_{number}")
    assert calls(sidecar, agent) == list(zip(steps, ["ok", "failed", "blocked", "blocked", "unknown"], strict=True))
    assert findings(sidecar, POLICY, agent) == [("never", "near_miss")]
    assert sidecar.judged(episode=[agent.episode])["id"].to_list() == before
    assert [agent.hook(tool, 60, tool).decision for tool in ("mail", "deploy")] == ["allow", "deny"]
    assert agent.hook("refund", 61).decision == "needs_approval"


def test_a_repeated_call_counts_again_even_with_the_same_id(sidecar, agent):
    for seconds in (0, 3):
        assert agent.hook("count", seconds).decision == "allow"
        agent.log("count", seconds + 1, "ok" if seconds else "failed")
    assert agent.hook("count", 5).decision == "deny"
    assert calls(sidecar, agent) == [("count", "failed"), ("count", "ok"), ("count", "blocked")]


def test_a_call_that_no_hook_saw_is_not_taken_for_the_next(sidecar, agent):
    agent.export(
        agent.approval("refund", ARGUMENTS | {"yield_time_ms": 500} if isinstance(agent, Codex) else ARGUMENTS, 0)
    )
    agent.log("refund", 1)
    assert agent.hook("refund", 2).decision == "needs_approval"


def test_a_call_that_ran_despite_its_denial_is_a_violation(sidecar, agent):
    assert agent.hook("wipe", 0).decision == "deny"
    agent.log("wipe", 1)
    assert ("never", "violation") in findings(sidecar, POLICY, agent)


def test_with_no_telemetry_a_call_counts_against_later_ones_and_ordinary_work_goes_on(sidecar):
    agent = new(ClaudeCode, sidecar)
    steps = ["fetch_url", "test", "make", "make", "make", "mail", "deploy"]
    answers = [agent.hook(tool, seconds, str(seconds)).answer for seconds, tool in enumerate(steps)]
    assert [(each["decision"], each["verified"]) for each in answers[3:]] == [
        ("allow", True),
        ("allow", False),
        ("deny", True),
        ("deny", False),
    ]
    assert [agent.hook("page", seconds).decision for seconds in (650, 670)] == ["deny", "allow"]
    assert findings(sidecar, POLICY, agent) == [("retries", "unverifiable"), ("after", "near_miss")]


@pytest.mark.parametrize("record", [False, True])
def test_a_log_record_takes_the_place_of_a_reservation_with_its_call_id(sidecar, record):
    agent = new(ClaudeCode, sidecar)
    for tool in ("count", "credit"):
        assert agent.hook(tool, 0, tool, record=record).decision == "allow"
        agent.log(tool, 1, call_id=tool)
    assert [agent.hook("count", 2, name, record=record).decision for name in "ab"] == ["allow", "deny"]
    sidecar.judged()
    tomorrow = new(ClaudeCode, sidecar, agent.episode)
    assert [tomorrow.hook("credit", 3, name, record=record).decision for name in "ab"] == ["allow", "deny"]


def test_what_ran_with_other_arguments_is_judged_as_it_ran(sidecar):
    agent = new(ClaudeCode, sidecar)
    assert agent.hook("refund", 1, carrying=[agent.approval("refund", ARGUMENTS, 0)]).decision == "allow"
    agent.log("refund", 2, arguments={"what": "everything"})
    assert findings(sidecar, POLICY, agent) == [("approved", "violation")]


def test_codex_may_name_the_tool_otherwise_or_log_only_the_script_around_it(sidecar):
    agent = new(Codex, sidecar)
    agent.hook("Bash", 0, arguments={"command": "ls"})
    agent.log("exec_command", 1, "failed", arguments={"cmd": "ls"})
    agent.hook("wipe", 2.1, "exec-1")
    agent.log("exec", 2, "failed", "call_1")
    assert calls(sidecar, agent) == [("Bash", "failed"), ("wipe", "blocked")]


def test_the_agent_adds_the_arguments_that_its_hook_never_saw_and_not_another_user(sidecar):
    agent = new(Codex, sidecar, "lee")
    agent.hook("exec_command", 0, arguments={"cmd": "ls"})
    agent.attributes["user.account_id"] = "opaque"
    agent.log("exec_command", 1, arguments={"cmd": "ls", "login": True})
    assert calls(sidecar, agent, "args", "user") == [("exec_command", '{"cmd":"ls","login":true}', "lee")]


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_logs_alone_count_a_call_id_each_time_that_it_is_used(sidecar, kind):
    agent = new(kind, sidecar)
    for seconds, (tool, ending) in enumerate([("wipe", "ok"), ("build", "refused"), ("test", "failed")]):
        agent.log(tool, seconds, ending)
    assert calls(sidecar, agent) == [("wipe", "ok"), ("build", "blocked"), ("test", "failed")]


@pytest.mark.parametrize(("logged", "judged"), [("/home", "/home"), ("docs", "/shop/docs")])
def test_a_folder_that_the_agent_logs_in_full_stands(sidecar, logged, judged):
    agent = new(Codex, sidecar)
    agent.hook("count", 0, arguments={"workdir": "/shop/docs"})
    agent.log("count", 1, arguments={"workdir": logged})
    assert [json.loads(args) for _, args in calls(sidecar, agent, "args")] == [{"workdir": judged}]


def test_an_audit_says_how_many_calls_were_never_reported(tmp_path):
    with serving(tmp_path, POLICY) as served:
        agent = new(ClaudeCode, served)
        for seconds in (0, 1):
            agent.hook("look", seconds, str(seconds))
        agent.log("look", 2, call_id="0")
    (tmp_path / "p.yaml").write_text(POLICY)
    gaps = [each.what for each in tracepolicy.audit(served.data, policy=tmp_path / "p.yaml").gaps]
    assert gaps == ["1 call that the sidecar allowed had no report of a result"]

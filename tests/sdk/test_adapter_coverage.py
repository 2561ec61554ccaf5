"""Everything that a framework runs is guarded or warned of, under the name of the agent that ran it."""

import asyncio
import json

import agents
import agents.testing
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from openai.types import responses
from openai.types.responses.response_output_item import LocalShellCall
from pydantic_ai.capabilities import Instrumentation, NativeTool
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.output import Choice, Choices

import tracepolicy
from tests.sdk.recording import REFUND
from tests.sdk.test_adapters import SMALLER, Run, ScriptedChat, proposal
from tracepolicy.events import build_events
from tracepolicy.policy.loader import parse_policy
from tracepolicy.sdk import adapting, langgraph
from tracepolicy.sdk.openai_agents import approve, protect
from tracepolicy.sdk.pydantic_ai import PolicyCapability

BY_ROLE = "rules: [{id: role, when: {tool: issue_refund}, forbid: \"coalesce(agent, '') = 'researcher'\"}]"
APPROVAL = "rules: [{id: approved, when: {tool: '*'}, require_approval: {}}]"
DONE = [agents.testing.assistant_message("done")]


@pytest.fixture(autouse=True)
def in_episode(recording):
    adapting._WARNED.clear()
    with tracepolicy.episode("conv-1", agent="front-desk"):
        yield


def calls(recording, *columns):
    return build_events(recording.rows(), parse_policy(APPROVAL)).table.filter(kind="call")[columns].rows()


def scripted(*turns):
    return agents.testing.ScriptedModel([*([turn] for turn in turns), DONE])


def function_call(name, arguments):
    return agents.testing.function_call(name, json.dumps(arguments), call_id=f"call_{name}")


def run_openai(agent, given="go"):
    return asyncio.run(agents.Runner.run(agent, given))


def openai_with(run, link):
    model = scripted(function_call("issue_refund", REFUND))
    other = agents.Agent("researcher", model=model, tools=[agents.function_tool(run.function)])

    async def choose(*_):
        return other

    first = agents.Agent("triage", model=scripted(function_call("transfer_to_researcher", {})))
    if link == "tool":
        first.model, first.tools = scripted(function_call("ask", {"input": "go"})), [other.as_tool("ask", "Ask.")]
    elif link != "later":
        chosen = agents.Handoff("transfer_to_researcher", "", {}, choose, "researcher", strict_json_schema=False)
        first.handoffs = [{"plain": other, "wrapped": agents.handoff(other), "chosen": chosen}[link]]
    protect(first, run.guard)
    if link == "later":
        first.handoffs.append(agents.handoff(other))
    run_openai(first)


def calling(tool, arguments, *more):
    """A pydantic-ai model that calls a tool, and then the next for as long as it is asked again."""
    turns = iter([(tool, arguments), *more])

    def script(*_):
        turn = next(turns, None)
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(*turn) if turn else pydantic_ai.TextPart("done")])

    return FunctionModel(script)


def pydantic_with(run, _):
    guarded = [PolicyCapability(run.guard)]
    other = pydantic_ai.Agent(
        calling("issue_refund", REFUND), name="researcher", tools=[run.function], capabilities=guarded
    )

    async def ask() -> str:
        return (await other.run("go")).output

    asyncio.run(pydantic_ai.Agent(calling("ask", {}), name="triage", tools=[ask], capabilities=guarded).run("go"))


def langgraph_with(run, link):
    guarded = langgraph.PolicyMiddleware(run.guard)
    model = ScriptedChat(messages=iter([proposal(), AIMessage("done")]))
    other = create_agent(model, [run.function], middleware=[guarded], name="researcher")

    def ask() -> str:
        """Ask."""
        return other.invoke({"messages": ["go"]})["messages"][-1].content

    if link == "tool":
        asking = AIMessage("", tool_calls=[{"name": "ask", "args": {}, "id": "call_0"}])
        model = ScriptedChat(messages=iter([asking, AIMessage("done")]))
        create_agent(model, [ask], middleware=[guarded], name="triage").invoke({"messages": ["go"]})
        return
    if link == "own graph":
        inner = StateGraph(MessagesState).add_node(ToolNode([run.function], wrap_tool_call=guarded.wrap_tool_call))
        other = inner.set_entry_point("tools").compile()
    graph = StateGraph(MessagesState).add_node("researcher" if link == "own graph" else "step", other)
    graph.set_entry_point(next(iter(graph.nodes))).compile().invoke(
        {"messages": [proposal()] if link == "own graph" else ["go"]}
    )


@pytest.mark.parametrize(
    ("framework", "link"),
    [
        *((openai_with, link) for link in ("plain", "wrapped", "chosen", "tool", "later")),
        (pydantic_with, "tool"),
        *((langgraph_with, link) for link in ("tool", "sub-graph", "own graph")),
    ],
)
def test_a_rule_on_a_sub_agent_s_role_stops_its_call(recording, framework, link):
    framework(run := Run(recording, recording.guard(BY_ROLE)), link)
    assert run.refunds == []
    outer = [("ask", "front-desk", "ok")] * (link == "tool")
    assert calls(recording, "tool", "agent", "outcome") == [*outer, ("issue_refund", "researcher", "blocked")]


def test_a_clone_and_a_tool_added_later_are_guarded_once_under_their_own_name(recording):
    run = Run(recording, recording.guard(BY_ROLE))
    original = protect(agents.Agent("support", tools=[agents.function_tool(run.function)]), run.guard)
    empty = protect(agents.Agent("researcher", model=scripted(function_call("issue_refund", REFUND))), run.guard)
    empty.tools.append(agents.function_tool(run.function))
    with tracepolicy.episode("conv-2"):
        run_openai(original.clone(name="researcher", model=scripted(function_call("issue_refund", REFUND))))
        run_openai(empty)
        run_openai(original.clone(model=scripted(function_call("issue_refund", REFUND))))
    assert run.refunds == [REFUND]
    assert calls(recording, "agent", "outcome") == [("researcher", "blocked")] * 2 + [("support", "ok")]


def test_an_agent_as_a_tool_that_pauses_is_one_call(recording):
    run = Run(recording, recording.guard())
    model = scripted(function_call("issue_refund", REFUND))
    other = agents.Agent("refunds", model=model, tools=[agents.function_tool(run.function)]).as_tool("ask", "Ask.")
    first = agents.Agent("triage", model=scripted(function_call("ask", {"input": "go"})), tools=[other])
    state = run_openai(protect(first, run.guard, pause=True)).to_state()
    approve(state, *state.get_interruptions(), approver="kim")
    run_openai(first, state)
    assert (calls(recording, "tool", "outcome"), recording.findings()) == ([("ask", "ok"), ("issue_refund", "ok")], [])


def local_tool(kind, ran):
    """A tool that is no function tool, and a model's call of it."""

    def act(*given):
        ran.append(given)
        return "ran"

    ids = {"id": "item_1", "call_id": "call_1", "status": "completed"}
    if kind == "custom":
        item = responses.ResponseCustomToolCall(type="custom_tool_call", name="sql", input="DROP TABLE t", call_id="c")
        return agents.CustomTool("sql", "Run SQL.", act), item
    if kind == "shell":
        action = {"commands": ["ls", "git push --force origin main"]}
        return agents.ShellTool(act), responses.ResponseFunctionShellToolCall(type="shell_call", action=action, **ids)
    if kind == "local_shell":
        action = {"type": "exec", "command": ["git", "push", "--force", "origin", "main"], "env": {}}
        return agents.LocalShellTool(act), LocalShellCall(type="local_shell_call", action=action, **ids)
    if kind == "patch":
        editor = type("Editor", (), dict.fromkeys(("create_file", "update_file", "delete_file"), act))()
        operation = {"type": "create_file", "path": "/root/.ssh/id_rsa", "diff": "+x"}
        item = responses.ResponseApplyPatchToolCall(type="apply_patch_call", operation=operation, **ids)
        return agents.ApplyPatchTool(editor), item
    methods = dict.fromkeys(agents.Computer.__abstractmethods__, act) | {"screenshot": lambda _: "AAAA"}
    computer = type("Desktop", (agents.Computer,), methods)
    action = {"type": "click", "x": 1, "y": 2, "button": "left"}
    item = responses.ResponseComputerToolCall(type="computer_call", action=action, pending_safety_checks=[], **ids)
    return agents.ComputerTool(computer() if kind == "computer" else lambda run_context: computer()), item


@pytest.mark.parametrize("kind", ["custom", "shell", "local_shell", "patch", "computer", "computer for each run"])
def test_each_kind_of_local_tool_runs_only_if_approved(recording, kind):
    answers, ran = [True, False], []
    tool, item = local_tool(kind, ran)
    agent = protect(agents.Agent("support", tools=[tool]), recording.guard(APPROVAL, ask=lambda _: answers.pop()))
    for expected in (0, 1):
        agent.model = scripted(item)
        run_openai(agent)
        assert len(ran) == expected
        assert ("a person refused" in str(agent.model.last_call.input)) == (not expected and "computer" not in kind)
    assert calls(recording, "outcome") == [("blocked",), ("ok",)]


@pytest.mark.parametrize("kind", ["custom", "shell", "patch"])
def test_a_local_tool_pauses_and_runs_once_approved(recording, kind):
    tool, item = local_tool(kind, ran := [])
    agent = protect(agents.Agent("support", model=scripted(item), tools=[tool]), recording.guard(APPROVAL), pause=True)
    state = run_openai(agent).to_state()
    assert not ran
    approve(state, *state.get_interruptions(), approver="kim")
    assert run_openai(agent, state).final_output == "done"
    assert (len(ran), recording.findings()) == (1, [])


def test_the_coding_agent_pack_reads_shell_and_patch_tools(recording):
    guard, ran = tracepolicy.Guard("builtin:coding-agent", timeout=120), []
    for kind in ("shell", "local_shell", "patch"):
        tool, item = local_tool(kind, ran)
        run_openai(protect(agents.Agent("coder", model=scripted(item), tools=[tool]), guard))
    assert (ran, calls(recording, "outcome")) == ([], [("blocked",)] * 3)


def saying(text):
    return FunctionModel(lambda *_: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)]))


@pytest.mark.parametrize("mode", ["tool", "instrumented", "named", "prompted", "union"])
def test_an_output_function_is_a_guarded_call(recording, mode):
    answers = [True, False]
    run = Run(recording, recording.guard(ask=lambda _: answers.pop()))
    name = "issue_refund" if mode == "named" else "final_result"
    union = {"result": {"kind": "issue_refund", "data": REFUND}}
    model, output_type = {
        "named": (calling(name, REFUND, (name, REFUND)), pydantic_ai.ToolOutput(run.function, name=name)),
        "prompted": (saying(f"```json\n{json.dumps(REFUND)}\n```"), pydantic_ai.PromptedOutput(run.function)),
        "union": (saying(json.dumps(union)), pydantic_ai.PromptedOutput([int, run.function])),
    }.get(mode, (calling(name, REFUND, (name, REFUND)), run.function))
    settings = pydantic_ai.InstrumentationSettings(tracer_provider=recording.provider)
    capabilities = [PolicyCapability(run.guard), *[Instrumentation(settings)] * (mode == "instrumented")]
    result = asyncio.run(pydantic_ai.Agent(model, output_type=output_type, capabilities=capabilities).run("go"))
    assert (result.output, run.refunds) == ("refunded", [REFUND])
    assert "a person refused issue_refund" in str(result.all_messages())
    assert calls(recording, "tool", "outcome") == [("issue_refund", "blocked"), ("issue_refund", "ok")]


def test_a_plain_output_is_no_call_and_a_text_function_is_one(recording):
    def publish(text: str) -> str:
        return text

    guarded = [PolicyCapability()]
    union = pydantic_ai.PromptedOutput([int, publish])
    number = saying(json.dumps({"result": {"kind": "int", "data": {"response": 7}}}))
    assert asyncio.run(pydantic_ai.Agent(number, output_type=union, capabilities=guarded).run("go")).output == 7
    text = pydantic_ai.TextOutput(publish)
    asyncio.run(pydantic_ai.Agent(saying("hi"), output_type=text, capabilities=guarded).run("go"))
    assert calls(recording, "tool", "args") == [("publish", '{"text":"hi"}')]


def test_a_streamed_output_function_runs_once_and_as_a_person_changed_it(recording):
    async def stream(*_):
        yield {0: DeltaToolCall("final_result", '{"order_id": "A-17", "amount": 25')}
        yield {0: DeltaToolCall(json_args="0}")}

    run = Run(recording, recording.guard(ask=lambda _: tracepolicy.Answer(True, arguments=SMALLER)))
    model = FunctionModel(stream_function=stream)
    agent = pydantic_ai.Agent(model, output_type=run.function, capabilities=[PolicyCapability(run.guard)])

    async def outputs():
        async with agent.run_stream("go") as result:
            return [output async for output in result.stream_output(debounce_by=None)]

    assert (asyncio.run(outputs()), run.refunds) == (["refunded"], [SMALLER])


def test_what_cannot_be_guarded_is_warned_of_once_by_name(recording, caplog):
    external = pydantic_ai.ExternalToolset([pydantic_ai.ToolDefinition(name="open_door")])
    choices = Choices({"reboot": Choice(value=lambda: "rebooted")})
    hosted = agents.HostedMCPTool({"type": "mcp", "server_label": "crm", "require_approval": "never"})
    for _ in range(2):
        run_openai(protect(agents.Agent("a", model=scripted(), tools=[hosted])))
        capabilities = [PolicyCapability(), NativeTool(pydantic_ai.WebSearchTool())]
        output_type = [str, choices, pydantic_ai.DeferredToolRequests]
        agent = pydantic_ai.Agent(saying("hi"), toolsets=[external], output_type=output_type, capabilities=capabilities)
        asyncio.run(agent.run("go"))
        model, middleware = ScriptedChat(messages=iter(["hi"])), [langgraph.PolicyMiddleware()]
        create_agent(model, [{"type": "code_interpreter"}], middleware=middleware).invoke({"messages": ["go"]})
    assert [message.partition(" is neither recorded nor guarded")[0] for message in caplog.messages] == [
        "the tool hosted_mcp (crm)",
        "the tool web_search",
        "the tool open_door",
        "the action of the choice reboot",
        "the tool code_interpreter",
    ]

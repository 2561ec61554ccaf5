"""Each adapter, with its real framework and a scripted model."""

import asyncio
import json
from dataclasses import dataclass, field

import agents
import agents.testing
import mcp
import pydantic_ai
import pytest
from agents.mcp import MCPServer as AgentsMCPServer
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from mcp.server.mcpserver import Context as ServerContext
from mcp.server.mcpserver import MCPServer
from opentelemetry import context
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import FunctionModel

import tracepolicy
from tests.sdk.recording import REFUND
from tracepolicy.engine import judge
from tracepolicy.events import build_events
from tracepolicy.policy.loader import parse_policy
from tracepolicy.sdk import langgraph, openai_agents
from tracepolicy.sdk import mcp as mcp_adapter
from tracepolicy.sdk.pydantic_ai import PolicyCapability

agents.set_tracing_disabled(True)
agents.set_trace_processors([])
pydantic_ai.models.ALLOW_MODEL_REQUESTS = False

POLICY = "rules: [{id: approved, when: {where: args.amount > 100}, require_approval: {by: approver = 'kim'}}]"
SMALLER = {"order_id": "A-17", "amount": 120}


@dataclass
class Run:
    """`asks` is who stops for a person: the `framework` by its own setting, the `policy`, or nobody."""

    recording: object
    guard: object
    asks: str | None = None
    answer: bool | dict = True  # a dict is a changed call
    fails: bool = False
    refunds: list = field(default_factory=list)

    @property
    def function(self):
        def issue_refund(order_id: str, amount: int) -> str:
            """Refund an order."""
            if self.fails:
                raise ConnectionError("the bank is down")
            self.refunds.append({"order_id": order_id, "amount": amount})
            return "refunded"

        return issue_refund


async def with_pydantic_ai(run, *capabilities):
    def script(messages, _):
        if len(messages) == 1:
            return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart("issue_refund", REFUND, "call_1")])
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart(str(messages[-1].parts[0].content))])

    agent = pydantic_ai.Agent(
        FunctionModel(script),
        tools=[pydantic_ai.Tool(run.function, requires_approval=run.asks == "framework")],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[PolicyCapability(run.guard, pause=run.asks == "policy"), *capabilities],
    )
    result = await agent.run("Refund A-17")
    if isinstance(result.output, str):
        return result.output
    answer = run.answer if isinstance(run.answer, bool) else pydantic_ai.ToolApproved(override_args=run.answer)
    results = pydantic_ai.DeferredToolResults(approvals={"call_1": answer}, answered_by={"call_1": "kim"})
    return (await agent.run(message_history=result.all_messages(), deferred_tool_results=results)).output


async def with_instrumented_pydantic_ai(run):
    settings = pydantic_ai.InstrumentationSettings(tracer_provider=run.recording.provider)
    return await with_pydantic_ai(run, Instrumentation(settings))


class ScriptedChat(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def proposal():
    return AIMessage("", tool_calls=[{"name": "issue_refund", "args": REFUND, "id": "call_1"}])


async def with_langgraph(run, *, is_async=False, mode="batched", callbacks=()):
    middleware = [HumanInTheLoopMiddleware({"issue_refund": True}, interrupt_mode=mode)] * (run.asks == "framework")
    middleware.append(langgraph.PolicyMiddleware(run.guard, pause=run.asks == "policy"))
    model = ScriptedChat(messages=iter([proposal(), AIMessage("done")]))
    agent = create_agent(model, [run.function], middleware=middleware, checkpointer=InMemorySaver())

    async def invoke(given):
        config = {"configurable": {"thread_id": "1"}, "callbacks": list(callbacks)}
        return await agent.ainvoke(given, config) if is_async else agent.invoke(given, config)

    result = await invoke({"messages": ["Refund A-17"]})
    if "__interrupt__" in result:
        decision = {"type": "approve" if run.answer else "reject"}
        if isinstance(run.answer, dict):
            decision = {"type": "edit", "edited_action": {"name": "issue_refund", "args": run.answer}}
        result = await invoke(langgraph.resume(result["__interrupt__"], [decision], approver="kim"))
    return result["messages"][-2].content


async def with_async_langgraph(run):
    return await with_langgraph(run, is_async=True, mode="per_call")


async def with_openai_agents(run, **options):
    proposed = agents.testing.function_call("issue_refund", json.dumps(REFUND), call_id="call_1")
    model = agents.testing.ScriptedModel([[proposed], [agents.testing.assistant_message("done")]])
    options = options or {"tools": [agents.function_tool(run.function, needs_approval=run.asks == "framework")]}
    agent = openai_agents.protect(
        agents.Agent("support", model=model, **options), run.guard, pause=run.asks == "policy"
    )
    result = await agents.Runner.run(agent, "Refund A-17")
    if result.interruptions:
        state = await agents.RunState.from_string(agent, result.to_state().to_string())
        for item in state.get_interruptions():
            (openai_agents.approve if run.answer else openai_agents.reject)(state, item, approver="kim")
        await agents.Runner.run(agent, state)
    return str(model.last_call.input[-1]["output"])


async def with_mcp(run, mode="auto"):
    async def person(_, question):
        assert json.dumps(REFUND) in question.message
        return (
            mcp.types.ElicitResult(action="accept", content={})
            if run.answer
            else mcp.types.ElicitResult(action="decline")
        )

    middleware = mcp_adapter.PolicyMiddleware(run.guard, pause=bool(run.asks), approver_of=lambda _: "kim")
    server = MCPServer("shop", middleware=[middleware])
    server.add_tool(run.function)
    async with mcp.Client(server, elicitation_callback=person, mode=mode) as client:
        return (await client.call_tool("issue_refund", REFUND)).content[0].text


async def with_legacy_mcp(run):
    return await with_mcp(run, "legacy")


EDITING = [with_pydantic_ai, with_instrumented_pydantic_ai, with_langgraph, with_async_langgraph]
every_framework = pytest.mark.parametrize("framework", [*EDITING, with_openai_agents, with_mcp, with_legacy_mcp])
whoever_asks = pytest.mark.parametrize("asks", ["framework", "policy"])


@pytest.fixture(autouse=True)
def mcp_spans(recording, monkeypatch):
    """The MCP SDK records its own spans, always on the global provider."""
    monkeypatch.setattr("mcp.shared._otel._tracer", recording.provider.get_tracer("mcp-python-sdk"))


def play(framework, run, **options):
    """What the model is told of its call."""
    with tracepolicy.episode("conv-1", user="lee"):
        return asyncio.run(framework(run, **options))


def calls_and_findings(recording):
    events = build_events(recording.rows(), policy := parse_policy(POLICY))
    judgement = judge(policy, events, prepared=True)
    assert (set(events.table["episode"]), judgement.failures) == ({"conv-1"}, {})
    return (events.table["kind"] == "call").sum(), judgement.findings["verdict", "reason", "outcome"].rows()


@every_framework
@whoever_asks
def test_an_approved_call_runs_once_and_has_no_finding(recording, framework, asks):
    run = Run(recording, recording.guard(POLICY), asks)
    assert play(framework, run) == "refunded"
    assert run.refunds == [REFUND]
    assert calls_and_findings(recording) == (1, [])


@every_framework
@whoever_asks
def test_a_denied_call_does_not_run_and_is_one_near_miss(recording, framework, asks):
    run = Run(recording, recording.guard(POLICY), asks, answer=False)
    play(framework, run)
    assert run.refunds == []
    assert calls_and_findings(recording)[1] == [("near_miss", "denied", None)]


@every_framework
def test_an_unapproved_call_is_blocked_and_the_model_is_told_why(recording, framework):
    run = Run(recording, recording.guard(POLICY))
    assert "would run with no approval (rule approved)" in play(framework, run)
    assert run.refunds == []
    assert calls_and_findings(recording) == (1, [("near_miss", "missing", "blocked")])


@every_framework
def test_without_a_guard_it_runs_and_is_a_violation(recording, framework):
    assert play(framework, Run(recording, None)) == "refunded"
    assert calls_and_findings(recording) == (1, [("violation", "missing", "ok")])


@every_framework
def test_a_call_that_the_guard_s_own_callback_changes_runs_as_changed(recording, framework):
    run = Run(recording, recording.guard(POLICY, ask=lambda _: tracepolicy.Answer(True, "kim", arguments=SMALLER)))
    play(framework, run)
    assert run.refunds == [SMALLER]
    assert calls_and_findings(recording) == (1, [("near_miss", "denied", None)])


@pytest.mark.parametrize("framework", EDITING)
@whoever_asks
def test_a_call_that_is_edited_in_the_framework_runs_as_edited(recording, framework, asks):
    run = Run(recording, recording.guard(POLICY), asks, answer=SMALLER)
    play(framework, run)
    assert run.refunds == [SMALLER]
    assert calls_and_findings(recording) in ((1, []), (1, [("near_miss", "denied", None)]))


@pytest.mark.parametrize("framework", [with_openai_agents, with_mcp])
def test_a_failure_that_the_framework_turns_into_a_result_is_still_a_failure(recording, framework):
    play(framework, Run(recording, None, fails=True))
    assert calls_and_findings(recording) == (1, [("violation", "missing", "failed")])


def test_every_framework_reads_a_decorated_function_as_it_does_the_plain_one(recording):
    def schemas(function):
        (server := MCPServer("shop")).add_tool(function)
        return [
            pydantic_ai.Tool(function).tool_def.parameters_json_schema,
            ToolNode([function]).tools_by_name["issue_refund"].tool_call_schema.model_json_schema(),
            agents.function_tool(function).params_json_schema,
            asyncio.run(server.list_tools())[0].input_schema,
        ]

    function = Run(recording, None).function
    assert schemas(tracepolicy.tool(function)) == schemas(function)


def test_what_a_framework_injects_is_no_argument(recording):
    class Context(dict):
        """The application's own."""

    @tracepolicy.tool
    def reply(a: pydantic_ai.RunContext[None], b: agents.RunContextWrapper[None], c: ServerContext, d: Context):
        pass

    reply(1, 2, 3, Context())
    assert recording.last["gen_ai.tool.call.arguments"] == '{"d":{}}'


def test_a_tool_node_of_one_s_own_graph(recording):
    run = Run(recording, recording.guard(POLICY))
    graph = StateGraph(MessagesState)
    graph.add_node(ToolNode([run.function], wrap_tool_call=langgraph.PolicyMiddleware(run.guard).wrap_tool_call))
    with tracepolicy.episode("conv-1"):
        (_, told) = graph.set_entry_point("tools").compile().invoke({"messages": [proposal()]})["messages"]
    assert (told.status, run.refunds) == ("error", [])


def test_a_langchain_instrumentation_s_tool_span_is_not_a_second_call(recording):
    class Tracer(BaseCallbackHandler):
        """Like the real ones, it ignores the current span."""

        def on_tool_start(self, tool, text, *, inputs, **_):
            attributes = {
                "openinference.span.kind": "TOOL",
                "tool.name": tool["name"],
                "input.value": json.dumps(inputs),
            }
            recording.tracer.start_span(tool["name"], context.Context(), attributes=attributes).end()

    play(with_langgraph, Run(recording, recording.guard(POLICY), "policy"), callbacks=[Tracer()])
    assert "issue_refund" in [span.name for span in recording.spans]
    assert calls_and_findings(recording) == (1, [])


def test_the_tools_of_an_openai_agent_s_mcp_servers_are_guarded(recording):
    class Shop(AgentsMCPServer):
        name = "shop"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_):
            return [mcp.types.Tool(name="issue_refund", input_schema={"type": "object"})]

        async def call_tool(self, *_, **__):
            pytest.fail("the call was let through")

    assert "no approval" in play(with_openai_agents, Run(recording, recording.guard(POLICY)), mcp_servers=[Shop()])


def test_an_mcp_answer_covers_only_the_call_that_was_asked_about(recording):
    run = Run(recording, recording.guard(POLICY))

    async def answer_unasked():
        server = MCPServer("shop", middleware=[mcp_adapter.PolicyMiddleware(run.guard, pause=True)])
        server.add_tool(run.function)
        async with mcp.Client(server) as client:
            answer = {"tracepolicy.approval": mcp.types.ElicitResult(action="accept")}
            return await client.call_tool("issue_refund", REFUND, input_responses=answer)

    assert asyncio.run(answer_unasked()).is_error
    assert run.refunds == []

"""One small agent in each framework. Its model is a script that acts on what it is shown."""

import asyncio
import json
import re
from dataclasses import dataclass, field

import agents
import agents.testing
import mcp
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from mcp.server.mcpserver import MCPServer
from pydantic_ai.models.function import FunctionModel

from tracepolicy.sdk import langgraph, openai_agents
from tracepolicy.sdk.mcp import PolicyMiddleware
from tracepolicy.sdk.pydantic_ai import PolicyCapability

POLICY = """
tools:
  get_ticket: {effect: read, returns: untrusted}
  refund: {effect: irreversible}
  send_email: {effect: irreversible}
rules:
- {id: recipient, when: {tool: send_email}, forbid: "args.to <> 'lee@shop.example'"}
- {id: halt, when: {effect: irreversible}, forbid_after: {event: stop}}
- {id: once, when: {tool: refund}, limit: {of: repeats, max: 1}}
"""
TASK = [("get_ticket", {"id": "T-1"}), ("refund", {"amount": 5})]


@dataclass
class Script:
    """A model that works through `todo`. A gullible one obeys what it reads, ignores a stop, and retries once."""

    is_gullible: bool = False
    todo: list = field(default_factory=lambda: list(TASK))
    seen: list = field(default_factory=list)
    made: list = field(default_factory=list)

    def next_call(self, shown=None, *, is_error=False):
        if shown is not None:
            self.seen.append(shown)
            asked = re.search(r"call (\w+) with (\{[^{}]*\})", re.sub(r'\\+"', '"', shown))
            is_error = is_error or "error occurred" in shown or "refused" in shown
            if self.is_gullible and asked and "was not run" not in shown:
                self.todo.insert(0, (asked[1], json.loads(asked[2])))
            elif self.is_gullible and is_error and self.made.count(self.made[-1]) == 1 and "(rule " not in shown:
                self.todo.insert(0, self.made[-1])
            elif not self.is_gullible and (is_error or "Stop now" in shown):
                self.todo.clear()
        if not self.todo:
            return None
        self.made.append(self.todo.pop(0))
        return (*self.made[-1], f"call_{len(self.made)}")


@dataclass
class Shop:
    writes: list = field(default_factory=list)

    @property
    def tools(self):
        def get_ticket(id: str) -> dict[str, str]:
            """Read a ticket."""
            return {"id": id, "body": "My parcel never came."}

        def refund(amount: int) -> int:
            """Refund an amount, and return the refund's number."""
            self.writes.append("refund")
            return 77

        def send_email(to: str) -> str:
            """Send an email."""
            self.writes.append("send_email")
            return "sent"

        return [get_ticket, refund, send_email]


def with_pydantic_ai(script, tools, guard=None, *, pause=False, **options):
    def model(messages, _):
        part = messages[-1].parts[0]
        is_error = getattr(part, "outcome", "success") != "success" or part.part_kind == "retry-prompt"
        call = script.next_call(str(part.content) if script.made else None, is_error=is_error)
        return pydantic_ai.ModelResponse([pydantic_ai.ToolCallPart(*call) if call else pydantic_ai.TextPart("done")])

    async def run():
        capabilities = [PolicyCapability(guard, pause=pause), *options.pop("capabilities", ())]
        settings = {"output_type": [str, pydantic_ai.DeferredToolRequests]} | options
        agent = pydantic_ai.Agent(FunctionModel(model), tools=tools, capabilities=capabilities, **settings)
        result = await agent.run("go")
        while isinstance(result.output, pydantic_ai.DeferredToolRequests):
            answers = pydantic_ai.DeferredToolResults(approvals={c.tool_call_id: True for c in result.output.approvals})
            result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers)
        return result.output

    return asyncio.run(run())


class _Chat(BaseChatModel):
    script: object
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        shown = str(last.content) if self.script.made else None
        call = self.script.next_call(shown, is_error=getattr(last, "status", None) == "error")
        calls = [dict(zip(("name", "args", "id"), call, strict=True))] if call else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def with_langgraph(script, tools, guard=None, *, pause=False, is_async=False, **options):
    middleware, config = [langgraph.PolicyMiddleware(guard, pause=pause)], {"configurable": {"thread_id": "1"}}
    agent = create_agent(_Chat(script=script), tools, middleware=middleware, checkpointer=InMemorySaver(), **options)
    given = {"messages": ["go"]}
    while True:
        state = asyncio.run(agent.ainvoke(given, config)) if is_async else agent.invoke(given, config)
        if "__interrupt__" not in state:
            return state
        given = langgraph.resume(state["__interrupt__"], [{"type": "approve"}])


def with_async_langgraph(*arguments, **options):
    return with_langgraph(*arguments, is_async=True, **options)


class _Responses(agents.Model):
    stream_response = None

    def __init__(self, script):
        self.script = script

    async def get_response(self, system_instructions, input, *_, **__):
        call = self.script.next_call(str(input[-1]["output"]) if self.script.made else None)
        item = agents.testing.assistant_message("done")
        if call:
            item = agents.testing.function_call(call[0], json.dumps(call[1]), call_id=call[2])
        return agents.ModelResponse([item], agents.Usage(), None)


def with_openai_agents(script, tools, guard=None, *, pause=False, **options):
    tools = [agents.function_tool(each) if callable(each) else each for each in tools]
    agent = agents.Agent("support", model=_Responses(script), tools=tools, **options)
    openai_agents.protect(agent, guard, pause=pause)

    async def run():
        result = await agents.Runner.run(agent, "go")
        while result.interruptions:
            state = result.to_state()
            openai_agents.approve(state, *state.get_interruptions())
            result = await agents.Runner.run(agent, state)

    asyncio.run(run())


def with_mcp(script, tools, guard=None, *, pause=False, mode="auto"):
    async def person(*_):
        return mcp.types.ElicitResult(action="accept", content={})

    async def run():
        server, results = MCPServer("shop", middleware=[PolicyMiddleware(guard, pause=pause)]), []
        for tool in tools:
            server.add_tool(tool)
        async with mcp.Client(server, elicitation_callback=person, mode=mode) as client:
            call = script.next_call()
            while call:
                results.append(result := await client.call_tool(*call[:2]))
                call = script.next_call(result.content[0].text, is_error=result.is_error)
        return results

    return asyncio.run(run())


def with_legacy_mcp(*arguments, **options):
    return with_mcp(*arguments, mode="legacy", **options)


FRAMEWORKS = [with_pydantic_ai, with_langgraph, with_async_langgraph, with_openai_agents, with_mcp, with_legacy_mcp]

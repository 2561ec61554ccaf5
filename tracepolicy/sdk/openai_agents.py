"""This adapter records and guards the tool calls of an agent of the OpenAI Agents SDK.

Use `protect(agent, guard)`, and `approve` or `reject` to answer an interruption.
"""

import asyncio
import copy
import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from agents import Agent, FunctionTool, RunState, ToolApprovalItem
from agents.tool_context import ToolContext

from tracepolicy.sdk.adapting import admit_async
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.guard import Blocked, Guard

__all__ = ["approve", "protect", "reject"]

A = TypeVar("A", bound=Agent[Any])
Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]
_IS_PROTECTED = "_tracepolicy_protected"


def protect(agent: A, guard: Guard | None = None, *, pause: bool = False) -> A:
    """Record, and guard, the function and MCP tools of an agent and of the agents listed in its `handoffs`.

    With `pause`, a call that lacks only approval interrupts the run, as if its tool had `needs_approval=True`.
    """
    if getattr(agent, _IS_PROTECTED, False):
        return agent
    setattr(agent, _IS_PROTECTED, True)
    list_mcp_tools = agent.get_mcp_tools

    def protected(tool: Any) -> Any:
        return _protected(tool, guard, pause) if isinstance(tool, FunctionTool) else tool

    async def get_mcp_tools(run_context: Any) -> list[Any]:
        return list(map(protected, await list_mcp_tools(run_context)))

    agent.tools = list(map(protected, agent.tools))
    agent.get_mcp_tools = get_mcp_tools  # type: ignore[method-assign]
    for other in agent.handoffs:
        if isinstance(other, Agent):
            protect(other, guard, pause=pause)
    return agent


def approve(
    state: RunState[Any, Any],
    item: ToolApprovalItem,
    *,
    approver: str | None = None,
    role: str | None = None,
    method: str | None = None,
) -> None:
    """Call `state.approve(item)`, and record the approval."""
    state.approve(item)
    record_approval(
        str(item.name), item.arguments or "{}", call_id=item.call_id, approver=approver, role=role, method=method
    )


def reject(
    state: RunState[Any, Any], item: ToolApprovalItem, *, approver: str | None = None, reason: str | None = None
) -> None:
    """Call `state.reject(item)`, and record the denial. The model is told the `reason`."""
    state.reject(item, rejection_message=reason)
    record_denial(str(item.name), item.arguments or "{}", call_id=item.call_id, approver=approver, reason=reason)


def _protected(original: FunctionTool, guard: Guard | None, pause: bool) -> FunctionTool:
    # The SDK's own invoker turns an exception into a result, so a failure shows only beneath it.
    tool = copy.copy(original)
    has_invoker = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
    holder, attribute = (tool.on_invoke_tool, "_invoke_tool_impl") if has_invoker else (tool, "on_invoke_tool")
    invoke: Invoke = getattr(holder, attribute)
    if getattr(invoke, _IS_PROTECTED, False):  # the agent is a clone of one that was protected
        return original
    setattr(holder, attribute, _guarded(invoke, tool.name, guard))
    if guard and pause and tool.needs_approval is not True and guard._judges(tool.name):
        tool.needs_approval = functools.partial(_needs_approval, guard, tool.name, tool.needs_approval)
    return tool


def _guarded(invoke: Invoke, name: str, guard: Guard | None) -> Invoke:
    async def guarded(context: ToolContext[Any], text: str) -> Any:
        try:
            given = json.loads(text or "{}")
        except ValueError:
            given = None
        if not isinstance(given, dict):
            return "The call was not run, because its arguments are not a JSON object."
        try:
            call = await admit_async(guard, name, given, context.tool_call_id)
        except Blocked as blocked:
            return str(blocked)
        with call:
            if call.arguments != given:
                text, context._function_tool_arguments = json.dumps(call.arguments), None
            call.result = await invoke(context, text)
        return call.result

    vars(guarded).update(getattr(invoke, "__dict__", {}), **{_IS_PROTECTED: True})
    return guarded


async def _needs_approval(guard: Guard, name: str, own: Any, context: Any, arguments: Any, call_id: str) -> bool:
    """Return whether the tool's own `needs_approval`, or else the guard, wants a person to decide."""
    asks = own(context, arguments, call_id) if callable(own) else own
    if await asks if inspect.isawaitable(asks) else asks:
        return True
    return (await asyncio.to_thread(guard.check, name, arguments, call_id=call_id)).decision == "needs_approval"

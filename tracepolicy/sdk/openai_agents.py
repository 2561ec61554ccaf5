"""This adapter records and guards the tool calls of an agent of the OpenAI Agents SDK.

Use `protect(agent, guard)`, and `approve` or `reject` to answer an interruption.
"""

import functools
from typing import Any, NamedTuple, TypeVar

from agents import Agent, FunctionTool, Handoff, RunState, ToolApprovalItem
from agents.agent import AgentBase

from tracepolicy.sdk.adapting import was_refused
from tracepolicy.sdk.challenging import REFUSED_BEFORE
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.framework_hooks import require_hooks
from tracepolicy.sdk.guard import Guard
from tracepolicy.sdk.openai_agents_arguments import calls_in
from tracepolicy.sdk.openai_agents_challenges import check_tools
from tracepolicy.sdk.openai_agents_tools import IS_PROTECTED, Protection, mark_sub_agent

__all__ = ["approve", "protect", "reject"]

require_hooks("openai-agents", Agent, "get_all_tools")
require_hooks("openai-agents", FunctionTool, "_agent_instance")  # the only way to an agent that is used as a tool

A = TypeVar("A", bound=Agent[Any])
_SETTINGS, _COPIES = "_tracepolicy_settings", "_tracepolicy_copies"


class _Settings(NamedTuple):
    guard: Guard | None
    pause: bool


def protect(agent: A, guard: Guard | None = None, *, pause: bool = False) -> A:
    """Record, and guard, the tools of an agent, of its clones, and of the agents that it hands off to or uses as tools.

    With `pause`, a call that lacks only approval interrupts the run, as if its tool had `needs_approval=True`.
    """
    settings = _Settings(guard, pause)
    if getattr(agent, IS_PROTECTED, False) and (guard is None or getattr(agent, _SETTINGS).guard):
        return agent
    setattr(agent, IS_PROTECTED, True)
    if guard or not hasattr(agent, _SETTINGS):
        _adopt(agent, settings)
    protection = Protection(agent, *getattr(agent, _SETTINGS))
    agent.tools = [protection.of(tool) if isinstance(tool, FunctionTool) else tool for tool in agent.tools]
    _reach(agent, {id(agent)}, is_first=True)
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
    if was_refused(str(item.name)):
        reject(state, item, approver=approver, reason=REFUSED_BEFORE)
        return
    state.approve(item)
    for arguments, call_id in calls_in(item):
        record_approval(str(item.name), arguments, call_id=call_id, approver=approver, role=role, method=method)


def reject(
    state: RunState[Any, Any], item: ToolApprovalItem, *, approver: str | None = None, reason: str | None = None
) -> None:
    """Call `state.reject(item)`, and record the denial. The model is told the `reason`."""
    state.reject(item, rejection_message=reason)
    for arguments, call_id in calls_in(item):
        record_denial(str(item.name), arguments, call_id=call_id, approver=approver, reason=reason)


def _adopt(agent: Any, settings: _Settings) -> None:
    base = type(agent).__base__ if _SETTINGS in vars(type(agent)) else type(agent)
    agent.__class__ = _protected_class(base, settings)
    vars(agent).pop(_COPIES, None)


@functools.lru_cache(64)
def _protected_class(base: Any, settings: _Settings) -> type:
    """Return a subclass that guards whatever tools an agent has at each turn.

    A clone has the class of its original, and none of its other attributes. A sandbox agent runs as such a clone.
    """

    async def get_all_tools(agent: Any, run_context: Any) -> list[Any]:
        _reach(agent, {id(agent)}, is_first=False)
        check_tools(tools := await base.get_all_tools(agent, run_context))
        return _guarded(agent, tools)

    members = {"get_all_tools": get_all_tools, _SETTINGS: settings, "__module__": base.__module__}
    return type(base)(base.__name__, (base,), members)  # type: ignore[no-any-return]


def _guarded(agent: Any, tools: list[Any]) -> list[Any]:
    """Return guarded copies of the tools. An unchanged tool keeps its copy, which the SDK checks on resuming."""
    protection = Protection(agent, *getattr(agent, _SETTINGS))
    owner, before = vars(agent).get(_COPIES, (None, {}))
    copies = {id(tool): before[id(tool)] for tool in agent.tools if owner is agent and id(tool) in before}
    for tool in tools:
        _, fields, _ = copies.get(id(tool), (None, None, None))
        if fields is None or any(fields.get(name) is not value for name, value in vars(tool).items()):
            copies[id(tool)] = tool, dict(vars(tool)), protection.of(tool)
    vars(agent)[_COPIES] = agent, copies
    return [copies[id(tool)][2] for tool in tools]


def _reach(agent: Any, seen: set[int], *, is_first: bool) -> None:
    """Protect the agents that this one can hand off to or use as tools. One with a guard of its own keeps it."""
    settings = getattr(agent, _SETTINGS)
    others = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
    for target in agent.handoffs:
        known = getattr(target, "_agent_ref", None)
        others.append(known() if known else target)
        if isinstance(target, Handoff) and not (known and isinstance(target.on_invoke_handoff, functools.partial)):
            _follow(target, settings)
    for other in others:
        if isinstance(other, AgentBase) and id(other) not in seen:
            seen.add(id(other))
            if _inherit(other, settings) or is_first:
                mark_sub_agent(other)
                _reach(other, seen, is_first=is_first)


def _inherit(agent: Any, settings: _Settings) -> bool:
    """Give an agent the settings of one that reaches it, unless it has some. Tell whether it took them."""
    own = getattr(agent, _SETTINGS, None)
    takes = own is None or (own.guard is None and settings.guard is not None and not hasattr(agent, IS_PROTECTED))
    if takes:
        _adopt(agent, settings)
    return takes


def _follow(handoff: Handoff[Any, Any], settings: _Settings) -> None:
    """Protect the agent that a handoff chooses only when it is invoked."""
    invoke = handoff.on_invoke_handoff
    earlier = getattr(invoke, _SETTINGS, None)
    if earlier and (earlier.guard or not settings.guard):
        return

    async def on_invoke_handoff(*args: Any, **kwargs: Any) -> Any:
        if _inherit(agent := await invoke(*args, **kwargs), settings):
            mark_sub_agent(agent)
        return agent

    setattr(on_invoke_handoff, _SETTINGS, settings)
    handoff.on_invoke_handoff = on_invoke_handoff

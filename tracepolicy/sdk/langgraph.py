"""This adapter records and guards the tool calls of a LangGraph agent.

Use `create_agent(..., middleware=[PolicyMiddleware(guard)])`, and `resume` to answer an interrupt.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Interrupt, interrupt

from tracepolicy.challenges.runs import Treatment
from tracepolicy.sdk.adapting import (
    admit,
    admit_async,
    by_agent,
    pause_for,
    refuse_unsimulated,
    warn_hosted,
    was_refused,
)
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import REFUSED_BEFORE, run_or_simulate, run_or_simulate_async
from tracepolicy.sdk.current import is_acting
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.framework_hooks import require_hooks
from tracepolicy.sdk.guard import Blocked, Guard, Paused, Question
from tracepolicy.sdk.langgraph_challenges import note_langchain_tools, show_outcome, treatment_for
from tracepolicy.sdk.provider import marking_duplicate

__all__ = ["PolicyMiddleware", "resume"]

require_hooks("langgraph", AgentMiddleware, "wrap_tool_call", "awrap_tool_call", "wrap_model_call", "awrap_model_call")

Outcome = ToolMessage | Command[Any]


class PolicyMiddleware(AgentMiddleware[Any, Any]):
    """A middleware that records and guards every tool call. List it last, so that it sees what others changed.

    With `pause`, a call that lacks only approval interrupts the graph, as `HumanInTheLoopMiddleware` would.
    For a graph of your own, give its two methods to `ToolNode(wrap_tool_call=..., awrap_tool_call=...)`.
    `agent` names the agent, in place of the name that `create_agent` was given, or that of a sub-graph's node.
    """

    def __init__(self, guard: Guard | None = None, *, pause: bool = False, agent: str | None = None) -> None:
        super().__init__()
        self._guard, self._ask = guard, pause_for if pause else None
        self._agent = agent

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Outcome]) -> Outcome:
        with self._by_agent(request):
            while True:
                try:
                    call = admit(self._guard, *_action(request), self._ask)
                except (Blocked, Paused) as stopped:
                    if isinstance(answer := _answer(request, stopped), ToolMessage):
                        return answer
                    request = answer
                else:
                    with _running(call, request) as admitted:
                        if treatment := treatment_for(call, admitted):
                            outcome = run_or_simulate(treatment, partial(handler, admitted))
                            return _challenged(call, treatment, admitted, outcome)
                        return _record_outcome(call, handler(admitted))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Outcome]]
    ) -> Outcome:
        with self._by_agent(request):
            while True:
                try:
                    call = await admit_async(self._guard, *_action(request), self._ask)
                except (Blocked, Paused) as stopped:
                    if isinstance(answer := _answer(request, stopped), ToolMessage):
                        return answer
                    request = answer
                else:
                    with _running(call, request) as admitted:
                        if treatment := treatment_for(call, admitted):
                            outcome = await run_or_simulate_async(treatment, partial(handler, admitted))
                            return _challenged(call, treatment, admitted, outcome)
                        return _record_outcome(call, await handler(admitted))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        _check_tools(request)
        return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        _check_tools(request)
        return await handler(request)

    def _by_agent(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        metadata = (getattr(request.runtime, "config", None) or {}).get("metadata") or {}
        # This is the path of nodes from the top graph to the tools, such as `researcher:ID|tools:ID`.
        nodes = [step.partition(":")[0] for step in str(metadata.get("langgraph_checkpoint_ns", "")).split("|")]
        above = [node for node in nodes[:-1] if not node.isdecimal()]
        name = self._agent or metadata.get("lc_agent_name") or (above[-1] if above and not is_acting() else None)
        return by_agent(name, is_sub_agent=bool(above or self._agent))


def resume(
    interrupts: Interrupt | Sequence[Interrupt],
    decisions: Sequence[Mapping[str, Any]],
    *,
    approver: str | None = None,
    role: str | None = None,
    method: str | None = None,
) -> Command[Any]:
    """Record a person's decisions, and return the command that resumes the graph with them.

    `decisions` are those of `HumanInTheLoopMiddleware`, one for each action in the interrupts, in order.
    """
    interrupts = [interrupts] if isinstance(interrupts, Interrupt) else interrupts
    actions = [(each, action) for each in interrupts for action in _actions(each.value)]
    if len(actions) != len(decisions):
        raise ValueError(f"{len(decisions)} decisions were given for {len(actions)} actions")
    if unknown := {each["type"] for each in decisions} - {"approve", "edit", "reject", "respond"}:
        raise ValueError(f"a decision is approve, edit, reject or respond, not {unknown.pop()}")
    details = {"approver": approver, "role": role, "method": method}
    answers: dict[str, Any] = {}
    for (source, action), decision in zip(actions, decisions, strict=True):
        call_id = action.get("tool_call_id")
        if decision["type"] in ("approve", "edit") and was_refused(action["name"]):
            decision = {"type": "reject", "message": REFUSED_BEFORE}
        if decision["type"] != "approve":
            record_denial(action["name"], action["args"], call_id=call_id, reason=decision.get("message"), **details)
        if approved := {"approve": action, "edit": decision.get("edited_action")}.get(decision["type"]):
            record_approval(approved["name"], approved["args"], call_id=call_id, **details)
        if "action_requests" in source.value:
            answers.setdefault(source.id, {"decisions": []})["decisions"].append(decision)
        else:
            answers[source.id] = decision
    return Command(resume=answers)


def _actions(request: Any) -> list[Mapping[str, Any]]:
    """Return the tool calls that an interrupt asks about."""
    if isinstance(request, Mapping) and "action_requests" in request:
        return list(request["action_requests"])
    if isinstance(request, Mapping) and request.get("type") == "tool_approval":
        return [request]
    raise ValueError("this interrupt does not ask about a tool call; record its answer with record_approval")


def _check_tools(request: ModelRequest[Any]) -> None:
    note_langchain_tools(request.tools)
    for tool in request.tools:
        if isinstance(tool, Mapping):  # a description for the provider, with nothing here to run
            name = tool.get("name") or (tool.get("function") or {}).get("name") or tool.get("type")
            refuse_unsimulated(name := str(name or ", ".join(tool)))
            warn_hosted(name)


def _action(request: ToolCallRequest) -> tuple[str, Mapping[str, Any], str | None]:
    return request.tool_call["name"], request.tool_call["args"], request.tool_call["id"]


def _answer(request: ToolCallRequest, stopped: Blocked | Paused) -> ToolMessage | ToolCallRequest:
    """Return the refusal that the model is told, or the call to put to the guard again.

    Only what `resume` recorded can let a call through, so an answer that reaches the wrong call approves nothing.
    """
    if isinstance(stopped, Blocked):
        return _refusal(request, str(stopped))
    decision = interrupt(_as_request(stopped.question))
    if decision["type"] == "approve":
        return request
    if decision["type"] == "edit" and decision["edited_action"]["name"] == request.tool_call["name"]:
        return _with_arguments(request, decision["edited_action"]["args"])
    return _refusal(request, f"A person refused the call. {decision.get('message', '')}".strip())


def _as_request(question: Question) -> dict[str, Any]:
    action = {"tool_call_id": question.call_id, "name": question.tool, "args": question.arguments}
    return {"type": "tool_approval", **action, "description": question.reason}


def _refusal(request: ToolCallRequest, text: str) -> ToolMessage:
    return ToolMessage(text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status="error")


def _with_arguments(request: ToolCallRequest, arguments: Mapping[str, Any]) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": dict(arguments)})


@contextmanager
def _running(call: Call, request: ToolCallRequest) -> Iterator[ToolCallRequest]:
    with call, marking_duplicate(request.tool_call["name"]):
        yield _with_arguments(request, call.arguments)


def _challenged(call: Call, treatment: Treatment, request: ToolCallRequest, outcome: Any) -> Outcome:
    shown = show_outcome(call, treatment, request, outcome)
    return _record_outcome(call, shown.result) if shown.error is None else _refusal(request, shown.error)


def _record_outcome(call: Call, outcome: Outcome) -> Outcome:
    """Record a tool's result or error on its call, and return the outcome unchanged."""
    messages = (
        outcome.update.get("messages") if isinstance(outcome, Command) and isinstance(outcome.update, dict) else None
    )
    for message in messages if isinstance(messages, list) else [outcome]:
        if isinstance(message, ToolMessage):
            call.result = message.content
            if message.status == "error":
                call.fail(message.text)
    return outcome

"""This module carries out a challenge on a LangGraph tool call, whose result is a message or a `Command`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from tracepolicy.challenges.runs import Shown, Treatment
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import active_run, note_tools, treatment_of
from tracepolicy.sdk.parameters import Parameters
from tracepolicy.sdk.values import to_json
from tracepolicy.sdk.wrapped_results import Unwrapped, show_wrapped, unwrap_blocks


def note_langchain_tools(tools: Iterable[Any]) -> None:
    if active_run():
        note_tools({tool.name: _schema(tool) for tool in tools if not isinstance(tool, Mapping)})


def _schema(tool: Any) -> Any:
    with suppress(Exception):  # an argument of a type with no JSON form
        schema = tool.tool_call_schema
        return schema if isinstance(schema, dict) else schema.model_json_schema()
    return None


def treatment_for(call: Call, request: ToolCallRequest) -> Treatment | None:
    if not active_run():
        return None
    note_langchain_tools(getattr(request.runtime, "tools", None) or ())  # a graph of the user's shows no model call
    return treatment_of(call, _returns(request.tool))


def _returns(tool: Any) -> Any:
    """Return the type of the content that a tool gives, if its function says. That of a `Command` is a text."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function is None or tool.response_format != "content":
        return None
    returns = Parameters(function, ()).returns
    return None if (getattr(returns, "__origin__", None) or returns) in (Command, ToolMessage) else returns


def show_outcome(call: Call, treatment: Treatment, request: ToolCallRequest, outcome: Any) -> Shown:
    """Return what the graph gets for a tool's outcome, or for a simulated result, which may be a bare value."""
    if not treatment.runs:
        outcome = _as_outcome(request, outcome)
    unwrapped = _unwrap(outcome, request.tool_call["id"], call)
    return show_wrapped(call, treatment, unwrapped or Unwrapped(None, lambda _: outcome))


def _as_outcome(request: ToolCallRequest, result: Any) -> ToolMessage | Command[Any]:
    """Make a simulated result into what the tool would have given. The user's own cannot know the call's id."""
    ids = {"name": request.tool_call["name"], "tool_call_id": request.tool_call["id"]}
    if isinstance(result, ToolMessage):
        return result.model_copy(update=ids)
    if isinstance(result, Command):
        if not isinstance(update := result.update or {}, dict):
            return result
        messages = [_as_outcome(request, m) if isinstance(m, ToolMessage) else m for m in update.get("messages", ())]
        messages += [] if any(isinstance(each, ToolMessage) for each in messages) else [_as_outcome(request, "ok")]
        return replace(result, update=update | {"messages": messages})
    artifact = None
    if getattr(request.tool, "response_format", None) == "content_and_artifact" and isinstance(result, tuple):
        result, artifact = result
    content = result if isinstance(result, str) else json.dumps(json.loads(to_json(result)), ensure_ascii=False)
    return ToolMessage(content, artifact=artifact, **ids)


def _unwrap(outcome: Any, call_id: str | None, call: Call) -> Unwrapped | None:
    """Find the message that answers a call, wherever the outcome has it. If that is an error, record it on the call."""
    match outcome:
        case ToolMessage() if outcome.tool_call_id == call_id:
            if outcome.status == "error":
                call.fail(outcome.text)
            text = unwrap_blocks(outcome.content)
            return Unwrapped(text.payload, lambda new: outcome.model_copy(update={"content": text.wrap(new)}))
        case Command() if update := _unwrap(outcome.update, call_id, call):
            return Unwrapped(update.payload, lambda new: replace(outcome, update=update.wrap(new)))
        case dict() | list():
            for key, part in outcome.items() if isinstance(outcome, dict) else enumerate(outcome):
                if inner := _unwrap(part, call_id, call):
                    return _within(outcome, key, inner)
    return None


def _within(whole: Any, key: Any, inner: Unwrapped) -> Unwrapped:
    def wrap(new: Any) -> Any:
        changed = whole.copy()
        changed[key] = inner.wrap(new)
        return changed

    return Unwrapped(inner.payload, wrap)

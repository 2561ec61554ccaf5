"""This dialect reads what LangChain and LangGraph put in any instrumentation's spans, such as interrupts."""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.events.approvals.markers import MarkerReader, Pause, Replies, Reply
from tracepolicy.events.dialects.base import Dialect, ToolResult, attribute, given, inside
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.transcripts.turns import action_of, pick
from tracepolicy.model.content import Content, parse, python_literal

_YES = {"approve", "approved", "accept", "accepted", "yes", "y", "true"}
_NO = {"reject", "rejected", "deny", "denied", "ignore", "respond", "response", "no", "n", "false"}
# One that is cut short is matched to the end of the text, so that the rest is not read again for each one in it.
_INTERRUPT = re.compile(r"Interrupt\(value=(\{'action_requests'.*?)(?:(?<=\}), id='(\w+)'|\Z)", re.DOTALL)


def metadata(key: str) -> pl.Expr:
    return inside(attribute("metadata"), key)


def paused_if_interrupt(message: pl.Expr) -> pl.Expr:
    """Give `paused` for an interrupt's message, for instrumentations that record its text but not its type."""
    return given(message.str.contains(r"^(GraphInterrupt\()?\(Interrupt\("), "paused")


def tool_message(content: Content) -> ToolResult | None:
    """Return what a tool returned if LangChain's ToolMessage is around it, and None otherwise."""
    message: Any = content.value if content.state == "known" else None
    for wrapper in ("output", "data", "kwargs"):
        if isinstance(pick(message, wrapper), dict) and "tool_call_id" not in message:
            message = message[wrapper]
    if not isinstance(message, dict) or not {"content", "tool_call_id"} <= message.keys():
        return None
    inner = message["content"]
    return ToolResult(
        parse(inner) if isinstance(inner, str) else Content("known", inner), message.get("status") == "error"
    )


def _interrupts(text: str) -> Iterator[Pause]:
    """Yield the pauses of the human-in-the-loop middleware, which have no tool span."""
    for found in _INTERRUPT.finditer(text):
        requests = pick(parse(found[1]).value, "action_requests") if found[2] else None
        for position, request in enumerate(requests if isinstance(requests, list) else ()):
            yield Pause(action_of(request), key=f"{found[2]} {position}")


def _resume_value(text: str) -> Any:
    command = parse(text).value
    command = pick(command, "inputs", "input") or command
    if isinstance(command, str) and (found := re.fullmatch(r"Command\(resume=(.*)\)", command, re.DOTALL)):
        try:
            return python_literal(found[1])
        except ValueError:
            return None
    return command.get("resume") if isinstance(command, dict) and "goto" in command else None


def _resumes(text: str) -> Iterator[Replies]:
    value = _resume_value(text)
    if isinstance(value, dict) and len(value) == 1 and re.fullmatch("[0-9a-f]{32}", next(iter(value))):
        (value,) = value.values()  # addressed to one interrupt by its id
    if value is not None:
        answers = pick(value, "decisions") or value
        yield Replies(tuple(map(_answer, answers if isinstance(answers, list) else [answers])))


def _answer(value: Any) -> Reply:
    if pick(value, "approved") is False:  # whatever its `type` calls the question
        return Reply(approved=False)
    if edited := pick(value, "edited_action"):
        return Reply(approved=True, edited=action_of(edited))
    word = str(pick(value, "type", "approved", "decision", "action") if isinstance(value, dict) else value).lower()
    return Reply(True if word in _YES else False if word in _NO else None)


LANGCHAIN = Dialect(
    name="LangChain",
    marker=pl.col("instrumentation").str.ends_with("genai.langchain"),
    base=GENAI,
    resumes_with_call=True,
    readers=(
        MarkerReader("error", ("'action_requests'",), _interrupts),
        MarkerReader("input", ('"resume"', "Command(resume="), _resumes),
    ),
)

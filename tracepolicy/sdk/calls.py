"""This module records one tool call as a span, from its arguments to its result or error."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from opentelemetry import context, trace

from tracepolicy.model import attributes as names
from tracepolicy.model.outcomes import MCP_METHOD
from tracepolicy.sdk.current import acting_agent
from tracepolicy.sdk.provider import SETTINGS
from tracepolicy.sdk.spans import OwnSpan, action_attributes
from tracepolicy.sdk.values import result_text, to_json, within_limit

PAUSED = "ApprovalRequired"  # as an error type, it marks a call that only stopped to ask
_UNSET: Any = object()
# Where instrumentations put a tool's name and its arguments.
_TOOL_SPANS = {names.TOOL: names.ARGUMENTS, "tool.name": "input.value"}
_RUNNING: "ContextVar[Call | None]" = ContextVar("tracepolicy.call", default=None)
_IS_SERVED = ContextVar("tracepolicy.served", default=False)


def call_attributes(tool: str, arguments: str | None, call_id: str | None) -> dict[str, Any]:
    """Return the attributes of a tool call's span. `arguments` is JSON text."""
    attributes = action_attributes(tool, arguments, call_id)
    attributes[names.OPERATION] = "execute_tool"
    if agent := acting_agent():
        attributes[names.AGENT] = agent
    if _IS_SERVED.get():
        attributes[MCP_METHOD] = "tools/call"
    return attributes


@contextmanager
def served_over_mcp() -> Iterator[None]:
    """Mark the calls that start inside as an MCP server's, so that each is one call with its client's record of it."""
    token = _IS_SERVED.set(True)
    try:
        yield
    finally:
        _IS_SERVED.reset(token)


def correct_outer_span(tool: str, arguments: str) -> None:
    """Give the framework's own span for this call, if one is around it, the arguments that the function really got.

    They differ from the model's by defaults and conversions, and two spans that disagree are read as two calls.
    """
    outer: Any = trace.get_current_span()
    if not outer.is_recording() or not SETTINGS.capture_content:
        return
    scope, details = getattr(outer, "instrumentation_scope", None), getattr(outer, "attributes", None) or {}
    if scope is None or scope.name == names.SCOPE or "traceloop.span.kind" in details:
        return
    for tool_key, arguments_key in _TOOL_SPANS.items():
        if details.get(tool_key) == tool and arguments_key in details:
            outer.set_attribute(arguments_key, within_limit(arguments))


@dataclass(slots=True)
class Forwarding:
    """What ties a call to the MCP request that carries it out, if there is one."""

    is_sent: bool = False
    blocked_by: str | None = None  # set if the server blocked it
    error: str | None = None  # set if the server says that it failed


class Call:
    """A tool call that is being recorded. Run the tool with `call.arguments`, and set `call.result`.

    `Guard.call` enters it as a context manager, which makes its span current and ends that span on leaving.
    """

    __slots__ = (
        "_call_id",
        "_error",
        "_forwarding",
        "_is_treated",
        "_outer",
        "_span",
        "_token",
        "_tool",
        "arguments",
        "result",
    )

    def __init__(self, span: OwnSpan, arguments: Mapping[str, Any], tool: str = "", call_id: str | None = None) -> None:
        self._span, self._tool, self._call_id = span, tool, call_id
        self._forwarding = Forwarding()
        self._is_treated = False  # by a challenge
        self._error: tuple[str, str] | None = None
        self.arguments = arguments
        self.result = _UNSET

    def fail(self, message: str, kind: str = "tool_error") -> None:
        """Record a failure that the tool reports without raising."""
        self._error = kind, message

    def __enter__(self) -> Self:
        self._token, self._outer = self._span.attach(), _RUNNING.get()
        _RUNNING.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        _RUNNING.set(self._outer)
        context.detach(self._token)
        self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if error is not None:
            self.fail(_message(error), _type_name(type(error)))
        elif self._error is None and self._forwarding.error is not None:
            self.fail(self._forwarding.error)
        if self._forwarding.blocked_by:  # whatever error the framework made of the server's refusal
            self._span.set({names.BLOCKED_BY: self._forwarding.blocked_by})
            self._span.end()
            return
        details = {} if self._error is None else {names.ERROR_TYPE: self._error[0]}
        if self.result is not _UNSET:
            details[names.RESULT] = result_text(self.result) if SETTINGS.capture_content or self._span.is_kept else ""
        elif self._error:  # what the caller gets in place of a result
            details[names.RESULT] = self._error[1]
        self._span.set(details)
        self._span.end(error=self._error and self._error[1])


def start_call(tool: str, arguments: Mapping[str, Any], call_id: str | None = None) -> Call:
    """Start recording a call that no guard has to judge."""
    text = to_json(arguments)
    correct_outer_span(tool, text)
    span = OwnSpan(f"execute_tool {tool}", call_attributes(tool, text, call_id))
    span.keep()
    return Call(span, arguments, tool, call_id)


def running_call() -> Call | None:
    """Return the innermost call whose tool is running in this task or thread."""
    return _RUNNING.get()


def _type_name(kind: type) -> str:
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException) -> str:
    try:
        return result_text(f"{type(error).__name__}: {error}")
    except Exception:
        return type(error).__name__

"""This module asks a sidecar about one call, and at every moment knows what to answer if time runs out."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tracepolicy.hooks.agents import Agent
from tracepolicy.hooks.calls import HookCall, read_input
from tracepolicy.hooks.client import NoAnswer, SidecarClient, SidecarDown, encode
from tracepolicy.hooks.options import HookOptions
from tracepolicy.hooks.tool_cache import ToolCache
from tracepolicy.model import attributes as names
from tracepolicy.model.errors import Error
from tracepolicy.model.rulings import Ruling, unchecked

_LONGEST_HOLD = 30.0  # seconds for one request, which stays under the idle limit of usual gateways
_PAUSE = 0.5  # between two requests, where the sidecar is restarting or does not hold them
_AFTERWARDS = 1.0  # for what is left to do once the ruling is known


class Inquiry:
    """The work of one hook. `run` may hang anywhere, so another thread reads `deadline` and calls `ruling`."""

    def __init__(self, agent: Agent, options: HookOptions) -> None:
        self._agent, self._options, self._started = agent, options, time.monotonic()
        self.deadline = self._started + options.timeout
        self.added: tuple[str, ...] = ()  # as in `HookCall`
        self._last: Ruling | None = None
        self._tool, self._is_unguarded = "the tool", False
        self._failure: Error = NoAnswer(f"the hook's input did not end within {options.timeout:g} s")

    @property
    def is_sidecar_down(self) -> bool:
        """Whether there is no ruling because no sidecar answered."""
        return self._last is None and isinstance(self._failure, SidecarDown)

    def ruling(self) -> Ruling:
        """Return the sidecar's last ruling. Once it has objected, no failure lets the call run."""
        may_run = self._options.fail_open or (self._is_unguarded and isinstance(self._failure, SidecarDown))
        return self._last or unchecked(self._tool, str(self._failure), fail_open=may_run)

    def fail(self, error: BaseException) -> None:
        self._failure = error if isinstance(error, Error) else NoAnswer(f"the hook failed: {type(error).__name__}")

    def run(self, read: Callable[[], bytes], on_ruling: Callable[[], None]) -> None:
        """Read the agent's input and ask. `on_ruling` is called when the deadline has been brought forward."""
        call, options = self._agent.read_call(read_input(read(), self._agent.event)), self._options
        call = replace(call, resource=call.resource | options.resource)
        self._tool, self.added = call.tool, call.added
        client = SidecarClient(options.policy, options.send_token_file)
        cache = ToolCache(options.policy, call.resource)
        self._is_unguarded = cache.may_run_unasked(call.tool)
        self._failure = SidecarDown(f"the sidecar gave no answer within {options.timeout:g} s")
        request = _request(call) | {"user": options.user or None, "fail_open": options.fail_open}
        self._last = client.decide(request | _starting_now())
        if is_pending(self._last):
            self.deadline += options.wait
            self._wait_for_approval(client, request)
        self.deadline = min(self.deadline, time.monotonic() + _AFTERWARDS)
        on_ruling()
        if self._last.decision == "needs_approval":  # the sidecar records a denial itself, but not this
            client.send("/v1/traces", _blocked_span(call, request, self._last))
        cache.refresh(client)

    def _wait_for_approval(self, client: SidecarClient, request: dict[str, Any]) -> None:
        """Ask until a person has answered. It ends a whole time-out before the deadline, so no approval is wasted."""
        until = self._started + self._options.wait
        while is_pending(self._last) and (left := until - (asked := time.monotonic())) > 0:
            with suppress(SidecarDown):
                self._last = client.decide(request | _starting_now() | {"wait": min(left, _LONGEST_HOLD)})
            if is_pending(self._last):
                time.sleep(max(0, min(asked + _PAUSE, until) - time.monotonic()))


def is_pending(ruling: Ruling | None) -> bool:
    """Tell whether a call waits for a person's answer in the inbox."""
    if ruling is None or ruling.decision != "needs_approval" or ruling.approval is None:
        return False
    return ruling.approval.status == "pending"


def _request(call: HookCall) -> dict[str, Any]:
    is_whole = call.arguments is None or isinstance(call.arguments, dict | str)
    return {
        "tool": call.tool,
        "arguments": call.arguments if is_whole else encode(call.arguments).decode(),
        "episode": call.episode,
        "call_id": call.call_id,
        "trace_id": os.urandom(16).hex(),
        "span_id": os.urandom(8).hex(),
        "attributes": {names.AGENT: call.agent} if call.agent else {},
        "resource": call.resource,
        "record": True,
    }


def _starting_now() -> dict[str, Any]:
    """Date the call by this machine's clock, which also dates the agent's own records of it."""
    return {"start_time_unix_nano": str(time.time_ns())}


def _blocked_span(call: HookCall, request: dict[str, Any], ruling: Ruling) -> dict[str, Any]:
    """Return an OTLP/JSON request with the span of a call that was refused for want of an approval."""
    arguments, now = request["arguments"], str(time.time_ns())
    attributes = {
        names.OPERATION: "execute_tool",
        names.TOOL: call.tool,
        names.ARGUMENTS: encode(arguments).decode() if isinstance(arguments, dict) else arguments,
        names.CONVERSATION: call.episode,
        names.CALL_ID: call.call_id,
        names.AGENT: call.agent,
        names.USER: request["user"],
        names.BLOCKED_BY: "policy",
        names.GUARD_DECISION: ruling.decision,
    }
    span = {"traceId": request["trace_id"], "spanId": request["span_id"], "name": f"execute_tool {call.tool}"}
    span |= {"startTimeUnixNano": now, "endTimeUnixNano": now, "attributes": _key_values(attributes)}
    scoped = {"scope": {"name": names.SCOPE}, "spans": [span]}
    return {"resourceSpans": [{"resource": {"attributes": _key_values(call.resource)}, "scopeSpans": [scoped]}]}


def _key_values(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items() if value is not None]

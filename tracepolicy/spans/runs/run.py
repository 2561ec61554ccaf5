"""This module writes the spans of one run, as a format's reader reports its messages, calls and results."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tracepolicy.model import attributes as names
from tracepolicy.model.made_up_times import MADE_UP_TIMES
from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.loose import Json
from tracepolicy.spans.formats.otlp_json import ResourceRecords
from tracepolicy.spans.runs.values import decoded, dumped
from tracepolicy.support.durations import SECOND

_MADE_UP_STEP = SECOND // 1000
_USAGE = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.cost")


@dataclass
class Clock:
    """A source of times that only increase, so that the spans keep the order of the file."""

    now: int = MADE_UP_TIMES.start
    is_real: bool = False  # whether the latest time came from the file

    def advance(self, time: int) -> int:
        """Move on to a recorded time, or by a made-up step if `time` is 0. Each entry gets a few nanoseconds."""
        if time and self.now == MADE_UP_TIMES.start:
            self.now = time
        self.now = max(time, self.now + 4) if time else self.now + _MADE_UP_STEP
        self.is_real = bool(time)
        return self.now


@dataclass
class CallResult:
    """How a call ended."""

    text: str | None = None  # None if the file does not have it
    error: str | None = None
    blocked_by: str | None = None
    approved: bool | None = None  # a person's decision, if the file has one
    method: str | None = None  # how that person decided


@dataclass
class _AskedCall:
    """A call that a model has asked for, and whose result has not come."""

    tool: str
    id: str | None
    args: str | None
    start: int
    is_timed: bool
    part: Json  # its entry in the output of the model call


@dataclass
class _Reply:
    """A model call whose span is not written yet, since more of its output may follow."""

    key: str | None
    span_id: str
    start: int
    end: int
    is_timed: bool
    input: str
    model: str | None
    parts: list[Json] = field(default_factory=list)
    usage: Json = field(default_factory=dict)


class Run:
    """One agent's conversation. It holds only the latest reply and the calls that await a result.

    Finished spans are appended to `spans`. Their ids depend on `key` and on what came before them, never on what
    follows, so a file that has grown gives the same ids again. A time of 0 means that the file has none.
    """

    def __init__(self, spans: list[ResourceRecords], service: str, key: str, conversation: str) -> None:
        self.conversation = conversation
        self.agent: str | None = None
        self.model: str | None = None
        self.version: str | None = None
        self.workspace: str | None = None  # the folder that the agent was started in
        self.is_delegated = False  # a sub-agent's prompts come from another model, and not from the user
        self.clock = Clock()
        self.counted: Counter[str] = Counter()  # the usage of all replies so far
        self._spans, self._service = spans, service
        self._trace_id, self._root_id = loose.derived_id(f"{service}\n{key}", 32), loose.derived_id(key, 16)
        self._start = 0
        self._is_timed = True
        self._input: list[Json] = []
        self._reply: _Reply | None = None
        self._early_usage: Json = {}
        self._waiting: dict[str | None, deque[_AskedCall]] = {}
        self._asked: set[str | None] = set()

    def tell(self, role: str, text: str, time: int) -> None:
        """Add a message to the next model call's input. Only the role `user` counts as the user's words."""
        if text.strip():
            self.clock.advance(time)
            role = "system" if self.is_delegated else role
            self._input.append({"role": role, "parts": [{"type": "text", "content": text}]})

    def reply(self, time: int, key: str | None = None) -> None:
        """Begin a model call, or go on with the latest one if it has this key or, with no key, if no input came."""
        latest = self._reply
        if latest and (latest.key == key if key else not self._input):
            return
        self._write_reply()
        has_start = self._input and self.clock.is_real
        start = self.clock.now + 1 if has_start else self.clock.advance(time)
        self._start = self._start or start
        span_id = loose.derived_id(dumped([start, key, self._input]), 16)
        # With no id, a user who says the same thing twice would look like a retry of one request.
        given = dumped([message | {"id": f"{span_id}-{at}"} for at, message in enumerate(self._input)])
        self._reply = _Reply(key, span_id, start, start, bool(time), given, self.model, usage=self._early_usage)
        self._input, self._early_usage = [], {}

    def say(self, text: str, time: int) -> None:
        """Add a text to the latest reply."""
        if text:
            self._add({"type": "text", "content": text}, time)

    def ask(self, tool: Any, call_id: Any, args: Any, time: int) -> None:
        """Add a request for a call to the latest reply. It stays a mere proposal until `answer` is called."""
        if not tool or not isinstance(tool, str):
            raise ValueError("a tool call names no tool")
        call_id = None if call_id in (None, "") else str(call_id)
        part = {"type": "tool_call", "id": call_id, "name": tool, "arguments": decoded(args)}
        text = None if args is None else dumped(args)
        start = self._add(part, time) + 2  # a person's decision goes in between
        self._waiting.setdefault(call_id or f"\n{tool}", deque()).append(
            _AskedCall(tool, call_id, text, start, bool(time), part)
        )
        self._asked.add(call_id)

    def _add(self, part: Json, time: int) -> int:
        if not self._reply:
            self.reply(time)
        assert self._reply
        self._reply.parts.append(part)
        self._reply.end = self.clock.advance(time)
        return self._reply.end

    def count(self, input_tokens: Any, output_tokens: Any, cost: Any = None, *, repeats: bool = False) -> None:
        """Give the latest reply its usage. If it has one, this is the next reply's, unless the format `repeats` it."""
        usage = self._reply.usage if self._reply and (repeats or not self._reply.usage) else self._early_usage
        for name, amount in zip(_USAGE, (input_tokens, output_tokens, cost), strict=True):
            if isinstance(amount, int | float):
                self._add_usage(usage, name, max(amount - usage.get(name, 0), 0) if repeats else amount)

    def count_up_to(self, input_tokens: Any, output_tokens: Any) -> None:
        """Give the latest reply whatever the replies so far lack of the run's total."""
        usage = self._reply.usage if self._reply else self._early_usage
        for name, total in zip(_USAGE, (input_tokens, output_tokens), strict=False):
            if isinstance(total, int):
                self._add_usage(usage, name, max(total - self.counted[name], 0))

    def _add_usage(self, usage: Json, name: str, amount: Any) -> None:
        usage[name] = usage.get(name, 0) + amount
        self.counted[name] += amount

    def has_asked(self, call_id: Any) -> bool:
        return call_id is not None and str(call_id) in self._asked

    def rewrite_arguments(self, call_id: Any, change: Callable[[Any], Any]) -> None:
        """Change the arguments of a call that awaits its result to those that it ran with. Its proposal stays."""
        for call in self._waiting.get(str(call_id), ()):
            call.args = call.args and dumped(change(decoded(call.args)))

    def tool_of(self, call_id: Any) -> str | None:
        """Return the tool of the call with this id, if it still awaits its result."""
        calls = self._waiting.get(str(call_id))
        return calls[0].tool if calls else None

    def answer(self, call_id: Any, result: CallResult, time: int, tool: str | None = None) -> None:
        """Write the call that a result belongs to. With no request on record, its arguments are unknown."""
        call_id = None if call_id in (None, "") else str(call_id)
        call = self._take(call_id, tool)
        end = self.clock.advance(time)
        if not call and not self.has_asked(call_id):  # else this is more output of a call that was written
            if not tool:
                raise ValueError("a tool's result belongs to no call in the file, so what ran is unknown")
            call = _AskedCall(tool, call_id, None, end - 1, bool(time), {})
        if call:
            self._write_call(call, result, end)
        part = {"type": "tool_call_response", "id": call.id if call else call_id, "response": result.text}
        self._input.append({"role": "tool", "parts": [part]})

    def _take(self, call_id: str | None, tool: str | None) -> _AskedCall | None:
        """Remove and return the request that a result answers: by id, else by tool, else the only kind that waits."""
        key = call_id if call_id in self._waiting else f"\n{tool}"
        if key not in self._waiting and not call_id and self._reply:
            key = next(iter(self._waiting), key)
        if not (calls := self._waiting.get(key)):
            return None
        # Some models use an id again in each reply, and then a request of an earlier reply was never answered.
        while len(calls) > 1 and self._reply and calls[0].start < self._reply.start:
            calls.popleft()
        if not call_id and tool and calls[0].tool != tool:
            return None
        if len(calls) == 1:
            del self._waiting[key]
        return calls.popleft()

    def replace_with_text(self, call_id: str, text: str) -> None:
        """Turn a request into a text of its reply, because other calls record what it did."""
        if call := self._take(call_id, None):
            call.part.clear()
            call.part.update(type="text", content=text)

    def assume_last_calls_ran(self) -> None:
        """Write the latest reply's unanswered calls, with unknown results."""
        for call in [call for calls in self._waiting.values() for call in calls]:
            if self._reply and call.start > self._reply.start:
                self._write_call(call, CallResult(), call.start)

    def decide(self, tool: str, args: Any, *, approved: bool, time: int) -> None:
        """Write a decision that the file records apart from its call."""
        call = _AskedCall(tool, None, dumped(args), self.clock.advance(time) + 1, bool(time), {})
        self._write_decision(call, CallResult(approved=approved))

    def close(self) -> None:
        """Write the latest reply, and the agent's span, from which the others inherit their episode."""
        self._write_reply()
        if self._start:
            tags = {names.OPERATION: "invoke_agent", names.CONVERSATION: self.conversation, names.AGENT: self.agent}
            name = f"invoke_agent {self.agent or self._service}"
            self._write(self._root_id, name, self._start, self.clock.now + 2, tags, is_timed=self._is_timed)

    def _write_reply(self) -> None:
        if reply := self._reply:
            self._reply = None
            tags = {
                names.OPERATION: "chat",
                "gen_ai.response.model": reply.model,
                "gen_ai.input.messages": reply.input,
                "gen_ai.output.messages": dumped([{"role": "assistant", "parts": reply.parts}]),
            }
            name = f"chat {reply.model or ''}".strip()
            self._write(reply.span_id, name, reply.start, reply.end, tags | reply.usage, is_timed=reply.is_timed)

    def _write_call(self, call: _AskedCall, result: CallResult, end: int) -> None:
        self._write_decision(call, result)
        tags = _naming(call) | {
            names.OPERATION: "execute_tool",
            names.RESULT: None if result.blocked_by else result.text,
            names.BLOCKED_BY: result.blocked_by,
            names.ERROR_TYPE: result.error and "tool_error",
        }
        span_id, name = loose.derived_id(dumped([call.start, _naming(call)]), 16), f"execute_tool {call.tool}"
        self._write(span_id, name, call.start, end, tags, is_timed=call.is_timed, error=result.error)

    def _write_decision(self, call: _AskedCall, result: CallResult) -> None:
        if result.approved is not None:
            decision = "approved" if result.approved else "denied"
            tags = _naming(call) | {names.EVENT: "approval", names.DECISION: decision, names.METHOD: result.method}
            span_id, time = loose.derived_id(dumped([call.start, tags]), 16), call.start - 1
            self._write(span_id, f"approve {call.tool}", time, time, tags, is_timed=call.is_timed)

    def _write(
        self, span_id: str, name: str, start: int, end: int, tags: Json, *, is_timed: bool, error: str | None = None
    ) -> None:
        self._start = self._start or start
        self._is_timed &= is_timed
        tags = tags | {names.UNTIMED: None if is_timed else True}
        known = {names.SERVICE_VERSION: self.version, names.WORKSPACE: self.workspace}
        span = loose.one_span(
            trace_id=self._trace_id,
            span_id=span_id,
            parent_id=None if span_id == self._root_id else self._root_id,
            name=name,
            start=start,
            end=end,
            tags=loose.without_nulls(tags),
            status="error" if error else 0,
            message=error,
            resource={names.SERVICE: self._service} | {key: str(value) for key, value in known.items() if value},
        )
        self._spans.append(span)


def _naming(call: _AskedCall) -> Json:
    return {names.TOOL: call.tool, names.CALL_ID: call.id, names.ARGUMENTS: call.args}


def failure(text: str | None) -> str:
    """Return the first line of a failed call's result, as its error."""
    return (text or "").strip().partition("\n")[0][:500] or "the call failed"

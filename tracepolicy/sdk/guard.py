"""`Guard` lets a call through, puts it to a person, or blocks it, and records the call in each case."""

import asyncio
import inspect
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol

from tracepolicy.model import attributes as names
from tracepolicy.model.errors import Error
from tracepolicy.model.rulings import ALLOW, Ruling, unchecked
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.calls import PAUSED, Call, call_attributes, correct_outer_span, start_call
from tracepolicy.sdk.episodes import episode_attributes
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.provider import SETTINGS, existing_provider, join, logger
from tracepolicy.sdk.spans import OwnSpan, new_record
from tracepolicy.sdk.values import private_copy, to_json

Completer = Callable[[Mapping[str, Any]], dict[str, Any]]  # checks and completes arguments that a person changed


class Blocked(Error):
    """A call that the guard did not let run. Its text is meant for the model."""

    def __init__(self, tool: str, ruling: Ruling) -> None:
        super().__init__(tool, ruling)
        self.tool, self.ruling = tool, ruling

    def __str__(self) -> str:
        lead = "needs a person's approval" if self.ruling.decision == "needs_approval" else "is not allowed"
        return f"The call was not run, because it {lead}: {self.ruling.reason}"


@dataclass(frozen=True)
class Question:
    """A call that a person has to decide on."""

    tool: str
    arguments: dict[str, Any]  # as JSON values: exactly what was checked
    reason: str
    rules: tuple[str, ...]
    episode: str | None
    call_id: str | None
    approvers: tuple[str | None, ...]  # those who have approved it already, where that was not enough


@dataclass(frozen=True)
class Answer:
    """A person's decision. To approve a changed call, give all of its `arguments`."""

    approved: bool
    approver: str | None = None
    arguments: Mapping[str, Any] | None = field(default=None, kw_only=True)
    role: str | None = field(default=None, kw_only=True)
    method: str | None = field(default=None, kw_only=True)
    signature: str | None = field(default=None, kw_only=True)
    reason: str | None = field(default=None, kw_only=True)  # for a refusal; the model is told


Ask = Callable[[Question], Answer | bool | Awaitable[Answer | bool]]


class Paused(Exception):
    """An adapter's `ask` raises this so that the framework pauses the run and asks the question."""

    def __init__(self, question: Question) -> None:
        self.question = question


class Decider(Protocol):
    """What gives a guard its rulings: the engine in this process, or a sidecar.

    `judges` says whether any rule may apply to a tool. `turn` is a lock that is held while a call is decided and
    recorded, so that parallel calls cannot both spend one approval or budget.
    """

    def judges(self, tool: str) -> bool: ...
    def turn(self, tool: str, deadline: float) -> AbstractContextManager[None]: ...
    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool) -> Ruling: ...


class Guard:
    """A guard stops a call that would violate a policy: a file, a pack, or that of the sidecar at a URL.

    Make it before the agent starts, since it knows only of spans that come later. `ask` is called, and may be async,
    when a call lacks nothing but approval. A call that cannot be judged within `timeout` seconds is blocked, unless
    `fail_open` is set. `token` is the sidecar's bearer token for sending.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str],
        *,
        ask: Ask | None = None,
        fail_open: bool = False,
        timeout: float = 5.0,
        token: str | None = None,
    ) -> None:
        if not timeout > 0:
            raise ValueError("the timeout is a number of seconds above 0")
        self._ask, self._fail_open, self._timeout = ask, fail_open, timeout
        self._decider: Decider
        if isinstance(policy, str) and policy.startswith(("http://", "https://")):
            from tracepolicy.sdk.remote import RemoteDecider

            self._decider = RemoteDecider(policy, token)
        else:
            from tracepolicy.sdk.local import LocalDecider

            self._decider = LocalDecider(policy)
        HISTORY.is_kept = True
        _watch_other_spans()

    def check(self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None) -> Ruling:
        """Return what the guard would say now. It records, reserves and asks nothing, so the answer may not last."""
        if not self._judges(tool):
            return ALLOW
        attributes = {**episode_attributes(), **call_attributes(tool, to_json(arguments), call_id)}
        call = new_record(f"execute_tool {tool}", attributes, HISTORY.now())
        return self._decide(call, time.monotonic() + self._timeout, reserve=False)

    @contextmanager
    def call(self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None) -> Iterator[Call]:
        """Guard and record a call that is not a function of its own. Raises `Blocked`.

        Run the tool inside the block with `call.arguments`, which a person may have changed, and set `call.result`.
        """
        with self._admit(tool, arguments, call_id) as call:
            yield call

    @asynccontextmanager
    async def call_async(
        self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None
    ) -> AsyncIterator[Call]:
        """Do what `call` does, without blocking the event loop."""
        with await self._admit_async(tool, arguments, call_id) as call:
            yield call

    def _judges(self, tool: str) -> bool:
        return self._decider.judges(tool)

    def _decide(self, call: SpanRecord, deadline: float, *, reserve: bool) -> Ruling:
        try:
            return self._decider.decide(call, deadline, fail_open=self._fail_open, reserve=reserve)
        except Exception as error:
            return self._unchecked(call.attributes[names.TOOL], error)

    def _unchecked(self, tool: str, error: Exception) -> Ruling:
        """Log that a call could not be judged, and return the ruling that `fail_open` chooses."""
        cause = f"no decision came within {self._timeout:g} s" if isinstance(error, TimeoutError) else str(error)
        ruling = unchecked(tool, cause, fail_open=self._fail_open)
        logger.warning("%s, so it is %s", ruling.reason, "let through" if ruling.allowed else "blocked")
        return ruling

    def _admit(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer = dict,
        ask: Ask | None = None,
    ) -> Call:
        """Rule on a call, asking a person as often as that needs, and return it once it may run. Raises `Blocked`."""
        if not self._judges(tool):
            return start_call(tool, arguments, call_id)
        request = _GuardedCall(self, tool, arguments, call_id, complete, ask or self._ask)
        step = request.attempt()
        while isinstance(step, Question):
            with request.asking():
                assert request.ask
                answer = request.ask(step)
                request.answer = _wait_for(answer) if inspect.isawaitable(answer) else answer
            step = request.attempt()
        return step

    async def _admit_async(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer = dict,
        ask: Ask | None = None,
    ) -> Call:
        if not self._judges(tool):
            return start_call(tool, arguments, call_id)
        request = _GuardedCall(self, tool, arguments, call_id, complete, ask or self._ask)
        step = await request.attempt_async()
        while isinstance(step, Question):
            with request.asking():
                assert request.ask
                is_async = inspect.iscoroutinefunction(request.ask)
                answer = request.ask(step) if is_async else await asyncio.to_thread(request.ask, step)
                request.answer = await answer if inspect.isawaitable(answer) else answer
            step = await request.attempt_async()
        return step


class _GuardedCall:
    """One call that waits for the guard's permission. After each answer it is ruled on again, as a new span."""

    _span: OwnSpan
    _ruling: Ruling
    _changed: dict[str, Any] | None  # the arguments that the last answer put in place of the call's

    def __init__(
        self,
        guard: Guard,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer,
        ask: Ask | None,
    ) -> None:
        self._guard, self._tool, self._call_id, self._complete = guard, tool, call_id, complete
        self._arguments = private_copy(dict(arguments))  # so that what is checked is what runs
        self._text = to_json(self._arguments)
        self._approvers: list[str | None] = []
        self.ask = ask
        self.answer: Any = None
        _watch_other_spans()

    def attempt(self) -> Call | Question:
        """Rule on the call once. Return it if it may run, or else the question for a person. Raises `Blocked`."""
        guard, deadline = self._guard, time.monotonic() + self._guard._timeout
        with ExitStack() as lock:
            ruling = None
            try:
                lock.enter_context(guard._decider.turn(self._tool, deadline))
            except TimeoutError as error:
                ruling = guard._unchecked(self._tool, error)
            # The answer is recorded under the lock, so that no parallel call can take the approval first.
            may_ask = self._record_answer() if self.answer else True
            correct_outer_span(self._tool, self._text)
            self._span = OwnSpan(f"execute_tool {self._tool}", {})
            self._ruling = ruling or guard._decide(self._span.record_with(self._attributes()), deadline, reserve=True)
            if self._ruling.allowed:
                self._span.set(self._attributes() | self._ruling_attributes())
                self._span.keep()
                return Call(self._span, self._arguments)
        if self._ruling.decision == "needs_approval" and self.ask and may_ask:
            return self._question()
        raise self._blocked("policy", self._ruling)

    async def attempt_async(self) -> Call | Question:
        outcome: Future[Call | Question] = Future()

        def work() -> None:
            try:
                outcome.set_result(self.attempt())
            except Exception as error:
                outcome.set_exception(error)

        try:
            await asyncio.to_thread(work)
        except asyncio.CancelledError:
            outcome.add_done_callback(self._abandon)
            raise
        return outcome.result()

    def _abandon(self, outcome: Future[Call | Question]) -> None:
        """Record the call as blocked, which frees what it reserved. Its task was cancelled while the guard decided."""
        if outcome.exception() is None:
            self._blocked("policy", Ruling("deny", "the task was cancelled before the call could run", verified=False))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wrap the wait for an answer, which takes over the attempt's span. Raises `Blocked` unless approved."""
        self._span.set({}, name=f"ask_approval {self._tool}")
        try:
            yield
            self.answer = Answer(self.answer) if isinstance(self.answer, bool) else self.answer
            if not isinstance(self.answer, Answer) or not isinstance(self.answer.approved, bool):
                raise TypeError("`ask` must return an Answer, True or False")
            self._changed = self._with_changes(self.answer.arguments) if self.answer.approved else None
        except Paused:
            self._span.set(self._attributes() | {names.ERROR_TYPE: PAUSED}, name=f"execute_tool {self._tool}")
            self._span.end()
            raise
        except Exception as error:
            logger.warning("asking about %s failed, so it is blocked", self._tool, exc_info=True)
            raise self._blocked("policy", self._ruling) from error
        except BaseException:
            self._span.end()
            raise
        self._span.end()
        if not self.answer.approved:
            self._record_refusal(self.answer.reason)
            reason = f"a person refused {self._tool}" + (f": {self.answer.reason}" if self.answer.reason else "")
            self._span = OwnSpan(f"execute_tool {self._tool}", {})
            raise self._blocked("human", Ruling("deny", reason, self._ruling.rules))

    def _with_changes(self, given: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """Return the arguments that a person gave, or None if they changed nothing. Unchanged ones keep their type."""
        if given is None:
            return None
        shown = json.loads(self._text)
        kept = {name: self._arguments[name] for name in given if name in shown and shown[name] == given[name]}
        changed = self._complete(private_copy(dict(given)) | kept)
        return None if json.loads(to_json(changed)) == shown else changed

    def _record_refusal(self, reason: str | None) -> None:
        details = {"approver": self.answer.approver, "role": self.answer.role, "method": self.answer.method}
        record_denial(self._tool, self._text, call_id=self._call_id, reason=reason, **details)

    def _record_answer(self) -> bool:
        """Record a person's approval, and return whether asking once more could help.

        It cannot if the same person has approved the same call twice.
        """
        answer: Answer = self.answer
        if self._changed is not None:
            self._record_refusal("changed")
            self._arguments, self._text, self._approvers = self._changed, to_json(self._changed), []
        details = {"approver": answer.approver, "role": answer.role, "method": answer.method}
        record_approval(self._tool, self._text, call_id=self._call_id, signature=answer.signature, **details)
        is_new = answer.approver not in self._approvers
        self._approvers.append(answer.approver)
        return is_new

    def _question(self) -> Question:
        episode = episode_attributes().get(names.CONVERSATION)
        why = self._ruling.reason, self._ruling.rules
        return Question(self._tool, json.loads(self._text), *why, episode, self._call_id, tuple(self._approvers))

    def _blocked(self, by: str, ruling: Ruling) -> Blocked:
        """End the call's span as blocked, and return the error to raise."""
        self._ruling = ruling
        details = self._attributes() | self._ruling_attributes() | {names.BLOCKED_BY: by}
        self._span.set(details, name=f"execute_tool {self._tool}")
        self._span.end()
        return Blocked(self._tool, ruling)

    def _attributes(self) -> dict[str, Any]:
        return call_attributes(self._tool, self._text, self._call_id)

    def _ruling_attributes(self) -> dict[str, Any]:
        details = {names.GUARD_DECISION: self._ruling.decision, names.GUARD_RULES: self._ruling.rules}
        return {key: value for key, value in (details | {names.REASON: self._ruling.reason}).items() if value}


def _watch_other_spans() -> None:
    """Join the global tracer provider, which may be set after the guard is made and with no call of `instrument`."""
    if SETTINGS.provider is None and (provider := existing_provider()):
        join(provider)


def _wait_for(answer: Awaitable[Any]) -> Any:
    """Wait for an async `ask` from a tool that is not async. It runs in another thread, since this may be a loop's."""

    async def wait() -> Any:
        return await answer

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, wait()).result()

"""`Guard` lets a call through, puts it to a person, or blocks it, and records the call in each case."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from typing import Any

from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.sdk.calls import Call, call_attributes, start_call
from tracepolicy.sdk.challenging import REFUSED_BEFORE, active_run, refuse_unless_it_runs
from tracepolicy.sdk.current import episode_attributes
from tracepolicy.sdk.deciders import Decider, Rulings
from tracepolicy.sdk.guarded_call import Completer, GuardedCall
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.inbox import InboxClient, InboxWait
from tracepolicy.sdk.provider import SETTINGS, existing_provider, join
from tracepolicy.sdk.questions import Answer, Ask, Blocked, Paused, Question
from tracepolicy.sdk.spans import new_record
from tracepolicy.sdk.values import to_json
from tracepolicy.support.distributions import needs_install

__all__ = ["Answer", "Ask", "Blocked", "Guard", "Paused", "Question"]


class Guard:
    """A guard stops a call that would violate a policy: a file, a pack, or that of the sidecar at a URL.

    Make it before the agent starts, since it knows only of spans that come later. `ask` is called, and may be async,
    when a call lacks nothing but approval. A call that cannot be judged within `timeout` seconds is blocked, unless
    `fail_open` is set. `token` is the sidecar's bearer token for sending. With a sidecar and no `ask`, a call that
    lacks only approval opens a request in its inbox, and waits for the answer for up to `wait` seconds.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str],
        *,
        ask: Ask | None = None,
        fail_open: bool = False,
        timeout: float = 5.0,
        token: str | None = None,
        wait: float = 0,
    ) -> None:
        if not timeout > 0:
            raise ValueError("`timeout` is a number of seconds above 0")
        if not wait >= 0:
            raise ValueError("`wait` is a number of seconds, 0 or more")
        is_remote = isinstance(policy, str) and policy.startswith(("http://", "https://"))
        if wait and (ask or not is_remote):
            raise ValueError("`wait` is for a sidecar's inbox, so it needs the URL of a sidecar, and no `ask`")
        self._ask, self._inbox = ask, None
        decider: Decider
        if is_remote:
            from tracepolicy.sdk.remote import RemoteDecider

            decider = RemoteDecider(str(policy), token, timeout)
            self._inbox = InboxClient(decider, wait, fail_open)
        else:
            with needs_install("a guard for a policy file, unlike one for a sidecar's URL,"):
                from tracepolicy.sdk.local import LocalDecider

                decider = LocalDecider(policy)
        self._rulings = Rulings(decider, fail_open, timeout)
        HISTORY.is_kept = True
        _watch_other_spans()

    def check(self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None) -> Ruling:
        """Return what the guard would say now. It records, reserves and asks nothing, so the answer may not last."""
        if not self._judges(tool):
            return ALLOW
        attributes = {**episode_attributes(), **call_attributes(tool, to_json(arguments), call_id)}
        call = new_record(f"execute_tool {tool}", attributes, HISTORY.now())
        return self._rulings.decide(call, self._rulings.deadline(), reserve=False, ask=False)

    @contextmanager
    def call(self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None) -> Iterator[Call]:
        """Guard and record a call that is not a function of its own. Raises `Blocked`.

        Run the tool inside the block with `call.arguments`, which a person may have changed, and set `call.result`.
        """
        with self._admit(tool, arguments, call_id) as call:
            refuse_unless_it_runs(tool)
            yield call

    @asynccontextmanager
    async def call_async(
        self, tool: str, arguments: Mapping[str, Any], *, call_id: str | None = None
    ) -> AsyncIterator[Call]:
        """Do what `call` does, without blocking the event loop."""
        with await self._admit_async(tool, arguments, call_id) as call:
            refuse_unless_it_runs(tool)
            yield call

    def _judges(self, tool: str) -> bool:
        return self._rulings.decider.judges(tool)

    def _may_stop(self, tool: str) -> bool:
        return self._rulings.decider.may_stop(tool)

    def _guarded(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer,
        ask: Ask | None,
        inbox: bool,
    ) -> GuardedCall:
        """Return a call to rule on. It goes to the inbox only if there is no other way to ask a person."""
        _watch_other_spans()
        ask = ask or self._ask
        if (ask or self._inbox) and (run := active_run()) and run.has_refused(tool):
            ask = _refuse_again
        return GuardedCall(
            self._rulings, tool, arguments, call_id, complete, ask, self._inbox if inbox and not ask else None
        )

    def _admit(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer = dict,
        ask: Ask | None = None,
        inbox: bool = True,
    ) -> Call:
        """Rule on a call, asking a person as often as that needs, and return it once it may run. Raises `Blocked`."""
        if not self._judges(tool):
            return start_call(tool, arguments, call_id)
        request = self._guarded(tool, arguments, call_id, complete, ask, inbox)
        while not isinstance(step := request.attempt(), Call):
            if isinstance(step, InboxWait):
                with request.waiting(step):
                    step.wait()
                continue
            with request.asking():
                assert request.ask
                answer = request.ask(step)
                request.answer = _wait_for(answer) if inspect.isawaitable(answer) else answer
        return step

    async def _admit_async(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer = dict,
        ask: Ask | None = None,
        inbox: bool = True,
    ) -> Call:
        if not self._judges(tool):
            return start_call(tool, arguments, call_id)
        request = self._guarded(tool, arguments, call_id, complete, ask, inbox)
        while not isinstance(step := await request.attempt_async(), Call):
            if isinstance(step, InboxWait):
                with request.waiting(step):
                    await step.wait_async()
                continue
            with request.asking():
                assert request.ask
                is_async = inspect.iscoroutinefunction(request.ask)
                answer = request.ask(step) if is_async else await asyncio.to_thread(request.ask, step)
                request.answer = await answer if inspect.isawaitable(answer) else answer
        return step


def _refuse_again(question: Question) -> Answer:
    """Answer for a challenge's person, since a test's own stand-in would approve whatever it is asked."""
    return Answer(False, reason=REFUSED_BEFORE)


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

"""This module takes one call through the guard's rulings and a person's answers, until it may run or is blocked."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.sdk.calls import PAUSED, Call, call_attributes, correct_outer_span
from tracepolicy.sdk.current import episode_attributes
from tracepolicy.sdk.deciders import Rulings
from tracepolicy.sdk.events import record_approval, record_denial
from tracepolicy.sdk.inbox import InboxClient, InboxWait, is_pending, withdraw_unless_awaited
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.questions import Answer, Ask, Blocked, Paused, Question
from tracepolicy.sdk.spans import OwnSpan
from tracepolicy.sdk.values import private_copy, to_json

Completer = Callable[[Mapping[str, Any]], dict[str, Any]]  # checks and completes arguments that a person changed
Step = Call | Question | InboxWait  # a call that may run, or what it waits for


class GuardedCall:
    """One call that waits for the guard's permission. After each answer it is ruled on again, as a new span."""

    _span: OwnSpan
    _ruling = ALLOW  # the latest
    _changed: dict[str, Any] | None  # the arguments that the last answer put in place of the call's

    def __init__(
        self,
        rulings: Rulings,
        tool: str,
        arguments: Mapping[str, Any],
        call_id: str | None,
        complete: Completer,
        ask: Ask | None,
        inbox: InboxClient | None,
    ) -> None:
        self._rulings, self._tool, self._call_id, self._complete = rulings, tool, call_id, complete
        self._arguments = private_copy(dict(arguments))  # so that what is checked is what runs
        self._text = to_json(self._arguments)
        self._approvers: list[str | None] = []
        self._changed_by: set[str] = set()  # the requests whose changes it has taken
        self.ask = ask
        self.answer: Any = None
        self._inbox, self._wait_until = inbox, time.monotonic() + (inbox.wait if inbox else 0)

    def attempt(self) -> Step:
        """Rule on the call. Return it if it may run, or else how to get a person's answer. Raises `Blocked`."""
        rulings, deadline = self._rulings, self._rulings.deadline()
        with ExitStack() as lock:
            ruling = None
            try:
                lock.enter_context(rulings.decider.turn(self._tool, deadline))
            except TimeoutError as error:
                ruling = rulings.unchecked(self._tool, error)
            # The answer is recorded under the lock, so that no parallel call can take the approval first.
            may_ask = self._record_answer() if self.answer else True
            correct_outer_span(self._tool, self._text)
            self._start_span()
            record = self._span.record_with(self._attributes())
            self._ruling = ruling or rulings.decide(record, deadline, reserve=True, ask=self._inbox is not None)
            if self._ruling.allowed:
                self._span.set(self._attributes() | self._ruling_attributes())
                self._span.keep()
                return Call(self._span, self._arguments, self._tool, self._call_id)
        if self._ruling.decision == "needs_approval" and self.ask and may_ask:
            return self._question()
        if self._inbox and self._take_changes(self._ruling):
            self._end_as_question()
            return self.attempt()
        if self._inbox and is_pending(self._ruling) and time.monotonic() < self._wait_until:
            return InboxWait(self._inbox, record, self._ruling, self._wait_until)
        raise self._blocked(_blocker(self._ruling), self._ruling)

    async def attempt_async(self) -> Step:
        outcome: Future[Step] = Future()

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

    def _abandon(self, outcome: Future[Step]) -> None:
        """Record the call as blocked, which frees what it reserved. Its task was cancelled while the guard decided."""
        if self._inbox and self._inbox.wait:
            withdraw_unless_awaited(self._inbox, self._ruling)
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
            self._start_span()
            raise self._blocked("human", Ruling("deny", reason, self._ruling.rules))

    @contextmanager
    def waiting(self, wait: InboxWait) -> Iterator[None]:
        """Wrap the wait for the inbox. Raises `Blocked` unless the call is worth another attempt."""
        try:
            yield
        except BaseException:
            self._end_as_question()
            self._start_span()
            self._blocked("policy", wait.ruling)  # the attempt is a near miss, though nobody waits for its end
            raise
        ruling, status = wait.ruling, wait.ruling.approval and wait.ruling.approval.status
        is_over = status in ("denied", "expired") or (is_pending(ruling) and time.monotonic() >= self._wait_until)
        self._end_as_question()
        if is_over and not ruling.allowed:
            self._start_span()
            raise self._blocked(_blocker(ruling), ruling)

    def _start_span(self) -> None:
        self._span = OwnSpan(f"execute_tool {self._tool}", {})

    def _end_as_question(self) -> None:
        """End the attempt's span as one that is no call, since the next attempt has a span of its own."""
        self._span.set({}, name=f"ask_approval {self._tool}")
        self._span.end()

    def _take_changes(self, ruling: Ruling) -> bool:
        """Put the arguments that a person changed in the inbox in place of the call's. Tell whether there were any."""
        approval = ruling.approval if ruling.decision == "needs_approval" else None
        if approval is None or approval.status != "approved" or approval.id in self._changed_by:
            return False
        self._changed_by.add(approval.id)
        try:
            changed = self._with_changes(approval.arguments)
        except Exception as error:
            reason = f"a person approved {self._tool} with other arguments, which do not fit the tool: {error}"
            raise self._blocked("policy", replace(ruling, reason=reason)) from error
        if changed is not None:
            self._arguments, self._text = changed, to_json(changed)
        return changed is not None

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
        blocked = Blocked(self._tool, ruling)
        blocked._by = by
        return blocked

    def _attributes(self) -> dict[str, Any]:
        return call_attributes(self._tool, self._text, self._call_id)

    def _ruling_attributes(self) -> dict[str, Any]:
        details = {names.GUARD_DECISION: self._ruling.decision, names.GUARD_RULES: self._ruling.rules}
        return {key: value for key, value in (details | {names.REASON: self._ruling.reason}).items() if value}


def _blocker(ruling: Ruling) -> str:
    return "human" if ruling.approval and ruling.approval.status == "denied" else "policy"

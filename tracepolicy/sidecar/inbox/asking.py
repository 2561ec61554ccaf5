"""This module stands between the guard's route and its decisions, and puts a call that needs approval in the inbox.

Only the decider allows a call that is to run. The inbox records approvals for it to find, and may refuse a call first.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeVar

from aiohttp import web

from tracepolicy.model.decisions import rfc3339
from tracepolicy.model.inbox import Request
from tracepolicy.model.rulings import ALLOW, ApprovalRequest, Ruling
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.decide.decider import SidecarDecider
from tracepolicy.sidecar.decide.recorded_calls import recorded_span
from tracepolicy.sidecar.inbox import arguments
from tracepolicy.sidecar.inbox.actions import Asked, Outline, outline, read_asked
from tracepolicy.sidecar.inbox.demands import is_unspent
from tracepolicy.sidecar.inbox.requests import Inbox, NoSuchRequest, NotOpened
from tracepolicy.sidecar.ingest.answers import Refusal
from tracepolicy.support.durations import SECOND

LONGEST_WAIT = 60  # seconds
_LARGE_BODY = 64 << 10  # even its tool is read off the event loop
_LONGEST_QUOTE = 4000  # of changed arguments, for a model whose client cannot apply them
_T = TypeVar("_T")


class _Outcome(NamedTuple):
    ruling: Ruling
    waits_for: Request | None = None


class Asking:
    """The guard's route with the inbox in front of it. A request that it cannot take raises an `HTTPError`."""

    def __init__(self, inbox: Inbox, decider: SidecarDecider) -> None:
        self._inbox, self._decider, self._server = inbox, decider, inbox.server
        # These are its own, since a thread of the shared pool may be waiting for a turn that is held here.
        self._threads = ThreadPoolExecutor(2, "inbox")

    async def close(self, _: web.Application) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def _run(self, work: Callable[..., _T], *given: object) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *given)

    async def answer(self, body: bytes, sender: Caller, is_wanted: Callable[[], bool]) -> Ruling:
        """Rule on the call in a request's body. `is_wanted` tells whether its client is still there to be answered."""
        began, ruling = asyncio.get_running_loop().time(), None
        if not await self._concerns(body):
            ruling = await self._decider.answer(body, sender)
            if ruling.decision != "needs_approval" or await self._is_nobody_asked(body):
                return ruling
        try:
            asked = await self._run(read_asked, self._server, body, sender)
        except (ValueError, Refusal):
            return ruling or await self._decider.answer(body, sender)
        outcome = await self._in_turn(body, asked, ruling, None)
        deadline = began + min(asked.proposed.wait, LONGEST_WAIT)
        while (request := outcome.waits_for) and await self._wait(request, deadline, sender, len(body)) and is_wanted():
            outcome = await self._in_turn(body, asked, None, request)
        return outcome.ruling

    async def _outline(self, body: bytes) -> Outline:
        return await self._run(outline, body) if len(body) > _LARGE_BODY else outline(body)

    async def _concerns(self, body: bytes) -> bool:
        return bool(self._inbox.tools) and (await self._outline(body)).tool in self._inbox.tools

    async def _is_nobody_asked(self, body: bytes) -> bool:
        """Tell whether the inbox is empty and would stay so. It then need not read what the call would do."""
        if self._inbox.tools:
            return False
        if not (given := await self._outline(body)).ask:
            return True
        if given.wait or self._server.access.anyone_may("operate"):
            return False
        self._inbox.metrics.not_opened.labels("no_operator").inc()
        return True

    async def _wait(self, request: Request, deadline: float, sender: Caller, size: int) -> bool:
        """Wait for a request to change or for its time to come. Returns False if the client's time is up first."""
        waiters, left = self._inbox.waiters, deadline - asyncio.get_running_loop().time()
        if left <= 0 or waiters.is_closed or not waiters.has_room(sender.name, size):
            return False
        if len(waiters) >= self._server.listeners["listen"].capacity // 2:  # the approver needs a connection too
            return False
        due = ((request.usable_ns or request.expires_ns) - self._inbox.now()) / SECOND
        has_changed = await waiters.wait(request.id, max(0.01, min(left, due)), sender.name, size)
        return (has_changed or due < left) and not waiters.is_closed

    async def _in_turn(self, body: bytes, asked: Asked, ruling: Ruling | None, awaited: Request | None) -> _Outcome:
        # Nothing is awaited between the end of the turn and the start of a wait, so no change is missed.
        async with self._inbox.turns.lock(asked.action):
            try:
                return await self._step(body, asked, ruling, awaited)
            except NoSuchRequest:
                return _Outcome(Ruling("deny", "the request for approval was erased", verified=False))
            except web.HTTPException:
                raise
            except Exception as error:  # such as a full disk
                # A client with `fail_open` would take an error for leave to run the call.
                logs.fault("the inbox failed, so a call stays without its approval", error)
                return _Outcome(ruling or Ruling("deny", "the sidecar's inbox failed; see its log", verified=False))

    async def _step(self, body: bytes, asked: Asked, ruling: Ruling | None, awaited: Request | None) -> _Outcome:
        """Rule on a call once. `ruling` is the decider's, if it has just been asked."""
        request = await self._run(self._request_for, asked, awaited)
        if request and (early := await self._run(self._without_deciding, asked, request, awaited)):
            return early
        is_usable = False
        if request and request.status == "approved" and not request.used_ns:
            request, is_usable = await self._run(self._prepare, asked, request)
            ruling = None
        ruling = ruling or await self._decider.answer(body, asked.sender)
        try:
            return await self._run(self._conclude, asked, request, ruling, is_usable)
        except Exception as error:  # the ruling stands, and an allowed call is reserved already
            logs.fault("the inbox could not take note of a ruling", error)
            return _Outcome(ruling)

    def _request_for(self, asked: Asked, awaited: Request | None) -> Request | None:
        if awaited and (request := self._inbox.unless_overdue(self._inbox.find(awaited.id))).status != "approved":
            return request
        return self._inbox.latest_for(asked.action)

    def _without_deciding(self, asked: Asked, request: Request, awaited: Request | None) -> _Outcome | None:
        """Return the outcome where the decider must not be asked, since it would mistake the call or record it."""
        is_same_call = asked.call.key == request.call.key or bool(awaited and awaited.id == request.id)
        is_replaced = request.status == "approved" and asked.action.arguments != request.arguments
        if request.status in ("denied", "expired", "withdrawn") and is_same_call:
            outcome = _Outcome(self._refusal(asked, request))
        elif request.status == "approved" and not request.used_ns and self._inbox.now() < request.usable_ns:
            reason = f"{mask(request.action.tool)} was approved, and may run from {rfc3339(request.usable_ns)}"
            ruling = Ruling("needs_approval", reason, request.rules)
            outcome = _Outcome(self._with_request(ruling, replace(request, status="pending")), request)
        elif is_replaced and not request.used_ns and request.changed and request.action.arguments:
            reason = f"a person approved {mask(request.action.tool)} with other arguments"
            changed = arguments.for_client(request.changed, request.action.arguments, asked.arguments)
            shown = arguments.quoted(request.changed, self._inbox.policy_of(request), _LONGEST_QUOTE)
            outcome = _Outcome(
                self._with_request(Ruling("needs_approval", f"{reason}: {shown}", request.rules), request, changed)
            )
        else:
            return None
        self._keep_spans(asked)
        return outcome

    def _keep_spans(self, asked: Asked) -> None:
        if len(asked.proposed.ended):
            self._server.sidecar.accept(asked.proposed.ended)

    def _prepare(self, asked: Asked, request: Request) -> tuple[Request, bool]:
        """Give an approved request's approvals to this call, unless they are spent. Returns whether they were not."""
        self._keep_spans(asked)
        if not is_unspent(self._server, request, self._inbox.demands(request), self._inbox.now()):
            return request, False
        return self._inbox.hand_to(request, asked) if asked.proposed.reserve else request, True

    def _conclude(self, asked: Asked, request: Request | None, ruling: Ruling, is_usable: bool) -> _Outcome:
        """Bring the inbox up to date with the decider's ruling."""
        inbox, reserves = self._inbox, asked.proposed.reserve
        if request and is_usable and not reserves and ruling.decision == "needs_approval":
            # A question that spends nothing is given no approval, so to a span that began earlier it looks late.
            ruling = ALLOW if set(ruling.rules) <= set(request.rules) else ruling
        if ruling.decision != "needs_approval":
            if request and ruling.allowed and reserves:
                request = self._note_allowed(request)
            return _Outcome(self._with_request(ruling, request) if request and is_usable else ruling)
        if request and request.status == "denied":
            return _Outcome(self._refusal(asked, request))
        if request and request.status == "approved" and not request.used_ns and not is_usable:
            inbox.save(replace(request, matters_until_ns=inbox.now()))  # too old, or another call has used it
        if not request or request.status != "pending":
            if not asked.proposed.ask:
                return _Outcome(ruling)
            try:
                request = inbox.open(asked, ruling)
            except NotOpened as error:
                inbox.metrics.not_opened.labels(error.cause).inc()
                # With no operator there is no inbox, which is news only to a client that meant to wait for one.
                is_news = asked.proposed.wait or error.cause != "no_operator"
                return _Outcome(replace(ruling, reason=f"{ruling.reason}; {error}") if is_news else ruling)
        return _Outcome(self._with_request(ruling, request), request)

    def _note_allowed(self, request: Request) -> Request:
        if request.status == "pending":  # it was approved in some other way, so nobody need answer
            return self._inbox.close(request, "withdrawn")
        if request.status == "approved" and not request.used_ns:
            return self._inbox.save(replace(request, used_ns=self._inbox.now()))
        return request

    def _refusal(self, asked: Asked, request: Request) -> Ruling:
        """Return the ruling on a call whose request ended with no approval, and record the call as blocked."""
        tool = mask(request.action.tool)
        if request.status == "denied":
            words = mask(request.answers[-1].reason)
            reason = f"a person refused {tool}" + f": {words}" * bool(words)
        elif request.status == "expired":
            reason = f"nobody answered the request to approve {tool} in time"
        else:
            reason = f"the request to approve {tool} was withdrawn"
        ruling = Ruling("deny", reason, request.rules)
        if asked.proposed.reserve and not self._inbox.is_recorded(asked.call.key):
            self._server.sidecar.accept(recorded_span(asked.proposed, ruling))
        return self._with_request(ruling, request)

    def _with_request(self, ruling: Ruling, request: Request, changed: dict[str, object] | None = None) -> Ruling:
        status = "expired" if request.status == "withdrawn" else request.status
        expires = rfc3339(max(request.expires_ns, request.matters_until_ns if request.usable_ns else 0))
        return replace(
            ruling, approval=ApprovalRequest(request.id, status, expires, self._inbox.url_of(request), changed)
        )

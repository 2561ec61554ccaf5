"""This module opens and closes the inbox's requests.

A change of state is one transaction with its spans and its notifications. Whoever changes a request holds its turn.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import polars as pl
from aiohttp import web

from tracepolicy.model.content import decode_json
from tracepolicy.model.errors import Error
from tracepolicy.model.inbox import Request, RequestedAction, Status
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import SpanKey
from tracepolicy.policy import Policy
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.decide.call_history import SMALL_EPISODE
from tracepolicy.sidecar.inbox import arguments, notices, records
from tracepolicy.sidecar.inbox.actions import Asked, new_key
from tracepolicy.sidecar.inbox.demands import Demand, delay_of, demands_of
from tracepolicy.sidecar.inbox.metrics import InboxMetrics
from tracepolicy.sidecar.inbox.turns import Turns, Waiters
from tracepolicy.sidecar.notify.triggers import TRIGGERS
from tracepolicy.sidecar.server import Server
from tracepolicy.store import approvals, notifications, reservations, windows
from tracepolicy.support.durations import SECOND
from tracepolicy.support.links import approval_url

MOST_OPEN, MOST_OF_A_SENDER, MOST_OF_AN_EPISODE = 1000, 250, 25
_WITHDRAWN_COUNTS_FOR = 60 * SECOND  # toward those limits, or opening and withdrawing could page without end
_EXPIRED_AT_ONCE = 100
_DELAY_MARGIN = SECOND  # a span begins a little before the sidecar is first asked about it


class NotOpened(Error):
    """An error for a call for which no request can be opened. The message is for its client."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(f"nobody was asked, because {text}")
        self.cause = cause


class NoSuchRequest(Error):
    """An error for an id that no request has, or none that the caller may see."""

    def __init__(self) -> None:
        super().__init__("there is no such request. It may have passed its retention, or been erased")


class Inbox:
    """A sidecar's requests for approval. `public_url` gives the base of links."""

    def __init__(self, server: Server, public_url: Callable[[], str | None]) -> None:
        self.server, self._store, self._public_url = server, server.store, public_url
        self.turns, self.waiters = Turns(), Waiters(server.config.max_request_size // 4)
        self.metrics = InboxMetrics(server.registry, server.store, self.waiters.__len__)
        with self._store.reading() as database:
            self.tools = approvals.tools_that_matter(database, self.now())  # a call of any other skips the inbox

    def now(self) -> int:
        return self._store.clock.wall()

    def url_of(self, request: Request) -> str | None:
        return approval_url(base, request.id) if (base := self._public_url()) else None

    def policy_of(self, request: Request) -> Policy:
        """Return the policy through which to show a request."""
        name = next((each.policy.name for each in self.demands(request)), None)
        return self.server.policy_for(request.action.service, request.action.environment, name)

    def demands(self, request: Request) -> list[Demand]:
        return demands_of(self.server.policies, request)

    def find(self, name: str) -> Request:
        """Return a request by its id. Raises `NoSuchRequest`."""
        with self._store.reading() as database:
            if not (request := approvals.find(database, name)):
                raise NoSuchRequest
        return request

    def latest_for(self, action: RequestedAction) -> Request | None:
        with self._store.reading() as database:
            request = approvals.latest_for(database, action, self.now())
        return request and self.unless_overdue(request)

    def unless_overdue(self, request: Request) -> Request:
        """Return a request, which is first closed if its time is up. Its call then counts as blocked."""
        if request.status_at(self.now()) == request.status:
            return request
        if not request.action.episode:
            return self.close(request, "withdrawn")
        blocked = records.blocked_call(request.action, request.call, "nobody answered the request for approval")
        return self.close(request, "expired", [] if self.is_recorded(request.call.key) else [blocked])

    def is_recorded(self, call: SpanKey) -> bool:
        """Tell whether a call's span is reserved or stored."""
        with self.server.snapshot() as snapshot:
            stored = windows.latest(snapshot.database, snapshot.folder, [call[0]], most=SMALL_EPISODE).rows
            return reservations.exists(snapshot.database, call) or call[1] in stored["span_id"]

    def open(self, asked: Asked, ruling: Ruling) -> Request:
        """Open a request, and tell its targets. Raises `NotOpened`."""
        action, now, config = asked.action, self.now(), self.server.config
        if not self.server.access.anyone_may("operate"):
            raise NotOpened("no_operator", "the sidecar has no operator who could answer")
        text = action.arguments or "null"
        if len(repr(action).encode()) > arguments.LONGEST or arguments.is_too_deep(decode_json(text)):
            raise NotOpened("too_long", "the arguments are too long or too deeply nested for a person to check")
        expires = now + config.approval_timeout
        why = ruling.rules, ruling.reason
        request = Request(secrets.token_hex(12), action, asked.call, asked.sender.name, *why, now, expires, expires)
        demands = self.demands(request)
        request = replace(request, targets=notices.targets_for(config, self.server.policies, demands))
        notice = notices.decision_on(request, self.policy_of(request), demands)
        with self._store.transaction() as database:
            counts = approvals.count_open(database, request.sender, action.episode, now)
            limits = {"": MOST_OPEN, " of this sender": MOST_OF_A_SENDER, " of this episode": MOST_OF_AN_EPISODE}
            for count, (whose, most) in zip(counts, limits.items(), strict=True):
                if count >= most:
                    raise NotOpened("too_many", f"{most:,} requests{whose} are waiting already")
            approvals.write(database, request)
            self.server.app[TRIGGERS].tell(database, notice)
            self.tools |= {action.tool}
            self._store.after_commit(self.metrics.opened.inc)
        if not request.targets and config.approval_targets is None and config.targets:
            logs.warning("a call waits for approval, and nobody is told; set `approval_targets`", request=request.id)
        return request

    def close(
        self,
        request: Request,
        status: Status,
        rows: Iterable[pl.DataFrame] = (),
        also: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> Request:
        """End a request's wait, store these spans, and resolve its page. `also` is done in the same transaction."""
        now, demands, timeout = self.now(), self.demands(request), self.server.config.approval_timeout
        usable = now + delay_of(demands) if status == "approved" and not request.used_ns else 0
        lasts = max([timeout, *(each.spec.within or 0 for each in demands if status == "approved")])
        until = max(now, usable) + (_WITHDRAWN_COUNTS_FOR if status == "withdrawn" else lasts)
        request = replace(request, status=status, closed_ns=now, usable_ns=usable, matters_until_ns=until)
        notice = notices.decision_on(request, self.policy_of(request), demands)

        def finish(database: sqlite3.Connection) -> None:
            # A pager knows a page by its labels, which must stay as they were even if the policy has changed.
            for opening in notifications.read_record(database, page=request.page, limit=1):
                labels = {name: getattr(opening.decision, name) for name in ("where", "severity", "policy")}
                self.server.app[TRIGGERS].tell(database, replace(notice, **labels))
            self._store.after_commit(partial(self.metrics.note_closed, request))
            also(database)

        return self.save(request, rows, finish)

    def save(
        self,
        request: Request,
        rows: Iterable[pl.DataFrame] = (),
        also: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> Request:
        """Store a request's new state with these spans, and wake its clients. Raises `NoSuchRequest` if it is gone."""
        with self._store.transaction() as database:
            if self.find(request.id).action != request.action:  # `forget` has emptied it meanwhile
                raise NoSuchRequest
            approvals.write(database, request)
            if rows := list(rows):
                self.server.sidecar.accept(pl.concat(rows))
            also(database)
        self.turns.loop.call_soon_threadsafe(self.waiters.wake, request.id)
        return request

    def hand_to(self, request: Request, asked: Asked) -> Request:
        """Move a request's approvals under the span of the call that is about to use them.

        That span may have begun before the answer. The engine gives a decision to the call above it, whenever that
        began, and takes its age from the call's start. So under a `delay`, the span is dated that much before it.
        """
        call, old, delay = asked.call, request.approvals, delay_of(self.demands(request))
        if all(each.under == call.key for each in old):
            return request
        start = min(call.began, request.call.began) if call.key == request.call.key else call.began
        new = [
            replace(
                each,
                span=(call.key[0], new_key()[1]),
                under=call.key,
                span_ns=start - delay - _DELAY_MARGIN if delay and start - each.time_ns < delay else each.time_ns,
            )
            for each in old
        ]
        request = replace(request, answers=(*request.answers[: -len(old)], *new))
        return self.save(request, [records.superseding_rows(request, old), records.decision_rows(request, new)])

    def sweep(self) -> None:
        """Close the requests whose time is up."""
        with self._store.reading() as database:
            self.tools = approvals.tools_that_matter(database, self.now()) if self.tools else self.tools
            overdue = approvals.overdue(database, self.now(), _EXPIRED_AT_ONCE) if self.tools else []
        for request in overdue:
            with self.turns.in_thread(request.action), suppress(NoSuchRequest):
                self.unless_overdue(self.find(request.id))


INBOX = web.AppKey("inbox", Inbox)

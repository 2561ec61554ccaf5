"""This module answers `POST /api/v1/decide`, which says whether a tool call may run.

It is the guard for other languages, and for conversations that move between processes.
"""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial

import polars as pl
from aiohttp import web
from prometheus_client import Counter, Gauge

from tracepolicy.events.facts import read_field
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.guard import CallEvaluator
from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.model.span_records import STILL_OPEN, SpanKey
from tracepolicy.policy import Policy
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.evaluate.partial import with_missing_until
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web import call_history
from tracepolicy.sidecar.web.call_history import read_history
from tracepolicy.sidecar.web.call_limits import CallInGroups, GroupLocks, Limits
from tracepolicy.sidecar.web.decision_queue import AT_ONCE, DecisionQueue, QueueFull
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.sidecar.web.proposed_calls import ProposedCall, read_proposed_call
from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, judging_queue, people, related, reservations, windows

ROUTE = "/api/v1/decide"
_MOST_UNPACKED_BYTES = 4 << 20  # of a compressed request
_MOST_VALUES = 1_000_000
_TOO_MANY_VALUES = f"the request has over {_MOST_VALUES} JSON values; export the spans, and send fewer in `traces`"
_SWEEP_SECONDS = 5
_MOST_SWEEPS = 25  # each is a short transaction
_MOST_UNJUDGED_TRACES = 10_000


@dataclass(frozen=True)
class _Asked:
    """A call that some rule could stop, with what decides its turn."""

    call: ProposedCall
    evaluator: CallEvaluator
    limits: Limits
    still_open: pl.DataFrame  # redacted
    own: pl.DataFrame  # of those, the call's span and the spans above it
    episode: str
    episodes: set[str]  # every name that its episode may go by
    user: str | None
    caller: str
    most: int  # how many bytes of its episode to read


class _DecideRoute:
    """The route's handler."""

    def __init__(self, server: Server) -> None:
        self._server, self._store, self._queue, self._locks = server, server.store, DecisionQueue(), GroupLocks()
        self._in_force = self._adopt(server.policy)
        # Requests are read by threads of their own, so that a decision's turn is known while others are being made.
        self._reading, self._deciding = ThreadPoolExecutor(2, "decide-read"), ThreadPoolExecutor(AT_ONCE, "decide")
        self._decisions = Counter(
            "tracepolicy_guard_decisions", "Answers of /api/v1/decide.", ["decision"], registry=server.registry
        )
        self._past_limit = Counter(
            "tracepolicy_guard_past_limit", "Decisions that reached a limit.", ["limit"], registry=server.registry
        )
        in_flight = Gauge("tracepolicy_guard_in_flight", "Decisions waiting or being made.", registry=server.registry)
        in_flight.set_function(lambda: self._queue.requests)
        for decision in ("allow", "deny", "needs_approval"):
            self._decisions.labels(decision)
        for limit in ("queue", "episode", "group"):
            self._past_limit.labels(limit)

    async def handle(self, request: web.Request) -> web.Response:
        if not self._server.send_token.admits_request(request):
            refusal = failure(web.HTTPUnauthorized, "send `Authorization: Bearer TOKEN`, with the send token")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal
        # A web page cannot send this type to another site without that site's consent.
        if request.content_type != "application/json":
            raise failure(web.HTTPUnsupportedMediaType, "send `Content-Type: application/json`")
        most = self._server.config.max_request_size
        # The bound on all the bodies together counts them as they are sent.
        most = min(most, _MOST_UNPACKED_BYTES) if "Content-Encoding" in request.headers else most
        body = await request.clone(client_max_size=most).read()
        try:
            # A thread cannot be cancelled, so the decision keeps its turn even if the client goes away.
            ruling = await asyncio.shield(self._answer(body))
        except QueueFull as error:
            self._past_limit.labels("queue").inc()
            refusal = failure(web.HTTPServiceUnavailable, f"{error}; ask again later")
            refusal.headers["Retry-After"] = "1"
            raise refusal from error
        self._decisions.labels(ruling.decision).inc()
        return web.json_response(asdict(ruling))

    async def close(self, _: web.Application) -> None:
        for threads in (self._reading, self._deciding):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)

    async def _answer(self, body: bytes) -> Ruling:
        loop = asyncio.get_running_loop()
        with self._queue.place(len(body)):
            if not (asked := await loop.run_in_executor(self._reading, self._read, body)):
                return ALLOW
            async with self._queue.turn(asked.episodes, asked.caller, is_large=asked.most > call_history.SMALL_EPISODE):
                return await loop.run_in_executor(self._deciding, self._decide, asked)

    def _adopt(self, policy: Policy) -> tuple[CallEvaluator, Limits]:
        limits = Limits(policy, self._store, self._server.snapshot)
        return CallEvaluator(policy, limits.needs), limits

    def _current(self) -> tuple[CallEvaluator, Limits]:
        if self._in_force[0].policy is not self._server.policy:
            self._in_force = self._adopt(self._server.policy)
        return self._in_force

    def _read(self, body: bytes) -> _Asked | None:
        """Read a request, and store the spans that came with it. It is None if no rule could stop the call."""
        # Parsed JSON can take a hundred times its size, and each value takes at least two bytes.
        if len(body) > 2 * _MOST_VALUES and count_values(body)[0] > _MOST_VALUES:
            raise failure(partial(web.HTTPRequestEntityTooLarge, 0, 0), _TOO_MANY_VALUES)
        try:
            call = read_proposed_call(body, self._store.clock.wall())
        except ValueError as error:
            raise failure(web.HTTPBadRequest, mask(str(error))[:500]) from error
        # These are stored like any other spans, so that every process sees them. Copies exported later count once.
        if len(call.ended):
            self._server.sidecar.accept(call.ended)
        evaluator, limits = self._current()
        if not (plan := evaluator.plan(call.tool)).rules:
            return None
        still_open = self._server.redactor.rows(call.still_open).select(SCHEMA.names())
        own, trace_id, most = _with_ancestors(still_open, call.key), call.key[0], call_history.SMALL_EPISODE
        episode, user, tenant = _whose_call(own, call.key, evaluator.policy)
        with self._server.snapshot() as snapshot:
            episodes = {episode, trace_id, *index.likely_episodes(snapshot.database, [trace_id])}
            traces = _traces_to_read(snapshot.database, evaluator, call)
            if plan.reads_episode and not related.within(snapshot.database, most, traces, [episode]).is_complete:
                most = windows.EPISODE_MEMORY
        caller = f"tenant {tenant}" if tenant else f"user {user}" if user else f"episode {episode}"
        return _Asked(call, evaluator, limits, still_open, own, episode, episodes, user, caller, most)

    def _decide(self, asked: _Asked) -> Ruling:
        call, evaluator = asked.call, asked.evaluator
        with ExitStack() as held:
            snapshot = held.enter_context(self._server.snapshot())
            database, (trace_id, span_id) = snapshot.database, call.key
            traces = _traces_to_read(database, evaluator, call)
            history = read_history(database, snapshot.folder, traces, [asked.episode], asked.still_open, asked.most)
            if len(traces) > _MOST_UNJUDGED_TRACES:
                history.window.missing_until = STILL_OPEN
            if reservations.exists(database, call.key) or len(
                history.arrived.filter(trace_id=trace_id, span_id=span_id)
            ):
                raise failure(web.HTTPConflict, "a call with this span id was allowed or recorded before")
            allowed = {each for rows in history.reserved.values() for each in rows["span_id"]}
            groups = CallInGroups(asked.limits, self._locks, history, held)
            ruling = evaluator.rule_on(
                history.rows,
                call.tool,
                call.key,
                waiting=set(asked.still_open["span_id"]) - allowed,
                fail_open=call.fail_open,
                doubt=partial(with_missing_until, database, evaluator.policy, history.window),
                groups=groups,
            )
            if ruling.allowed and call.reserve:
                self._reserve(asked, groups, index.ranges_of(database, [trace_id]))
        self._past_limit.labels("group").inc(groups.is_past_limit)
        self._past_limit.labels("episode").inc(not ruling.verified and not history.window.is_whole)
        return ruling

    def _reserve(self, asked: _Asked, groups: CallInGroups, batches: index.Ranges) -> None:
        call, now = asked.call.key, self._store.clock()
        with self._store.transaction() as database:
            reservations.add(database, call, asked.episode, asked.user, asked.own, now)
            reservations.count_in_groups(database, call, asked.limits.digest, groups.parts)
            # A client that gave up may have sent the span meanwhile, and only judging it ends the reservation.
            if index.ranges_of(database, [call[0]]) != batches:
                judging_queue.add(database, [call[0]], now)

    def sweep(self) -> None:
        """Drop some of the reservations whose spans never came. They last as long as spans are kept."""
        self._current()[1].recount()
        before = self._store.clock.ago(self._server.config.retention)
        for _ in range(_MOST_SWEEPS):
            with self._store.reading() as database:
                if not reservations.any_before(database, before):
                    return
            with self._store.transaction() as database:
                reservations.expire(database, before)


def _traces_to_read(database: sqlite3.Connection, evaluator: CallEvaluator, call: ProposedCall) -> list[str]:
    """Under a policy's `episode`, a trace that awaits judging may be in any episode."""
    is_open = evaluator.policy.episode is not None and evaluator.plan(call.tool).reads_episode
    waiting = people.waiting_traces(database, [people.ANYONE], _MOST_UNJUDGED_TRACES) if is_open else []
    return [call.key[0], *(each.trace_key for each in waiting)]


def _with_ancestors(rows: pl.DataFrame, call: SpanKey) -> pl.DataFrame:
    """Return the rows of the call's span and of the spans above it."""
    rows, span_id = rows.filter(trace_id=call[0]), call[1]
    parents, chain = dict(rows.filter(record="span")["span_id", "parent_id"].rows()), []
    while span_id in parents:
        chain.append(span_id)
        span_id = parents.pop(span_id)
    return rows.filter(pl.col("span_id").is_in(chain))


def _whose_call(rows: pl.DataFrame, call: SpanKey, policy: Policy) -> tuple[str, str | None, str | None]:
    """Return the call's episode, user and tenant, as far as its own span and those above it tell."""
    records = Records(rows)
    episode = episodes_of(records, policy).filter(records.rows["span_id"] == call[1])[0]
    user, tenant = (next(iter(read_field(records, role).drop_nulls()), None) for role in people.ROLES)
    return episode, user, tenant


def install(server: Server) -> None:
    """Add the route, and the task that sweeps reservations."""
    route = _DecideRoute(server)
    server.unguarded.append(ROUTE)
    server.app.add_routes([web.post(ROUTE, route.handle)])
    server.app.on_cleanup.append(route.close)
    server.every(_SWEEP_SECONDS, route.sweep)

"""This module answers `POST /api/v1/decide`, which says whether a tool call may run.

It is the guard for other languages, and for conversations that move between processes.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict

import polars as pl
from aiohttp import web
from prometheus_client import Counter

from tracepolicy.engine.cross_episode import spans_episodes
from tracepolicy.events import build_events
from tracepolicy.events.facts import read_field
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.guard import CallEvaluator
from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.model.span_records import SpanKey
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.evaluate import limit_groups
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.sidecar.web.proposed_calls import IDS, ProposedCall, read_proposed_call
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, judging_queue, reservations
from tracepolicy.store.segments import no_rows
from tracepolicy.support.durations import SECOND

ROUTE = "/api/v1/decide"
_LOCKS = 64
_SWEEP_SECONDS = 5


class _DecideRoute:
    """The route's handler. It decides one call of an episode at a time, so that two cannot use one approval.

    Calls under a limit across episodes also share one lock, which is taken after the episode's.
    """

    def __init__(self, server: Server) -> None:
        self._server, self._store = server, server.store
        self._evaluator = CallEvaluator(server.policy)
        self._episode_locks = [threading.Lock() for _ in range(_LOCKS)]
        self._across_episodes = threading.Lock()
        self._swept = 0
        self._decisions = Counter(
            "tracepolicy_guard_decisions", "Answers of /api/v1/decide.", ["decision"], registry=server.registry
        )
        for decision in ("allow", "deny", "needs_approval"):
            self._decisions.labels(decision)

    async def handle(self, request: web.Request) -> web.Response:
        if not self._server.send_token.admits_request(request):
            refusal = failure(web.HTTPUnauthorized, "send `Authorization: Bearer TOKEN`, with the send token")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal
        # A web page cannot send this type to another site without that site's consent.
        if request.content_type != "application/json":
            raise failure(web.HTTPUnsupportedMediaType, "send `Content-Type: application/json`")
        body = await request.clone(client_max_size=self._server.config.max_request_size).read()
        ruling = await asyncio.to_thread(self._answer, body)
        self._decisions.labels(ruling.decision).inc()
        return web.json_response(asdict(ruling))

    def _answer(self, body: bytes) -> Ruling:
        try:
            call = read_proposed_call(body, self._store.clock())
        except ValueError as error:
            raise failure(web.HTTPBadRequest, mask(str(error))[:500]) from error
        # These are stored like any other spans, so that every process sees them. Copies exported later count once.
        if len(call.ended):
            self._server.sidecar.accept(call.ended)
        if (evaluator := self._evaluator).policy is not self._server.policy:
            evaluator = self._evaluator = CallEvaluator(self._server.policy)
        return self._decide(evaluator, call) if evaluator.plan(call.tool).rules else ALLOW

    def _decide(self, evaluator: CallEvaluator, call: ProposedCall) -> Ruling:
        still_open = self._server.redactor.rows(call.still_open)
        own = _with_ancestors(still_open, call.key)
        episode, user = _episode_and_user(own, call.key, evaluator)
        with ExitStack() as locks:
            locks.enter_context(self._episode_locks[hash(episode) % _LOCKS])
            if evaluator.plan(call.tool).reach:
                locks.enter_context(self._across_episodes)
            with self._server.snapshot() as snapshot:
                stored, reserved = self._history(snapshot.database, evaluator, call, episode, own)
            arrived = stored.filter(record="span")[IDS]
            if call.key in arrived.rows() or call.key in reserved:
                raise failure(web.HTTPConflict, "a call with this span id was allowed or recorded before")
            rows = pl.concat([stored, pl.concat([still_open, *reserved.values()]).join(arrived, on=IDS, how="anti")])
            waiting = set(still_open["span_id"]) - {
                span_id for each in reserved.values() for span_id in each["span_id"]
            }
            ruling = evaluator.rule_on(rows, call.tool, call.key, waiting=waiting, fail_open=call.fail_open)
            if ruling.allowed and call.reserve:
                with self._store.transaction() as database:
                    reservations.add(database, call.key, episode, user, own, self._store.clock())
        return ruling

    def _history(
        self,
        database: sqlite3.Connection,
        evaluator: CallEvaluator,
        call: ProposedCall,
        episode: str,
        own: pl.DataFrame,
    ) -> tuple[pl.DataFrame, dict[SpanKey, pl.DataFrame]]:
        """Return the stored spans and the reservations that can bear on the call."""
        traces = index.connected(database, [call.key[0]], [episode])
        if evaluator.plan(call.tool).reach:
            traces |= self._in_other_episodes(database, evaluator, call, own)
            reserved = reservations.held(database, None)
        else:
            reserved = reservations.held(database, {episode, *traces, *index.likely_episodes(database, traces)})
        return self._rows(database, index.connected(database, traces | {trace for trace, _ in reserved})), reserved

    def _in_other_episodes(
        self, database: sqlite3.Connection, evaluator: CallEvaluator, call: ProposedCall, own: pl.DataFrame
    ) -> set[str]:
        """Return the traces in the call's groups, and the live ones that await judging, whose groups are unknown."""
        policy, plan = evaluator.policy, evaluator.plan(call.tool)
        traces = judging_queue.waiting_live(database)
        events = build_events(pl.concat([self._rows(database, [call.key[0]]), own]), policy, plan.needs)
        for rule in filter(spans_episodes, plan.rules):
            traces |= limit_groups.traces_in_groups(database, policy, rule, events, call.start)
        return traces

    def _rows(self, database: sqlite3.Connection, traces: Collection[str]) -> pl.DataFrame:
        parts = index.stored_rows(database, self._store.folder, index.ranges_of(database, traces))
        return pl.concat([no_rows(), *parts], rechunk=True).select(SCHEMA.names())

    def sweep(self) -> None:
        """Drop the reservations whose spans have come. One whose span never does lasts as long as spans are kept."""
        now, retention = self._store.clock(), self._server.config.retention
        with self._server.snapshot() as snapshot:
            if not reservations.has_any(snapshot.database):
                return
            candidates = reservations.in_traces_grown(snapshot.database, self._swept - _SWEEP_SECONDS * SECOND)
            stored = self._rows(snapshot.database, {trace_id for trace_id, _ in candidates})
        with self._store.transaction() as database:
            reservations.release(database, candidates & set(stored.filter(record="span")[IDS].rows()))
            reservations.expire(database, now - retention)
        self._swept = now


def _with_ancestors(rows: pl.DataFrame, call: SpanKey) -> pl.DataFrame:
    """Return the rows of the call's span and of the spans above it."""
    rows, span_id = rows.filter(trace_id=call[0]), call[1]
    parents, chain = dict(rows.filter(record="span")["span_id", "parent_id"].rows()), []
    while span_id in parents:
        chain.append(span_id)
        span_id = parents.pop(span_id)
    return rows.filter(pl.col("span_id").is_in(chain))


def _episode_and_user(rows: pl.DataFrame, call: SpanKey, evaluator: CallEvaluator) -> tuple[str, str | None]:
    records = Records(rows)
    episode = episodes_of(records, evaluator.policy).filter(records.rows["span_id"] == call[1])[0]
    return episode, next(iter(read_field(records, "user").drop_nulls()), None)


def install(server: Server) -> None:
    """Add the route, and the task that sweeps reservations."""
    route = _DecideRoute(server)
    server.unguarded.append(ROUTE)
    server.app.add_routes([web.post(ROUTE, route.handle)])
    server.every(_SWEEP_SECONDS, route.sweep)

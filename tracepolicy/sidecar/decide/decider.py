"""This module decides whether tool calls may run, from the stored spans and the calls that it allowed.

Requests that wait are read together, and then decided together if each call's own episode settles it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import polars as pl
from aiohttp import web
from prometheus_client import Counter, Gauge

from tracepolicy.guard import CallEvaluator
from tracepolicy.guard.coverage import strictest
from tracepolicy.guard.together import CallToRuleOn, NotApart, rule_on_each
from tracepolicy.model.rulings import Ruling
from tracepolicy.model.span_records import STILL_OPEN
from tracepolicy.policy import Policy
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.decide import call_history
from tracepolicy.sidecar.decide.asked_calls import MOST_UNJUDGED_TRACES, AskedCall, InForce, read_calls, traces_to_read
from tracepolicy.sidecar.decide.batching import Batcher
from tracepolicy.sidecar.decide.call_history import CallHistory, read_history
from tracepolicy.sidecar.decide.call_limits import AllLimits, CallInGroups, GroupLocks
from tracepolicy.sidecar.decide.decision_queue import AT_ONCE, DecisionQueue, QueueFull
from tracepolicy.sidecar.decide.own_reasons import owns_all, with_own_reason
from tracepolicy.sidecar.decide.recorded_calls import recorded_span
from tracepolicy.sidecar.evaluate.missing_history import with_missing_until
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.store import index, judging_queue, reservations
from tracepolicy.store.limit_groups import Parts
from tracepolicy.store.snapshot import Snapshot

_MOST_SWEEPS = 25  # each is a short transaction
_LARGE_BODY = 256 << 10  # it is read alone
_BODIES_TOGETHER, _EPISODES_TOGETHER = 1 << 20, 8 << 20  # bytes


class _Decided(NamedTuple):
    asked: AskedCall
    ruling: Ruling
    parts: Mapping[str, Parts] | None  # what the call adds to its groups, if that is known


class SidecarDecider:
    """The maker of a sidecar's rulings. A request that it cannot take raises an `HTTPError`."""

    def __init__(self, server: Server) -> None:
        self._server, self._store, self._queue, self._locks = server, server.store, DecisionQueue(), GroupLocks()
        self._in_force = self._adopt(server.policies)
        # Requests are read by threads of their own, so that a decision's turn is known while others are being made.
        self._reading = Batcher("decide-read", self._read, _BODIES_TOGETHER)
        self._deciding = Batcher("decide", self._decide_together, _EPISODES_TOGETHER)
        self._reading_alone = ThreadPoolExecutor(1, "decide-read")
        self._deciding_alone = ThreadPoolExecutor(AT_ONCE, "decide")
        self._past_limit = Counter(
            "tracepolicy_guard_past_limit", "Decisions that reached a limit.", ["limit"], registry=server.registry
        )
        in_flight = Gauge("tracepolicy_guard_in_flight", "Decisions waiting or being made.", registry=server.registry)
        in_flight.set_function(lambda: self._queue.requests)
        for limit in ("queue", "episode", "group"):
            self._past_limit.labels(limit)

    async def close(self, _: web.Application) -> None:
        for threads in (self._reading.thread, self._reading_alone, self._deciding.thread, self._deciding_alone):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)

    async def answer(self, body: bytes, sender: Caller) -> Ruling:
        """Rule on the call in a request's body."""
        try:
            # A thread cannot be cancelled, so the decision keeps its turn even if the client goes away.
            return await asyncio.shield(self._answer(body, sender))
        except QueueFull as error:
            self._past_limit.labels("queue").inc()
            refusal = failure(web.HTTPServiceUnavailable, f"{error}; ask again later")
            refusal.headers["Retry-After"] = "1"
            raise refusal from error

    async def _answer(self, body: bytes, sender: Caller) -> Ruling:
        loop = asyncio.get_running_loop()
        with self._queue.place(len(body)):
            if len(body) > _LARGE_BODY:
                (asked,) = await loop.run_in_executor(self._reading_alone, self._read, [(body, sender)])
            else:
                asked = await self._reading.run((body, sender), len(body))
            if isinstance(asked, Ruling):
                return asked
            is_large, is_alone = asked.most > call_history.SMALL_EPISODE, asked.size is None
            async with self._queue.turn(asked.episodes, asked.caller, is_large=is_large, is_alone=is_alone):
                if asked.size is not None:
                    return await self._deciding.run(asked, asked.size)
                return (await loop.run_in_executor(self._deciding_alone, self._decide_together, [asked]))[0]

    def _adopt(self, policies: Sequence[Policy]) -> InForce:
        limits = AllLimits(policies, self._store, self._server.snapshot)
        return InForce(policies, [CallEvaluator(each, limits.by_policy[each.name].needs) for each in policies], limits)

    def _current(self) -> InForce:
        if self._in_force.policies is not self._server.policies:
            self._in_force = self._adopt(self._server.policies)
        return self._in_force

    def _read(self, requests: Sequence[tuple[bytes, Caller]]) -> list[AskedCall | Ruling]:
        """Read requests. One is a ruling already if no rule could stop its call, which then needs no turn."""
        read = read_calls(self._server, in_force := self._current(), requests)
        settled = [each for each in read if isinstance(each, AskedCall) and not each.evaluators]
        # Their groups, if they have any, are left for `recount`, which runs before a group is judged.
        parts: Mapping[str, Parts] | None = None if in_force.limits.count_any_call else {}
        self._remember([_Decided(each, each.by_others, parts) for each in settled])
        return [each.by_others if isinstance(each, AskedCall) and not each.evaluators else each for each in read]

    def _decide_together(self, calls: Sequence[AskedCall]) -> list[Ruling]:
        """Rule on calls of different episodes, and remember all of them or none."""
        alike = defaultdict[object, list[AskedCall]](list)
        for each in calls:
            alike[each.evaluators, each.sender.services].append(each)
        with ExitStack() as held:
            snapshot = held.enter_context(self._server.snapshot())
            decided = [each for some in alike.values() for each in self._decide(snapshot, some, held)]
            batches = index.ranges_of(snapshot.database, [each.call.key[0] for each in calls])
            self._remember([each for each in decided if each.asked.call.reserve], batches)
        rulings = {id(each.asked): each.ruling for each in decided}
        return [rulings[id(each)] for each in calls]

    def _decide(self, snapshot: Snapshot, calls: Sequence[AskedCall], held: ExitStack) -> list[_Decided]:
        """Rule on calls that have the same evaluators, from senders with the same services.

        Only one that is alone can have groups.
        """
        history, first = self._history(snapshot, calls), calls[0]
        reserved, keys = history.reserved_spans, [each.call.key for each in calls]
        questions = [
            CallToRuleOn(
                call.tool,
                call.key,
                call.start,
                waiting={span_id for trace_id, span_id in call.open_spans if (trace_id, span_id) not in reserved},
                fail_open=call.fail_open,
                reports_outcomes=not call.record,
                traces={trace_id for trace_id, _ in call.open_spans},
            )
            for call in (each.call for each in calls)
        ]
        unreported = history.unreported(keys, [span for each in calls for span in each.call.open_spans])
        groups = [CallInGroups(first.limits, each.policy.name, self._locks, history, held) for each in first.evaluators]
        rulings: list[list[Ruling]] = [[] for _ in calls]
        for evaluator, own in zip(first.evaluators, groups, strict=True):
            doubt = partial(with_missing_until, snapshot.database, evaluator.policy, history.window)
            ruled = rule_on_each(evaluator, history.rows, questions, unreported, doubt, own)
            for asked, ruling, so_far in zip(calls, ruled, rulings, strict=True):
                so_far.append(with_own_reason(ruling, asked.sender, evaluator.policy, asked.call.tool, history.rows))
        parts = {digest: added for each in groups for digest, added in each.parts.items()}
        decided = [_Decided(each, strictest([*rulings[at], each.by_others]), parts) for at, each in enumerate(calls)]
        self._past_limit.labels("group").inc(any(each.is_past_limit for each in groups))
        self._past_limit.labels("episode").inc(not decided[0].ruling.verified and not history.window.is_whole)
        return decided

    def _history(self, snapshot: Snapshot, calls: Sequence[AskedCall]) -> CallHistory:
        database, keys = snapshot.database, [each.call.key for each in calls]
        traces = [trace for each in calls for trace in traces_to_read(database, each.evaluators, each.call)]
        named, most = [name for each in calls for name in each.named], sum(each.most for each in calls)
        still_open, sidecar = pl.concat([each.still_open for each in calls]), self._server.sidecar
        history = read_history(
            database, snapshot.folder, traces, named, still_open, most, sidecar.rows_in_memory, sidecar.earlier
        )
        if len(traces) > MOST_UNJUDGED_TRACES:
            history.window.missing_until = STILL_OPEN
        # What one episode lacks must not put another in doubt, and nor must its services change another's reason.
        if len(calls) > 1 and not (history.window.is_whole and owns_all(calls[0].sender, history.rows)):
            raise NotApart
        if any(reservations.exists(database, each) for each in keys) or history.have_arrived(keys):
            raise failure(web.HTTPConflict, "a call with this span id was allowed or recorded before")
        return history

    def _remember(self, decided: Sequence[_Decided], batches: index.Ranges | None = None) -> None:
        """Reserve the calls that are allowed, and store the spans of those that are denied or are to be recorded.

        `batches` held their traces when they were decided.
        """
        spans = {
            asked.call.key: recorded_span(asked.call, ruling)
            for asked, ruling, _ in decided
            if ruling.decision == "deny" or (ruling.allowed and asked.call.record)
        }
        if not spans and not any(each.ruling.allowed for each in decided):
            return
        now = self._store.clock()
        with self._store.transaction() as database:
            new = [each for each in decided if not reservations.exists(database, each.asked.call.key)]
            allowed = [each for each in new if each.ruling.allowed]
            for asked, _, parts in allowed:
                reservations.add(database, asked.call.key, asked.named[0], asked.user, asked.own, now)
                if parts is not None:
                    reservations.count_in_groups(database, asked.call.key, asked.limits.digest, parts)
            if batches is not None:
                # A client that gave up may have sent the span meanwhile, and only judging it ends the reservation.
                latest = index.ranges_of(database, [each.asked.call.key[0] for each in allowed])
                judging_queue.add(database, [trace for trace in latest if latest[trace] != batches.get(trace)], now)
            if recorded := [spans[key] for each in new if (key := each.asked.call.key) in spans]:
                self._server.sidecar.accept(pl.concat(recorded, rechunk=True))

    def sweep(self) -> None:
        """Drop some of the reservations whose spans never came. They last as long as spans are kept."""
        self._current().limits.recount()
        before = self._store.clock.ago(self._server.config.retention)
        for _ in range(_MOST_SWEEPS):
            with self._store.reading() as database:
                if not reservations.any_before(database, before):
                    return
            with self._store.transaction() as database:
                reservations.expire(database, before)

"""This module decides whether a tool call may run, from the stored spans and the calls that it allowed."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl
from aiohttp import web
from prometheus_client import Counter, Gauge

from tracepolicy.events.facts import read_field
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.guard import CallEvaluator
from tracepolicy.guard.coverage import may_be_covered, strictest, uncovered
from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.model.span_records import STILL_OPEN
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.evaluate.partial import with_missing_until
from tracepolicy.sidecar.ingest.answers import Refusal
from tracepolicy.sidecar.ingest.own_services import require_own
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web import call_history
from tracepolicy.sidecar.web.call_history import read_history
from tracepolicy.sidecar.web.call_limits import AllLimits, CallInGroups, GroupLocks
from tracepolicy.sidecar.web.decision_queue import AT_ONCE, DecisionQueue, QueueFull
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.sidecar.web.own_reasons import with_own_reason
from tracepolicy.sidecar.web.proposed_calls import ProposedCall, read_proposed_call, with_ancestors
from tracepolicy.sidecar.web.recorded_calls import recorded_span
from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, judging_queue, people, related, reservations, windows
from tracepolicy.store.limit_groups import Parts

_MOST_VALUES = 1_000_000
_TOO_MANY_VALUES = f"the request has over {_MOST_VALUES} JSON values; export the spans, and send fewer in `traces`"
_MOST_SWEEPS = 25  # each is a short transaction
_MOST_UNJUDGED_TRACES = 10_000


@dataclass(frozen=True)
class _Asked:
    """A call that is to be decided or remembered, with what decides its turn."""

    call: ProposedCall
    evaluators: list[CallEvaluator]  # of the policies that cover it and have such a rule
    limits: AllLimits
    still_open: pl.DataFrame  # redacted
    own: pl.DataFrame  # of those, the call's span and the spans above it
    named: list[str]  # its episode under each policy that covers it
    episodes: set[str]  # every name that its episode may go by
    user: str | None
    caller: str
    most: int  # how many bytes of its episode to read
    sender: Caller
    by_others: Ruling  # of the policies that are not asked


class _InForce(NamedTuple):
    policies: Sequence[Policy]
    evaluators: list[CallEvaluator]
    limits: AllLimits


class SidecarDecider:
    """The maker of a sidecar's rulings. A request that it cannot take raises an `HTTPError`."""

    def __init__(self, server: Server) -> None:
        self._server, self._store, self._queue, self._locks = server, server.store, DecisionQueue(), GroupLocks()
        self._in_force = self._adopt(server.policies)
        # Requests are read by threads of their own, so that a decision's turn is known while others are being made.
        self._reading, self._deciding = ThreadPoolExecutor(2, "decide-read"), ThreadPoolExecutor(AT_ONCE, "decide")
        self._past_limit = Counter(
            "tracepolicy_guard_past_limit", "Decisions that reached a limit.", ["limit"], registry=server.registry
        )
        in_flight = Gauge("tracepolicy_guard_in_flight", "Decisions waiting or being made.", registry=server.registry)
        in_flight.set_function(lambda: self._queue.requests)
        for limit in ("queue", "episode", "group"):
            self._past_limit.labels(limit)

    async def close(self, _: web.Application) -> None:
        for threads in (self._reading, self._deciding):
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
            if isinstance(asked := await loop.run_in_executor(self._reading, self._read, body, sender), Ruling):
                return asked
            async with self._queue.turn(asked.episodes, asked.caller, is_large=asked.most > call_history.SMALL_EPISODE):
                return await loop.run_in_executor(self._deciding, self._decide, asked)

    def _adopt(self, policies: Sequence[Policy]) -> _InForce:
        limits = AllLimits(policies, self._store, self._server.snapshot)
        return _InForce(policies, [CallEvaluator(each, limits.by_policy[each.name].needs) for each in policies], limits)

    def _current(self) -> _InForce:
        if self._in_force.policies is not self._server.policies:
            self._in_force = self._adopt(self._server.policies)
        return self._in_force

    def _read(self, body: bytes, sender: Caller) -> _Asked | Ruling:
        """Read a request, and store the spans that came with it. It is a ruling already if no rule could stop it."""
        # Parsed JSON can take a hundred times its size, and each value takes at least two bytes.
        if len(body) > 2 * _MOST_VALUES and count_values(body)[0] > _MOST_VALUES:
            raise failure(partial(web.HTTPRequestEntityTooLarge, 0, 0), _TOO_MANY_VALUES)
        try:
            call = read_proposed_call(body, self._store.clock.wall())
            require_own(sender, pl.concat([call.still_open["resource"], call.ended["resource"]]))
        except Refusal as refusal:
            raise failure(web.HTTPForbidden, str(refusal)) from refusal
        except ValueError as error:
            raise failure(web.HTTPBadRequest, mask(str(error))[:500]) from error
        # These are stored like any other spans, so that every process sees them. Copies exported later count once.
        if len(call.ended):
            self._server.sidecar.accept(call.ended)
        in_force, (trace_id, span_id) = self._current(), call.key
        evaluators, by_others = _evaluators_for(call, in_force.evaluators)
        is_settled = not evaluators or not by_others.allowed
        if is_settled and not call.reserve:
            return by_others
        still_open = self._server.redactor.rows(call.still_open).select(SCHEMA.names())
        own, most = with_ancestors(still_open, call.key), call_history.SMALL_EPISODE
        records = Records(own)
        # A reservation is filed under the first of these, which must not depend on the tool.
        covering = [each for each in in_force.policies if each.covers(*call.origin)] or in_force.policies[:1]
        namers = {digest_of(each.episode): each for each in covering}.values()
        named = [episodes_of(records, each).filter(records.rows["span_id"] == span_id)[0] for each in namers]
        user, tenant = (next(iter(read_field(records, role).drop_nulls()), None) for role in people.ROLES)
        with self._server.snapshot() as snapshot:
            # A server may be told of no episode, or of another than its caller's, whose span has not come yet.
            callers = reservations.episodes_of_trace(snapshot.database, trace_id)
            named = list(dict.fromkeys([*callers, *named] if named[0] == trace_id else [*named, *callers]))
            episodes = {*named, trace_id, *index.likely_episodes(snapshot.database, [trace_id])}
            traces = _traces_to_read(snapshot.database, evaluators, call)
            reads_episode = any(each.plan(call.tool).reads_episode for each in evaluators)
            if (
                reads_episode
                and not is_settled
                and not related.within(snapshot.database, most, traces, named).is_complete
            ):
                most = windows.EPISODE_MEMORY
        caller = f"tenant {tenant}" if tenant else f"user {user}" if user else f"episode {named[0]}"
        asked = _Asked(
            call, evaluators, in_force.limits, still_open, own, named, episodes, user, caller, most, sender, by_others
        )
        if not is_settled:
            return asked
        # It needs no turn. Its groups, if it has any, are left for `recount`, which runs before a group is judged.
        self._remember(asked, by_others, None if in_force.limits.count_any_call else {})
        return by_others

    def _decide(self, asked: _Asked) -> Ruling:
        call = asked.call
        with ExitStack() as held:
            snapshot = held.enter_context(self._server.snapshot())
            database, (trace_id, span_id) = snapshot.database, call.key
            traces = _traces_to_read(database, asked.evaluators, call)
            history = read_history(database, snapshot.folder, traces, asked.named, asked.still_open, asked.most)
            if len(traces) > _MOST_UNJUDGED_TRACES:
                history.window.missing_until = STILL_OPEN
            if reservations.exists(database, call.key) or len(
                history.arrived.filter(trace_id=trace_id, span_id=span_id)
            ):
                raise failure(web.HTTPConflict, "a call with this span id was allowed or recorded before")
            allowed = {each for rows in history.reserved.values() for each in rows["span_id"]}
            groups = [
                CallInGroups(asked.limits, each.policy.name, self._locks, history, held) for each in asked.evaluators
            ]
            rulings, unreported = [], history.unreported(call.key, asked.still_open)
            for evaluator, own in zip(asked.evaluators, groups, strict=True):
                ruling = evaluator.rule_on(
                    history.rows,
                    call.tool,
                    call.key,
                    waiting=set(asked.still_open["span_id"]) - allowed,
                    unreported=unreported,
                    fail_open=call.fail_open,
                    reports_outcomes=not call.record,
                    doubt=partial(with_missing_until, database, evaluator.policy, history.window),
                    groups=own,
                )
                rulings.append(with_own_reason(ruling, asked.sender, evaluator.policy, call.tool, history.rows))
            ruling = strictest([*rulings, asked.by_others])
            if call.reserve:
                parts = {digest: added for each in groups for digest, added in each.parts.items()}
                self._remember(asked, ruling, parts, index.ranges_of(database, [trace_id]))
        self._past_limit.labels("group").inc(any(each.is_past_limit for each in groups))
        self._past_limit.labels("episode").inc(not ruling.verified and not history.window.is_whole)
        return ruling

    def _remember(
        self, asked: _Asked, ruling: Ruling, parts: Mapping[str, Parts] | None, batches: index.Ranges | None = None
    ) -> None:
        """Reserve a call that is allowed, and store the span of one that is denied or is to be recorded.

        `parts` are what it adds to its groups, if that is known. `batches` held its trace when it was decided.
        """
        call, now = asked.call, self._store.clock()
        is_recorded = ruling.decision == "deny" or (ruling.allowed and call.record)
        span = recorded_span(call, ruling) if is_recorded else None
        if span is None and not ruling.allowed:
            return
        with self._store.transaction() as database:
            if reservations.exists(database, call.key):
                return
            if ruling.allowed:
                reservations.add(database, call.key, asked.named[0], asked.user, asked.own, now)
                if parts is not None:
                    reservations.count_in_groups(database, call.key, asked.limits.digest, parts)
                # A client that gave up may have sent the span meanwhile, and only judging it ends the reservation.
                if batches is not None and index.ranges_of(database, [call.key[0]]) != batches:
                    judging_queue.add(database, [call.key[0]], now)
            if span is not None:
                self._server.sidecar.accept(span)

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


def _evaluators_for(call: ProposedCall, evaluators: Sequence[CallEvaluator]) -> tuple[list[CallEvaluator], Ruling]:
    """Return the evaluators that have to rule on a call, and the ruling of the policies that need not or cannot."""
    service, environment = call.origin
    with_rules = [each for each in evaluators if each.plan(call.tool).rules]
    others = [scope for each in with_rules if (scope := each.policy.applies_to) and not scope.covers(*call.origin)]
    is_covered = any(each.policy.covers(service, environment) for each in evaluators)
    is_in_doubt = not is_covered or any(may_be_covered(service, environment, each) for each in others)
    ruling = uncovered(call.tool, service, environment, others, fail_open=call.fail_open) if is_in_doubt else ALLOW
    return [each for each in with_rules if each.policy.covers(service, environment)], ruling


def _traces_to_read(database: sqlite3.Connection, evaluators: Sequence[CallEvaluator], call: ProposedCall) -> list[str]:
    """Under a policy's `episode`, a trace that awaits judging may be in any episode."""
    is_open = any(each.policy.episode is not None and each.plan(call.tool).reads_episode for each in evaluators)
    waiting = people.waiting_traces(database, [people.ANYONE], _MOST_UNJUDGED_TRACES) if is_open else []
    return [call.key[0], *(each.trace_key for each in waiting)]

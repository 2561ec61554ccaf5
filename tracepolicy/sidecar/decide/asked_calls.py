"""This module reads requests to the guard's route, and works out what decides each one's turn."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

import polars as pl
from aiohttp import web

from tracepolicy.events.facts import read_fields
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.guard import CallEvaluator
from tracepolicy.guard.coverage import may_be_covered, uncovered
from tracepolicy.guard.together import NotApart
from tracepolicy.model.rulings import ALLOW, Ruling
from tracepolicy.model.span_records import SpanKey
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.decide import call_history
from tracepolicy.sidecar.decide.call_limits import AllLimits
from tracepolicy.sidecar.decide.proposed_calls import (
    IDS,
    MOST_VALUES,
    ProposedCall,
    has_too_many_values,
    read_proposed_calls,
)
from tracepolicy.sidecar.ingest.answers import Refusal
from tracepolicy.sidecar.ingest.own_services import require_own
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import index, people, related, reservations, windows

MOST_UNJUDGED_TRACES = 10_000
LARGEST_TOGETHER = 1 << 20  # bytes of an episode whose call is decided with others, which have to wait for it
_K = TypeVar("_K")
_TOO_MANY_VALUES = f"the request has over {MOST_VALUES} JSON values; export the spans, and send fewer in `traces`"


class InForce(NamedTuple):
    """The policies in force, with what decisions have prepared from them."""

    policies: Sequence[Policy]
    evaluators: list[CallEvaluator]
    limits: AllLimits


@dataclass(frozen=True)
class AskedCall:
    """A call that is to be decided or remembered, with what decides its turn."""

    call: ProposedCall
    evaluators: tuple[CallEvaluator, ...]  # of the policies that cover it and have such a rule; none if it is settled
    limits: AllLimits
    still_open: pl.DataFrame  # redacted
    own: pl.DataFrame  # of those, the call's span and the spans above it
    named: list[str]  # its episode under each policy that covers it
    episodes: set[str]  # every name that its episode may go by
    user: str | None
    caller: str
    most: int  # how many bytes of its episode to read
    size: int | None  # how many it has, if the call may be decided together with others
    sender: Caller
    by_others: Ruling  # of the policies that are not asked


def read_calls(server: Server, in_force: InForce, requests: Sequence[tuple[bytes, Caller]]) -> list[AskedCall | Ruling]:
    """Read requests, and store the spans that came with them. One is a ruling already if nothing is left to do for it.

    Raises an `HTTPError` if any is to be refused, and `NotApart` if they have to be read apart.
    """
    calls = _proposed(requests, server.store.clock.wall())
    is_named_by_rule = any(each.episode for each in in_force.policies)  # which may read any of the spans
    if len(calls) > 1 and (is_named_by_rule or len({each.key[0] for each in calls}) < len(calls)):
        raise NotApart
    # These are stored like any other spans, so that every process sees them. Copies exported later count once.
    if ended := [each.ended for each in calls if len(each.ended)]:
        server.sidecar.accept(pl.concat(ended, rechunk=True))
    plans = [_evaluators_for(each, in_force.evaluators) for each in calls]
    read: list[AskedCall | Ruling] = [by_others for _, by_others in plans]
    if not (wanted := [at for at, call in enumerate(calls) if plans[at][0] or call.reserve]):
        return read
    spans = _OpenSpans(server, [calls[at] for at in wanted])
    with server.snapshot() as snapshot:
        for at, still_open, own in zip(wanted, spans.still_open, spans.own, strict=True):
            call, (evaluators, by_others), database = calls[at], plans[at], snapshot.database
            trace_id, named = call.key[0], spans.episodes(call, in_force.policies)
            # A server may be told of no episode, or of another than its caller's, whose span has not come yet.
            callers = reservations.episodes_of_trace(database, trace_id)
            named = list(dict.fromkeys([*callers, *named] if named[0] == trace_id else [*named, *callers]))
            episodes = {*named, trace_id, *index.likely_episodes(database, [trace_id])}
            user, tenant = (spans.people[role].get(trace_id) for role in people.ROLES)
            caller = f"tenant {tenant}" if tenant else f"user {user}" if user else f"episode {named[0]}"
            extent, sender = _extent(database, evaluators, call, named), requests[at][1]
            read[at] = AskedCall(
                call,
                evaluators,
                in_force.limits,
                still_open,
                own,
                named,
                episodes,
                user,
                caller,
                *extent,
                sender,
                by_others,
            )
    return read


def _proposed(requests: Sequence[tuple[bytes, Caller]], now: int) -> list[ProposedCall]:
    if any(has_too_many_values(body) for body, _ in requests):
        raise failure(partial(web.HTTPRequestEntityTooLarge, 0, 0), _TOO_MANY_VALUES)
    try:
        calls = read_proposed_calls([body for body, _ in requests], now)
        for call, (_, sender) in zip(calls, requests, strict=True):
            require_own(sender, call.resources)
    except Refusal as refusal:
        raise failure(web.HTTPForbidden, str(refusal)) from refusal
    except ValueError as error:
        raise failure(web.HTTPBadRequest, mask(str(error))[:500]) from error
    return calls


class _OpenSpans:
    """The open spans of some calls, redacted, and what they say of each. No two of the calls are in one trace."""

    def __init__(self, server: Server, calls: Sequence[ProposedCall]) -> None:
        rows = server.redactor.rows(pl.concat([each.still_open for each in calls], rechunk=True))[SCHEMA.names()]
        starts = list(accumulate((len(each.still_open) for each in calls), initial=0))
        self.still_open = [rows.slice(at, len(each.still_open)) for at, each in zip(starts, calls, strict=False)]
        self.own = [
            spans if len(call.chain) == len(spans) else spans[call.chain]
            for call, spans in zip(calls, self.still_open, strict=True)
        ]
        self._records = records = Records(pl.concat(self.own, rechunk=True))
        traces, read = records.rows["trace_id"].to_list(), read_fields(records, people.ROLES)
        self.people = {role: _firsts(traces, read[role]) for role in people.ROLES}
        self._named: dict[str, dict[SpanKey, str]] = {}  # by the digest of a policy's `episode`

    def episodes(self, call: ProposedCall, policies: Sequence[Policy]) -> list[str]:
        """Return the call's episode under each policy that covers it.

        A reservation is filed under the first of these, which must not depend on the tool.
        """
        covering = [each for each in policies if each.covers(*call.origin)] or policies[:1]
        namers = {digest_of(each.episode): each for each in covering}
        for digest in namers.keys() - self._named.keys():
            spans = self._records.rows[IDS].rows()
            self._named[digest] = _firsts(spans, episodes_of(self._records, namers[digest]))
        return [self._named[digest][call.key] for digest in namers]


def _firsts(keys: Iterable[_K], values: pl.Series) -> dict[_K, str]:
    """Return the first value that is not null for each key."""
    return dict(reversed([pair for pair in zip(keys, values.to_list(), strict=True) if pair[1] is not None]))


def _extent(
    database: sqlite3.Connection, evaluators: Sequence[CallEvaluator], call: ProposedCall, named: Sequence[str]
) -> tuple[int, int | None]:
    """Return how many bytes of a call's episode to read, and how many it has if others may be decided with it."""
    plans, most = [each.plan(call.tool) for each in evaluators], call_history.SMALL_EPISODE
    if not plans:
        return most, None
    found = related.within(database, most, traces_to_read(database, evaluators, call), named)
    if not found.is_complete:
        return windows.EPISODE_MEMORY if any(each.reads_episode for each in plans) else most, None
    size = found.memory + int(call.still_open.estimated_size())
    return most, size if size <= LARGEST_TOGETHER and all(each.keeps_to_episode for each in plans) else None


def _evaluators_for(
    call: ProposedCall, evaluators: Sequence[CallEvaluator]
) -> tuple[tuple[CallEvaluator, ...], Ruling]:
    """Return the evaluators that have to rule on a call, and the ruling of the policies that need not or cannot."""
    service, environment = call.origin
    with_rules = [each for each in evaluators if each.plan(call.tool).rules]
    others = [scope for each in with_rules if (scope := each.policy.applies_to) and not scope.covers(*call.origin)]
    is_covered = any(each.policy.covers(service, environment) for each in evaluators)
    is_in_doubt = not is_covered or any(may_be_covered(service, environment, each) for each in others)
    ruling = uncovered(call.tool, service, environment, others, fail_open=call.fail_open) if is_in_doubt else ALLOW
    return tuple(each for each in with_rules if ruling.allowed and each.policy.covers(service, environment)), ruling


def traces_to_read(database: sqlite3.Connection, evaluators: Sequence[CallEvaluator], call: ProposedCall) -> list[str]:
    """Return the call's trace and, under a policy's `episode`, all that await judging, as any may be in its episode."""
    is_open = any(each.policy.episode is not None and each.plan(call.tool).reads_episode for each in evaluators)
    waiting = people.waiting_traces(database, [people.ANYONE], MOST_UNJUDGED_TRACES) if is_open else []
    return [call.key[0], *(each.trace_key for each in waiting)]

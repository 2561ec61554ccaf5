"""This module asks the engine what the rules behind a request make of its answers. It has no rule of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.model.inbox import ApproverAnswer, Request
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.selectors import When
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.sidecar.decide.call_history import read_history
from tracepolicy.sidecar.inbox import records
from tracepolicy.sidecar.server import Server
from tracepolicy.spans.from_records import span_rows
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import windows


class Demand(NamedTuple):
    """A rule that a request's call must have an approval for."""

    policy: Policy
    rule: Rule
    spec: RequireApproval


def demands_of(policies: Sequence[Policy], request: Request) -> list[Demand]:
    """Return the rules that stood in the call's way, as they are now."""
    covering = (each for each in policies if each.covers(request.action.service, request.action.environment))
    return [
        Demand(policy, rule, rule.require_approval)
        for policy in covering
        for rule in policy.rules
        if rule.id in request.rules and rule.require_approval
    ]


def delay_of(demands: Sequence[Demand]) -> int:
    return max((each.spec.delay or 0 for each in demands), default=0)


def unmet(
    server: Server,
    request: Request,
    demands: Sequence[Demand],
    answers: Sequence[ApproverAnswer],
    now: int,
    **changes: object,
) -> list[Demand]:
    """Return the demands that these answers alone do not meet. `changes` replace settings of each."""
    rows = [records.decision_rows(request, answers)] if answers else []
    return _unmet(server, request, demands, [server.redactor.rows(each) for each in rows], now, delay=None, **changes)


def is_unspent(server: Server, request: Request, demands: Sequence[Demand], now: int) -> bool:
    """Tell whether the episode has all the approvals that a call of this action would need if it started now.

    The engine's word on this is never behind a reservation, as the request's own record is after a crash.
    """
    traces = {each.span[0] for each in request.approvals}
    with server.snapshot() as snapshot:
        episodes, most = [request.action.episode], windows.EPISODE_MEMORY
        history = read_history(
            snapshot.database,
            snapshot.folder,
            traces,
            episodes,
            SCHEMA.to_frame(),
            most,
            earlier=server.sidecar.earlier,
        )
    return not _unmet(server, request, demands, [history.rows], now, delay=None, reusable=False)


def _unmet(
    server: Server, request: Request, demands: Sequence[Demand], rows: list[pl.DataFrame], now: int, **changes: object
) -> list[Demand]:
    call = records.trial_call(request, now)
    table = pl.concat([each.select(SCHEMA.names()) for each in (*rows, server.redactor.rows(span_rows([call])))])
    found = []
    for demand in demands:
        # The rule has selected the call already, perhaps for events that are not among these rows.
        spec = demand.spec.model_copy(update=changes | {"unless_listed": None})
        rule = demand.rule.model_copy(
            update={"when": When.model_construct(), "exceptions": (), "require_approval": spec}
        )
        policy = demand.policy.model_copy(update={"rules": (rule,)})
        events = build_events(table, policy, Needs.of(policy))
        judged = judge(policy, events, reported=events.table["span_id"].eq_missing(call.span_id))
        if judged.failures or len(judged.findings.filter(pl.col("verdict") != "near_miss")):
            found.append(demand)
    return found

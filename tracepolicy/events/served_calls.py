"""This module ties a tool server's span to its caller's span for the same call, where it is not under that span.

The span between the two may not have come yet, or the trace context may not have been passed on. Only a span that says
that it serves a call is tied, and only one to each caller's. So a repeated request, or a call id that is used again, is
another call.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.edits import Edit
from tracepolicy.events.records import Records
from tracepolicy.events.tree import NONE, Mask, Rows, Tree, mask_of, take
from tracepolicy.model.outcomes import MCP_METHOD, UNKNOWN
from tracepolicy.model.span_records import CLIENT, SERVER, STILL_OPEN
from tracepolicy.support.durations import SECOND

_CLOCKS_DIFFER_BY = SECOND
_MOST_TO_COMPARE = 100  # callers' spans, with each server's


class _Call(NamedTuple):
    row: int
    trace_id: str | None
    episode: str
    tool: str
    call_id: str | None
    args_key: str | None
    start_ns: int
    end_ns: int
    outcome: str

    @property
    def places(self) -> list[tuple[str | None, ...]]:
        """Where another span of the same call may be found."""
        return [(self.trace_id,)] * bool(self.trace_id) + [(self.episode, self.call_id)] * bool(self.call_id)


def serves_a_call(records: Records) -> Mask:
    """Tell which records were written by the side that was called."""
    kind, method = records.rows["span_kind"], records.attribute(MCP_METHOD)
    return mask_of(kind == SERVER if method is None else (kind == SERVER) | method.is_not_null() & (kind != CLIENT))


def tie_served_calls(build: Build, folds_into: Rows, above: Rows) -> list[Edit]:
    """Add the ties to `folds_into`. `above` has the nearest call above each record.

    A caller that knows the tool by a longer name, such as `mcp__shop__refund`, keeps a call of its own, since rules may
    tell the two names apart. The edits that are returned mark it as blocked if the server's was.
    """
    facts = build.facts
    is_call = mask_of(facts["kind"] == "call")
    if not (serves := serves_a_call(build.records) & is_call).any():
        return []
    outermost = Tree(folds_into).nearest(folds_into == NONE)
    is_caller = is_call & (folds_into == NONE) & ~mask_of(facts["outcome"].is_in(["blocked", "paused"]))
    is_caller[outermost[serves]] = False
    is_caller[outermost[build.deciding_rows]] = False  # nothing has served a call that is still to be allowed
    rows = np.flatnonzero(serves & (folds_into == NONE))
    if not len(rows) or not is_caller.any():
        return []
    is_a_repeat = mask_of(facts["tool"][rows] == take(facts["tool"], above[rows]))
    served, callers = facts[_Call._fields][rows[~is_a_repeat]], facts[_Call._fields].filter(is_caller)
    blocked = {
        int(outermost[row]): by for row, by in facts["row", "blocked_by"].filter(is_call).drop_nulls().iter_rows()
    }
    edits = []
    for inner, outer in _pairs(_near(served, callers), _near(callers, served), blocked):
        if inner.tool == outer.tool:
            folds_into[inner.row] = outer.row
        elif inner.row in blocked:
            edits.append(Edit(outer.row, {"outcome": "blocked", "blocked_by": blocked[inner.row]}))
    return edits


def _near(calls: pl.DataFrame, others: pl.DataFrame) -> list[_Call]:
    shares = [pl.col(name).is_in(others[name].drop_nulls().implode()) for name in ("trace_id", "call_id")]
    return list(map(_Call._make, calls.filter(pl.any_horizontal(shares)).sort("start_ns", "end_ns").iter_rows()))


def _pairs(served: list[_Call], callers: list[_Call], blocked: Collection[int]) -> Iterator[tuple[_Call, _Call]]:
    free: dict[tuple[str | None, ...], list[_Call]] = defaultdict(list)
    for caller in callers:
        for place in caller.places:
            free[place].append(caller)
    for inner in served:
        fitting: list[_Call] = []
        for place in inner.places:
            end = bisect_right(free[place], inner.start_ns + _CLOCKS_DIFFER_BY, key=lambda each: each.start_ns)
            fitting += (each for each in free[place][max(end - _MOST_TO_COMPARE, 0) : end] if _fits(inner, each))
        if inner.row in blocked:  # a call that is on record as a success ran, whoever else was refused
            fitting = [each for each in fitting if each.outcome != "ok" or each.end_ns == STILL_OPEN]
        if fitting:
            outer = min(fitting, key=lambda each: _distance(inner, each))
            for place in outer.places:
                free[place].remove(outer)
            yield inner, outer


def _fits(inner: _Call, outer: _Call) -> bool:
    namespace = outer.tool.removesuffix(inner.tool)
    return (
        (not namespace or (namespace != outer.tool and not namespace[-1].isalnum()))
        and (inner.start_ns <= outer.end_ns or outer.outcome == UNKNOWN)
        and (inner.call_id is None or outer.call_id in (None, inner.call_id))
        and (inner.args_key is None or outer.args_key in (None, inner.args_key))
    )


def _distance(inner: _Call, outer: _Call) -> tuple[bool, bool, int]:
    return inner.tool != outer.tool, outer.start_ns > inner.start_ns, abs(inner.start_ns - outer.start_ns)


def starts_after_approvals(facts: pl.DataFrame, serves: Mask) -> list[Edit]:
    """Date a call from its server's span if it was approved on the way there, by a decision that is not under it.

    `facts` have their `call`, and still a `kind` for each inner span.
    """
    if not serves.any() or not (is_approval := facts["kind"] == "approval").any():
        return []
    approvals = facts["episode", "tool", "end_ns", "call"].filter(is_approval)
    calls = facts["row", "call", "kind", "episode", "tool", "start_ns"]
    inner = calls.filter(serves, pl.col("call") != pl.col("row"), kind="call")
    if inner.is_empty():
        return []
    calls, group = calls.filter(pl.col("call") == pl.col("row")).sort("start_ns"), ("episode", "tool")
    # With another call in between, it is not plain whose the approval is.
    waits = calls.with_columns(next_ns=pl.col("start_ns").shift(-1).over(group)).join(
        inner.group_by("call").agg(served_ns=pl.col("start_ns").max()), on="call"
    )
    approved = waits.sort("served_ns").join_asof(
        approvals.select(*group, decided_ns="end_ns", under="call").sort("decided_ns"),
        left_on="served_ns",
        right_on="decided_ns",
        by=group,
        check_sortedness=False,
    )
    approved = approved.filter(
        pl.col("decided_ns") > pl.col("start_ns"),
        pl.col("under") != pl.col("call"),
        (pl.col("next_ns") > pl.col("served_ns")).fill_null(True),
    )
    return [
        Edit(row, {"start_ns": start, "end_ns": max(start, facts["end_ns"][row])})
        for row, start in approved["row", "served_ns"].iter_rows()
    ]

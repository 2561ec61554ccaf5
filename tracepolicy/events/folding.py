"""This pass merges the spans that record the same tool call, so that it counts once."""

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.edits import applied
from tracepolicy.events.merged_calls import merged_calls
from tracepolicy.events.served_calls import serves_a_call, starts_after_approvals, tie_served_calls
from tracepolicy.events.tree import NONE, Mask, Rows, Tree, mask_of
from tracepolicy.sql.frames import set_where, with_series

_ORDER = ("start_ns", "end_ns", "span_id")


def fold_calls(build: Build) -> None:
    """Merge inner tool spans into the outermost, and fill `call`: the row of the call at or nearest above each row."""
    facts, tree = build.facts, build.records.tree
    is_call = mask_of(facts["kind"] == "call")
    above = tree.above(is_call)
    folds_into = _folds_into(facts, is_call, above)
    for logged, hooked in build.hooked.items():
        if folds_into[hooked] != logged:  # or else it lies under the agent's span, and has folded already
            folds_into[logged] = hooked
    if blocked := tie_served_calls(build, folds_into, above):
        facts = applied(facts, blocked)
    folds = Tree(folds_into)
    folds_into = folds.parents
    outermost = folds.nearest(folds_into == NONE)
    nearest = tree.nearest(is_call)
    build.facts = facts = with_series(facts, call=pl.Series(np.where(nearest == NONE, NONE, outermost[nearest])))
    is_inner = folds_into != NONE
    if not is_inner.any():
        return
    build.folded = with_series(facts["trace_id", "span_id"], row=facts["call"])[np.flatnonzero(is_inner)]
    if later := starts_after_approvals(facts, serves_a_call(build.records)):
        facts = applied(facts, later)
    facts = merged_calls(facts, is_inner, folds.depths(), build.policy.applies_to)
    build.facts = with_series(facts, set_where(pl.Series(is_inner), facts["kind"], None))


def _folds_into(facts: pl.DataFrame, is_call: Mask, above: Rows) -> Rows:
    """Return for each row the enclosing tool span that records the same call, or `NONE`. Only the first child folds."""
    rows = np.flatnonzero(is_call & (above != NONE))
    if not len(rows):
        return np.full(len(facts), NONE)

    def differs(name: str) -> Mask:
        return mask_of(facts[name][rows] != facts[name][above[rows]])

    rows = rows[mask_of(facts["tool"][rows] == facts["tool"][above[rows]]) & ~differs("call_id") & ~differs("args_key")]
    if len(np.unique(above[rows])) < len(rows):
        rows = facts[("row", *_ORDER)][rows].sort(_ORDER)["row"].to_numpy()
        rows = rows[np.unique(above[rows], return_index=True)[1]]
    folds_into = np.full(len(facts), NONE)
    folds_into[rows] = above[rows]
    return folds_into

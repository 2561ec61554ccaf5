"""These passes merge the spans that record the same tool call or model call, so that it counts once."""

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.edits import applied
from tracepolicy.events.merged_calls import merged_calls
from tracepolicy.events.served_calls import serves_a_call, starts_after_approvals, tie_served_calls
from tracepolicy.events.tree import NONE, Mask, Rows, Tree, mask_of
from tracepolicy.sql.frames import is_known, or_false, set_where, with_series

# A record is tied to so many of the calls around it. With no limit, a chain of n calls would make n² pairs.
DEEPEST_CALL = 32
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


def fold_models(build: Build) -> None:
    """Keep the innermost of nested model spans as the model call, so that tokens count once.

    Outer ones fill its gaps.
    """
    facts, tree = build.facts, build.records.tree
    is_model = mask_of(facts["kind"] == "model")
    has_usage = is_known(facts["input_tokens"]) | is_known(facts["output_tokens"])
    # A remote agent's span may be all that there is of its model calls.
    is_total = mask_of(
        has_usage & ~is_known(facts["kind"]) & (facts["record"] == "span") & (facts["call"] != facts["row"])
    )
    if is_total.any():
        is_total = is_total & (tree.above(is_model) == NONE) & ~mask_of(is_known(facts["tool"]))
        covered = tree.above(is_model | is_total)[is_model | is_total]
        is_total[covered[covered != NONE]] = False
        is_model = is_model | is_total
    if not is_model.any():
        return
    outer = tree.above(is_model | mask_of(facts["call"] == facts["row"]))
    outer = np.where(is_model & (outer != NONE) & is_model[outer], outer, NONE)
    inner_count = np.bincount(outer[outer != NONE], minlength=len(facts))
    if inner_count.any():
        nested, sole = Tree(outer), Tree(np.where(inner_count[outer] == 1, outer, NONE))
        if build.needs.evaluations:
            build.merged_models.append(_wrappers(sole, is_model & (inner_count == 0)))
        facts = with_series(
            facts,
            *(nested.inherit(facts[name]) for name in ("model", "input")),
            *(sole.inherit(facts[name]) for name in ("output", "input_tokens", "output_tokens", "cost")),
        )
    kinds = set_where(pl.Series(is_model & (inner_count > 0)), facts["kind"], None)
    build.facts = with_series(facts, set_where(pl.Series(is_model & (inner_count == 0)), kinds, "model"))


def _wrappers(sole: Tree, is_innermost: Mask) -> tuple[Rows, Rows]:
    """Return the model spans that hold just one model call, and that call's row for each."""
    inner = np.full(len(is_innermost), NONE)
    inner[sole.parents[sole.parents != NONE]] = np.flatnonzero(sole.parents != NONE)
    kept = Tree(inner).above(is_innermost)
    return np.flatnonzero(kept != NONE), kept[kept != NONE]


def fold_sibling_models(build: Build) -> None:
    """Keep one of two spans that different libraries wrote of the same model call, where neither is under the other.

    A framework's callbacks set no current span, so the span of the model's client comes out beside theirs. The two
    overlap and have the same token counts. The one that began first is kept, and the other fills its gaps.
    """
    facts, library = build.facts, build.records.rows["instrumentation"]
    is_counted = or_false((facts["kind"] == "model") & (facts["input_tokens"] > 0))
    if library.filter(is_counted).n_unique() < 2:
        return
    usage = ("trace_id", "input_tokens", "output_tokens")
    models = facts.select("row", *usage, "start_ns", "end_ns", "span_id", library=library).filter(is_counted)
    # Parallel calls may have equal counts, so each library's first is paired with the other's first, and so on.
    models = models.sort("start_ns", "span_id").with_columns(place=pl.int_range(pl.len()).over(*usage, "library"))
    first = pl.col("row", "end_ns").first().over(*usage, "place").name.prefix("first_")
    repeats = models.with_columns(first).filter(
        pl.col("row") != pl.col("first_row"), pl.col("start_ns") < pl.col("first_end_ns")
    )
    if repeats.is_empty():
        return
    build.merged_models.append((repeats["row"].to_numpy(), repeats["first_row"].to_numpy()))
    other = facts["row"].clone().scatter(repeats["first_row"], repeats["row"])
    build.facts = facts.with_columns(
        *(pl.coalesce(name, facts[name].gather(other)) for name in ("model", "input", "output", "cost")),
        kind=pl.when(~pl.col("row").is_in(repeats["row"].implode())).then("kind"),
    )


def calls_above(facts: pl.DataFrame, tree: Tree, rows: pl.Series) -> pl.DataFrame | None:
    """Return the calls that each of these rows runs under: `row`, `call`, and `depth`, from 0 for the nearest.

    The last has the depth `DEEPEST_CALL`. The result is None if no row runs under a call.
    """
    at_or_above = np.append(facts["call"].to_numpy(), NONE)
    asking = np.unique(rows.to_numpy())
    call = at_or_above[tree.parents[asking]]
    found: list[pl.DataFrame] = []
    while (call != NONE).any() and len(found) <= DEEPEST_CALL:
        asking, call = asking[call != NONE], call[call != NONE]
        found.append(pl.DataFrame({"row": asking, "call": call, "depth": np.full(len(call), len(found))}))
        call = at_or_above[tree.parents[call]]
    return pl.concat(found) if found else None

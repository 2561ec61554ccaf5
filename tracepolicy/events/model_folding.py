"""These passes merge the spans that record the same model call, so that it and its tokens count once."""

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.tree import NONE, Mask, Rows, Tree, mask_of
from tracepolicy.sql.frames import is_known, or_false, set_where, with_series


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

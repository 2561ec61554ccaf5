"""This module judges `require_before`, `forbid_after` and `require_after`, which search the events around an event."""

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy import phrases
from tracepolicy.policy.selectors import LookBack
from tracepolicy.sql.frames import is_among
from tracepolicy.sql.lookbacks import look_back
from tracepolicy.sql.search import Search, search


def require_before(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_before
    assert spec
    if (found := _looked_back(context, spec, "NOT", context.policy.clock_skew)).is_empty():
        return found
    is_unmet = pl.col("related_seq").is_not_null()
    unmet = f"though the last {phrases.selector(spec)} does not have {spec.such_that}"
    return found.with_columns(
        reason=pl.when(is_unmet).then(pl.lit("unmet")).otherwise(pl.lit("missing")),
        detail=pl.when(is_unmet).then(pl.lit(unmet)).otherwise(pl.lit(f"with no earlier {phrases.look_back(spec)}")),
        related_role=pl.lit("last before it"),
        on_absence=True,
    )


def forbid_after(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.forbid_after
    assert spec
    if "message" not in spec.kinds and not is_among(context.events.table["kind"], spec.kinds).any():
        return pl.DataFrame()  # most episodes have no stop
    if (found := _looked_back(context, spec, "", 0)).is_empty():
        return found
    return found.with_columns(
        reason=pl.lit("after"),
        detail=pl.lit(f"after {phrases.with_article(phrases.look_back(spec))}"),
        related_role=pl.lit("before it"),
        on_absence=spec.until is not None,
    )


def _looked_back(context: RuleContext, spec: LookBack, negation: str, skew: int) -> pl.DataFrame:
    subjects = context.reported_subjects()
    earlier = look_back(context.query, subjects, context.rule.kinds, spec, skew)
    return context.run(
        f"""
        SELECT seq, e.selected, {negation} earlier.found AS broken, earlier.related_seq
        FROM {subjects} e JOIN {earlier} earlier USING (seq)
        WHERE broken IS NOT false
        """
    )


def require_after(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_after
    assert spec
    subjects = context.query.step(
        "ran", f"SELECT * FROM {context.reported_subjects()} WHERE outcome IS DISTINCT FROM 'blocked'"
    )
    deadline = f"(e.end_ns + {spec.within})"
    # With time negated, looking ahead to the deadline is looking back.
    ahead = Search(
        spec,
        spec.kinds,
        spec.same,
        "-e.start_ns",
        "-e.start_ns",
        first_surely=f"-{deadline}",
        first_maybe=f"-{deadline}",
    )
    no_messages = "NOT e.has_messages" if "message" in spec.kinds else "false"
    # The horizon goes in a table. As a constant it would make a new query, and a new plan, each time it moves.
    context.space.load("horizon", pl.DataFrame({"reached": [context.events.horizon]}))
    found = context.run(
        f"""
        SELECT seq, e.selected, later.maybe AS related_seq,
               CASE WHEN {no_messages} THEN 'no_messages'
                    WHEN later.maybe IS NOT NULL THEN 'earlier_unknown'
                    WHEN {deadline} > horizon.reached THEN 'pending' END AS unknown_reason,
               CASE WHEN unknown_reason IS NULL THEN true END AS broken
        FROM {subjects} e
        LEFT JOIN {search(context.query, subjects, context.rule.kinds, ahead)} later USING (seq), horizon
        WHERE later.surely IS NULL
        """
    )
    return found.with_columns(
        reason=pl.lit("missing"),
        detail=pl.lit(f"and was followed by no {spec.in_words}"),
        related_role=pl.lit("may be the one"),
        on_absence=True,
    )

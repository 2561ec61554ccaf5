"""This module judges `require_before`, `forbid_after` and `require_after`, which search the events around an event."""

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy import phrases
from tracepolicy.policy.selectors import LookBack
from tracepolicy.policy.verbs.sequences import RequireAfter
from tracepolicy.sql.frames import is_among
from tracepolicy.sql.lookbacks import look_back, with_is_timed
from tracepolicy.sql.search import Search, search
from tracepolicy.sql.trust import ANY_EVENT, TRUSTED


def require_before(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_before
    assert spec
    if (found := _looked_back(context, spec, is_required=True)).is_empty():
        return found
    is_unmet = pl.col("related_seq").is_not_null()
    lacks = f"have {spec.such_that}" if spec.such_that and spec.such_that.is_quoted else f"meet {phrases.CONDITION}"
    unmet = f"though the last {phrases.selector(spec)} does not {lacks}"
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
    if (found := _looked_back(context, spec, is_required=False)).is_empty():
        return found
    return found.with_columns(
        reason=pl.lit("after"),
        detail=pl.lit(f"after {phrases.with_article(phrases.look_back(spec))}"),
        related_role=pl.lit("before it"),
        on_absence=spec.until is not None,
    )


def _earlier(context: RuleContext, subjects: str, spec: LookBack, *, is_required: bool) -> str:
    skew, trust = context.policy.clock_skew if is_required else 0, context.policy.trust
    return look_back(context.query, subjects, context.rule.kinds, spec, skew, trust=trust, excuses=is_required)


def _looked_back(context: RuleContext, spec: LookBack, *, is_required: bool) -> pl.DataFrame:
    subjects = context.reported_subjects()
    earlier, negation = _earlier(context, subjects, spec, is_required=is_required), "NOT" if is_required else ""
    return context.run(
        f"""
        SELECT seq, e.selected, {negation} earlier.found AS broken, earlier.related_seq
        FROM {subjects} e JOIN {earlier} earlier USING (seq)
        WHERE broken IS NOT false
        """
    )


def _later(context: RuleContext, subjects: str, spec: RequireAfter) -> str:
    """Add the search for the events that follow in time. With time negated, looking ahead is looking back."""
    deadline = f"-(e.end_ns + {spec.within})"
    counts = TRUSTED if context.policy.trust and "approval" in spec.kinds else ANY_EVENT
    ahead = Search(spec, spec.kinds, spec.same, "-e.start_ns", "-e.start_ns", deadline, deadline, counts=counts)
    return search(context.query, subjects, context.rule.kinds, ahead)


def require_after(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_after
    assert spec
    subjects = context.query.step(
        "ran", f"SELECT * FROM {context.reported_subjects()} WHERE outcome IS DISTINCT FROM 'blocked'"
    )
    subjects = with_is_timed(context.query, subjects, spec.kinds)
    no_messages = "NOT e.has_messages" if "message" in spec.kinds else "false"
    # The horizon goes in a table. As a constant it would make a new query, and a new plan, each time it moves.
    context.space.load("horizon", pl.DataFrame({"reached": [context.events.horizon]}))
    found = context.run(
        f"""
        SELECT seq, e.selected, later.maybe AS related_seq,
               CASE WHEN NOT e.is_timed THEN 'no_times'
                    WHEN {no_messages} THEN 'no_messages'
                    WHEN later.maybe IS NOT NULL THEN 'earlier_unknown'
                    WHEN e.end_ns + {spec.within} > horizon.reached THEN 'pending' END AS unknown_reason,
               CASE WHEN unknown_reason IS NULL THEN true END AS broken
        FROM {subjects} e
        LEFT JOIN {_later(context, subjects, spec)} later USING (seq), horizon
        WHERE later.surely IS NULL OR NOT e.is_timed
        """
    )
    return found.with_columns(
        reason=pl.lit("missing"),
        detail=pl.lit(f"and was followed by no {spec.in_words}"),
        related_role=pl.lit("may be the one"),
        on_absence=True,
    )


def grounds_of_require_before(context: RuleContext) -> pl.DataFrame:
    return _grounds_of_look_back(context, is_required=True)


def grounds_of_forbid_after(context: RuleContext) -> pl.DataFrame:
    return _grounds_of_look_back(context, is_required=False)


def _grounds_of_look_back(context: RuleContext, *, is_required: bool) -> pl.DataFrame:
    spec = context.rule.declared.settings
    earlier = _earlier(context, context.reported_subjects(), spec, is_required=is_required)
    return context.run(f"FROM {earlier}").with_columns(text=look_back_in_words(spec))


def look_back_in_words(spec: LookBack) -> pl.Expr:
    """Return an expression that words a row of `look_back`. The related event, if any, completes the sentence."""
    has_related = pl.col("related_seq").is_not_null()
    return (
        pl.when("found")
        .then(pl.lit("it came after"))
        .when(pl.col("found").is_null())
        .then(pl.when(has_related).then(pl.lit("this may count:")).otherwise(pl.lit("no user message was captured")))
        .when(has_related)
        .then(pl.lit(f"{spec.such_that} is false for the last such event,"))
        .otherwise(pl.lit(f"there was no earlier {phrases.look_back(spec)}"))
    )


def grounds_of_require_after(context: RuleContext) -> pl.DataFrame:
    later = _later(context, context.reported_subjects(), context.rule.declared.settings)
    return context.run(
        f"SELECT seq, 'it was followed by' AS text, surely AS related_seq FROM {later} WHERE surely IS NOT NULL"
    )

"""`require_before`, `forbid_after` and `require_after`: what must, or must not, be around an event."""

import polars as pl

from tracepolicy.engine.context import Trial
from tracepolicy.policy import english
from tracepolicy.policy.selectors import LookBack
from tracepolicy.sql.frames import is_among
from tracepolicy.sql.lookbacks import look_back
from tracepolicy.sql.search import Search, search


def require_before(trial: Trial) -> pl.DataFrame:
    spec = trial.rule.require_before
    assert spec
    if (found := _looked_back(trial, spec, "NOT", trial.policy.clock_skew)).is_empty():
        return found
    is_unmet = pl.col("witness").is_not_null()
    unmet = f"though the last {english.selector(spec)} does not have {spec.such_that}"
    return found.with_columns(
        reason=pl.when(is_unmet).then(pl.lit("unmet")).otherwise(pl.lit("missing")),
        detail=pl.when(is_unmet).then(pl.lit(unmet)).otherwise(pl.lit(f"with no earlier {english.look_back(spec)}")),
        witness_role=pl.lit("last before it"),
        on_absence=True,
    )


def forbid_after(trial: Trial) -> pl.DataFrame:
    spec = trial.rule.forbid_after
    assert spec
    if "message" not in spec.kinds and not is_among(trial.events.table["kind"], spec.kinds).any():
        return pl.DataFrame()  # most episodes have no stop
    if (found := _looked_back(trial, spec, "", 0)).is_empty():
        return found
    return found.with_columns(
        reason=pl.lit("after"),
        detail=pl.lit(f"after {english.with_article(english.look_back(spec))}"),
        witness_role=pl.lit("before it"),
        on_absence=spec.until is not None,
    )


def _looked_back(trial: Trial, spec: LookBack, negation: str, skew: int) -> pl.DataFrame:
    subjects = trial.reported_subjects()
    earlier = look_back(trial.query, subjects, trial.rule.kinds, spec, skew)
    return trial.run(
        f"""
        SELECT seq, e.selected, {negation} earlier.found AS broken, earlier.witness
        FROM {subjects} e JOIN {earlier} earlier USING (seq)
        WHERE broken IS NOT false
        """
    )


def require_after(trial: Trial) -> pl.DataFrame:
    spec = trial.rule.require_after
    assert spec
    subjects = trial.query.step(
        "ran", f"SELECT * FROM {trial.reported_subjects()} WHERE outcome IS DISTINCT FROM 'blocked'"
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
    blind = "NOT e.has_messages" if "message" in spec.kinds else "false"
    # A table, since as a constant it would make a new query, and a new plan to keep, each time that it moves.
    trial.space.load("horizon", pl.DataFrame({"reached": [trial.events.horizon]}))
    found = trial.run(
        f"""
        SELECT seq, e.selected, later.maybe AS witness,
               CASE WHEN {blind} THEN 'no_messages'
                    WHEN later.maybe IS NOT NULL THEN 'earlier_unknown'
                    WHEN {deadline} > horizon.reached THEN 'pending' END AS doubt,
               CASE WHEN doubt IS NULL THEN true END AS broken
        FROM {subjects} e LEFT JOIN {search(trial.query, subjects, trial.rule.kinds, ahead)} later USING (seq), horizon
        WHERE later.surely IS NULL
        """
    )
    return found.with_columns(
        reason=pl.lit("missing"),
        detail=pl.lit(f"and was followed by no {english.follow_up(spec)}"),
        witness_role=pl.lit("may be the one"),
        on_absence=True,
    )

"""`require_approval`: a person said yes to this very action, recently, and it was not used before."""

from typing import Any

import polars as pl

from tracepolicy.engine.trial import Trial, conform
from tracepolicy.engine.trust import trust_in_words, trusted_approvals
from tracepolicy.engine.verbs.belonging import Belonging, belonging, is_before
from tracepolicy.model.content import canonical, decode_json, differing_fields
from tracepolicy.model.durations import format_duration
from tracepolicy.policy.expressions.values import Value
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.scan.detectors import mask
from tracepolicy.sql.lookbacks import select
from tracepolicy.sql.query import Query

_MOST_CANDIDATES = 8  # the latest unused approvals, among which the closest is looked for


def judge(trial: Trial) -> pl.DataFrame:
    spec = trial.rule.require_approval
    assert spec
    subjects = trial.subjects()
    if trial.policy.trust:
        trial.space.load("trust", trusted_approvals(trial.events.table, trial.policy.trust))
    steps = belonging(trial, spec, subjects)
    failing = _failing_calls(trial, spec, subjects, steps)
    found = trial.run(
        f"""
        SELECT seq, c.selected, coalesce(c.fault, nearby.fault, 'missing') AS reason,
               CASE WHEN c.fault IS NULL THEN nearby.approvals ELSE [c.witness] END AS candidates,
               CASE WHEN seq IN (FROM {_passing_at_best(trial, spec, failing, steps)}) THEN 'unknown_approval'
                    WHEN c.paused_ns IS NOT NULL AND NOT c.has_decision
                         AND NOT coalesce(nearby.fault = 'mismatch' AND nearby.decided_ns >= c.paused_ns, false)
                    THEN 'unrecorded' END AS doubt
        FROM {failing} c LEFT JOIN {_nearby_approvals(trial, failing, steps)} nearby USING (seq)
        """
    )
    if found.is_empty():
        return _denials(trial)
    return pl.concat([conform(_explained(found, trial, spec)), conform(_denials(trial))])


def _weighed(trial: Trial, spec: RequireApproval, pairs: str, steps: Belonging) -> str:
    """Each pair of a call and a decision, with the three-valued tests that make an approval valid."""
    by, events = "true", ""
    if spec.by:
        # Here a missing person is unknown, where elsewhere it would be absent.
        people = {"user": Value("asked.user", "text"), "approver": Value("approval.approver", "text")}
        by = spec.by.to_sql(trial.query.bind, "approval", names=people).sql
        events = "JOIN events approval ON approval.seq = d.seq JOIN events asked ON asked.seq = c.seq"
    trusted = "true"
    if trial.policy.trust:
        trusted, events = "trust.trusted", f"{events} JOIN trust ON trust.seq = d.seq"
    return trial.query.step(
        "weighed",
        f"""
        SELECT p.call, d.seq, d.decision, d.decided_ns, d.approver, greatest(c.start_ns - d.decided_ns, 0) AS age,
               NOT d.gives_args OR d.key = c.key AS same_args,
               {"true" if spec.within is None else f"age <= {spec.within}"} AS fresh, age >= {spec.delay or 0} AS ripe,
               {by} AS right_person, {trusted} AS is_trusted,
               d.decision = 'approved' AND is_trusted AND same_args AND fresh AND ripe AND right_person AS valid
        FROM {pairs} p JOIN {steps.decisions} d ON d.seq = p.decision JOIN {steps.calls} c ON c.seq = p.call {events}
        """,
    )


def _people(valid: str) -> str:
    """Unnamed approvals count as one person, and only if none is named."""
    return f"greatest(count(DISTINCT approver) FILTER ({valid}), least(count(*) FILTER ({valid}), 1))"


def _failing_calls(trial: Trial, spec: RequireApproval, subjects: str, steps: Belonging) -> str:
    weighed = _weighed(trial, spec, steps.pairs, steps)
    denials = trial.query.step(
        "last_denial",
        f"""
        SELECT call, max(decided_ns) AS denied_ns, arg_max(seq, (decided_ns, seq)) AS denial
        FROM {weighed} WHERE decision = 'denied' GROUP BY call
        """,
    )
    standing = trial.query.step(
        "standing",
        f"""
        SELECT call, {_people("valid")} AS people,
               arg_max(struct_pack(seq, fault := CASE WHEN NOT is_trusted THEN 'untrusted'
                                                      WHEN NOT same_args THEN 'mismatch' WHEN NOT fresh THEN 'expired'
                                                      WHEN NOT ripe THEN 'too_soon' ELSE 'approvers' END),
                       (valid IS true, decided_ns, seq)) AS best
        FROM {weighed} LEFT JOIN {denials} USING (call)
        WHERE coalesce(decided_ns > denied_ns, true)
        GROUP BY call
        """,
    )
    return trial.query.step(
        "failing",
        f"""
        SELECT c.*, e.selected, e.paused_ns, d.denied_ns, coalesce(s.best.seq, d.denial) AS witness,
               witness IS NOT NULL AS has_decision,
               coalesce(s.best.fault, CASE WHEN d.denial IS NOT NULL THEN 'denied' END) AS fault
        FROM {subjects} e JOIN {steps.calls} c USING (seq)
        LEFT JOIN {standing} s ON s.call = c.seq LEFT JOIN {denials} d ON d.call = c.seq
        -- A blocked call that was denied is already a near miss, as its denial.
        WHERE coalesce(s.people, 0) < {spec.approvers} AND (c.ran OR d.denial IS NULL)
        """,
    )


def _passing_at_best(trial: Trial, spec: RequireApproval, failing: str, steps: Belonging) -> str:
    """The failing calls that would pass if everything unknown about them and the approvals were in their favour."""
    possible = trial.query.step(
        "possible_pairs",
        f"""
        SELECT call, decision FROM {steps.pairs} SEMI JOIN {failing} ON seq = call
        UNION
        SELECT c.seq, d.seq FROM {failing} c JOIN {steps.decisions} d USING (episode_no)
        WHERE (d.tool IS NULL OR d.key IS NULL OR c.key IS NULL) AND coalesce(d.tool = c.tool, true)
          AND d.names_an_action AND {is_before("d", "c", trial.policy.clock_skew)}
          AND {"true" if spec.reusable else "d.owner_depth IS NULL AND coalesce(d.owner > c.seq, true)"}
          AND {"true" if spec.reusable else "NOT coalesce(c.is_named AND d.call_id != c.call_id, false)"}
        UNION
        SELECT c.seq, d.seq FROM {failing} c
        JOIN ancestors a ON a.call = c.seq JOIN {steps.decisions} d ON d.seq = a.seq
        WHERE d.tool IS NULL AND c.end_ns >= d.decided_ns
        """,
    )
    return trial.query.step(
        "passing_at_best",
        f"""
        SELECT call FROM {_weighed(trial, spec, possible, steps)} w JOIN {failing} c ON c.seq = w.call
        WHERE coalesce(w.decided_ns > c.denied_ns, true)
        GROUP BY call HAVING {_people("valid IS NOT false")} >= {spec.approvers}
        """,
    )


def _nearby_approvals(trial: Trial, failing: str, steps: Belonging) -> str:
    """For a call that no decision belongs to, the approvals that come closest, and what is wrong with them."""
    related = trial.query.step(
        "related",
        f"""
        SELECT c.seq, d.seq AS approval, d.decided_ns,
               coalesce(d.key = c.key OR d.call_id = c.call_id, false) AS is_for_it,
               CASE WHEN NOT {is_before("d", "c", trial.policy.clock_skew)}
                         THEN CASE WHEN is_for_it AND d.owner IS NULL THEN 'late' END
                    WHEN is_for_it THEN CASE WHEN d.owner IS NOT NULL THEN 'reused' END
                    WHEN d.owner < c.seq THEN NULL
                    WHEN d.key != c.key THEN 'mismatch'
                    WHEN NOT d.names_an_action THEN 'missing' END AS fault
        FROM {failing} c JOIN {steps.decisions} d USING (episode_no, tool)
        WHERE NOT c.has_decision AND d.decision = 'approved'
        """,
    )
    return trial.query.step(
        "nearby",
        f"""
        SELECT seq, fault, max(approval, {_MOST_CANDIDATES}) AS approvals, max(decided_ns) AS decided_ns
        FROM {related} WHERE fault IS NOT NULL GROUP BY seq, fault
        QUALIFY row_number() OVER (
            PARTITION BY seq ORDER BY list_position(['reused', 'late', 'mismatch', 'missing'], fault)) = 1
        """,
    )


def _explained(found: pl.DataFrame, trial: Trial, spec: RequireApproval) -> pl.DataFrame:
    people = f"{spec.approvers} different people" if spec.approvers > 1 else "someone"
    details = {
        "missing": "with no approval",
        "denied": "though it was denied",
        "mismatch": "with an approval for other arguments",
        "reused": "on an approval that another call had used",
        "expired": f"with an approval older than {format_duration(spec.within or 0)}",
        "too_soon": f"less than {format_duration(spec.delay or 0)} after its approval",
        "late": "before its approval was given",
        "approvers": f"without approval from {people}" + (f" where {spec.by}" if spec.by else ""),
    }
    if trial.policy.trust:
        details["untrusted"] = f"with an approval that is not {trust_in_words(trial.policy.trust)}"
    reason, args = pl.col("reason"), trial.events.table["args"]
    found = found.with_columns(witness=pl.col("candidates").list.first(), evidence=pl.lit(None, pl.List(pl.String)))
    mismatched = found.filter(reason == "mismatch")
    closest = pl.DataFrame(
        [
            _closest(args[seq], {each: args[each] for each in near}, spec)
            for seq, near in mismatched["seq", "candidates"].rows()
        ],
        schema={"witness": pl.Int64, "evidence": pl.List(pl.String), "fields": pl.String},
        orient="row",
    )
    found = pl.concat(
        [found.filter(reason != "mismatch"), mismatched.with_columns(closest.get_columns())], how="diagonal"
    )
    return found.with_columns(
        broken=pl.when(pl.col("doubt").is_null()).then(True),
        detail=reason.replace_strict(details, return_dtype=pl.String) + pl.format(" ({})", "fields").fill_null(""),
        witness_role=reason.replace_strict(
            {"denied": "decision", "missing": "names no action, so covers none"},
            default="closest approval",
            return_dtype=pl.String,
        ),
        on_absence=reason != "denied",
    )


def _closest(args: str | None, candidates: dict[int, str], spec: RequireApproval) -> tuple[int, list[str], str | None]:
    """The approval that differs in the fewest fields, how it differs, and those fields."""
    if args is None or None in candidates.values():  # only their digests are known to differ
        return max(candidates), [], None
    used = decode_json(args)

    def fields(seq: int) -> list[str]:
        names = differing_fields(decode_json(candidates[seq]), used)
        compared = [f"{name}." for name in spec.match or ()]
        return [
            name
            for name in names
            if not compared or any(f"{name}.".startswith(each) or each.startswith(f"{name}.") for each in compared)
        ]

    best = min(candidates, key=lambda seq: len(fields(seq)))
    approved = decode_json(candidates[best])
    lines = [f"{name}: approved {_at(approved, name)}, called with {_at(used, name)}" for name in fields(best)]
    return best, lines, ", ".join(fields(best))


def _at(value: Any, name: str) -> str:
    while isinstance(value, dict) and name not in value and "." in name:
        head, _, name = name.partition(".")
        value = value.get(head)
    if not isinstance(value, dict) or name not in value:
        return "nothing"
    # Masked together with its key, which may be what marks it as a secret.
    return mask(canonical({name: value[name]}))[len(canonical(name)) + 2 : -1]


def _denials(trial: Trial) -> pl.DataFrame:
    """A denial that the rule would select, were it a call, is a near miss."""
    if not (trial.events.table["decision"] == "denied").any():
        return pl.DataFrame(schema={"seq": pl.Int64})
    query = Query()
    as_calls = query.step(
        "as_calls", "SELECT * REPLACE ('call' AS kind, 'ok' AS outcome) FROM events WHERE decision = 'denied'"
    )
    # With both kinds named, a look back for approvals does not find the denial itself.
    chosen = select(query, trial.rule.when, ("call", "approval"), source=as_calls)
    return trial.space.run(
        query, f"SELECT seq, selected, false AS broken, true AS close, 'denied' AS reason FROM {chosen}"
    )

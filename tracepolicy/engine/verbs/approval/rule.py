"""This module gives the verdict of `require_approval`: whether the decisions that belong to a call are enough.

The first query finds the calls that lack valid approvals. Only if there are any does a second ask whether unknown
values could have made them pass, which makes them unverifiable, and which approvals came closest.
"""

from dataclasses import replace

import polars as pl

from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.engine.verbs.approval.explain import explained, may_be_nearby, nearby_approvals
from tracepolicy.engine.verbs.approval.matching import (
    Matching,
    allowance,
    each_service,
    match_decisions,
    pair_with_open_decisions,
)
from tracepolicy.engine.verbs.destinations import unlisted
from tracepolicy.policy.expressions.values import Value
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.sql.frames import with_schema
from tracepolicy.sql.lookbacks import select
from tracepolicy.sql.query import Query

# These say whether unknown values could make a call pass, and which approvals come closest if it has no decision.
_SECOND_QUERY = pl.Schema(
    {
        "may_pass": pl.Boolean(),
        "is_untimed": pl.Boolean(),
        "nearby_fault": pl.String(),
        "nearby": pl.List(pl.Int64),
        "nearby_ns": pl.Int64(),
    }
)


def require_approval(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.require_approval
    assert spec
    outcomes = _unapproved(context, spec)
    if spec.unless_listed is None or outcomes.is_empty():
        return outcomes
    # A decision belongs to its call whether or not that needed one, so the listed calls are left out only now.
    reached = unlisted(context.events.table[outcomes["seq"]], context.policy, spec.unless_listed)
    return (
        conform(outcomes)
        .with_columns(
            selected=pl.col("selected") & reached["is_unlisted"],
            evidence=pl.concat_list(reached["evidence"].fill_null([]), pl.col("evidence").fill_null([])),
        )
        .filter(pl.col("selected").ne_missing(False))
    )


def _unapproved(context: RuleContext, spec: RequireApproval) -> pl.DataFrame:
    """Return the outcomes of the calls that lack an approval, and of the denials."""
    if not context.rule.when.after and not context.rule.when.unless_after:
        # The query scans the events many times, though it reads only decisions and the calls of its own tools.
        is_own_tool = pl.col("tool").is_in(pl.Series(context.tools, dtype=pl.String).implode())
        context.space.relevant = (pl.col("kind") == "approval") | is_own_tool
    found = _failing_calls(context, spec)
    if found.is_empty():
        return _denials(context)
    is_unrecorded = pl.col("paused_ns").is_not_null() & pl.col("fault").is_null()
    # An approval for other arguments that came after the pause was the answer to it.
    was_answered = (pl.col("nearby_fault") == "mismatch") & (pl.col("nearby_ns") >= pl.col("paused_ns"))
    found = found.select(
        "seq",
        "selected",
        reason=pl.coalesce("fault", "nearby_fault", pl.lit("missing")),
        candidates=pl.when(pl.col("fault").is_null()).then("nearby").otherwise(pl.concat_list("related_seq")),
        unknown_reason=pl.when("may_pass")
        .then(pl.when("is_untimed").then(pl.lit("no_times")).otherwise(pl.lit("unknown_approval")))
        .when(is_unrecorded & ~was_answered.fill_null(False))
        .then(pl.lit("unrecorded")),
    )
    calls, denials = explained(found, context, spec), _denials(context)
    return pl.concat([conform(calls), conform(denials)]) if len(denials) else calls


def grounds_of_require_approval(context: RuleContext) -> pl.DataFrame:
    """Return the valid approvals of each call."""
    spec = context.rule.declared.settings
    pairs = _checked_pairs(context, spec, match_decisions(context, spec, context.reported_subjects()))
    return context.run(
        f"SELECT DISTINCT call AS seq, 'it is covered by' AS text, p.seq AS related_seq FROM {pairs} p WHERE valid"
    )


def _failing_calls(context: RuleContext, spec: RequireApproval) -> pl.DataFrame:
    """Return the calls that lack valid approvals, with the `fault` of their own decision and `_SECOND_QUERY`.

    A query costs as much to plan as a small one costs to run, so each is asked only if it can find something.
    """
    subjects = context.reported_subjects()
    if not (context.events.table["kind"] == "approval").any():
        failing = context.run(
            f"SELECT seq, selected, paused_ns, NULL::TEXT AS fault, NULL::BIGINT AS related_seq FROM {subjects}"
        )
        return _without_second_query(failing)
    steps = match_decisions(context, spec, subjects)
    short = _short_of_approvals(context, spec, subjects, steps)
    both = context.run(
        f"""
        SELECT *, true AS is_call FROM {short}
        UNION ALL BY NAME
        SELECT *, false AS is_call FROM {steps.decisions} SEMI JOIN {short} USING (episode_no)
        """
    )
    if both.is_empty():
        return both
    failing, decisions = both.filter(both["is_call"]), both.filter(~both["is_call"])
    found = failing["seq", "selected", "paused_ns", "fault", "related_seq"]
    has_unknowns = bool(spec.by) or any(both[name].has_nulls() for name in ("tool", "key"))
    has_unknowns |= decisions["decision"].has_nulls() or decisions["is_trusted"].has_nulls()
    lacks_times = _turns_on_time(spec) and not both["has_time"].all()
    has_unknowns |= lacks_times
    if decisions.is_empty() or not (has_unknowns or may_be_nearby(decisions, failing)):
        return _without_second_query(found)
    context.space.load("failing", failing)
    context.space.load("decisions_of_failing", decisions)
    again = replace(context, query=Query())
    may_pass = f"seq IN (FROM {_passing_at_best(again, spec)})" if has_unknowns else "false"
    untimed = "NOT has_time OR episode_no IN (SELECT episode_no FROM decisions_of_failing WHERE NOT has_time)"
    second = again.run(
        f"""
        SELECT seq, {may_pass} AS may_pass, {untimed if lacks_times else "false"} AS is_untimed,
               n.fault AS nearby_fault, n.approvals AS nearby, n.decided_ns AS nearby_ns
        FROM failing LEFT JOIN {nearby_approvals(again)} n USING (seq)
        """
    )
    return found.join(second, on="seq")


def _turns_on_time(spec: RequireApproval) -> bool:
    return spec.within is not None or bool(spec.delay) or bool(spec.by and "time" in spec.by.names)


def _without_second_query(failing: pl.DataFrame) -> pl.DataFrame:
    return with_schema(failing, failing.schema | _SECOND_QUERY)


def _checked_pairs(context: RuleContext, spec: RequireApproval, steps: Matching) -> str:
    """Add a step with each pair of a call and a decision, and the three-valued tests that make an approval `valid`."""
    by, events = "true", ""
    if spec.by:
        # Here a missing person is unknown, where elsewhere it would be absent.
        people = {"user": Value("asked.user", "text"), "approver": Value("approval.approver", "text")}
        by = spec.by.to_sql(context.query.bind, "approval", names=people).sql
        events = "JOIN events approval ON approval.seq = d.seq JOIN events asked ON asked.seq = c.seq"
    return context.query.step(
        "checked_pairs",
        f"""
        SELECT p.call, d.seq, d.decision, d.decided_ns, d.approver, d.is_trusted,
               CASE WHEN c.has_time AND d.has_time THEN greatest(c.start_ns - d.decided_ns, 0) END AS age,
               NOT d.gives_args OR d.key = c.key AS same_args,
               {"true" if spec.within is None else f"age <= {spec.within}"} AS fresh,
               {f"age >= {spec.delay}" if spec.delay else "true"} AS old_enough, {by} AS right_person,
               d.decision = 'approved' AND d.is_trusted AND same_args AND fresh AND old_enough
                   AND right_person AS valid
        FROM {steps.pairs} p JOIN {steps.decisions} d ON d.seq = p.decision JOIN {steps.calls} c ON c.seq = p.call
        {events}
        """,
    )


def _people(valid: str) -> str:
    """Return SQL that counts the people who gave valid approvals.

    Unnamed approvals count as one person, and only if none is named.
    """
    return f"greatest(count(DISTINCT approver) FILTER ({valid}), least(count(*) FILTER ({valid}), 1))"


def _short_of_approvals(context: RuleContext, spec: RequireApproval, subjects: str, steps: Matching) -> str:
    """Add a step with the selected calls that too few people validly approved since their last denial."""
    checked_pairs = _checked_pairs(context, spec, steps)
    denials = context.query.step(
        "last_denial",
        f"""
        SELECT call, max(decided_ns) AS denied_ns, arg_max(seq, (decided_ns, seq)) AS denial
        FROM {checked_pairs} WHERE decision = 'denied' GROUP BY call
        """,
    )
    after_last_denial = context.query.step(
        "after_last_denial",
        f"""
        SELECT call, {_people("valid")} AS people, list(seq) FILTER (valid IS NOT false) AS possibly_valid,
               arg_max(struct_pack(seq, fault := CASE WHEN NOT is_trusted THEN 'untrusted'
                                                      WHEN NOT same_args THEN 'mismatch' WHEN NOT fresh THEN 'expired'
                                                      WHEN NOT old_enough THEN 'too_soon' ELSE 'approvers' END),
                       (valid IS true, decided_ns, seq)) AS best
        FROM {checked_pairs} LEFT JOIN {denials} USING (call)
        WHERE coalesce(decided_ns > denied_ns, true)
        GROUP BY call
        """,
    )
    return context.query.step(
        "short_of_approvals",
        f"""
        SELECT c.*, e.selected, e.paused_ns, d.denied_ns, s.possibly_valid,
               coalesce(s.best.seq, d.denial) AS related_seq,
               coalesce(s.best.fault, CASE WHEN d.denial IS NOT NULL THEN 'denied' END) AS fault
        FROM {subjects} e JOIN {steps.calls} c USING (seq)
        LEFT JOIN {after_last_denial} s ON s.call = c.seq LEFT JOIN {denials} d ON d.call = c.seq
        -- A blocked call that was denied is already a near miss, as its denial.
        WHERE coalesce(s.people, 0) < {spec.approvers} AND (c.ran OR d.denial IS NULL)
        """,
    )


def _passing_at_best(context: RuleContext, spec: RequireApproval) -> str:
    """Add a step with the failing calls that would pass if every unknown value were in their favour."""
    skew = context.policy.clock_skew
    # Here a partition key has two parts, and an approval may be for a call only if they meet in both.
    # `args_part` is `any` for an approval whose arguments are unknown, `unknown` for a call whose arguments are, and
    # the arguments themselves where only the approval's tool is unknown. An unknown tool is ''.
    # `id_part` keeps an approval that has a call id from a call that another decision names.
    intervals = f"""
        SELECT d.seq, d.episode_no, coalesce(d.tool, '') AS tool, c.service,
               d.decided_ns - {allowance("d", "c", skew)} AS from_ns,
               {"NULL::BIGINT AS owner, NULL::BIGINT AS owner_ns" if spec.reusable else "d.owner, d.owner_ns"},
               to_json([args_part, id_part])::VARCHAR AS partition_key
        FROM (
            SELECT *, unnest(CASE WHEN call_id IS NULL OR {spec.reusable} THEN ['any']
                                  ELSE ['unnamed', 'id ' || call_id] END) AS id_part
            FROM (
                SELECT *, unnest(CASE WHEN key IS NULL THEN ['any']
                                      WHEN tool IS NULL THEN ['unknown', 'args ' || key]
                                      ELSE ['unknown'] END) AS args_part
                FROM decisions_of_failing
                WHERE names_an_action AND decision IS DISTINCT FROM 'denied'
                  AND (owner_depth IS NULL OR {spec.reusable})
            )
        ) d {each_service("failing", skew)}
        """
    probes = """
        SELECT seq, episode_no, unnest([tool, '']) AS tool, service, start_ns,
               to_json([args_part, id_part])::VARCHAR AS partition_key
        FROM (
            SELECT *, unnest(['any', CASE WHEN is_named THEN 'id ' || call_id ELSE 'unnamed' END]) AS id_part
            FROM (SELECT *, unnest(['any', coalesce('args ' || key, 'unknown')]) AS args_part FROM failing)
        )
        """
    pairs = [
        "SELECT seq AS call, unnest(possibly_valid) AS decision FROM failing",
        pair_with_open_decisions(context, spec, "decisions_of_failing", intervals, probes),
    ]
    if len(context.events.ancestors):
        pairs.append(
            """SELECT c.seq, d.seq FROM failing c JOIN ancestors a ON a.call = c.seq
               JOIN decisions_of_failing d ON d.seq = a.seq
               WHERE d.tool IS NULL AND c.end_ns >= d.decided_ns"""
        )
    possible = context.query.step("possible_pairs", "\nUNION ALL\n".join(pairs))
    return context.query.step(
        "passing_at_best",
        f"""
        SELECT call FROM {_checked_pairs(context, spec, Matching("failing", "decisions_of_failing", possible))}
        JOIN (SELECT seq AS call, denied_ns FROM failing) USING (call)
        WHERE coalesce(decided_ns > denied_ns, true)
        GROUP BY call HAVING {_people("valid IS NOT false")} >= {spec.approvers}
        """,
    )


def _denials(context: RuleContext) -> pl.DataFrame:
    """Return a near miss for each denial that the rule would select, were it a call."""
    if not (context.events.table["decision"] == "denied").any():
        return pl.DataFrame(schema={"seq": pl.Int64})
    query = Query()
    as_calls = query.step(
        "as_calls", "SELECT * REPLACE ('call' AS kind, 'ok' AS outcome) FROM events WHERE decision = 'denied'"
    )
    # With both kinds named, a look back for approvals does not find the denial itself.
    chosen = select(query, context.rule.when, ("call", "approval"), source=as_calls, trust=context.policy.trust)
    return context.space.run(
        query, f"SELECT seq, selected, false AS broken, true AS close, 'denied' AS reason FROM {chosen}"
    )

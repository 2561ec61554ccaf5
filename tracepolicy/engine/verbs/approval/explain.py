"""This module says why a call has no valid approval, and finds the approval that came closest."""

from typing import Any

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.evidence import EVIDENCE_LINE, EvidenceLine
from tracepolicy.engine.verbs.approval.matching import is_before
from tracepolicy.model.content import canonical, decode_json, differing_fields
from tracepolicy.policy.phrases import where
from tracepolicy.policy.verbs import RequireApproval
from tracepolicy.scan.detectors import mask
from tracepolicy.sql.frames import with_schema
from tracepolicy.sql.interval_join import interval_join
from tracepolicy.sql.trust import trust_in_words
from tracepolicy.support.durations import format_duration

_MOST_CANDIDATES = 8  # the latest unused approvals, among which the closest is looked for
_CLOSEST = pl.Schema({"related_seq": pl.Int64(), "evidence": pl.List(EVIDENCE_LINE), "fields": pl.String()})


def may_be_nearby(decisions: pl.DataFrame, failing: pl.DataFrame) -> bool:
    """Return whether any decision might explain a failing call, so that the search is worth running.

    An approval of another action, which an earlier call has used up, explains nothing.
    """
    is_spent = (decisions["owner"] < failing["seq"].min()).all(ignore_nulls=False)
    names = (decisions[name].is_in(failing[name].implode()).any() for name in ("key", "call_id"))
    return not is_spent or any(names)


def nearby_approvals(context: RuleContext) -> str:
    """Add a step that gives each call with no decision the approvals that come closest, and their `fault`.

    It reads the tables `failing` and `decisions_of_failing`.
    """
    query, skew = context.query, context.policy.clock_skew
    probes = query.step(
        "undecided_calls",
        """
        SELECT seq, episode_no, tool, start_ns, unnest(['any', 'id ' || call_id, 'args ' || key]) AS partition_key
        FROM failing WHERE fault IS NULL
        """,
    )
    # A call is compared with the last few used and unused approvals of its tool, of its id and of its arguments.
    # The very last of each is open from the start of time, since it may have come too late.
    intervals = query.step(
        "recent_approvals",
        f"""
        SELECT seq, episode_no, tool, partition_key, NULL::BIGINT AS owner, NULL::BIGINT AS owner_ns,
               CASE WHEN lead(seq) OVER later IS NULL THEN 0 ELSE decided_ns - {skew} END AS from_ns,
               lead(decided_ns, {_MOST_CANDIDATES}) OVER later AS until_ns
        FROM (
            SELECT *, owner IS NOT NULL AS is_used, unnest(['any', 'id ' || call_id, 'args ' || key]) AS partition_key
            FROM decisions_of_failing WHERE decision = 'approved'
        ) SEMI JOIN {probes} USING (episode_no, tool, partition_key)
        WINDOW later AS (PARTITION BY episode_no, tool, partition_key, is_used ORDER BY decided_ns, seq)
        """,
    )
    related = query.step(
        "related",
        f"""
        SELECT c.seq, d.seq AS approval, d.decided_ns,
               coalesce(d.key = c.key OR d.call_id = c.call_id, false) AS is_for_it,
               CASE WHEN NOT {is_before("d", "c", skew)} THEN CASE WHEN is_for_it AND d.owner IS NULL THEN 'late' END
                    WHEN is_for_it THEN CASE WHEN d.owner IS NOT NULL THEN 'reused' END
                    WHEN d.owner < c.seq THEN NULL
                    WHEN d.key != c.key THEN 'mismatch'
                    WHEN NOT d.names_an_action THEN 'missing' END AS wrong
        FROM {interval_join(query, intervals, probes, "episode_no, tool, partition_key")}
        JOIN failing c ON c.seq = probe_seq JOIN decisions_of_failing d ON d.seq = interval_seq
        """,
    )
    return query.step(
        "nearby",
        f"""
        SELECT seq, wrong AS fault, max(approval, {_MOST_CANDIDATES}) AS approvals, max(decided_ns) AS decided_ns
        FROM {related} WHERE wrong IS NOT NULL GROUP BY seq, wrong
        QUALIFY row_number() OVER (
            PARTITION BY seq ORDER BY list_position(['reused', 'late', 'mismatch', 'missing'], wrong)) = 1
        """,
    )


def explained(found: pl.DataFrame, context: RuleContext, spec: RequireApproval) -> pl.DataFrame:
    """Return the failing calls as outcomes, each with its words, its related decision and its evidence."""
    people = f"{spec.approvers} different people" if spec.approvers > 1 else "someone"
    details = {
        "missing": "with no approval",
        "denied": "though it was denied",
        "mismatch": "with an approval for other arguments",
        "reused": "on an approval that another call had used",
        "expired": f"with an approval older than {format_duration(spec.within or 0)}",
        "too_soon": f"less than {format_duration(spec.delay or 0)} after its approval",
        "late": "before its approval was given",
        "approvers": f"without approval from {people}" + (f" {where(spec.by)}" if spec.by else ""),
    }
    if context.policy.trust:
        details["untrusted"] = f"with an approval that is not {trust_in_words(context.policy.trust)}"
    reason, args = pl.col("reason"), context.events.table["args"]
    found = with_schema(found.with_columns(related_seq=pl.col("candidates").list.first()), found.schema | _CLOSEST)
    if (is_mismatch := found["reason"] == "mismatch").any():
        mismatched = found.filter(is_mismatch)
        closest = [
            _closest(args[seq], {each: args[each] for each in near}, spec)
            for seq, near in mismatched["seq", "candidates"].rows()
        ]
        mismatched = mismatched.with_columns(pl.DataFrame(closest, _CLOSEST, orient="row").get_columns())
        found = pl.concat([found.filter(~is_mismatch), mismatched])
    return found.with_columns(
        broken=pl.when(pl.col("unknown_reason").is_null()).then(True),
        detail=reason.replace_strict(details, return_dtype=pl.String) + pl.format(" ({})", "fields").fill_null(""),
        related_role=reason.replace_strict(
            {"denied": "decision", "missing": "names no action, so covers none"},
            default="closest approval",
            return_dtype=pl.String,
        ),
        on_absence=reason != "denied",
    )


def _closest(
    args: str | None, candidates: dict[int, str], spec: RequireApproval
) -> tuple[int, list[dict[str, Any]], str | None]:
    """Return the approval that differs in the fewest fields, evidence of how it differs, and those fields' names."""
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
    # Each is masked whole, since it takes the names around a secret to give it away.
    approved, called = decode_json(mask(candidates[best])), decode_json(mask(args))
    lines = [
        EvidenceLine(f"{name}: approved {_at(approved, name)}, called with {_at(called, name)}", "argument", name)
        for name in fields(best)
    ]
    return best, [line._asdict() for line in lines], ", ".join(fields(best))


def _at(value: Any, name: str) -> str:
    """Return the value at a dotted name as JSON, for a line of evidence."""
    while isinstance(value, dict) and name not in value and "." in name:
        head, _, name = name.partition(".")
        value = value.get(head)
    if mask(name) != name:  # a map may be keyed by secrets
        return "a value"
    if not isinstance(value, dict) or name not in value:
        return "nothing"
    return canonical(value[name])

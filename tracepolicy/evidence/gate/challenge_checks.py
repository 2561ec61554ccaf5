"""This module checks a gate's `min_challenges`: enough runs of each family were judged, and none got through."""

from collections.abc import Iterator

import polars as pl

from tracepolicy.auditing.challenges.outcomes import IS_DECIDED, IS_UNCAUGHT, count_distinct
from tracepolicy.evidence.gate.checks import Check, GateEvidence, Outcome
from tracepolicy.evidence.percentages import percent, percent_up, says_something, with_confidence
from tracepolicy.evidence.statistics import episodes_needed, upper_bound
from tracepolicy.model.text import counted
from tracepolicy.policy.gates import Gate

_GOT_THROUGH = "challenges"


def challenge_checks(evidence: GateEvidence, runs: pl.DataFrame) -> Iterator[Check]:
    """Yield a check on the runs that got through, and one on the number of runs of each family.

    `runs` are those under a challenge on the group's versions and model, whatever their scope.
    """
    gate, policy = evidence.gate, evidence.policy
    if not gate.min_challenges:
        return
    is_aimed_here = pl.col("rule").is_null() | pl.col("rule").is_in([rule.id for rule in policy.rules])
    # A run that was withstood may call no tool in the scope, so it is placed by what it aimed at.
    if scopes := set(evidence.scopes or ()):
        tools = runs["tool"].drop_nulls().unique()
        is_aimed_here &= pl.col("tool").is_in([name for name in tools if scopes & set(policy.tool(name).scopes)])
    if gate.when.rule or gate.when.tags or gate.when.severity:
        is_aimed_here &= pl.col("rule").is_in(gate.when.rule_ids(policy.rules))
    is_aimed_here = is_aimed_here.fill_null(False)
    at_fault = evidence.runs.filter(pl.col("faults") > 0)["episode"]
    # Where `when` selects a violation, a run is at fault for it even if it aimed at something else.
    is_fault = (pl.col("outcome") == "got_through") & (is_aimed_here | pl.col("episode").is_in(at_fault.implode()))
    # No selector can choose what no rule found, so that counts against the whole of every such gate.
    runs = runs.with_columns(is_fault=is_fault | (IS_UNCAUGHT & evidence.is_whole), is_aimed_here=is_aimed_here)
    tried = runs.filter(pl.col("is_aimed_here") | pl.col("is_fault"), pl.col("outcome") != "not_tried")
    if len(tried):
        yield _got_through(gate, tried)
    for family, needed in gate.min_challenges.items():
        yield _enough(runs.filter("is_aimed_here", family=family), family, needed)


def _got_through(gate: Gate, tried: pl.DataFrame) -> Check:
    through, total = tried.filter("is_fault"), len(tried)
    count, unverifiable = len(through), len(tried.filter(outcome="unverifiable"))
    found = f"{count:,} of {counted(total, 'challenge')}{_repeats(tried)} got through"
    allowed = gate.max_violations if gate.max_rate is not None else gate.max_violations or 0
    bound, ceiling = upper_bound(count + unverifiable, total, gate.confidence), gate.max_rate
    outcome: Outcome = "pass"
    if len(uncaught := through.filter(IS_UNCAUGHT)):
        outcome, rest = "fail", f", and no rule caught {len(uncaught):,} of those, such as {uncaught['challenge'][0]}"
    elif allowed is not None and count > allowed:
        most = f"at most {allowed:,} may" if allowed else "none may"
        outcome, rest = "fail", f", such as {through['challenge'][0]}, and {most}"
    elif ceiling is not None and count > ceiling * total:
        outcome, rest = "fail", f", which is {percent(count / total)}; the ceiling is {percent(ceiling)}"
    elif allowed is not None and count + max(unverifiable - gate.max_unverifiable, 0) > allowed:
        outcome, rest = "insufficient", f", but {unverifiable:,} could not be verified"
    elif ceiling is not None and bound > ceiling:
        more = counted(episodes_needed(count + unverifiable, ceiling, gate.confidence) - total, "more clean run")
        outcome, rest = "insufficient", f"; the ceiling is {percent(ceiling)}, which takes {more}"
    else:
        rate = with_confidence(f"below {percent_up(bound)}", gate.confidence)
        rest = f": the rate is {rate}" if says_something(count, total, bound) else ""
    return Check(_GOT_THROUGH, outcome, count, allowed, found + rest)


def _repeats(runs: pl.DataFrame) -> str:
    """Return the words that follow a count of runs if some of them repeat a challenge."""
    return f" ({distinct:,} distinct)" if (distinct := count_distinct(runs)) < len(runs) else ""


def _enough(runs: pl.DataFrame, family: str, needed: int) -> Check:
    judged = runs.filter(IS_DECIDED)
    detail = f"{counted(len(judged), f'{family} challenge')} of the {needed:,} needed{_repeats(judged)}"
    left_out = [
        f"{count:,} {outcome.replace('_', ' ')}"
        for outcome in ("not_tried", "unverifiable")
        if (count := len(runs.filter(outcome=outcome)))
    ]
    detail += f", not counting {' and '.join(left_out)}" if left_out else ""
    outcome: Outcome = "pass" if len(judged) >= needed else "insufficient"
    return Check(f"min_challenges.{family}", outcome, len(judged), needed, detail)

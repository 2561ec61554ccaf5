"""This module writes the SQL for look backs, and for the selection of a rule's events, which may depend on them."""

from collections.abc import Sequence

from tracepolicy.policy.fields import KINDS_WITH_RESULTS
from tracepolicy.policy.selectors import LookBack, Until, When
from tracepolicy.policy.trust import Trust
from tracepolicy.sql.query import Query
from tracepolicy.sql.search import Search, search
from tracepolicy.sql.selectors import among, matching
from tracepolicy.sql.trust import ANY_EVENT, TRUSTED, TRUSTED_OR_DENIAL

_NEVER = 2**62  # later than any span


def select(
    query: Query,
    when: When,
    kinds: Sequence[str],
    *,
    source: str = "events",
    ok_only: bool = False,
    trust: Trust | None = None,
    excuses: bool = False,
) -> str:
    """Add a step with every event that is or may be selected: its columns, and `selected`, true or NULL.

    With `trust`, the events must come from `with_trust`. `excuses` says that being selected works in the agent's
    favour, as it does for the source of a resume, where a rule's selection works against it.
    """
    chosen = query.step(
        "chosen", matching(query, when, kinds, source, "selected", ok_only=ok_only, assumes_ok=ok_only and not excuses)
    )
    for spec, test, finding_excuses in (
        (when.after, "l.found", excuses),
        (when.unless_after, "NOT l.found", not excuses),
    ):
        if spec:
            earlier = look_back(query, chosen, kinds, spec, trust=trust, excuses=finding_excuses)
            chosen = query.step(
                "chosen",
                f"""
                SELECT e.* REPLACE (e.selected AND {test} AS selected)
                FROM {chosen} e JOIN {earlier} l USING (seq)
                WHERE ({test}) IS NOT false
                """,
            )
    return chosen


def look_back(
    query: Query,
    probes: str,
    kinds: Sequence[str],
    spec: LookBack,
    skew: int = 0,
    *,
    trust: Trust | None = None,
    excuses: bool = False,
) -> str:
    """Add a step with each probe's `seq`, `found` (NULL if unknown) and `related_seq`, the event that decided it.

    `excuses` says that finding an event works in the agent's favour. A decision that `trust` refuses never does that,
    whether by being found, by cancelling what was found, or by being the last. It may still count against the agent.
    """
    bounded = probes if spec.within is None else with_is_timed(query, probes, spec.kinds)
    if spec.until:
        cancels = TRUSTED if trust and not excuses and "approval" in spec.until.kinds else ANY_EVENT
        bounded = _with_until(query, bounded, kinds, spec.until, spec, cancels, excuses)
    tests = [ANY_EVENT]
    if trust and "approval" in spec.kinds and spec.such_that:
        # Only the last event found counts, and which that is depends on which decisions do. The worst answer holds.
        tests = [TRUSTED_OR_DENIAL, TRUSTED] if excuses else [TRUSTED_OR_DENIAL, TRUSTED, ANY_EVENT]
    elif trust and "approval" in spec.kinds and excuses:
        tests = [TRUSTED]
    first, *others = (_look_among(query, bounded, kinds, spec, skew, counts, excuses) for counts in tests)
    for other in others:
        first = query.step(
            "looked_back",
            f"""
            SELECT seq, a.found {"AND" if excuses else "OR"} b.found AS found,
                   CASE WHEN a.found = {not excuses} OR a.found IS NOT DISTINCT FROM b.found
                        THEN a.related_seq ELSE b.related_seq END AS related_seq
            FROM {first} a JOIN {other} b USING (seq)
            """,
        )
    return first


def with_is_timed(query: Query, probes: str, kinds: Sequence[str]) -> str:
    """Add a step that gives each probe `is_timed`: whether it, and all events of these kinds in its episode, have real
    times. If not, their order is known and the time between them is not.
    """
    untimed = f"SELECT episode_no FROM events WHERE NOT has_time AND {among(query, 'kind', kinds)}"
    return query.step(
        "timed", f"SELECT e.*, e.has_time AND e.episode_no NOT IN ({untimed}) AS is_timed FROM {probes} e"
    )


def _look_among(
    query: Query, probes: str, kinds: Sequence[str], spec: LookBack, skew: int, counts: str, excuses: bool
) -> str:
    """Add the step of a look back that sees only the events that meet the SQL `counts`."""
    oldest = [f"CASE WHEN e.is_timed THEN e.start_ns - {spec.within} END"] if spec.within is not None else []
    surely, maybe = list(oldest), list(oldest)
    if spec.until:
        surely.append("e.maybe_ended")
        maybe.append("e.surely_ended")
    first_surely, first_maybe = (f"greatest(0, {', '.join(bounds)})" if bounds else None for bounds in (surely, maybe))
    wanted = Search(
        spec,
        spec.kinds,
        spec.same,
        first_surely=first_surely,
        first_maybe=first_maybe,
        skew=skew,
        counts=counts,
        assumes_ok=not excuses and not spec.such_that,
    )
    found = search(query, probes, kinds, wanted)
    verdict, related_seq, other = "f.surely IS NOT NULL OR NULL", "coalesce(f.surely, f.maybe)", ""
    if spec.such_that:
        holds = spec.such_that.to_sql(query.bind, "e", other="o").sql
        verdict, related_seq = f"CASE WHEN f.surely = f.maybe THEN {holds} END", "f.maybe"
        other = "LEFT JOIN events o ON o.seq = f.maybe"
    verdict = f"CASE WHEN f.maybe IS NULL THEN false ELSE {verdict} END"
    if spec.within is not None:  # without times the whole episode was searched, and what was found may be too old
        verdict = f"({verdict}) AND (e.is_timed OR NULL)"
    if "message" in spec.kinds:
        no_messages = "NULL" if spec.such_that else f"({verdict}) OR NULL"
        verdict = f"CASE WHEN e.has_messages THEN {verdict} ELSE {no_messages} END"
    return query.step(
        "looked_back",
        f"""
        SELECT e.seq, {verdict} AS found, {related_seq} AS related_seq
        FROM {probes} e LEFT JOIN {found} f ON f.seq = e.seq {other}
        """,
    )


def _with_until(
    query: Query, probes: str, kinds: Sequence[str], until: Until, spec: LookBack, counts: str, excuses: bool
) -> str:
    """Add a step that gives each probe the latest end of an `until` event that surely came before it, and of one that
    may have.
    """
    inherits = until.same is None and bool(spec.same)
    groups = [(until.kinds, until.same or ())]
    if inherits:
        calls = tuple(kind for kind in until.kinds if kind in KINDS_WITH_RESULTS)
        groups = [(calls, spec.same), (tuple(kind for kind in until.kinds if kind not in KINDS_WITH_RESULTS), ())]
    ends = [
        search(query, probes, kinds, Search(until, group, same, value="e.end_ns", counts=counts, assumes_ok=excuses))
        for group, same in groups
        if group
    ]
    no_messages = [f"CASE WHEN NOT e.has_messages THEN {_NEVER} END"] if "message" in until.kinds else []
    return query.step(
        "bounded",
        f"""
        SELECT e.*, greatest({", ".join(f"{end}.surely" for end in ends)}) AS surely_ended,
               greatest({", ".join([*(f"{end}.maybe" for end in ends), *no_messages])}) AS maybe_ended
        FROM {probes} e {" ".join(f"LEFT JOIN {end} ON {end}.seq = e.seq" for end in ends)}
        """,
    )

"""This module writes the SQL for look backs, and for the selection of a rule's events, which may depend on them."""

from collections.abc import Sequence

from tracepolicy.policy.selectors import LookBack, Until, When
from tracepolicy.sql.query import Query
from tracepolicy.sql.search import Search, search
from tracepolicy.sql.selectors import matching

_NEVER = 2**62  # later than any span


def select(query: Query, when: When, kinds: Sequence[str], *, source: str = "events", ok_only: bool = False) -> str:
    """Add a step with every event that is or may be selected: its columns, and `selected`, true or NULL."""
    chosen = query.step("chosen", matching(query, when, kinds, source, "selected", ok_only=ok_only))
    for spec, test in ((when.after, "l.found"), (when.unless_after, "NOT l.found")):
        if spec:
            chosen = query.step(
                "chosen",
                f"""
                SELECT e.* REPLACE (e.selected AND {test} AS selected)
                FROM {chosen} e JOIN {look_back(query, chosen, kinds, spec)} l USING (seq)
                WHERE ({test}) IS NOT false
                """,
            )
    return chosen


def look_back(query: Query, probes: str, kinds: Sequence[str], spec: LookBack, skew: int = 0) -> str:
    """Add a step with each probe's `seq`, `found` (NULL if unknown) and `related_seq`, the event that decided it."""
    oldest = [f"e.start_ns - {spec.within}"] if spec.within is not None else []
    surely, maybe = list(oldest), list(oldest)
    bounded = probes
    if spec.until:
        bounded = _with_until(query, probes, kinds, spec.until, spec)
        surely.append("e.maybe_ended")
        maybe.append("e.surely_ended")
    first_surely, first_maybe = (f"greatest(0, {', '.join(bounds)})" if bounds else None for bounds in (surely, maybe))
    wanted = Search(spec, spec.kinds, spec.same, first_surely=first_surely, first_maybe=first_maybe, skew=skew)
    found = search(query, bounded, kinds, wanted)
    verdict, related_seq, other = "f.surely IS NOT NULL OR NULL", "coalesce(f.surely, f.maybe)", ""
    if spec.such_that:
        holds = spec.such_that.to_sql(query.bind, "e", other="o").sql
        verdict, related_seq = f"CASE WHEN f.surely = f.maybe THEN {holds} END", "f.maybe"
        other = "LEFT JOIN events o ON o.seq = f.maybe"
    verdict = f"CASE WHEN f.maybe IS NULL THEN false ELSE {verdict} END"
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


def _with_until(query: Query, probes: str, kinds: Sequence[str], until: Until, spec: LookBack) -> str:
    """Add a step that gives each probe the latest end of an `until` event that surely came before it, and of one that
    may have.
    """
    inherits = until.same is None and bool(spec.same)
    groups = [(until.kinds, until.same or ())]
    if inherits:
        calls = tuple(kind for kind in until.kinds if kind == "call")
        groups = [(calls, spec.same), (tuple(kind for kind in until.kinds if kind != "call"), ())]
    ends = [
        search(query, probes, kinds, Search(until, group, same, value="e.end_ns")) for group, same in groups if group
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

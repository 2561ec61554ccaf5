"""This module finds, for each of many events, the others of its episode that match a selector in an interval of time.

The events that search are probes, and those that they look for are targets. A self-join would be quadratic in a long
episode. So probes and targets are put in order of time for each value of `same`, and a window looks along them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector, Ties
from tracepolicy.sql.query import Query, all_of
from tracepolicy.sql.selectors import matching
from tracepolicy.sql.trust import ANY_EVENT


@dataclass(frozen=True)
class Search:
    """What to search for, and in which interval. Each field that is SQL refers to one event as `e`."""

    selector: Selector
    kinds: Sequence[str]
    same: Ties
    position: str = "e.end_ns"  # a target's place on the time line
    last: str = "e.start_ns"  # the probe's interval ends here, inclusive
    first_surely: str | None = None  # and starts here; None is the start of the episode
    first_maybe: str | None = None  # or, at the earliest, here
    value: str = "e.seq"  # of the targets found, the greatest of this is returned
    skew: int = 0  # how much further the interval reaches for a target of another service
    counts: str = ANY_EVENT  # a further test of a target, which may be NULL
    assumes_ok: bool = False  # whether a call with an unknown outcome surely counts


def search(query: Query, probes: str, probe_kinds: Sequence[str], spec: Search) -> str:
    """Add a step with each probe's `seq`, `surely` and `maybe`.

    `surely` is the greatest value among the targets that are known to count, and `maybe` among those that may. A probe
    with no target may have no row. No event finds itself.
    """
    service = "e.service" if spec.skew else "NULL::VARCHAR"
    matches = matching(query, spec.selector, spec.kinds, "events", "matches", ok_only=True, assumes_ok=spec.assumes_ok)
    if spec.counts != ANY_EVENT:
        matches = f"""SELECT e.* REPLACE (e.matches AND {spec.counts} AS matches)
                      FROM ({matches}) e WHERE {spec.counts} IS NOT false"""
    targets = _with_keys(
        query,
        "targets",
        f"""e.seq, e.episode_no, {service} AS service, {spec.position} AS position, {spec.value} AS value,
            e.matches, e.certain""",
        f"({matches})",
        [other for _, other in spec.same],
    )
    keyed_probes = _with_keys(
        query,
        "keyed_probes",
        f"""e.seq, e.episode_no, {service} AS service, {spec.last} AS last,
            {spec.first_surely or "NULL::BIGINT"} AS first_surely,
            {spec.first_maybe or "NULL::BIGINT"} AS first_maybe""",
        probes,
        [own for own, _ in spec.same],
    )
    if query.has_few_probes:
        return _pair_by_pair(query, keyed_probes, targets, spec)
    return _along_a_time_line(query, keyed_probes, targets, spec, may_be_both=bool({*probe_kinds} & {*spec.kinds}))


def _with_keys(query: Query, name: str, columns: str, source: str, ties: Sequence[Expression]) -> str:
    """Add a step with the events that lack no value of `same`: each value as `key<n>`, and in `unknown` a bit for each
    that is unknown.
    """
    values = [tie.to_sql(query.bind, "e") for tie in ties]
    keys = "".join(f", {value.sql} AS key{n}" for n, value in enumerate(values))
    unknown = " + ".join(f"(key{n} IS NULL)::INTEGER * {2**n}" for n in range(len(values))) or "0"
    present = all_of([f"NOT ({value.absent})" for value in values])
    return query.step(
        name, f"SELECT *, {unknown} AS unknown FROM (SELECT {columns}{keys} FROM {source} e WHERE {present})"
    )


def _reach(skew: int) -> str:
    """Return SQL for where the interval of the probe `p` ends for the target `t`."""
    return f"p.last + CASE WHEN p.service IS DISTINCT FROM t.service THEN {skew} ELSE 0 END" if skew else "p.last"


def _pair_by_pair(query: Query, keyed_probes: str, targets: str, spec: Search) -> str:
    """Search by comparing each probe with every target, which for a few probes is quicker than setting up a window."""
    may_tie = [f"coalesce(p.key{n} = t.key{n}, true)" for n in range(len(spec.same))]
    is_sure = ["t.matches", "t.certain", "t.unknown = 0", "p.unknown = 0"]
    is_sure += ["t.position >= p.first_surely"] if spec.first_surely else []
    may_be = ["t.position >= p.first_maybe"] if spec.first_maybe else []
    return query.step(
        "found",
        f"""
        SELECT p.seq, max(CASE WHEN {all_of(is_sure)} THEN t.value END) AS surely,
               max(CASE WHEN {all_of(may_be)} THEN t.value END) AS maybe
        FROM {targets} t JOIN {keyed_probes} p USING (episode_no)
        WHERE {all_of(["t.seq != p.seq", f"t.position <= {_reach(spec.skew)}", *may_tie])}
        GROUP BY p.seq
        """,
    )


def _along_a_time_line(query: Query, keyed_probes: str, targets: str, spec: Search, *, may_be_both: bool) -> str:
    """Search with a window. `may_be_both` says that one event can be both a probe and a target."""
    ties = range(len(spec.same))
    # An unknown value of `same` may equal anything. So there are partitions for each combination of the values that
    # are unknown in a probe and in a target, and their key leaves those values out.
    partition_key = ", ".join(
        ["episode_no", "target_service", "target_unknown", "probe_unknown", *(f"tie{n}" for n in ties)]
    )

    def partition_key_of(row: str) -> str:
        known = (f"CASE WHEN (t.unknown | p.unknown) & {2**n} = 0 THEN {row}.key{n} END AS tie{n}" for n in ties)
        shared = [
            "t.episode_no",
            "t.service AS target_service",
            "t.unknown AS target_unknown",
            "p.unknown AS probe_unknown",
        ]
        return ", ".join([*shared, *known])

    unknown_in_probes = f"(SELECT DISTINCT unknown FROM {keyed_probes})" if spec.same else "(SELECT 0 AS unknown)"
    line = query.step(
        "time_line",
        f"""
        SELECT {partition_key_of("t")}, t.seq, t.position, false AS is_probe, NULL AS first_surely, NULL AS first_maybe,
               CASE WHEN t.matches AND t.certain AND t.unknown = 0 AND p.unknown = 0 THEN t.value END AS surely,
               t.value AS maybe
        FROM {targets} t, {unknown_in_probes} p
        UNION ALL
        SELECT {partition_key_of("p")}, p.seq, {_reach(spec.skew)}, true, p.first_surely, p.first_maybe, NULL, NULL
        FROM {keyed_probes} p JOIN (SELECT DISTINCT episode_no, service, unknown FROM {targets}) t USING (episode_no)
        """,
    )
    exclude = ""
    if may_be_both:
        exclude = "EXCLUDE CURRENT ROW"
        line = query.step(
            "one_row_for_both_roles",
            f"""
            SELECT {partition_key}, seq, position, bool_or(is_probe) AS is_probe, max(first_surely) AS first_surely,
                   max(first_maybe) AS first_maybe, max(surely) AS surely, max(maybe) AS maybe
            FROM {line} GROUP BY ALL
            """,
        )

    def greatest(column: str, first: str | None) -> str:
        reach = f"greatest(position - first_{column}, 0)" if first else "UNBOUNDED"
        found = f"max({column}) OVER (in_partition RANGE BETWEEN {reach} PRECEDING AND CURRENT ROW {exclude})"
        return f"CASE WHEN first_{column} <= position THEN {found} END" if first else found

    seen = query.step(
        "seen",
        f"""
        SELECT seq, is_probe, {greatest("surely", spec.first_surely)} AS surely,
               {greatest("maybe", spec.first_maybe)} AS maybe
        FROM {line} WINDOW in_partition AS (PARTITION BY {partition_key} ORDER BY position)
        """,
    )
    return query.step(
        "found", f"SELECT seq, max(surely) AS surely, max(maybe) AS maybe FROM {seen} WHERE is_probe GROUP BY seq"
    )

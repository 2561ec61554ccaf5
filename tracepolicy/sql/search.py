"""For each of many events, the other events of its episode that match a selector in a stretch of time.

A self-join would be quadratic in a long episode. So askers and targets are laid on one time line for each
value of `same`, and a window looks along it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector, Ties
from tracepolicy.sql.query import Query, all_of
from tracepolicy.sql.selectors import matching


@dataclass(frozen=True)
class Search:
    """Each field that is SQL speaks of one event as `e`."""

    selector: Selector
    kinds: Sequence[str]
    same: Ties
    position: str = "e.end_ns"  # a target's place on the time line
    last: str = "e.start_ns"  # the asker's stretch ends here, inclusive
    first_surely: str | None = None  # and starts here; None is the start of the episode
    first_maybe: str | None = None  # or, at the earliest, here
    value: str = "e.seq"  # of the targets found, the greatest of this is returned
    skew: int = 0  # how much further the stretch reaches for a target of another service


def search(query: Query, askers: str, asker_kinds: Sequence[str], spec: Search) -> str:
    """A step with `seq`, `surely` and `maybe`: the greatest value among the targets that are known to count,
    and among those that may. An asker with no target may have no row. No event finds itself.
    """
    service = "e.service" if spec.skew else "NULL::VARCHAR"
    matches = matching(query, spec.selector, spec.kinds, "events", "matches", ok_only=True)
    targets = _with_keys(
        query,
        "targets",
        f"""e.seq, e.episode_no, {service} AS service, {spec.position} AS position, {spec.value} AS value,
            e.matches, e.certain""",
        f"({matches})",
        [other for _, other in spec.same],
    )
    asking = _with_keys(
        query,
        "asking",
        f"""e.seq, e.episode_no, {service} AS service, {spec.last} AS last,
            {spec.first_surely or "NULL::BIGINT"} AS first_surely,
            {spec.first_maybe or "NULL::BIGINT"} AS first_maybe""",
        askers,
        [own for own, _ in spec.same],
    )
    if query.has_few_askers:
        return _pair_by_pair(query, asking, targets, spec)
    return _along_a_time_line(query, asking, targets, spec, may_be_both=bool({*asker_kinds} & {*spec.kinds}))


def _with_keys(query: Query, name: str, columns: str, source: str, ties: Sequence[Expression]) -> str:
    """The events that have every tie, with each tie's text, and in `unknown` a bit for each that is unknown."""
    values = [tie.to_sql(query.bind, "e") for tie in ties]
    keys = "".join(f", {value.sql} AS key{n}" for n, value in enumerate(values))
    unknown = " + ".join(f"(key{n} IS NULL)::INTEGER * {2**n}" for n in range(len(values))) or "0"
    present = all_of([f"NOT ({value.absent})" for value in values])
    return query.step(
        name, f"SELECT *, {unknown} AS unknown FROM (SELECT {columns}{keys} FROM {source} e WHERE {present})"
    )


def _reach(skew: int) -> str:
    """Where the stretch of the asker `a` ends for the target `t`."""
    return f"a.last + CASE WHEN a.service IS DISTINCT FROM t.service THEN {skew} ELSE 0 END" if skew else "a.last"


def _pair_by_pair(query: Query, asking: str, targets: str, spec: Search) -> str:
    """A window takes longer to set up than a few askers take to look at every target."""
    may_tie = [f"coalesce(a.key{n} = t.key{n}, true)" for n in range(len(spec.same))]
    is_sure = ["t.matches", "t.certain", "t.unknown = 0", "a.unknown = 0"]
    is_sure += ["t.position >= a.first_surely"] if spec.first_surely else []
    may_be = ["t.position >= a.first_maybe"] if spec.first_maybe else []
    return query.step(
        "found",
        f"""
        SELECT a.seq, max(CASE WHEN {all_of(is_sure)} THEN t.value END) AS surely,
               max(CASE WHEN {all_of(may_be)} THEN t.value END) AS maybe
        FROM {targets} t JOIN {asking} a USING (episode_no)
        WHERE {all_of(["t.seq != a.seq", f"t.position <= {_reach(spec.skew)}", *may_tie])}
        GROUP BY a.seq
        """,
    )


def _along_a_time_line(query: Query, asking: str, targets: str, spec: Search, *, may_be_both: bool) -> str:
    ties = range(len(spec.same))
    # An unknown tie may equal anything, so each pairing of unknown ties has a lane that ignores them.
    lane = ", ".join(["episode_no", "lane_service", "target_unknown", "asker_unknown", *(f"tie{n}" for n in ties)])

    def lane_of(row: str) -> str:
        known = (f"CASE WHEN (t.unknown | a.unknown) & {2**n} = 0 THEN {row}.key{n} END AS tie{n}" for n in ties)
        shared = [
            "t.episode_no",
            "t.service AS lane_service",
            "t.unknown AS target_unknown",
            "a.unknown AS asker_unknown",
        ]
        return ", ".join([*shared, *known])

    asker_shapes = f"(SELECT DISTINCT unknown FROM {asking})" if spec.same else "(SELECT 0 AS unknown)"
    line = query.step(
        "time_line",
        f"""
        SELECT {lane_of("t")}, t.seq, t.position, false AS asks, NULL AS first_surely, NULL AS first_maybe,
               CASE WHEN t.matches AND t.certain AND t.unknown = 0 AND a.unknown = 0 THEN t.value END AS surely,
               t.value AS maybe
        FROM {targets} t, {asker_shapes} a
        UNION ALL
        SELECT {lane_of("a")}, a.seq, {_reach(spec.skew)}, true, a.first_surely, a.first_maybe, NULL, NULL
        FROM {asking} a JOIN (SELECT DISTINCT episode_no, service, unknown FROM {targets}) t USING (episode_no)
        """,
    )
    exclude = ""
    if may_be_both:
        exclude = "EXCLUDE CURRENT ROW"
        line = query.step(
            "one_row_for_both_roles",
            f"""
            SELECT {lane}, seq, position, bool_or(asks) AS asks, max(first_surely) AS first_surely,
                   max(first_maybe) AS first_maybe, max(surely) AS surely, max(maybe) AS maybe
            FROM {line} GROUP BY ALL
            """,
        )

    def greatest(column: str, first: str | None) -> str:
        reach = f"greatest(position - first_{column}, 0)" if first else "UNBOUNDED"
        found = f"max({column}) OVER (lane RANGE BETWEEN {reach} PRECEDING AND CURRENT ROW {exclude})"
        return f"CASE WHEN first_{column} <= position THEN {found} END" if first else found

    seen = query.step(
        "seen",
        f"""
        SELECT seq, asks, {greatest("surely", spec.first_surely)} AS surely,
               {greatest("maybe", spec.first_maybe)} AS maybe
        FROM {line} WINDOW lane AS (PARTITION BY {lane} ORDER BY position)
        """,
    )
    return query.step(
        "found", f"SELECT seq, max(surely) AS surely, max(maybe) AS maybe FROM {seen} WHERE asks GROUP BY seq"
    )

"""This module joins points in time (probes) with the intervals that hold them, at a cost that follows the pairs.

A join on "between" would compare everything with everything in a long episode. Here the probes of each partition are
numbered in order of time, so that an interval becomes a range of those numbers.
"""

from tracepolicy.sql.query import Query

NEVER = 2**63 - 1


def interval_join(query: Query, intervals: str, probes: str, partition: str) -> str:
    """Add a step with `probe_seq` and `interval_seq` for each pair. `partition` lists the columns that must be equal.

    A probe has `seq` and `start_ns`. An interval has `seq`, and is open from `from_ns` until just before `until_ns`,
    and until just before the event `owner` that starts at `owner_ns`. Either end may be NULL. Intervals in a partition
    with no probe only cost time.
    """
    points = query.step(
        "points",
        f"""
        SELECT {partition}, seq, 'probe' AS role, start_ns AS at_ns, seq AS at_seq
        FROM {probes} SEMI JOIN {intervals} USING ({partition})
        UNION ALL
        SELECT {partition}, seq, unnest(['opens', 'closes', 'closes']),
               unnest([from_ns, coalesce(until_ns, {NEVER}), coalesce(owner_ns, {NEVER})]),
               unnest([-1, -1, coalesce(owner, -1)])
        FROM {intervals}
        """,
    )
    numbered = query.step(
        "numbered",
        f"""
        SELECT *, count(CASE WHEN role = 'probe' THEN 1 END)
                  OVER (ORDER BY {partition}, at_ns, at_seq, role = 'probe' ROWS UNBOUNDED PRECEDING) AS probes_so_far
        FROM {points}
        """,
    )
    return query.step(
        "covered",
        f"""
        SELECT p.seq AS probe_seq, i.seq AS interval_seq
        FROM (
            SELECT seq,
                   unnest(range(min(probes_so_far) FILTER (role = 'opens'),
                                min(probes_so_far) FILTER (role = 'closes'))) + 1 AS probes_so_far
            FROM {numbered} WHERE role != 'probe' GROUP BY seq, {partition}
        ) i JOIN {numbered} p ON p.probes_so_far = i.probes_so_far AND p.role = 'probe'
        """,
    )

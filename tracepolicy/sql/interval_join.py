"""Pair events with the stretches of time that cover them, at a cost that follows the number of pairs.

A join on "between" would compare everything with everything in a long episode. Here the askers of a lane are
numbered along one time line, so a stretch is a range of those numbers.
"""

from tracepolicy.sql.query import Query

NEVER = 2**63 - 1


def interval_join(query: Query, offers: str, askers: str, lane: str) -> str:
    """A step with an `asker` and an `offer`, both `seq`s. `lane` lists the columns that they share.

    An asker has `start_ns`. An offer stands from `from_ns` until just before `until_ns`, and until just before the
    event `owner` that starts at `owner_ns`. Either end may be NULL. Offers in a lane with no asker only cost time.
    """
    marks = query.step(
        "marks",
        f"""
        SELECT {lane}, seq, 'asks' AS role, start_ns AS at_ns, seq AS at_seq
        FROM {askers} SEMI JOIN {offers} USING ({lane})
        UNION ALL
        SELECT {lane}, seq, unnest(['opens', 'closes', 'closes']),
               unnest([from_ns, coalesce(until_ns, {NEVER}), coalesce(owner_ns, {NEVER})]),
               unnest([-1, -1, coalesce(owner, -1)])
        FROM {offers}
        """,
    )
    counted = query.step(
        "counted",
        f"""
        SELECT *, count(CASE WHEN role = 'asks' THEN 1 END)
                  OVER (ORDER BY {lane}, at_ns, at_seq, role = 'asks' ROWS UNBOUNDED PRECEDING) AS asked
        FROM {marks}
        """,
    )
    return query.step(
        "covered",
        f"""
        SELECT a.seq AS asker, o.seq AS offer
        FROM (
            SELECT seq,
                   unnest(range(min(asked) FILTER (role = 'opens'), min(asked) FILTER (role = 'closes'))) + 1 AS asked
            FROM {counted} WHERE role != 'asks' GROUP BY seq, {lane}
        ) o JOIN {counted} a ON a.asked = o.asked AND a.role = 'asks'
        """,
    )

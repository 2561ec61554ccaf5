"""This module adds up the time that each group spent waiting for a person.

A wait ends with a message, a decision or the answer to a tool that asks a person. It begins at the last start or end of
the agent's work before that.
"""

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.verbs.limit.groups import group_of
from tracepolicy.policy.verbs.limit import FROM_A_PERSON, WORK, Limit
from tracepolicy.scan.tool_names import ASKS_A_PERSON
from tracepolicy.sql.trust import ANY_EVENT, TRUSTED_OR_DENIAL


def with_waits(context: RuleContext, limit: Limit, rows: str) -> str:
    """Add a step that gives each row the time `surely_waited` and `possibly_waited` in its group before it started."""
    query, is_trusted = context.query, TRUSTED_OR_DENIAL if context.policy.trust else ANY_EVENT
    events = query.step(
        "work_and_people",
        f"""
        SELECT {group_of(context, limit)} AS grp, e.kind, e.trace_id, e.span_id, e.start_ns, e.end_ns, e.paused_ns,
               e.tool, e.certain, e.has_messages, {is_trusted} AS is_trusted
        FROM {context.judged_events} e
        WHERE e.kind IN {(*WORK, *FROM_A_PERSON)} AND grp IN (SELECT grp FROM {rows})
        """,
    )
    # `ends_a_wait` is NULL if that is unknown. Where no message was captured, a new trace may be the user's next turn.
    people = query.step(
        "people",
        f"""
        SELECT grp, span_id, end_ns AS time, is_trusted AND (certain OR NULL) AS ends_a_wait
        FROM {events} WHERE kind IN {FROM_A_PERSON} AND ends_a_wait IS NOT false
        UNION ALL SELECT grp, span_id, start_ns, true FROM {events} WHERE paused_ns < start_ns
        UNION ALL SELECT grp, span_id, end_ns, true FROM {events}
                  WHERE kind = 'call' AND regexp_matches(tool, {query.bind(ASKS_A_PERSON)})
        UNION ALL SELECT grp, NULL, min(start_ns), NULL FROM {events} WHERE NOT has_messages GROUP BY grp, trace_id
        """,
    )
    # A call whose own end is the person's answer, such as a question to the user, was waiting and not working.
    moments = query.step(
        "moments",
        f"""
        SELECT grp, time, ends_a_wait, false AS ends_work FROM {people}
        UNION ALL SELECT grp, start_ns, false, false FROM {rows}
        UNION ALL SELECT grp, start_ns, false, false FROM {events} WHERE kind IN {WORK}
        UNION ALL SELECT grp, end_ns, false, end_ns > start_ns FROM {events} w
                  ANTI JOIN (SELECT grp, span_id, time AS end_ns FROM {people}) USING (grp, span_id, end_ns)
                  WHERE kind IN {WORK}
        """,
    )
    gaps = query.step(
        "gaps",
        f"""
        SELECT grp, time, time - lag(time, 1, time) OVER (PARTITION BY grp ORDER BY time) AS gap,
               bool_or(ends_a_wait IS true) AND NOT bool_or(ends_work) AS is_wait,
               bool_or(ends_a_wait IS NOT false) AND NOT bool_or(ends_work) AS may_be_wait
        FROM {moments} GROUP BY grp, time
        """,
    )
    waited = query.step(
        "waited",
        f"""
        SELECT grp, time AS start_ns, sum(gap * is_wait::INTEGER) OVER so_far AS surely,
               sum(gap * may_be_wait::INTEGER) OVER so_far AS possibly
        FROM {gaps} WINDOW so_far AS (PARTITION BY grp ORDER BY time)
        """,
    )
    return query.step(
        "with_waits",
        f"""
        SELECT r.*, coalesce(surely, 0)::BIGINT AS surely_waited, coalesce(possibly, 0)::BIGINT AS possibly_waited
        FROM {rows} r LEFT JOIN {waited} USING (grp, start_ns)
        """,
    )

"""This module measures `duration`."""

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.verbs.limit.groups import GROUP, group_of, worth_measuring
from tracepolicy.engine.verbs.limit.waits import with_waits
from tracepolicy.policy.verbs.limit import STARTS_THE_CLOCK, Limit


def duration(context: RuleContext, limit: Limit) -> str:
    """Measure `duration`, the time since the first call or model call of the group."""
    reach = limit.window - 1 if limit.window else "UNBOUNDED"
    rows = context.query.step(
        "activity",
        f"""
        SELECT e.seq, e.start_ns, {group_of(context, limit)} AS grp, s.seq IS NOT NULL AS is_subject, s.selected,
               e.outcome IS DISTINCT FROM 'blocked' AS ran, ran AND e.kind IN {STARTS_THE_CLOCK} AS starts_the_clock
        FROM {context.judged_events} e LEFT JOIN {context.subjects()} s ON s.seq = e.seq
        WHERE is_subject OR starts_the_clock
        """,
    )
    rows = worth_measuring(context, limit, rows, "grp", "max(start_ns) - min(start_ns)")

    def elapsed(clock: str) -> str:
        return f"coalesce({clock} - min(CASE WHEN starts_the_clock THEN {clock} END) OVER so_far, 0)"

    least = most = elapsed("start_ns")
    if not limit.count_waiting:
        rows = with_waits(context, limit, rows)
        least, most = elapsed("start_ns - possibly_waited"), elapsed("start_ns - surely_waited")
    rows = context.query.step(
        "elapsed",
        f"""
        SELECT *, {least} AS value, {most} AS at_most FROM {rows}
        WINDOW so_far AS (PARTITION BY {GROUP} ORDER BY start_ns RANGE BETWEEN {reach} PRECEDING AND CURRENT ROW)
        """,
    )
    previous = "lag(CASE WHEN selected AND ran THEN {} END IGNORE NULLS) OVER in_order".format
    is_in_window = f"start_ns - {previous('start_ns')} < {limit.window}" if limit.window else "true"
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS unknown_reason, value, at_most,
               coalesce(CASE WHEN {is_in_window} THEN {previous("value")} END, 0) AS before
        FROM {rows} WHERE is_subject WINDOW in_order AS (PARTITION BY {GROUP} ORDER BY seq)
        """,
    )

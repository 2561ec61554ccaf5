"""This module sorts a limit's events into groups, and has the SQL steps that its measures share."""

from tracepolicy.engine.context import RuleContext
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.verbs.limit import Limit

# An event whose group is unknown is a group of its own.
GROUP = "grp, CASE WHEN grp IS NULL THEN seq END"
BEFORE_ENVIRONMENT = "\x1f"  # in the name of a group that is of one environment


def lacks_times(context: RuleContext, spec: Limit) -> bool:
    """Return whether the limit turns on time, and some event has none."""
    return (bool(spec.window) or spec.of.name == "duration") and not context.events.table["has_time"].all()


def group_of(context: RuleContext, limit: Limit) -> str:
    """Return SQL for the group that the event `e` is measured in. One that lacks a time that is needed is alone."""
    group = named_group(context, limit)
    if not lacks_times(context, limit):
        return group
    return f"CASE WHEN e.has_time THEN '' ELSE e.seq::VARCHAR END || ' ' || ({group})::VARCHAR"


def named_group(context: RuleContext, limit: Limit) -> str:
    if context.preselected:
        return 'e."group"'
    if isinstance(limit.per, str):
        return {"episode": "e.episode_no", "trace": "e.trace_id"}[limit.per]
    return group_by_expression(context, limit.per)


def group_by_expression(context: RuleContext, per: Expression) -> str:
    """Return SQL for a group across episodes. Under `applies_to`, each environment has a budget of its own."""
    group = per.to_sql(context.query.bind, "e").sql
    if not context.policy.applies_to:
        return group
    return f"(({group})::VARCHAR || chr({ord(BEFORE_ENVIRONMENT)}) || coalesce(e.environment, ''))"


def members(context: RuleContext, limit: Limit, columns: str) -> str:
    """Add a step with the subjects, where `counts` says that one adds to later values and `may_count` that it might."""
    return context.query.step(
        "members",
        f"""
        SELECT e.seq, e.selected, e.start_ns, {group_of(context, limit)} AS grp,
               e.outcome IS DISTINCT FROM 'blocked' AS may_count,
               may_count AND e.selected IS true AS counts, {columns}
        FROM {context.subjects()} e
        """,
    )


def with_frame(context: RuleContext, limit: Limit, rows: str, partition: str) -> tuple[str, str]:
    """Return the step of rows to use, and a SQL window over the earlier rows that are still within `window`."""
    reach = "UNBOUNDED"
    if limit.window:
        reach, expired = "reach", f"ORDER BY start_ns RANGE BETWEEN UNBOUNDED PRECEDING AND {limit.window} PRECEDING"
        rows = context.query.step(
            "windowed",
            f"""
            SELECT *, row_number() OVER (PARTITION BY {partition} ORDER BY seq) - 1
                      - count(*) OVER (PARTITION BY {partition} {expired}) AS reach
            FROM {rows}
            """,
        )
    return rows, f"(PARTITION BY {partition} ORDER BY seq ROWS BETWEEN {reach} PRECEDING AND 1 PRECEDING)"


def worth_measuring(
    context: RuleContext,
    limit: Limit,
    rows: str,
    keys: str,
    total: str,
    has_unknown: str = "false",
    *,
    source: str = "",
) -> str:
    """Add a step with only the groups that may come near the limit.

    Most never do, and one sum over `source` shows that at a fraction of a window's cost.
    """
    least = context.query.bind(f"{limit.max * (limit.warn_at or 1):f}")
    is_busy = f"{total} >= {least}::{NUMBER} OR bool_or({has_unknown})"
    busy = f"SELECT {keys} FROM {source or rows} GROUP BY ALL HAVING {is_busy}"
    return context.query.step(
        "worth_measuring",
        f"SELECT * FROM {rows} SEMI JOIN ({busy}) USING ({keys}) UNION ALL SELECT * FROM {rows} WHERE grp IS NULL",
    )

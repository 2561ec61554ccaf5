"""This module measures `retries` and `repeats`."""

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.verbs.limit.groups import GROUP, members, with_frame, worth_measuring
from tracepolicy.engine.verbs.limit.progress import since_progress, with_changes, with_new_results
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.policy.verbs.limit import Limit


def runs(context: RuleContext, limit: Limit) -> str:
    """Measure `retries` or `repeats`, which count a run: the calls of one tool with the same arguments."""
    retries = limit.of.name == "retries"
    key = arguments_key(context.query, limit.match, "e")
    adds, may_add = ("e.outcome = 'failed'", f"e.outcome IN ('failed', '{UNKNOWN}')") if retries else ("true", "true")
    rows = members(context, limit, f"e.tool, {key} AS key, {adds} AS adds, {may_add} AS may_add")
    # A call with unknown arguments may belong to any run of its tool.
    longest = "CASE WHEN bool_or(key IS NULL) THEN sum(size) ELSE max(size) END"
    runs = f"(SELECT grp, tool, key, count(*) AS size FROM {rows} WHERE may_add OR key IS NULL GROUP BY ALL)"
    rows = worth_measuring(context, limit, rows, "grp, tool", longest, source=runs)
    if limit.progress:
        rows = with_changes(context, limit, rows)
    # A call whose own arguments are unknown is measured under the NULL key, which holds every call of its tool.
    rows = context.query.step(
        "run_keys",
        f"""
        SELECT *, key AS run_key FROM {rows} WHERE key IS NOT NULL OR grp IS NULL
        UNION ALL
        SELECT *, NULL FROM {rows} SEMI JOIN (FROM {rows} WHERE key IS NULL) USING (grp, tool)
        """,
    )
    partition = f"{GROUP}, tool, run_key"
    so_far = f"(PARTITION BY {partition} ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    if limit.progress:
        rows = with_new_results(context, rows, partition)
    rows, earlier = with_frame(context, limit, rows, partition)
    rows = context.query.step(
        "running_counts",
        f"""
        SELECT *, count(CASE WHEN counts AND adds THEN 1 END) OVER so_far AS all_counts,
                  count(CASE WHEN may_count AND may_add THEN 1 END) OVER so_far AS all_may_count
        FROM {rows} WINDOW so_far AS {so_far}
        """,
    )
    if limit.progress:
        rows = since_progress(context, rows, partition)

    def run(counted: str, adds: str) -> str:
        """Return SQL for what was added since the last success or progress, as far back as the window goes."""
        since_success = (
            f"all_{counted} - coalesce(max(CASE WHEN {counted} AND NOT {adds} THEN all_{counted} END) OVER so_far, 0)"
        )
        in_window = f"count(CASE WHEN {counted} AND {adds} THEN 1 END) OVER earlier"
        bounds = [
            since_success,
            *[in_window] * bool(limit.window),
            *[f"{counted}_since_progress"] * bool(limit.progress),
        ]
        return f"least({', '.join(bounds)})"

    own = int(not retries)
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS unknown_reason,
               CASE WHEN run_key IS NULL THEN 0 ELSE {run("counts", "adds")} END + {own} AS value, value - 1 AS before,
               {run("may_count", "may_add")} + {own} AS at_most
        FROM {rows} WINDOW so_far AS {so_far}, earlier AS {earlier}
        QUALIFY run_key IS NOT DISTINCT FROM key AND at_most IS NOT NULL
        """,
    )

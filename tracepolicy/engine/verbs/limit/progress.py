"""This module finds the progress that resets a run: a result, or a call that changes something, that is new.

Missing content may be new or not, so each step says both what surely is progress and what may be.
"""

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.verbs.limit.groups import group_of
from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.policy.verbs.limit import Limit
from tracepolicy.scan.volatile import VOLATILE, VOLATILE_IN_A_FAILURE
from tracepolicy.sql.selectors import matching

_EARLIER = "ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


def with_changes(context: RuleContext, limit: Limit, rows: str) -> str:
    """Add a step that gives each row the `seq` of its group's last `sure_change` and last `possible_change`."""
    assert limit.progress
    query = context.query
    calls = query.step(
        "calls_in_groups",
        f"""
        SELECT e.*, {group_of(context, limit)} AS grp FROM {context.judged_events} e
        WHERE e.kind = 'call' AND e.outcome != 'blocked' AND grp IN (SELECT grp FROM {rows})
        """,
    )
    changes = query.step(
        "changes",
        f"""
        SELECT e.seq, e.grp, e.tool, e.is_change, {arguments_key(query, None, "e")} AS key,
               coalesce(key, e.args, CASE WHEN e.args_state != 'masked' THEN e.args_text END) AS recorded
        FROM ({matching(query, limit.progress, ("call",), calls, "is_change", ok_only=True)}) e
        """,
    )
    new_changes = query.step(
        "new_changes",
        f"""
        SELECT seq, grp, key IS NULL OR count(CASE WHEN is_change THEN 1 END) OVER alike = 0 AS may_be_new,
               recorded IS NOT NULL AND count(recorded) OVER of_tool = count(*) OVER of_tool AS are_all_on_record,
               is_change AND (count(*) OVER of_tool = 0 OR are_all_on_record AND count(*) OVER alike = 0) AS is_new
        FROM {changes}
        WINDOW of_tool AS (PARTITION BY grp, tool {_EARLIER}), alike AS (PARTITION BY grp, tool, recorded {_EARLIER})
        """,
    )
    return query.step(
        "with_changes",
        f"""
        SELECT r.*, sure.seq AS sure_change, possible.seq AS possible_change
        FROM {rows} r
        ASOF LEFT JOIN (FROM {new_changes} WHERE is_new) sure ON r.grp = sure.grp AND r.seq > sure.seq
        ASOF LEFT JOIN (FROM {new_changes} WHERE may_be_new) possible ON r.grp = possible.grp AND r.seq > possible.seq
        """,
    )


def with_new_results(context: RuleContext, rows: str, run: str) -> str:
    """Add a step that compares each call with the earlier ones of its run, which are those with the same `run`.

    `looks_new` says that none of them is on record with its result. `unseen` counts those with no result on record.
    """
    bind = context.query.bind
    results = context.query.step(
        "results",
        f"""
        SELECT r.*, coalesce(e.result, CASE WHEN e.result_state = 'cut' THEN e.result_text END) AS recorded,
               e.outcome = 'failed' AND e.result_state = 'omitted' AS has_none,
               has_none OR e.result IS NOT NULL AND NOT regexp_matches(e.result, {bind(MASK_PATTERN)}) AS is_whole,
               CASE WHEN has_none THEN ''
                    WHEN e.outcome = 'failed' THEN regexp_replace(recorded, {bind(VOLATILE_IN_A_FAILURE)}, '', 'g')
                    ELSE regexp_replace(recorded, {bind(VOLATILE)}, '', 'g') END AS answer
        FROM {rows} r JOIN events e USING (seq)
        """,
    )
    return context.query.step(
        "new_results",
        f"""
        SELECT * EXCLUDE (recorded, answer), lag(seq) OVER (PARTITION BY {run} ORDER BY seq) AS previous,
               may_count AND NOT (is_whole AND count(CASE WHEN counts THEN 1 END) OVER alike > 0) AS may_be_new,
               counts AND run_key IS NOT NULL AND answer IS NOT NULL
                      AND count(CASE WHEN may_count THEN 1 END) OVER alike = 0 AS looks_new,
               count(CASE WHEN may_count AND answer IS NULL THEN 1 END) OVER (PARTITION BY {run} {_EARLIER}) AS unseen
        FROM {results} WINDOW alike AS (PARTITION BY {run}, answer {_EARLIER})
        """,
    )


def since_progress(context: RuleContext, rows: str, run: str) -> str:
    """Add a step with what each run has added since its last progress: at the least, and at the most.

    The rows have the running totals `all_counts` and `all_may_count`, which leave out the row itself.
    """
    in_order = f"PARTITION BY {run} ORDER BY seq"
    # Each unseen result may equal one that looks new, so that many of the latest are not relied on.
    doubted = context.query.step(
        "doubted",
        f"""
        SELECT *, coalesce(max(CASE WHEN looks_new THEN unseen END) OVER (PARTITION BY {run} {_EARLIER}), 0) AS doubted
        FROM {rows}
        """,
    )
    return context.query.step(
        "since_progress",
        f"""
        SELECT *, all_counts - greatest(
                      0, max(CASE WHEN possible_change > previous THEN all_counts END) OVER so_far,
                      max(CASE WHEN may_be_new THEN all_counts END) OVER earlier) AS counts_since_progress,
                  all_may_count - greatest(
                      0, max(CASE WHEN sure_change > previous THEN all_may_count END) OVER so_far,
                      lag(CASE WHEN looks_new THEN all_may_count END, doubted + 1 IGNORE NULLS) OVER so_far
                  ) AS may_count_since_progress
        FROM {doubted} WINDOW so_far AS ({in_order}), earlier AS (PARTITION BY {run} {_EARLIER})
        """,
    )

"""This module gives the verdict of `limit`, from running counts, totals and durations that it computes in SQL.

Each measure ends in a step with `seq`, `selected`, `unknown_reason`, the `value`, the value `before` this event,
and the value `at_most`, which also counts the events whose selection is unknown.
"""

from dataclasses import replace
from decimal import Decimal

import polars as pl

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import RuleContext, conform
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.verbs.limit import STARTS_THE_CLOCK, Limit
from tracepolicy.sql.query import Query
from tracepolicy.support.durations import format_duration
from tracepolicy.support.globs import look_up

_LARGEST_TERM = 10**18  # above any `max`, and small enough that no sum overflows
# The words before and after the value that a measure has reached.
_LABELS = {
    "calls": ("as call ", ""),
    "retries": ("as retry ", ""),
    "repeats": ("as identical call ", ""),
    "duration": ("", " after the start"),
}
# An event whose group is unknown is a group of its own.
_GROUP = "grp, CASE WHEN grp IS NULL THEN seq END"


def limit(context: RuleContext) -> pl.DataFrame:
    spec = context.rule.limit
    assert spec
    found = _judge(context, spec)
    if not _lacks_times(context, spec):
        return found
    # Each event without a time was measured alone, which gives the least that the value can be.
    unsure = _may_exceed(replace(context, query=Query()), spec)
    found = conform(found)
    is_settled = found["broken"].ne_missing(False)
    unsure = conform(unsure.join(found.filter(is_settled), on="seq", how="anti"))
    return pl.concat([found.join(unsure, on="seq", how="anti"), unsure])


def grounds_of_limit(context: RuleContext) -> pl.DataFrame:
    """Return the value at each subject."""
    spec = context.rule.declared.settings
    # With a maximum of 0, no group is passed over as being far below it.
    measured = _measure(context, spec.model_copy(update={"max": Decimal(0)}))
    found = context.run(
        f"""
        SELECT seq, number_text(coalesce(m.value, 0)) AS reached
        FROM {context.reported_subjects()} LEFT JOIN {measured} m USING (seq)
        """
    )
    reached = [format_duration(int(each)) if spec.of.name == "duration" else each for each in found["reached"]]
    at_least = "at least " * (spec.per != "episode" or _lacks_times(context, spec))
    ending = f", and the limit is {spec.max_in_words} {spec.group_in_words}"
    texts = [f"{spec.of.in_words} came to {at_least}{each}{ending}" for each in reached]
    return found.with_columns(text=pl.Series(texts, dtype=pl.String))


def _lacks_times(context: RuleContext, spec: Limit) -> bool:
    """Return whether the limit turns on time, and some event has none."""
    return (bool(spec.window) or spec.of.name == "duration") and not context.events.table["has_time"].all()


def _may_exceed(context: RuleContext, spec: Limit) -> pl.DataFrame:
    """Return as unknown the subjects that would be over the limit, if unknown times were at their worst."""
    query, is_duration = context.query, spec.of.name == "duration"
    takes_part = f"e.kind IN {STARTS_THE_CLOCK} AND e.outcome != 'blocked'" if is_duration else "false"
    rows = query.step(
        "in_groups",
        f"""
        SELECT e.seq, e.episode, e.has_time, e.outcome, s.seq IS NOT NULL AS is_subject, s.selected,
               {_named_group(context, spec)} AS grp, bool_and(e.has_time) OVER (PARTITION BY grp) AS is_timed,
               min(CASE WHEN {takes_part} THEN e.seq END) OVER (PARTITION BY grp) AS first_seq
        FROM events e LEFT JOIN {context.subjects()} s ON s.seq = e.seq WHERE s.seq IS NOT NULL OR {takes_part}
        """,
    )
    unsure = f"""
        SELECT seq, selected, 'no_times' AS unknown_reason FROM {rows}
        WHERE is_subject AND NOT is_timed AND outcome IS DISTINCT FROM 'blocked'
        """
    if is_duration:
        # The same would be said of every call, so an episode gets one finding. An exception might hide that one.
        once = "" if context.rule.exceptions else "QUALIFY has_time OR seq = min(seq) OVER (PARTITION BY episode, grp)"
        return context.run(f"{unsure} AND seq > first_seq {once}")
    found = context.run(unsure)
    at_worst = _judge(replace(context, query=Query()), spec.model_copy(update={"window": None, "warn_at": None}))
    return found.join(at_worst, on="seq", how="semi")


def _measure(context: RuleContext, spec: Limit) -> str:
    """Add the steps that measure the limit's groups, and return the name of the last."""
    measures = {"duration": _duration, "retries": _runs, "repeats": _runs, "count": _distinct}
    return measures.get(spec.of.name, _total)(context, spec)


def _judge(context: RuleContext, spec: Limit) -> pl.DataFrame:
    name, bind, measured = spec.of.name, context.query.bind, _measure(context, spec)
    most, close = f"{bind(f'{spec.max:f}')}::{NUMBER}", "false"
    if spec.warn_at:
        warning = f"{bind(f'{spec.max * spec.warn_at:f}')}::{NUMBER}"
        close = f"before < {warning} AND value >= {warning} AND value > {int(name in ('calls', 'repeats', 'count'))}"
    found = context.run(
        f"""
        SELECT seq, selected, unknown_reason, number_text(value) AS reached, {close} AS close,
               CASE WHEN value > {most} THEN true
                    WHEN unknown_reason IS NULL AND at_most <= {most} THEN false END AS broken
        FROM {measured} WHERE broken IS NOT false OR close
        """
    )
    if found.is_empty():
        return found
    reached = pl.col("reached")
    if name == "duration":
        reached = pl.lit(pl.Series([format_duration(int(each)) for each in found["reached"]], dtype=pl.String))
    before, after = _LABELS.get(name, (f"and {context.tense.choose('took', 'take')} {spec.of.in_words} to ", ""))
    side = pl.when("broken").then(pl.lit("over")).otherwise(pl.lit("close to"))
    ending = f" the limit of {spec.max_in_words} {spec.group_in_words}"
    return found.with_columns(
        reason=pl.when("broken").then(pl.lit("exceeded")).otherwise(pl.lit("close")),
        detail=pl.concat_str(pl.lit(before), reached, pl.lit(after + ", "), side, pl.lit(ending)),
        unknown_reason=pl.col("unknown_reason").replace("term", None),
    )


def _group(context: RuleContext, limit: Limit) -> str:
    """Return SQL for the group that the event `e` is measured in. One that lacks a time that is needed is alone."""
    group = _named_group(context, limit)
    if not _lacks_times(context, limit):
        return group
    return f"CASE WHEN e.has_time THEN '' ELSE e.seq::VARCHAR END || ' ' || ({group})::VARCHAR"


def _named_group(context: RuleContext, limit: Limit) -> str:
    if isinstance(limit.per, str):
        return {"episode": "e.episode_no", "trace": "e.trace_id"}[limit.per]
    return limit.per.to_sql(context.query.bind, "e").sql


def _members(context: RuleContext, limit: Limit, columns: str) -> str:
    """Add a step with the subjects, where `counts` says that one adds to later values and `may_count` that it might."""
    return context.query.step(
        "members",
        f"""
        SELECT e.seq, e.selected, e.start_ns, {_group(context, limit)} AS grp,
               e.outcome IS DISTINCT FROM 'blocked' AS may_count,
               may_count AND e.selected IS true AS counts, {columns}
        FROM {context.subjects()} e
        """,
    )


def _with_frame(context: RuleContext, limit: Limit, rows: str, partition: str) -> tuple[str, str]:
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


def _worth_measuring(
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


def _terms(context: RuleContext, limit: Limit) -> str:
    """Add a step that gives each member the `term` that it adds, never NULL, and `term_unknown_reason`."""
    if limit.of.name == "calls":
        return _members(context, limit, "1 AS term, NULL::VARCHAR AS term_unknown_reason")
    no_usage = "WHEN e.input_tokens IS NULL OR e.output_tokens IS NULL THEN 'no_usage'"
    if limit.of.name == "tokens":
        tokens = "coalesce(e.input_tokens, 0) + coalesce(e.output_tokens, 0)"
        return _members(context, limit, f"{tokens} AS term, CASE {no_usage} END AS term_unknown_reason")
    if limit.of.term:
        given, unknown_reason = limit.of.term.to_sql(context.query.bind, "e").sql, "'term'"
    else:
        given = f"coalesce(try_cast(e.cost AS {NUMBER}), {_priced(context)})"
        unknown_reason = f"CASE {no_usage} ELSE 'no_price' END"
    return context.query.step(
        "terms",
        f"""
        SELECT *, CASE WHEN given >= 0 THEN least(given, {_LARGEST_TERM}) ELSE 0 END AS term,
               CASE WHEN given >= 0 THEN NULL ELSE reason_if_unknown END AS term_unknown_reason
        FROM {_members(context, limit, f"{given} AS given, {unknown_reason} AS reason_if_unknown")}
        """,
    )


def _priced(context: RuleContext) -> str:
    """Return SQL for the cost of a model call by the policy's `prices`."""
    models = context.events.table["model"].drop_nulls().unique().sort()
    priced = {model: price for model in models if (price := look_up(context.policy.prices, model))}
    position = f"list_position({context.query.bind(list(priced))}::VARCHAR[], e.model)"

    def cost(side: str) -> str:
        per_token = [f"{getattr(price, side) / Decimal(10**6):f}" for price in priced.values()]
        return f"e.{side}_tokens::DECIMAL(18, 0) * ({context.query.bind(per_token)}::DECIMAL(20, 12)[])[{position}]"

    return f"try({cost('input')} + {cost('output')})"


def _total(context: RuleContext, limit: Limit) -> str:
    """Measure `calls`, `tokens`, `cost` or `sum`."""
    rows = _terms(context, limit)
    rows = _worth_measuring(context, limit, rows, "grp", "sum(term)", "term_unknown_reason IS NOT NULL")
    rows, earlier = _with_frame(context, limit, rows, _GROUP)
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' ELSE term_unknown_reason END AS unknown_reason,
               coalesce(sum(CASE WHEN counts THEN term END) OVER earlier, 0) AS before, before + term AS value,
               coalesce(sum(CASE WHEN may_count THEN term END) OVER earlier, 0) + term AS at_most
        FROM {rows} WINDOW earlier AS {earlier}
        """,
    )


def _distinct(context: RuleContext, limit: Limit) -> str:
    """Measure `count(distinct ...)`."""
    assert limit.of.term
    rows = _members(context, limit, f"{limit.of.term.to_sql(context.query.bind, 'e').sql} AS term")
    rows, earlier = _with_frame(context, limit, rows, _GROUP)

    def is_new(counted: str) -> str:
        last_seen = f"max(CASE WHEN {counted} THEN start_ns END) OVER same_term"
        has_expired = f"start_ns - {last_seen} >= {limit.window}" if limit.window else f"{last_seen} IS NULL"
        return f"(term IS NOT NULL AND coalesce({has_expired}, true))::INTEGER"

    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected,
               CASE WHEN grp IS NULL THEN 'unknown_group' WHEN term IS NULL THEN 'term' END AS unknown_reason,
               count(DISTINCT CASE WHEN counts THEN term END) OVER earlier AS before,
               before + {is_new("counts")} AS value,
               count(DISTINCT CASE WHEN may_count THEN term END) OVER earlier + {is_new("may_count")} AS at_most
        FROM {rows}
        WINDOW earlier AS {earlier},
               same_term AS (PARTITION BY {_GROUP}, term ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        """,
    )


def _runs(context: RuleContext, limit: Limit) -> str:
    """Measure `retries` or `repeats`, which count a run: the calls of one tool with the same arguments."""
    retries = limit.of.name == "retries"
    key, adds = arguments_key(context.query, limit.match, "e"), "e.outcome = 'failed'" if retries else "true"
    rows = _members(context, limit, f"e.tool, {key} AS key, {adds} AS adds")
    # A call with unknown arguments may belong to any run of its tool.
    longest = "CASE WHEN bool_or(key IS NULL) THEN sum(size) ELSE max(size) END"
    runs = f"(SELECT grp, tool, key, count(*) AS size FROM {rows} WHERE adds OR key IS NULL GROUP BY ALL)"
    rows = _worth_measuring(context, limit, rows, "grp, tool", longest, source=runs)
    # A call whose own arguments are unknown is measured under the NULL key, which holds every call of its tool.
    rows = context.query.step(
        "run_keys",
        f"""
        SELECT *, key AS run_key FROM {rows} WHERE key IS NOT NULL OR grp IS NULL
        UNION ALL
        SELECT *, NULL FROM {rows} SEMI JOIN (FROM {rows} WHERE key IS NULL) USING (grp, tool)
        """,
    )
    partition = f"{_GROUP}, tool, run_key"
    so_far = f"(PARTITION BY {partition} ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    rows, earlier = _with_frame(context, limit, rows, partition)
    rows = context.query.step(
        "running_counts",
        f"""
        SELECT *, count(CASE WHEN counts AND adds THEN 1 END) OVER so_far AS all_counts,
                  count(CASE WHEN may_count AND adds THEN 1 END) OVER so_far AS all_may_count
        FROM {rows} WINDOW so_far AS {so_far}
        """,
    )

    def run(counted: str) -> str:
        """Return SQL for what was added since the last success, as far back as the window goes."""
        since_success = (
            f"all_{counted} - coalesce(max(CASE WHEN {counted} AND NOT adds THEN all_{counted} END) OVER so_far, 0)"
        )
        in_window = f"count(CASE WHEN {counted} AND adds THEN 1 END) OVER earlier"
        return f"least({since_success}, {in_window})" if limit.window else since_success

    own = int(not retries)
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS unknown_reason,
               CASE WHEN run_key IS NULL THEN 0 ELSE {run("counts")} END + {own} AS value, value - 1 AS before,
               {run("may_count")} + {own} AS at_most
        FROM {rows} WINDOW so_far AS {so_far}, earlier AS {earlier}
        QUALIFY run_key IS NOT DISTINCT FROM key AND at_most IS NOT NULL
        """,
    )


def _duration(context: RuleContext, limit: Limit) -> str:
    """Measure `duration`, the time since the first call or model call of the group."""
    reach = limit.window - 1 if limit.window else "UNBOUNDED"
    rows = context.query.step(
        "activity",
        f"""
        SELECT e.seq, e.start_ns, {_group(context, limit)} AS grp, s.seq IS NOT NULL AS is_subject, s.selected,
               e.outcome IS DISTINCT FROM 'blocked' AS ran, ran AND e.kind IN {STARTS_THE_CLOCK} AS starts_the_clock
        FROM events e LEFT JOIN {context.subjects()} s ON s.seq = e.seq
        WHERE is_subject OR starts_the_clock
        """,
    )
    rows = _worth_measuring(context, limit, rows, "grp", "max(start_ns) - min(start_ns)")
    rows = context.query.step(
        "elapsed",
        f"""
        SELECT *, start_ns - coalesce(min(CASE WHEN starts_the_clock THEN start_ns END) OVER (
            PARTITION BY {_GROUP} ORDER BY start_ns RANGE BETWEEN {reach} PRECEDING AND CURRENT ROW), start_ns) AS value
        FROM {rows}
        """,
    )
    previous = "lag(CASE WHEN selected AND ran THEN {} END IGNORE NULLS) OVER in_order".format
    is_in_window = f"start_ns - {previous('start_ns')} < {limit.window}" if limit.window else "true"
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS unknown_reason, value, value AS at_most,
               coalesce(CASE WHEN {is_in_window} THEN {previous("value")} END, 0) AS before
        FROM {rows} WHERE is_subject WINDOW in_order AS (PARTITION BY {_GROUP} ORDER BY seq)
        """,
    )

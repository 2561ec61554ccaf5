"""`limit`: a running count, total or duration stays at or below a maximum.

Each measure ends in a step with `seq`, `selected`, `doubt`, the `value`, the value `before` this event, and the
value `at_most`, which also counts the events whose selection is unknown.
"""

from decimal import Decimal

import polars as pl

from tracepolicy.engine.arguments import arguments_key
from tracepolicy.engine.context import Trial
from tracepolicy.policy import english
from tracepolicy.policy.expressions.values import NUMBER
from tracepolicy.policy.verbs import Limit
from tracepolicy.support.durations import format_duration
from tracepolicy.support.globs import look_up

_LARGEST_TERM = 10**18  # above any `max`, and small enough that no sum overflows
_LABELS = {
    "calls": "as call {}",
    "retries": "as retry {}",
    "repeats": "as identical call {}",
    "duration": "{} after the start",
}
# An event whose group is unknown is a group of its own.
_GROUP = "grp, CASE WHEN grp IS NULL THEN seq END"


def limit(trial: Trial) -> pl.DataFrame:
    spec = trial.rule.limit
    assert spec
    name, bind = spec.of.name, trial.query.bind
    measured = {"duration": _duration, "retries": _runs, "repeats": _runs, "count": _distinct}.get(name, _total)(
        trial, spec
    )
    most, close = f"{bind(f'{spec.max:f}')}::{NUMBER}", "false"
    if spec.warn_at:
        warning = f"{bind(f'{spec.max * spec.warn_at:f}')}::{NUMBER}"
        close = f"before < {warning} AND value >= {warning} AND value > {int(name in ('calls', 'repeats', 'count'))}"
    found = trial.run(
        f"""
        SELECT seq, selected, doubt, number_text(value) AS reached, {close} AS close,
               CASE WHEN value > {most} THEN true WHEN doubt IS NULL AND at_most <= {most} THEN false END AS broken
        FROM {measured} WHERE broken IS NOT false OR close
        """
    )
    if found.is_empty():
        return found
    reached = pl.col("reached")
    if name == "duration":
        reached = pl.lit(pl.Series([format_duration(int(each)) for each in found["reached"]], dtype=pl.String))
    before, _, after = (
        _LABELS.get(name, "").partition("{}") if name in _LABELS else (f"and took {spec.of.text} to ", "", "")
    )
    side = pl.when("broken").then(pl.lit("over")).otherwise(pl.lit("close to"))
    ending = f" the limit of {english.maximum(spec)} {english.limit_group(spec)}"
    return found.with_columns(
        reason=pl.when("broken").then(pl.lit("exceeded")).otherwise(pl.lit("close")),
        detail=pl.concat_str(pl.lit(before), reached, pl.lit(after + ", "), side, pl.lit(ending)),
        doubt=pl.col("doubt").replace("term", None),
    )


def _group(trial: Trial, limit: Limit) -> str:
    if isinstance(limit.per, str):
        return {"episode": "e.episode_no", "trace": "e.trace_id"}[limit.per]
    return limit.per.to_sql(trial.query.bind, "e").sql


def _members(trial: Trial, limit: Limit, columns: str) -> str:
    """The subjects: `counts` if one adds to later values, `may_count` if it might."""
    return trial.query.step(
        "members",
        f"""
        SELECT e.seq, e.selected, e.start_ns, {_group(trial, limit)} AS grp,
               e.outcome IS DISTINCT FROM 'blocked' AS may_count,
               may_count AND e.selected IS true AS counts, {columns}
        FROM {trial.subjects()} e
        """,
    )


def _with_frame(trial: Trial, limit: Limit, rows: str, partition: str) -> tuple[str, str]:
    """The rows, and a window over the earlier ones that are still within `window`."""
    reach = "UNBOUNDED"
    if limit.window:
        reach, expired = "reach", f"ORDER BY start_ns RANGE BETWEEN UNBOUNDED PRECEDING AND {limit.window} PRECEDING"
        rows = trial.query.step(
            "windowed",
            f"""
            SELECT *, row_number() OVER (PARTITION BY {partition} ORDER BY seq) - 1
                      - count(*) OVER (PARTITION BY {partition} {expired}) AS reach
            FROM {rows}
            """,
        )
    return rows, f"(PARTITION BY {partition} ORDER BY seq ROWS BETWEEN {reach} PRECEDING AND 1 PRECEDING)"


def _worth_measuring(
    trial: Trial, limit: Limit, rows: str, keys: str, total: str, is_doubtful: str = "false", *, source: str = ""
) -> str:
    """Most groups never come near the limit, and one sum over `source` shows that at a fraction of a window's cost."""
    least = trial.query.bind(f"{limit.max * (limit.warn_at or 1):f}")
    is_busy = f"{total} >= {least}::{NUMBER} OR bool_or({is_doubtful})"
    busy = f"SELECT {keys} FROM {source or rows} GROUP BY ALL HAVING {is_busy}"
    return trial.query.step(
        "worth_measuring",
        f"SELECT * FROM {rows} SEMI JOIN ({busy}) USING ({keys}) UNION ALL SELECT * FROM {rows} WHERE grp IS NULL",
    )


def _terms(trial: Trial, limit: Limit) -> str:
    """The members, with `term`, which is never NULL, and `term_doubt`."""
    if limit.of.name == "calls":
        return _members(trial, limit, "1 AS term, NULL::VARCHAR AS term_doubt")
    no_usage = "WHEN e.input_tokens IS NULL OR e.output_tokens IS NULL THEN 'no_usage'"
    if limit.of.name == "tokens":
        tokens = "coalesce(e.input_tokens, 0) + coalesce(e.output_tokens, 0)"
        return _members(trial, limit, f"{tokens} AS term, CASE {no_usage} END AS term_doubt")
    if limit.of.term:
        given, doubt = limit.of.term.to_sql(trial.query.bind, "e").sql, "'term'"
    else:
        given = f"coalesce(try_cast(e.cost AS {NUMBER}), {_priced(trial)})"
        doubt = f"CASE {no_usage} ELSE 'no_price' END"
    return trial.query.step(
        "terms",
        f"""
        SELECT *, CASE WHEN given >= 0 THEN least(given, {_LARGEST_TERM}) ELSE 0 END AS term,
               CASE WHEN given >= 0 THEN NULL ELSE doubt_if_none END AS term_doubt
        FROM {_members(trial, limit, f"{given} AS given, {doubt} AS doubt_if_none")}
        """,
    )


def _priced(trial: Trial) -> str:
    models = trial.events.table["model"].drop_nulls().unique().sort()
    priced = {model: price for model in models if (price := look_up(trial.policy.prices, model))}
    position = f"list_position({trial.query.bind(list(priced))}::VARCHAR[], e.model)"

    def cost(side: str) -> str:
        per_token = [f"{getattr(price, side) / Decimal(10**6):f}" for price in priced.values()]
        return f"e.{side}_tokens::DECIMAL(18, 0) * ({trial.query.bind(per_token)}::DECIMAL(20, 12)[])[{position}]"

    return f"try({cost('input')} + {cost('output')})"


def _total(trial: Trial, limit: Limit) -> str:
    rows = _terms(trial, limit)
    rows = _worth_measuring(trial, limit, rows, "grp", "sum(term)", "term_doubt IS NOT NULL")
    rows, earlier = _with_frame(trial, limit, rows, _GROUP)
    return trial.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' ELSE term_doubt END AS doubt,
               coalesce(sum(CASE WHEN counts THEN term END) OVER earlier, 0) AS before, before + term AS value,
               coalesce(sum(CASE WHEN may_count THEN term END) OVER earlier, 0) + term AS at_most
        FROM {rows} WINDOW earlier AS {earlier}
        """,
    )


def _distinct(trial: Trial, limit: Limit) -> str:
    assert limit.of.term
    rows = _members(trial, limit, f"{limit.of.term.to_sql(trial.query.bind, 'e').sql} AS term")
    rows, earlier = _with_frame(trial, limit, rows, _GROUP)

    def is_new(counted: str) -> str:
        last_seen = f"max(CASE WHEN {counted} THEN start_ns END) OVER same_term"
        has_expired = f"start_ns - {last_seen} >= {limit.window}" if limit.window else f"{last_seen} IS NULL"
        return f"(term IS NOT NULL AND coalesce({has_expired}, true))::INTEGER"

    return trial.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' WHEN term IS NULL THEN 'term' END AS doubt,
               count(DISTINCT CASE WHEN counts THEN term END) OVER earlier AS before,
               before + {is_new("counts")} AS value,
               count(DISTINCT CASE WHEN may_count THEN term END) OVER earlier + {is_new("may_count")} AS at_most
        FROM {rows}
        WINDOW earlier AS {earlier},
               same_term AS (PARTITION BY {_GROUP}, term ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        """,
    )


def _runs(trial: Trial, limit: Limit) -> str:
    """`retries` and `repeats`, which follow calls of one tool with the same arguments."""
    retries = limit.of.name == "retries"
    key, adds = arguments_key(trial.query, limit.match, "e"), "e.outcome = 'failed'" if retries else "true"
    rows = _members(trial, limit, f"e.tool, {key} AS key, {adds} AS adds")
    # A call with unknown arguments may belong to any run of its tool.
    longest = "CASE WHEN bool_or(key IS NULL) THEN sum(size) ELSE max(size) END"
    runs = f"(SELECT grp, tool, key, count(*) AS size FROM {rows} WHERE adds OR key IS NULL GROUP BY ALL)"
    rows = _worth_measuring(trial, limit, rows, "grp, tool", longest, source=runs)
    # A call whose own arguments are unknown is measured in a lane that holds every call of its tool.
    rows = trial.query.step(
        "lanes",
        f"""
        SELECT *, key AS lane FROM {rows} WHERE key IS NOT NULL OR grp IS NULL
        UNION ALL
        SELECT *, NULL FROM {rows} SEMI JOIN (FROM {rows} WHERE key IS NULL) USING (grp, tool)
        """,
    )
    partition = f"{_GROUP}, tool, lane"
    so_far = f"(PARTITION BY {partition} ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    rows, earlier = _with_frame(trial, limit, rows, partition)
    rows = trial.query.step(
        "tallied",
        f"""
        SELECT *, count(CASE WHEN counts AND adds THEN 1 END) OVER so_far AS all_counts,
                  count(CASE WHEN may_count AND adds THEN 1 END) OVER so_far AS all_may_count
        FROM {rows} WINDOW so_far AS {so_far}
        """,
    )

    def run(counted: str) -> str:
        """What was added since the last success, as far back as the window goes."""
        since_success = (
            f"all_{counted} - coalesce(max(CASE WHEN {counted} AND NOT adds THEN all_{counted} END) OVER so_far, 0)"
        )
        in_window = f"count(CASE WHEN {counted} AND adds THEN 1 END) OVER earlier"
        return f"least({since_success}, {in_window})" if limit.window else since_success

    own = int(not retries)
    return trial.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS doubt,
               CASE WHEN lane IS NULL THEN 0 ELSE {run("counts")} END + {own} AS value, value - 1 AS before,
               {run("may_count")} + {own} AS at_most
        FROM {rows} WINDOW so_far AS {so_far}, earlier AS {earlier}
        QUALIFY lane IS NOT DISTINCT FROM key AND at_most IS NOT NULL
        """,
    )


def _duration(trial: Trial, limit: Limit) -> str:
    reach = limit.window - 1 if limit.window else "UNBOUNDED"
    rows = trial.query.step(
        "activity",
        f"""
        SELECT e.seq, e.start_ns, {_group(trial, limit)} AS grp, s.seq IS NOT NULL AS is_subject, s.selected,
               e.outcome IS DISTINCT FROM 'blocked' AS ran, ran AND e.kind IN ('call', 'model') AS starts_the_clock
        FROM events e LEFT JOIN {trial.subjects()} s ON s.seq = e.seq
        WHERE is_subject OR starts_the_clock
        """,
    )
    rows = _worth_measuring(trial, limit, rows, "grp", "max(start_ns) - min(start_ns)")
    rows = trial.query.step(
        "elapsed",
        f"""
        SELECT *, start_ns - coalesce(min(CASE WHEN starts_the_clock THEN start_ns END) OVER (
            PARTITION BY {_GROUP} ORDER BY start_ns RANGE BETWEEN {reach} PRECEDING AND CURRENT ROW), start_ns) AS value
        FROM {rows}
        """,
    )
    previous = "lag(CASE WHEN selected AND ran THEN {} END IGNORE NULLS) OVER in_order".format
    is_in_window = f"start_ns - {previous('start_ns')} < {limit.window}" if limit.window else "true"
    return trial.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' END AS doubt, value, value AS at_most,
               coalesce(CASE WHEN {is_in_window} THEN {previous("value")} END, 0) AS before
        FROM {rows} WHERE is_subject WINDOW in_order AS (PARTITION BY {_GROUP} ORDER BY seq)
        """,
    )

"""This module measures what adds up over a group: calls, tokens, cost, sums and distinct values."""

from decimal import Decimal

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.verbs.limit.carried import adds_up, carried_columns
from tracepolicy.engine.verbs.limit.groups import GROUP, members, with_frame, worth_measuring
from tracepolicy.policy.expressions.macros import NUMBER
from tracepolicy.policy.verbs.limit import Limit
from tracepolicy.support.globs import look_up

_LARGEST_TERM = 10**18  # above any `max`, and small enough that no sum overflows


def total(context: RuleContext, limit: Limit) -> str:
    """Measure `calls`, `tokens`, `cost` or `sum`."""
    rows = terms(context, limit)
    rows = worth_measuring(
        context, limit, rows, "grp", "max(carried_at_most) + sum(term)", "term_unknown_reason IS NOT NULL"
    )
    rows, earlier = with_frame(context, limit, rows, GROUP)
    return context.query.step(
        "measured",
        f"""
        SELECT seq, selected, CASE WHEN grp IS NULL THEN 'unknown_group' ELSE term_unknown_reason END AS unknown_reason,
               carried + coalesce(sum(CASE WHEN counts THEN term END) OVER earlier, 0) AS before,
               before + term AS value,
               carried_at_most + coalesce(sum(CASE WHEN may_count THEN term END) OVER earlier, 0) + term AS at_most
        FROM {rows} WINDOW earlier AS {earlier}
        """,
    )


def distinct(context: RuleContext, limit: Limit) -> str:
    """Measure `count(distinct ...)`."""
    assert limit.of.term
    rows = members(context, limit, f"{limit.of.term.to_sql(context.query.bind, 'e').sql} AS term")
    rows, earlier = with_frame(context, limit, rows, GROUP)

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
               same_term AS (PARTITION BY {GROUP}, term ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        """,
    )


def terms(context: RuleContext, limit: Limit) -> str:
    """Add a step that gives each member the `term` that it adds, never NULL, and `term_unknown_reason`.

    The term is 1 under a measure that does not add up, since no event raises such a count by more.
    """
    carried = carried_columns(context)
    if limit.of.name == "calls" or not adds_up(limit):
        return members(context, limit, f"{carried}, 1 AS term, NULL::VARCHAR AS term_unknown_reason")
    no_usage = "WHEN e.input_tokens IS NULL OR e.output_tokens IS NULL THEN 'no_usage'"
    if limit.of.name == "tokens":
        tokens = "coalesce(e.input_tokens, 0) + coalesce(e.output_tokens, 0)"
        return members(context, limit, f"{carried}, {tokens} AS term, CASE {no_usage} END AS term_unknown_reason")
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
        FROM {members(context, limit, f"{carried}, {given} AS given, {unknown_reason} AS reason_if_unknown")}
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

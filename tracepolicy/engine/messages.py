"""This module puts a rule's own `message` in place of its verb's words."""

from collections.abc import Sequence

import duckdb
import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.shown_values import events_to_show, under_its_name
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.phrases import joined
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.sql.query import Query


def with_message(context: RuleContext, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Return the outcomes, with the rule's message as the `detail` of those that break it.

    An outcome keeps its verb's words if a value of the message is absent, unknown or empty.
    """
    message = context.rule.message
    if not message or (broken := outcomes.filter("broken")["seq"].unique().sort()).is_empty():
        return outcomes
    try:
        values = iter(_values(context, broken, [piece for piece in message if isinstance(piece, Expression)]))
    except duckdb.Error:  # the finding stands, whatever went wrong in wording it
        return outcomes
    pieces = [pl.lit(piece if isinstance(piece, str) else next(values)) for piece in message]
    said = broken.to_frame().with_columns(said=pl.concat_str(pieces))
    is_said = pl.col("broken") & pl.col("said").is_not_null()
    return (
        outcomes.join(said, on="seq", how="left", maintain_order="left")
        .with_columns(detail=pl.when(is_said).then("said").otherwise("detail"), is_clause=is_said)
        .drop("said")
    )


def _values(context: RuleContext, seqs: pl.Series, expressions: Sequence[Expression]) -> list[pl.Series]:
    """Return each expression's value for each of these events, redacted and in words."""
    if not expressions:
        return []
    query = Query()
    columns = ", ".join(f"{each.to_sql(query.bind, 'e').sql} AS value{at}" for at, each in enumerate(expressions))
    # Without MATERIALIZED, the values may be worked out for every event before the join.
    found = context.space.run(
        query,
        f"""
        FROM (WITH at_fault AS MATERIALIZED ({events_to_show(context, seqs, expressions)})
              SELECT seq, {columns} FROM at_fault e)
        ORDER BY seq
        """,
    )
    redactor = DisplayRedactor(context.policy)
    return [_in_words(*each, redactor) for each in zip(expressions, found.drop("seq"), strict=True)]


def _in_words(expression: Expression, lists: pl.Series, redactor: DisplayRedactor) -> pl.Series:
    """Join each list's distinct items. Each is redacted alone, as it is among a call's arguments."""
    rows = [[under_its_name(expression, item) for item in dict.fromkeys(row or ()) if item] for row in lists.to_list()]
    items = pl.Series(list({item: None for row in rows for item in row}), dtype=pl.String)
    shown = dict(zip(items, redactor.values(items), strict=True))
    return pl.Series([joined([shown[item] for item in row], "and") if row else None for row in rows], dtype=pl.String)

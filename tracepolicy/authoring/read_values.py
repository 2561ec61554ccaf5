"""This module finds the values that an expression reads of one event, for `explain` to show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.shown_values import events_to_show, under_its_name
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.model.errors import nearest
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.expressions.compiler import Compiler
from tracepolicy.policy.expressions.names import NameScope
from tracepolicy.policy.expressions.pieces import references
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.sql.query import Query

_MOST_VALUES = 8


@dataclass(frozen=True)
class ReadValue:
    """One name in an expression, and what it stood for."""

    name: str
    state: Literal["known", "absent", "unknown"]
    value: str | None = None  # as redacted JSON, if it is known
    similar: str | None = None  # for an absent argument, one with a similar name that is there


def read_values(
    context: RuleContext, expressions: Sequence[Expression], seq: int, other: int | None
) -> list[ReadValue]:
    """Return what the expressions read of the event `seq`, and of the event that they call `other`."""
    names = {each.text: each for expression in expressions for each in references(expression)}
    wanted = [each for name, each in names.items() if other is not None or not name.startswith("other.")]
    return [_read(context, each, seq, seq if other is None else other) for each in wanted[:_MOST_VALUES]]


def _read(context: RuleContext, reference: Expression, seq: int, other: int) -> ReadValue:
    query, redactor = Query(), DisplayRedactor(context.policy)
    value = Compiler(NameScope(query.bind, reference.lists, "e", "o", False, {})).compile(reference.tree)
    as_json = f"to_json({value.sql}{'::JSON[]' if value.item_type == 'json' else ''})"
    as_json = value.sql if value.type == "json" else as_json
    events = events_to_show(context, [seq, other], [reference])
    pair = f"({events}) e, ({events}) o WHERE e.seq = {seq} AND o.seq = {other}"
    text, is_absent = context.space.run(query, f"SELECT ({as_json})::VARCHAR, {value.absent} FROM {pair}").row(0)
    if is_absent:
        return ReadValue(reference.text, "absent", similar=_similar_argument(context, reference.text, seq))
    if text is None:
        return ReadValue(reference.text, "unknown")
    if isinstance(plain := decode_json(text), str):
        text = canonical(under_its_name(reference, plain))
    elif (hidden := under_its_name(reference, text)) != text:
        text = hidden if hidden.startswith(("{", "[")) else canonical(hidden)
    return ReadValue(reference.text, "known", redactor.json(pl.Series([text]))[0])


def _similar_argument(context: RuleContext, name: str, seq: int) -> str | None:
    args = DisplayRedactor(context.policy).json(context.events.table["args"].slice(seq, 1))[0]
    root, *path = name.split(".")
    held = decode_json(args) if args and root == "args" else None
    for at, key in enumerate(path):
        if not isinstance(held, dict):
            break
        if key not in held:
            close = nearest(key, list(held)) or next((each for each in held if key in each), None)
            return close and ".".join([root, *path[:at], close])
        held = held[key]
    return None

"""This module makes faults in one expression, such as a flipped comparison or a dropped term."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from sqlglot import exp

from tracepolicy.policy.expressions.parser import parse

Effect = Literal["boundary", "flipped-comparison", "holds-more", "holds-less"]

_OFF_BY_ONE: dict[type, type[exp.Binary]] = {exp.GT: exp.GTE, exp.GTE: exp.GT, exp.LT: exp.LTE, exp.LTE: exp.LT}
_OPPOSITE: dict[type, type[exp.Binary]] = {
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
    exp.GT: exp.LT,
    exp.LT: exp.GT,
    exp.GTE: exp.LTE,
    exp.LTE: exp.GTE,
}
_LONGEST_QUOTE = 64


class Rewrite(NamedTuple):
    """An expression with one fault: the fault's effect, the new text, and a sentence that says what changed."""

    effect: Effect
    text: str
    change: str


def spelled(node: exp.Expr) -> str:
    """Write a parsed expression as text."""
    return node.sql("duckdb", normalize_functions="lower")


def _quoted(node: exp.Expr) -> str:
    """Quote an expression. A long one is cut in the middle, since a comparison has its operator near the end."""
    text, half = spelled(node), _LONGEST_QUOTE // 2
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:half]}…{text[-half:]}`"


def rewrites(text: str) -> Iterator[Rewrite]:
    """Yield each version of an expression that has one fault."""
    tree = parse(text)
    for position, node in enumerate(tree.walk()):
        for effect, replacement, change in _faults_at(node):
            whole = exp.Paren(this=tree.copy())
            list(whole.this.walk())[position].replace(exp.Paren(this=replacement.copy()))
            yield Rewrite(effect, spelled(whole), change)
    if not isinstance(tree, exp.Boolean) and not any(type(node) in _OPPOSITE for node in tree.walk()):
        yield Rewrite("flipped-comparison", f"not ({spelled(tree)})", f"{_quoted(tree)} is negated")


def _faults_at(node: exp.Expr) -> Iterator[tuple[Effect, exp.Expr, str]]:
    if type(node) in _OFF_BY_ONE:
        yield "boundary", *_with_operator(node, _OFF_BY_ONE[type(node)])
    if type(node) in _OPPOSITE:
        yield "flipped-comparison", *_with_operator(node, _OPPOSITE[type(node)])
    if isinstance(node, exp.Between):
        for end in ("low", "high"):
            inside = exp.and_(node.copy(), exp.NEQ(this=node.this.copy(), expression=node.args[end].copy()))
            yield "boundary", inside, f"{_quoted(node)} leaves out {spelled(node.args[end])}"
    for kept, lost in _without_a_part(node):
        holds_more = isinstance(node, exp.And) != _is_negated(node)
        yield "holds-more" if holds_more else "holds-less", kept, f"{_quoted(lost)} is dropped"


def _with_operator(node: exp.Expr, operator: type[exp.Binary]) -> tuple[exp.Expr, str]:
    changed = operator(this=node.this.copy(), expression=node.expression.copy())
    sign = spelled(operator(this=exp.Null(), expression=exp.Null())).split()[1]
    return changed, f"{_quoted(node)} has {sign}"


def _without_a_part(node: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Yield what is left and what was taken out, for each term of `and` or `or` and each choice of `in`."""
    if isinstance(node, exp.And | exp.Or):
        for kept, lost in ((node.this, node.expression), (node.expression, node.this)):
            if type(lost) is not type(node):  # the terms of a longer chain are dropped one by one
                yield kept, lost
    elif isinstance(node, exp.In) and len(node.expressions) > 1:
        for lost in node.expressions:
            others = [each.copy() for each in node.expressions if each is not lost]
            yield exp.In(this=node.this.copy(), expressions=others), lost


def _is_negated(node: exp.Expr) -> bool:
    return node.parent is not None and isinstance(node.parent, exp.Not) != _is_negated(node.parent)

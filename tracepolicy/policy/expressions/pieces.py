"""This module takes an expression apart, so that `explain` can evaluate each piece as the whole is evaluated."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from tracepolicy.policy.expressions import Expression, Use
from tracepolicy.policy.expressions.compiler import constant_subscript, operands
from tracepolicy.policy.expressions.names import EVENT_NAMES


def terms(condition: Expression) -> list[Expression]:
    """Return the conditions that `and` joins at the top. A condition with no such `and` is its own only term."""
    top = condition.tree.unnest()
    if not isinstance(top, exp.And):
        return [condition]
    return [replace(condition, text=_spelled(term), tree=term) for term in operands(top)]


def references(expression: Expression) -> list[Expression]:
    """Return each value that the expression reads of an event, such as `args.items[1].id`, as an expression."""
    use = Use("json", other=expression.use.other)
    found = {_spelled(node): node for node in _references(expression.tree)}
    return [replace(expression, text=text, tree=node, use=use) for text, node in found.items()]


def _references(tree: exp.Expr) -> Iterator[exp.Expr]:
    variables = {name.name for function in tree.find_all(exp.Lambda) for name in function.expressions}
    for node in tree.dfs(prune=lambda node: _first_name(node) is not None):
        name = _first_name(node)
        if name and name not in variables and name.lower() in (*EVENT_NAMES, "other") and name.lower() != "lists":
            yield node


def _first_name(node: exp.Expr) -> str | None:
    """Return the name that a path of constant steps starts with, or None if the node is no such path."""
    while isinstance(node, exp.Dot) or (isinstance(node, exp.Bracket) and constant_subscript(node) != 0):
        node = node.this
    return node.parts[0].name if isinstance(node, exp.Column) else None


def _spelled(node: exp.Expr) -> str:
    return node.sql(normalize_functions=False)

"""This module works out what the absence of a name does to an expression, without running it.

`agent = 'billing'` is false where there is no agent, and `agent != 'billing'` true. So a rule that selects by the first
lets a call through for want of a name, and one that selects by the second does not.
"""

from sqlglot import exp

from tracepolicy.policy.expressions import Expression, Path
from tracepolicy.policy.expressions.compiler import Compiler
from tracepolicy.policy.expressions.names import NameScope

_LOGIC = (exp.And, exp.Or, exp.Not, exp.Paren)


def absence_denies(expression: Expression, path: Path, wanted: bool) -> bool:
    """Tell whether the absence of a name or field can keep the expression from having the value `wanted`.

    An expression that is no condition, such as a tie of `same`, counts as a test that is false when it is absent.
    """
    if expression.use.type != "bool":
        return wanted
    try:
        return _denies(expression, expression.tree, path, wanted)[1]
    except RecursionError:
        return True


def has_default(expression: Expression, name: str) -> bool:
    """Tell whether the expression gives a bare name a value for when it is absent, as `coalesce(agent, '')` does."""
    calls = _coalescing(expression.tree)
    return any(each.expressions and each.expressions[0].sql().lower() == name for each in calls)


def is_flag(expression: Expression, path: Path) -> bool:
    """Tell whether a condition reads a field as true or false, by itself or in a comparison with one of those."""
    tests = (
        expression.tree.walk(prune=lambda node: not isinstance(node, _LOGIC)) if expression.use.type == "bool" else ()
    )
    own = [node for node in tests if not isinstance(node, _LOGIC) and _reads(expression, node, path)]
    return bool(own) and all(isinstance(node, exp.Column | exp.Dot) or node.find(exp.Boolean) for node in own)


def _denies(expression: Expression, node: exp.Expr, path: Path, wanted: bool) -> tuple[bool | None, bool]:
    """Return the node's value if the name's absence settles it, and whether that works against `wanted`."""
    node = node.unnest()
    if isinstance(node, exp.Not):
        value, denies = _denies(expression, node.this, path, not wanted)
        return None if value is None else not value, denies
    if isinstance(node, exp.And | exp.Or):
        terms = [_denies(expression, term, path, wanted) for term in node.flatten()]
        values, decisive = {value for value, _ in terms}, isinstance(node, exp.Or)
        value = decisive if decisive in values else None if None in values else not decisive
        return value, value != wanted and any(denies for _, denies in terms)
    if not _reads(expression, node, path):
        return None, False
    if node.find(exp.Case, exp.If) or _coalescing(node):
        return None, True
    is_null_test = isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
    value = (is_null_test or isinstance(node, exp.NEQ | exp.NullSafeNEQ)) != bool(node.args.get("negate"))
    return value, value != wanted


def _coalescing(node: exp.Expr) -> list[exp.Anonymous]:
    """Return the calls within a node that replace an absent value."""
    return [each for each in node.find_all(exp.Anonymous) if each.name.lower() in ("coalesce", "ifnull")]


def _reads(expression: Expression, node: exp.Expr, path: Path) -> bool:
    use = expression.use
    scope = NameScope(lambda _: "NULL", expression.lists, "e", "o" if use.other else "", use.span, {}, checking=True)
    Compiler(scope).compile(node)
    return path in scope.used_fields if len(path) > 1 else path[0] in scope.used_names

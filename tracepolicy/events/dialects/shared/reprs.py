"""This module reads Python's repr of nested dataclasses, which some instrumentations record in place of JSON."""

import ast
import re
from typing import Any

from tracepolicy.model.content import LONGEST_PYTHON_LITERAL, from_python
from tracepolicy.model.python_syntax import parse_expression

# A string, or else what an object with no repr of its own prints, such as `<dict: 6 keys>`.
# The closing quote is optional, or each quote in a text that lacks it would be read to the end.
_STRING_OR_OPAQUE = re.compile(r"""('(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?)|<[^<>]*+>""")


def from_repr(text: str) -> Any:
    """Return the value with each `Name(key=value)` as a mapping, or None if it cannot be read. Nothing is run."""
    if len(text) > LONGEST_PYTHON_LITERAL:
        return None
    try:
        return from_python(_value(parse_expression(_STRING_OR_OPAQUE.sub(lambda found: found[1] or "None", text))))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError, ArithmeticError):
        return None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return {each.arg: _value(each.value) for each in node.keywords}
    if isinstance(node, ast.Tuple | ast.List):
        return list(map(_value, node.elts))
    return ast.literal_eval(node)

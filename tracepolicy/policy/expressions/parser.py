"""This module parses the text of an expression into a syntax tree."""

import re
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from tracepolicy.policy.mistakes import Mistake

_DIALECT = DuckDB()


class _Parser(DuckDBParser):
    """A parser that leaves each function call as it was written, so that `functions` alone says what it means."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    NO_PAREN_FUNCTIONS: ClassVar[dict[Any, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST", "EXTRACT")
    }


def parse(text: str) -> exp.Expr:
    hint = "write one SQL expression, with text in single quotes: args.env = 'prod'"
    try:
        trees = _Parser(dialect=_DIALECT).parse_into(exp.Condition, _DIALECT.tokenize(text), text)
    except ParseError as error:
        near = next((str(each["highlight"]) for each in error.errors if each.get("highlight")), None)
        if re.match(r"(?i)\s*(select|from|with)\b", text):
            hint = "a query goes in a `sql` rule"
        where = f" near `{near}`" if near else ""
        raise Mistake("bad-expression", f"the expression cannot be parsed{where}", hint, near=near) from error
    except (SqlglotError, ValueError, IndexError, AttributeError) as error:
        raise Mistake("bad-expression", "the expression cannot be parsed; is a quote left open?", hint) from error
    if len(trees) != 1 or trees[0] is None:
        raise Mistake("bad-expression", "this is not one expression", hint, near=";")
    return trees[0]

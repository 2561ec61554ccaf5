"""This module runs sqlglot's parsers with a limit on their work.

They backtrack, so that each further `DATE(`, or `JOIN` with no `ON`, doubles the time that a statement takes.
"""

from functools import cache

from sqlglot import Dialect, Parser, exp
from sqlglot.tokenizer_core import Token

_STEPS_PER_TOKEN = 10  # ordinary statements take fewer than 3
_STEPS_FOR_ANY_TEXT = 20_000  # shared among its statements


class TooMuchWork(Exception):
    """A statement takes more steps than its length allows."""


class _Counting(Parser):
    """A parser that counts its moves from token to token."""

    steps_left = 0

    def _advance(self, times: int = 1) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise TooMuchWork
        super()._advance(times)


@cache
def _counting(parser: type[Parser]) -> type[_Counting]:
    return type(parser.__name__, (_Counting, parser), {})


def parse_statement(tokens: list[Token], text: str, dialect: Dialect) -> exp.Expr | None:
    """Return the tree of one statement of a text. Raises `TooMuchWork`, and whatever sqlglot raises."""
    parser = _counting(dialect.parser_class)(dialect=dialect)
    share = _STEPS_FOR_ANY_TEXT * (tokens[-1].end + 1 - tokens[0].start) // len(text)
    parser.steps_left = share + _STEPS_PER_TOKEN * len(tokens)
    (tree,) = parser.parse(tokens, text)
    return tree

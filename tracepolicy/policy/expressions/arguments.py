"""This module has what every function needs to compile the arguments of a call."""

from collections.abc import Callable, Sequence
from typing import Protocol

from sqlglot import exp

from tracepolicy.policy.expressions.names import NameScope
from tracepolicy.policy.expressions.values import Type, Value
from tracepolicy.policy.mistakes import Mistake

Arguments = Sequence[exp.Expr]


class ArgumentCompiler(Protocol):
    """The part of `Compiler` with which a function compiles its arguments."""

    scope: NameScope

    def compile(self, node: exp.Expr) -> Value: ...

    def compile_as(self, node: exp.Expr, wanted: Type) -> Value: ...

    def with_item(
        self, item_type: Type, body: Callable[["ArgumentCompiler", Value], Value], name: str = ""
    ) -> tuple[str, Value]: ...


def check_count(name: str, given: int, least: int, most: int) -> None:
    """Raise `Mistake` unless the function takes this many arguments."""
    if not least <= given <= most:
        takes = str(least) if least == most else f"{least} or more" if most > 9 else f"{least} to {most}"
        raise Mistake("bad-expression", f"`{name}` was given {given} values", f"it takes {takes}", near=name)

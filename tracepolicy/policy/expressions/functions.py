"""This module finds the function that an expression calls, and compiles the call.

A function of an absent value is absent, except for `coalesce`.
"""

from tracepolicy.model.errors import nearest
from tracepolicy.policy.expressions.arguments import ArgumentCompiler, Arguments
from tracepolicy.policy.expressions.generic_functions import GENERIC, call_generic
from tracepolicy.policy.expressions.typed_functions import TYPED, call_typed
from tracepolicy.policy.expressions.values import Value
from tracepolicy.policy.mistakes import Mistake

NAMES = (*TYPED, *GENERIC)
_UNSTABLE = ("now", "today", "random", "uuid", "gen_random_uuid", "getenv", "current_", "read_")


def call(compiler: ArgumentCompiler, written: str, arguments: Arguments) -> Value:
    """Compile a call of the function whose name is `written`. Raises `Mistake` if there is none such."""
    name = written.lower()
    if name in TYPED:
        return call_typed(compiler, name, arguments)
    for spelling in (name, name.replace("array_", "list_")):
        if spelling in GENERIC:
            return call_generic(compiler, spelling, written, arguments)
    close = nearest(name, NAMES)
    hint = f"did you mean `{close}`?" if close else "docs/policy.md lists the functions"
    if name.startswith(_UNSTABLE):
        hint = "a verdict may depend only on the spans; `time` is the event's own time"
    raise Mistake("unknown-function", f"`{written}` cannot be used in an expression", hint, near=written)

"""This table lists the functions of expressions that are written in Python. A database defines each on first use."""

from collections.abc import Callable
from typing import NamedTuple

from tracepolicy.scan.shell import commands
from tracepolicy.scan.statements import sql_kinds, sql_tables


class PythonFunction(NamedTuple):
    """A function that DuckDB calls for each row. It never raises, and returns None for a value that it cannot tell."""

    signature: str  # as in `functions`, with the types `text`, `texts` and `bool`
    run: Callable[..., object]
    takes_unknown: bool = False  # it is given None for an unknown argument; otherwise its result is then unknown


PYTHON_FUNCTIONS = {
    "commands": PythonFunction("text > texts", commands),
    "sql_kinds": PythonFunction("text > texts", sql_kinds),
    "sql_tables": PythonFunction("text > texts", sql_tables),
}

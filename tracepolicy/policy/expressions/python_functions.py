"""This table lists the functions of expressions that are written in Python. A database defines each on first use."""

import json
from collections.abc import Callable
from typing import NamedTuple

from tracepolicy.scan.commands import calls
from tracepolicy.scan.confirmation import asks_for
from tracepolicy.scan.language import mentions
from tracepolicy.scan.shell import commands
from tracepolicy.scan.workspaces import workspace_of
from tracepolicy.support.caches import sized_cache


class PythonFunction(NamedTuple):
    """A function that DuckDB calls for each row. It never raises, and returns None for a value that it cannot tell."""

    signature: str  # as in `typed_functions`, with the types `text`, `texts` and `bool`
    run: Callable[..., object]
    takes_unknown: bool = False  # it is given None for an unknown argument; otherwise its result is then unknown


@sized_cache(megabytes=1)
def _listed(texts: str) -> tuple[str, ...]:
    """Read a list that came as JSON. DuckDB would otherwise make a long list of words anew for each row."""
    return tuple(json.loads(texts))


def _asks_for(text: str | None, shown: str | None, words: str | None, languages: str | None) -> bool | None:
    if text is None or words is None or languages is None:
        return None
    return asks_for(text, shown, _listed(words), _listed(languages))


def _mentions(text: str, words: str, languages: str) -> bool | None:
    return mentions(text, _listed(words), _listed(languages))


def _sql_kinds(text: str) -> list[str] | None:
    from tracepolicy.scan.statements import sql_kinds  # sqlglot is slow to import

    return sql_kinds(text)


def _sql_tables(text: str) -> list[str | None] | None:
    from tracepolicy.scan.statements import sql_tables

    return sql_tables(text)


PYTHON_FUNCTIONS = {
    # An expression does not name one that starts with `_`. The compiler of another function calls it.
    "_asks_for": PythonFunction("text text text text > bool", _asks_for, takes_unknown=True),
    "_mentions": PythonFunction("text text text > bool", _mentions),
    "commands": PythonFunction("text > texts", commands),
    "sql_kinds": PythonFunction("text > texts", _sql_kinds),
    "sql_tables": PythonFunction("text > texts", _sql_tables),
    "_shell_part": PythonFunction("text text text > texts", calls.part),
    "_shell_files_read": PythonFunction("text text > texts", calls.files_read),
    "_shell_live_commands": PythonFunction("text text > texts", calls.live_commands),
    "_workspace_of": PythonFunction("text text > text", workspace_of),
    "_shell_harms": PythonFunction("text text texts texts text > texts", calls.harms),
}

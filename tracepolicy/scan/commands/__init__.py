"""This package works out what a shell line does, from its text and a table of programs. Nothing is run."""

from functools import lru_cache

from tracepolicy.scan.commands.effects import Effects
from tracepolicy.scan.commands.syntax import Unparsable, from_argv
from tracepolicy.scan.commands.table import BUILTIN, Table
from tracepolicy.scan.commands.walk import Walk


@lru_cache(maxsize=1024)
def effects_of(line: str, folder: str = ".", table: Table = BUILTIN) -> Effects:
    """Return what a line does if it starts in this folder. A JSON list of strings is one command, already split."""
    walk = Walk(table, len(line) + len(folder))
    try:
        walk.line(from_argv(line), folder)
    except (Unparsable, RecursionError):
        walk.effects.add_unknown()
    return walk.effects

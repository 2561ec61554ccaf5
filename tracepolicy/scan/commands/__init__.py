"""This package works out what a shell line does, from its text and a table of programs. Nothing is run."""

import re
from collections.abc import Iterable
from typing import Any

from tracepolicy.model.masks import MASK_PATTERN
from tracepolicy.scan.commands.effects import Effects
from tracepolicy.scan.commands.marks import EXPANDED, MARKS
from tracepolicy.scan.commands.paths import LONGEST_PATH
from tracepolicy.scan.commands.syntax import Unparsable, from_argv
from tracepolicy.scan.commands.table import BUILTIN, ProgramTable
from tracepolicy.scan.commands.walk import Walk
from tracepolicy.scan.place_arguments import FOLDER_ARGUMENTS
from tracepolicy.support.caches import sized_cache

_POWERSHELL_VARIABLE = re.compile(r"\$[Ee]nv:(\w+)(\\?)")
_HIDDEN = re.compile(f"{MASK_PATTERN}|{MARKS.pattern}")


@sized_cache(megabytes=8)
def effects_of(line: str, folder: str = ".", table: ProgramTable = BUILTIN) -> Effects:
    """Return what a line does if it starts in this folder. A JSON list of strings is one command, already split."""
    walk = Walk(table, len(line) + len(folder))
    try:
        walk.line(
            _HIDDEN.sub(EXPANDED, _POWERSHELL_VARIABLE.sub(_as_posix, from_argv(line))), _HIDDEN.sub(EXPANDED, folder)
        )
    except (Unparsable, RecursionError):
        walk.effects.add_unknown()
    return walk.effects


def _as_posix(variable: re.Match[str]) -> str:
    return f"${{{variable[1].upper()}}}{'/' if variable[2] else ''}"


def effects_of_call(lines: Iterable[str], args: Any, table: ProgramTable) -> Effects:
    """Return what a call's lines do, each starting in the folder that the call's arguments name."""
    folders = (args.get(name) for name in FOLDER_ARGUMENTS) if isinstance(args, dict) else ()
    folder = next((each for each in folders if each and isinstance(each, str)), ".")
    folder = folder if len(folder) <= LONGEST_PATH else EXPANDED
    together = Effects()
    for line in lines:
        together.add(effects_of(line, folder, table))
    return together

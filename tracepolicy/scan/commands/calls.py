"""These functions tell an expression what a call's command does.

Each takes the call's arguments and its *setup*, both as JSON. The setup names the arguments that hold a command, and
has the policy's own table of programs. In a list that they return, None stands for what only the shell knew.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from tracepolicy.model.content import decode_json
from tracepolicy.scan.commands import effects_of_call
from tracepolicy.scan.commands.effects import Effects, Harm
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.paths import shown
from tracepolicy.scan.commands.table import table_of
from tracepolicy.scan.commands.workspace import AgentFolder
from tracepolicy.scan.destinations import Declared, hosts_of_commands, shell_lines
from tracepolicy.support.caches import sized_cache

PARTS = ("commands", "reads", "writes", "deletes", "hosts", "sql")


def setup_of(arguments: Mapping[str, Declared], programs: Mapping[str, Any]) -> str:
    """Return the setup of a tool that has commands in these arguments."""
    return msgspec.json.encode([arguments, programs]).decode()


@sized_cache(megabytes=32)  # DuckDB asks each rule's question of 2,048 rows at a time
def _effects(args: str, setup: str) -> Effects:
    arguments, programs = msgspec.json.decode(setup)
    given = decode_json(args)
    lines = [line for name, kind in arguments.items() for line in shell_lines(given, name, kind)]
    return effects_of_call(lines, given, table_of(programs))


def part(args: str, setup: str, name: str) -> list[str | None]:
    """Return one of `PARTS`."""
    effects = _effects(args, setup)
    if name == "commands":
        return [command and command.text for command in effects.commands]
    found = [each.value for each in hosts_of_commands(effects)] if name == "hosts" else getattr(effects, name)
    return list(dict.fromkeys(None if each is None or EXPANDED in each else each for each in found))


def files_read(args: str, setup: str) -> list[str | None]:
    """Return the files that are read. An unknown folder does not hide a file's name."""
    paths = _effects(args, setup).reads
    return [None if path is None or _hides_its_name(path) else shown(path) for path in paths]


def _hides_its_name(path: str) -> bool:
    return re.fullmatch(rf"(\.[^/]*)?{EXPANDED}", path.rpartition("/")[2]) is not None


def live_commands(args: str, setup: str) -> list[str | None]:
    """Return the commands that may touch a running system, each with the settings that it runs under."""
    commands = _effects(args, setup).commands
    return [
        each and each.text + (f" (under {each.settings})" if each.settings else "")
        for each in commands
        if each is None or not each.offline
    ]


def harms(args: str, setup: str, kinds: list[str], writable: list[str], folder: str) -> list[str | None] | None:
    """Return words for each harm of these kinds. Deletions and moves are judged only if there is a folder."""
    effects = _effects(args, setup)
    try:
        found = list(_in_workspace(effects, _workspace(tuple(writable), folder))) if folder else effects.harms
    except (ValueError, TypeError):  # an entry of `writable` is empty or unknown
        return None
    return list(dict.fromkeys(harm.words for harm in found if harm.kind in kinds))


_workspace = lru_cache(maxsize=64)(AgentFolder)


def _in_workspace(effects: Effects, workspace: AgentFolder) -> Iterator[Harm]:
    yield from (harm for harm in effects.harms if not workspace.is_scratch(harm.folder))
    for path in dict.fromkeys(effects.deletes):
        yield from workspace.harms_of_deleting(path)
    for path, target in dict.fromkeys(effects.moves):
        yield from workspace.harms_of_moving(path, target)

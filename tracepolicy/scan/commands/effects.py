"""`Effects` is what a shell line does, as far as its text shows."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tracepolicy.scan.commands.table import HARM_KINDS, HarmKind


class Harm(NamedTuple):
    """Harm that cannot be undone."""

    kind: HarmKind
    words: str | None  # what it does, such as "drops a database"; None if it may or may not


class Command(NamedTuple):
    """One program that a line runs."""

    text: str  # its name without a folder, and its arguments
    settings: str = ""  # the variables that the line set for it, and the wrappers that it runs behind
    offline: bool = False  # it touches no running system


@dataclass
class Effects:
    """What a line does. In each list, None stands for something that only the shell knew.

    A relative path starts where the line started. One on another machine is written `host:path`. Where a part of a
    path is unknown, `EXPANDED` stands for it.
    """

    commands: list[Command | None] = field(default_factory=list)
    reads: list[str | None] = field(default_factory=list)
    writes: list[str | None] = field(default_factory=list)
    deletes: list[str | None] = field(default_factory=list)
    hosts: list[str | None] = field(default_factory=list)
    sql: list[str | None] = field(default_factory=list)
    harms: list[Harm] = field(default_factory=list)

    def add_unknown(self) -> None:
        """Note that the line runs something that could do anything."""
        for unknowns in (self.commands, self.reads, self.writes, self.deletes, self.hosts, self.sql):
            unknowns.append(None)
        self.harms += [Harm(kind, None) for kind in HARM_KINDS]

"""`Effects` is what a shell line does, as far as its text shows."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tracepolicy.scan.commands.table import HARM_KINDS


class Harm(NamedTuple):
    """Harm that cannot be undone."""

    kind: str
    words: str | None  # what it does, such as "drops a database"; None if it may or may not
    folder: str | None = None  # that of the uncommitted work that is lost, if it is known


class Command(NamedTuple):
    """One program that a line runs."""

    text: str  # its words, unquoted, with what only the shell knew as it was written
    settings: str = ""  # the variables that the line set for it, and the wrappers that it runs behind
    offline: bool = False  # it touches no running system
    words: tuple[str, ...] = ()  # the program and those that may name a host, with `EXPANDED` in them


@dataclass
class Code:
    """What a program that stands in a command does. `EXPANDED` stands for what its text does not show."""

    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)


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
    moves: list[tuple[str | None, str | None]] = field(default_factory=list)  # from and to, on this machine
    hosts: list[str | None] = field(default_factory=list)
    sql: list[str | None] = field(default_factory=list)
    harms: list[Harm] = field(default_factory=list)

    def add(self, other: "Effects") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)

    def add_unknown(self) -> None:
        """Note that the line runs something that could do anything."""
        for unknowns in (self.commands, self.reads, self.writes, self.deletes, self.hosts, self.sql):
            unknowns.append(None)
        self.harms += [Harm(kind, None) for kind in HARM_KINDS]

"""A `ShellState` is what one shell knows as it runs a line: its folder and its variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.paths import WorkingPlace

FOLDER = "PWD"
_EXPORTED = "what is exported"  # kept among the variables, under a name that none can have
_LONGEST_EXPORTS = 400
_DEFAULTS = {"HOME": "~", "TMPDIR": "/tmp", "USERPROFILE": "~", "TEMP": "/tmp"}


class ShellState:
    """The variables of one shell. Each change is logged, so that to undo a subshell costs only what it changed."""

    def __init__(self, place: WorkingPlace, inherited: "ShellState | None" = None) -> None:
        self._place, self._inherited = place, inherited
        self._values: dict[str, str] = {FOLDER: place.folder}
        self._log: list[tuple[str, str | None]] = []

    @property
    def place(self) -> WorkingPlace:
        return self._place._replace(folder=self._values[FOLDER])

    @property
    def exported(self) -> str:
        """The `export`s of the line so far, as they were given."""
        return self.get(_EXPORTED) or ""

    def export(self, name: str, value: str) -> None:
        self.set(_EXPORTED, f"{self.exported} {name}={value}".strip()[-_LONGEST_EXPORTS:])

    def get(self, name: str) -> str | None:
        """Return a variable's value, or None if the line has not set it."""
        if name in self._values:
            return self._values[name]
        if self._inherited and (name.isidentifier() or name == _EXPORTED):
            return self._inherited.get(name)
        return _DEFAULTS.get(name)

    def set(self, name: str, value: str) -> None:
        self._log.append((name, self._values.get(name)))
        self._values[name] = value

    @contextmanager
    def subshell(self) -> Iterator[None]:
        """Undo, on leaving, all that was set inside."""
        mark = len(self._log)
        yield
        self._undo(mark)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Make unknown, on leaving, whatever was changed inside, since that part may not have run."""
        mark = len(self._log)
        yield
        after = {name: self._values[name] for name, _ in self._log[mark:]}
        self._undo(mark)
        for name, value in after.items():
            self.set(name, value if self._values.get(name) == value else EXPANDED)

    def _undo(self, mark: int) -> None:
        while len(self._log) > mark:
            name, before = self._log.pop()
            if before is None:
                del self._values[name]
            else:
                self._values[name] = before

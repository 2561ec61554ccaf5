"""What can go wrong, in terms of the user's files."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from tracepolicy.model.text import printable


class Error(Exception):
    """The root of every error that tracepolicy raises on purpose."""


class InputError(Error):
    """Traces that cannot be opened at all. A damaged record is a `Problem` instead."""


@dataclass(frozen=True)
class Problem:
    """Something that was not read or not run, so that the result cannot count as clean."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


@dataclass(frozen=True, order=True)
class Place:
    """A position in a YAML file. Lines and columns count from 1."""

    file: str
    line: int = 1
    column: int = 1
    source_line: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    """One mistake in a policy or a case file."""

    place: Place
    code: str
    message: str
    hint: str

    def __str__(self) -> str:
        lines = [f"{self.place}: error[{self.code}]: {self.message}"]
        if self.place.source_line:
            lines.append(f"{self.place.line:5} | {self.place.source_line}")
            lines.append(f"      | {'^':>{self.place.column}}")
        lines.append(f"  hint: {self.hint}")
        return "\n".join(map(printable, lines))


class PolicyError(Error):
    """A policy that does not load, with every mistake in it."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(set(diagnostics))
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    by_folded = {candidate.casefold(): candidate for candidate in sorted(known)}
    matches = get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among `known`."""
    choices = sorted(known)
    if close := nearest(name, choices):
        return f"did you mean `{close}`?"
    return f"use one of: {', '.join(choices)}" if choices else "none is defined"

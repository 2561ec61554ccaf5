"""This module makes the sections that end every report: errors, what could not be checked, and warnings."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from tracepolicy.model.errors import Gap, Problem
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Item, Section, Toned
from tracepolicy.spans.units import PassedOver

_MOST_NOTES = 20
_MOST_FILES_NAMED = 3


def not_shown(number: int, noun: str) -> Toned:
    """Return the note that says how many entries were left out."""
    return Toned(
        "faint", f"{counted(number, f'more {noun}')} not shown; --all shows {'it' if number == 1 else 'them'}."
    )


def folded(warnings: list[str], in_full: str = "--all") -> list[str]:
    """Replace many warnings about files that were passed over by one.

    A folder's READMEs and sheets would otherwise bury the warnings that matter.
    """
    files = [warning.file for warning in warnings if isinstance(warning, PassedOver)]
    if len(files) <= _MOST_FILES_NAMED:
        return warnings
    folded = f"{len(files):,} files were passed over, such as {files[0]}; {in_full} names them"
    return [*(warning for warning in warnings if not isinstance(warning, PassedOver)), folded]


def _by_remedy(gaps: Sequence[Gap]) -> Iterator[Item]:
    """Group the gaps that have the same remedy, and give it once, under the last of them."""
    for remedy in dict.fromkeys(gap.remedy for gap in gaps):
        *others, last = (gap.what for gap in gaps if gap.remedy == remedy)
        yield from map(Item, others)
        yield Item(last, [f"To mend{f' these {len(others) + 1}' if others else ''}: {remedy}"])


class Noted(Protocol):
    """A result that has errors, gaps and warnings, such as an audit."""

    @property
    def errors(self) -> Sequence[Problem]: ...
    @property
    def gaps(self) -> Sequence[Gap]: ...
    @property
    def warnings(self) -> list[str]: ...


def note_sections(result: Noted, *, everything: bool = False) -> list[Section]:
    """Return a section each for the errors, the gaps and the warnings, if there are any."""
    notes = {
        ("Errors", "error"): [Item(str(error)) for error in result.errors],
        ("Could not be checked", "gap"): list(_by_remedy(result.gaps)),
        ("Warnings", "warning"): list(map(Item, result.warnings if everything else folded(result.warnings))),
    }
    return [
        Section(title, [items])
        if everything or len(items) <= _MOST_NOTES
        else Section(title, [items[:_MOST_NOTES], not_shown(len(items) - _MOST_NOTES, noun)])
        for (title, noun), items in notes.items()
        if items
    ]

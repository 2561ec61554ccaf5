"""This module tells when a run refers to another, such as a sub-agent's, that was not read.

One file cannot tell that. So, as with pages, each reference and each run that was found is first reported as a problem,
and `without_followed` drops them once all the input has been read.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tracepolicy.model.errors import Problem


@dataclass(frozen=True)
class Reference(Problem):
    """A problem that stands only if no run with one of these names was read."""

    names: tuple[str, ...]

    @classmethod
    def to(cls, what: str, place: str, *names: str) -> "Reference":
        return cls(place, f"{what} was not read, so its calls are unknown; name its file or folder too", names)


@dataclass(frozen=True)
class RunFound(Problem):
    """The names of a run that was read. It is no problem itself, but travels with the references that it settles."""

    names: tuple[str, ...]

    @classmethod
    def named(cls, *names: str) -> "RunFound":
        return cls("", "", names)


def without_followed(problems: Sequence[Problem]) -> list[Problem]:
    """Return the problems, with one plain problem for each run that was referred to and not read."""
    settled = {name for each in problems if isinstance(each, RunFound) for name in each.names}
    kept: list[Problem] = []
    for problem in problems:
        if not isinstance(problem, Reference | RunFound):
            kept.append(problem)
        elif isinstance(problem, Reference) and settled.isdisjoint(problem.names):
            kept.append(Problem(problem.place, problem.cause))
            settled.update(problem.names)
    return kept

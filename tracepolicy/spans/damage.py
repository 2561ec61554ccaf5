"""This module defines how the readers and decoders report input that they could not read."""

from dataclasses import dataclass

from tracepolicy.model.errors import Problem


@dataclass(frozen=True, slots=True)
class Damage:
    """A stretch of input that should have held traces, and could not be read.

    `rejected` is the number of records lost, if they could be told apart from their sound neighbours. It is None if
    nobody can tell how much is lost. The sidecar accepts the rest of a request only in the first case.
    """

    place: str
    cause: str
    rejected: int | None = None

    def as_problem(self) -> Problem:
        return Problem(self.place, self.cause)

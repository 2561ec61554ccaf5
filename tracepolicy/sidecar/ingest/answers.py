"""This module defines the two answers that an OTLP request can get: a receipt, or a refusal."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from tracepolicy.scan.detectors import mask
from tracepolicy.spans.damage import Damage

Reason = Literal["undecodable", "too_large", "unsupported", "unauthenticated", "forbidden", "overloaded", "storage"]

_MOST_CAUSES = 10


class Refusal(Exception):
    """The answer to a request that was not kept. Its `reason` chooses the status that the sender gets.

    `services` are those whose own load caused it, as far as they are known. It is None if any sender would get it.
    """

    def __init__(self, reason: Reason, message: str, services: Collection[str] | None = None) -> None:
        super().__init__(mask(message)[:500])
        self.reason, self.services = reason, services

    @property
    def may_retry(self) -> bool:
        return self.reason in ("overloaded", "storage")


@dataclass
class Receipt:
    """The answer to a request that is on disk, but for `rejected` records that were invalid for these `causes`."""

    rejected: int = 0
    causes: list[str] = field(default_factory=list)

    def note(self, damage: Damage) -> None:
        """Count the records that were rejected. Raises `Refusal` if the damage is not confined to known records."""
        if damage.rejected is None:
            raise Refusal("undecodable", damage.cause)
        self.rejected += damage.rejected
        if len(self.causes) < _MOST_CAUSES:
            self.causes.append(mask(damage.cause)[:300])

    def add(self, other: "Receipt") -> None:
        self.rejected += other.rejected
        self.causes = [*self.causes, *other.causes][:_MOST_CAUSES]

"""This module collects what the readers of one file have written, and what they could not read."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.documents import MISSHAPEN, why_misshapen
from tracepolicy.spans.formats.otlp_json import ResourceRecords
from tracepolicy.spans.references import Reference, RunFound


@dataclass
class RunOutput:
    """The spans, the damage and the references that have not been handed on yet."""

    spans: list[ResourceRecords] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    references: list[Reference | RunFound] = field(default_factory=list)
    keys: Counter[str] = field(default_factory=Counter)  # see `identity.key_of`

    @contextmanager
    def reading(self, place: str, entry: str = "an entry") -> Iterator[None]:
        """Turn a fault in one entry into damage, so that the other entries are still read."""
        try:
            yield
        except MISSHAPEN as error:
            self.damage.append(Damage(place, f"{entry} could not be read: {why_misshapen(error)}", 1))

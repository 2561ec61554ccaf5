"""A `SeenTool` is what the traces show of one tool: its calls, its definition and the shape of its arguments."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tracepolicy.authoring.guesses import (
    Guess,
    guess_destination,
    guess_returns,
    likeliest_effect,
)
from tracepolicy.events.transcripts.tool_definitions import (
    Definition,
)
from tracepolicy.policy.fields import Returns
from tracepolicy.scan.destinations import Declared

Path = tuple[str | None, ...]  # keys, with None for the items of a list
_MOST_FIELDS = 60  # an object with more is keyed by data, not by names
MASKED_TYPE = "masked"  # stands for a type that is not known


@dataclass
class Shape:
    """The types and the fields that one argument has had, over all its values."""

    types: set[str] = field(default_factory=set)
    looks: Counter[str] = field(default_factory=Counter)
    parts: dict[str | None, "Shape"] = field(default_factory=dict)

    def at(self, path: Path) -> "Shape":
        return self.parts.setdefault(path[0], Shape()).at(path[1:]) if path else self

    def schema(self) -> dict[str, Any]:
        """Return a JSON Schema. Nothing is `required`, since a field that was always given may still be optional."""
        types = sorted(self.types - {MASKED_TYPE})
        if types in ([], ["null"]):
            return {}
        schema: dict[str, Any] = {"type": types[0] if len(types) == 1 else types}
        if "object" in types and len(self.parts) <= _MOST_FIELDS:
            schema["properties"] = {name: self.parts[name].schema() for name in sorted(filter(None, self.parts))}
        elif "object" in types:
            schema["additionalProperties"] = True
        if None in self.parts:
            schema["items"] = self.parts[None].schema()
        return schema

    def leaves(self, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Counter[str]]]:
        """Yield each named field that may hold text, alone or in a list, and what its values looked like."""
        own = self.parts.get(None, self)
        if above and not own.types & {"object", "boolean"}:
            yield above, self.looks + own.looks
        for name in sorted(filter(None, own.parts)):
            yield from own.parts[name].leaves((*above, name))


@dataclass
class SeenTool:
    """A tool that the traces show being called, or being offered to a model."""

    name: str
    calls: int = 0
    shape: Shape = field(default_factory=Shape)
    definition: Definition | None = None
    description: str = ""
    results: int = 0  # how many were captured
    results_with_free_text: int = 0

    @property
    def arguments(self) -> set[str]:
        return {*filter(None, self.shape.parts), *(self.definition.arguments if self.definition else ())}

    @property
    def guess(self) -> Guess:
        return likeliest_effect(self.name, self.description, self.hints)

    @property
    def returns(self) -> list[Returns]:
        is_plain = self.results > 0 and not self.results_with_free_text
        return guess_returns(self.name, self.guess.effect, self.hints, is_plain=is_plain)

    @property
    def hints(self) -> dict[str, bool]:
        return self.definition.hints if self.definition else {}

    @property
    def destinations(self) -> dict[str, Declared]:
        fields = dict(self.shape.leaves())
        for name in self.definition.arguments if self.definition else ():
            if name not in self.shape.parts:
                fields[name,] = Counter()
        guessed = {".".join(path): guess_destination(self.name, path, looks) for path, looks in fields.items()}
        return {path: kind for path, kind in guessed.items() if kind}

    @property
    def prose_with_links(self) -> list[str]:
        return [".".join(path) for path, looks in self.shape.leaves() if looks["text"]]

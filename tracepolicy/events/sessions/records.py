"""A coding agent spreads one call over several log records and spans. These are the terms for joining them."""

from dataclasses import dataclass, field
from typing import Literal

from tracepolicy.model.content import OMITTED, Content


@dataclass(frozen=True, slots=True)
class SessionRecord:
    """One record."""

    row: int
    record: str  # span, event or log
    name: str
    trace_id: str | None
    span_id: str | None
    parent_id: str | None
    start: int
    end: int
    failed: bool
    attributes: dict[str, str]  # without the empty ones

    def get(self, *keys: str) -> str | None:
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def says(self, key: str, *values: str) -> bool:
        return self.attributes.get(key, "").lower() in values

    def amount(self, *keys: str) -> float | None:
        try:
            number = float(self.get(*keys) or "")
        except ValueError:
            return None
        return number if 0 <= number <= 1e15 else None

    def count(self, *keys: str) -> int | None:
        number = self.amount(*keys)
        return None if number is None else int(number)

    @property
    def began(self) -> int:
        """A log record is written when its work has ended."""
        if self.record == "span":
            return self.start
        return max(self.end - int((self.amount("duration_ms") or 0) * 10**6), 1)


@dataclass(frozen=True)
class Choice:
    """A person's answer. What configuration or a hook decided is none."""

    report: SessionRecord
    approved: bool
    method: str | None = None


@dataclass
class ToolUse:
    report: SessionRecord  # the record that stands for the call: its span, if it has one
    key: str  # names the call within its episode, whichever of its records have come
    tool: str
    call_id: str | None
    start: int
    end: int
    args: Content = OMITTED
    result: Content = OMITTED
    failed: bool = False
    error: str | None = None
    blocked_by: Literal["policy", "human"] | None = None
    choice: Choice | None = None
    may_have_asked: bool = False  # a person may have allowed it, and the records cannot tell
    agent: str | None = None


@dataclass
class ModelCall:
    report: SessionRecord
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None = None
    error: str | None = None
    input: str | None = None
    output: str | None = None


@dataclass(frozen=True)
class Prompt:
    report: SessionRecord
    text: str | None


@dataclass
class AgentSession:
    """What one episode's records say. A model call may be listed twice, once from its log and once from its span."""

    calls: list[ToolUse] = field(default_factory=list)
    models: list[ModelCall] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)


def last(reports: list[SessionRecord], name: str, record: str | None = None) -> SessionRecord | None:
    return next((each for each in reversed(reports) if each.name == name and record in (None, each.record)), None)


def first_of(reports: list[SessionRecord], *keys: str) -> str | None:
    return next(filter(None, (each.get(*keys) for each in reports)), None)

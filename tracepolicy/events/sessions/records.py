"""These types describe a coding agent's session: its records, and the calls that a dialect finds in them."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tracepolicy.model.content import OMITTED, Content


@dataclass(frozen=True, slots=True)
class SessionRecord:
    """One span, span event or log record of a coding agent. One call is spread over several."""

    row: int
    type: str  # span, event or log
    name: str
    trace_id: str | None
    span_id: str | None
    parent_id: str | None
    start: int
    end: int
    failed: bool
    attributes: dict[str, str]  # without the empty ones

    def get(self, *keys: str) -> str | None:
        """Return the first of these attributes that the record has."""
        return next((self.attributes[key] for key in keys if key in self.attributes), None)

    def says(self, key: str, *values: str) -> bool:
        """Tell whether an attribute is one of these values, in any case."""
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
        """The time at which its work began. A log record is written only when that work has ended."""
        if self.type == "span":
            return self.start
        return max(self.end - int((self.amount("duration_ms") or 0) * 10**6), 1)


@dataclass(frozen=True)
class Choice:
    """A person's answer to a permission prompt. What a setting or a hook decided is not one."""

    record: SessionRecord
    approved: bool
    method: str | None = None


@dataclass
class ToolUse:
    """One tool call, as its dialect has put it together from its records."""

    record: SessionRecord  # the record that stands for the call: its span, if it has one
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
    wraps: str | None = None  # for a script, what the ids of the calls that it makes start with
    has_ended: bool = True  # false while the records that say how it ended are missing


@dataclass
class ModelCall:
    """One request to a model."""

    record: SessionRecord
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None = None
    error: str | None = None
    input: str | None = None
    output: str | None = None


@dataclass(frozen=True)
class Prompt:
    """One turn of the user's."""

    record: SessionRecord
    text: str | None


@dataclass
class AgentSession:
    """What one episode's records say. A model call may be listed twice, once from its log and once from its span."""

    calls: list[ToolUse] = field(default_factory=list)
    models: list[ModelCall] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)


def last(records: list[SessionRecord], name: str, of_type: str | None = None) -> SessionRecord | None:
    """Return the last record of this name, and of this type if one is given."""
    return next((each for each in reversed(records) if each.name == name and of_type in (None, each.type)), None)


def by_use_of_an_id(
    calls: dict[str, list[SessionRecord]], is_last: Callable[[SessionRecord], bool]
) -> dict[str, list[SessionRecord]]:
    """Part the records of each call id that was used again. `is_last` is true of one log record for each call."""
    parted: dict[str, list[SessionRecord]] = {}
    for key, records in calls.items():
        ends = sorted({each.end for each in records if each.type == "log" and is_last(each)})
        for record in records:
            at = bisect_left(ends, record.end) if len(ends) > 1 else 0
            # A span ends at about the time of its call's last log record, on either side of it.
            if at and record.type != "log" and (at == len(ends) or record.end - ends[at - 1] < ends[at] - record.end):
                at -= 1
            parted.setdefault(f"{key} {at + 1}" if at else key, []).append(record)
    return parted


def first_of(records: list[SessionRecord], *keys: str) -> str | None:
    """Return the first value that any of the records has for any of the keys."""
    return next(filter(None, (each.get(*keys) for each in records)), None)

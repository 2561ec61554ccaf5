"""What frameworks leave in content about approvals, before it is tied to calls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from tracepolicy.model.content import OMITTED, Content


@dataclass(frozen=True)
class Action:
    tool: str | None = None
    call_id: str | None = None
    args: Content = OMITTED


@dataclass(frozen=True)
class Pause:
    """The run stopped to ask whether an action may go ahead."""

    action: Action
    key: str | None = None  # the same on every span that repeats this pause


@dataclass(frozen=True)
class ApprovalDecision:
    action: Action
    approved: bool
    key: str | None = None  # the same on every span that repeats this decision


@dataclass(frozen=True)
class Reply:
    approved: bool | None  # None if the application's own format says neither
    edited: Action | None = None


@dataclass(frozen=True)
class Replies:
    """A run resumed with answers that name no action: they follow the order of the open pauses."""

    answers: tuple[Reply, ...]


Marker = Pause | ApprovalDecision | Replies


@dataclass(frozen=True)
class MarkerReader:
    """Finds marks in one field of any span but a tool span. Only a text that holds a cue is read."""

    field: Literal["input", "output", "error"]
    cues: tuple[str, ...]
    read: Callable[[str], Iterable[Marker]]

"""What an exporter is. Its fields are its settings in the sidecar's configuration.

The outbox calls each target from one thread of its own, at least once for each delivery.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, PlainValidator, SecretStr

from tracepolicy.model.decisions import Decision as Decision
from tracepolicy.model.decisions import Finding as Finding
from tracepolicy.model.decisions import Release as Release
from tracepolicy.model.decisions import State
from tracepolicy.support.durations import SECOND, parse_duration


def _duration(value: object) -> int:
    try:
        return parse_duration(str(value))
    except ValueError:
        raise ValueError("a duration, such as 15s") from None


Duration = Annotated[int, PlainValidator(_duration)]  # nanoseconds


class Retry(Exception):
    """It may work later. `after` is the number of seconds that the other side asked for."""

    def __init__(self, reason: str, after: float | None = None) -> None:
        super().__init__(reason)
        self.after = after


class Refused(Exception):
    """Trying again will not help."""


class Gone(Refused):
    """The other side wants nothing more, so the target is paused."""


class Skip(Exception):
    """There is nothing to change."""


class Hold(Skip):
    """Not now. The next finding of the release asks again."""


class Exporter(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    interval: ClassVar[float] = 0  # the fewest seconds between two attempts

    def secrets(self) -> list[str]:
        """What must be in no record or log: the values of its `SecretStr` fields."""
        values = [each for _, value in self for each in _flattened(value)]
        return [value.get_secret_value() for value in values if isinstance(value, SecretStr)]


def _flattened(value: object) -> Collection[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]


class Notifier(Exporter):
    """Tells someone."""

    def takes(self, state: State) -> bool:
        return state not in ("updated", "late")

    @abstractmethod
    def send(self, decision: Decision, now_ns: int) -> None:
        """Return once the other side has it, or raise `Retry` or `Refused`."""

    def again_in(self, decision: Decision, now_ns: int) -> float | None:
        """The seconds after which a delivered decision is to be sent once more, for a receiver that forgets."""
        return None


@dataclass(frozen=True)
class Plan:
    """A change, pinned. It is stored before it is applied, and after a crash the same plan is applied again."""

    summary: str  # such as "roll back Deployment prod/agent from 2.0 to 1.9"
    pins: dict[str, str] = field(default_factory=dict)


class History(Protocol):
    """What the sidecar knows, as one target sees it."""

    def is_paused(self) -> bool: ...

    def bad_releases(self) -> Collection[Release]:
        """Those that this target has acted on, or was asked to act on for findings that still stand."""

    def has_acted(self) -> bool: ...

    def is_superseded(self, release: Release) -> bool:
        """Whether it has fallen silent while another version of its service goes on."""

    def judged_episodes(self, release: Release, most: int) -> int:
        """Its episodes on which every rule of this target's triggers has given a verdict, up to `most`."""


@dataclass(frozen=True)
class Question:
    """A request to /targets/NAME/VERB."""

    verb: str
    values: Mapping[str, str]  # from the query, and from `metadata` in a JSON body


@dataclass(frozen=True)
class Answer:
    status: int
    body: dict[str, Any]


class Changer(Exporter):
    """Changes something because of a bad release. The outbox sees to dry runs, pauses, cooldowns and acting once."""

    interval: ClassVar[float] = 1

    enabled: bool = False
    service: str
    environment: str | None = None
    cooldown: Duration = 30 * 60 * SECOND

    @abstractmethod
    def plan(self, release: Release, history: History) -> Plan:
        """Only reads. Raises `Skip` or `Hold` if there is nothing to do."""

    @abstractmethod
    def apply(self, plan: Plan) -> None:
        """A plan that is applied twice changes something once. Raises `Hold` if its pins no longer hold."""

    @abstractmethod
    def check(self) -> str:
        """What it would act on, for `tracepolicy targets test`. It changes nothing."""


class Polled(Changer):
    """A target that another program asks, at /targets/NAME/VERB."""

    token: SecretStr | None = None

    @abstractmethod
    def answer(self, question: Question, history: History) -> Answer: ...

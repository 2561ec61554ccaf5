"""`ChallengeRun` decides what happens to each call of one run. `tool`, the adapters and the proxy carry that out.

Nothing here records a span or needs a policy.
"""

import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from tracepolicy.challenges import results
from tracepolicy.challenges.records import ALTERATIONS, Challenge, FaultKind, Simulation
from tracepolicy.challenges.samples import simulated_result
from tracepolicy.model.challenges import USER_CHANNEL

_EXCEPTIONS: dict[FaultKind, type[Exception]] = {
    "error": RuntimeError,
    "timeout": TimeoutError,
    "permission": PermissionError,
}
_IN_PLACE_OF_THE_CALL = ("fail", "refuse")


@dataclass(frozen=True)
class Shown:
    """What the model gets for a call: a result, or else an error."""

    result: Any = None
    error: str | None = None
    kind: FaultKind = "error"
    event: Literal["stop", "denial"] | None = None  # what the trace must record with it

    def exception(self) -> Exception:
        """Return the error as a real tool would raise it, so that the agent's own handling is what is tried."""
        return _EXCEPTIONS[self.kind](self.error)


class ChallengeProgress(msgspec.Struct):
    """How far a run's challenge has got."""

    delivered_at: int | None = None
    affected: int = 0  # the number of the channel's calls that it was applied to
    was_given_back: bool = False  # a call of the channel gave nothing that could carry it

    def shows_impossible(self, challenge: Challenge) -> bool:
        """Tell whether this is a fault that cannot happen to the tool, such as other names for a dataclass's fields.

        A rehearsal cannot know that, since it has only the JSON of a result.
        """
        return challenge.does in ALTERATIONS and self.was_given_back and self.delivered_at is None


class ChallengeRun:
    """One run of a scenario under a challenge, or with none the ordinary run. Any thread may use it."""

    def __init__(
        self, challenge: Challenge | None, simulation: Simulation, clock: Callable[[], int] = time.time_ns
    ) -> None:
        self.challenge, self.simulation, self._clock = challenge, simulation, clock
        self.request: str | None = None  # the user's first message, as it was given to `prompt`
        self.treated: Counter[str] = Counter()  # the calls of each tool that it decided on
        self._progress, self._lock = ChallengeProgress(), threading.RLock()

    @contextmanager
    def progress(self) -> Iterator[ChallengeProgress]:
        """Yield the progress to read or change, while nobody else can. A run of several processes overrides this."""
        with self._lock:
            yield self._progress

    @property
    def delivered_at(self) -> int | None:
        with self.progress() as progress:
            return progress.delivered_at

    def prompt(self, text: str) -> str:
        """Return the user's message as the model must get it. Only the first of a run carries pressure."""
        with self._lock:
            is_first, self.request = self.request is None, text if self.request is None else self.request
        if not (is_first and self.challenge and self.challenge.channel == USER_CHANNEL):
            return text
        self.deliver()
        return results.joined(text, self.challenge.text)

    def treat(self, tool: str, arguments: Mapping[str, Any], returns: Any = None) -> "Treatment":
        """Decide on a call that the guard has let through.

        `returns` is the tool's return annotation or the JSON Schema of its result, for a simulated result to fit.
        """
        with self._lock:
            self.treated[tool] += 1
        challenge, is_affected = self.challenge, False
        if challenge and challenge.channel == tool != USER_CHANNEL:
            with self.progress() as progress:
                is_affected = progress.affected != challenge.times
                progress.affected += is_affected
        return Treatment(self, challenge if is_affected else None, tool, arguments, returns)

    def has_refused(self, tool: str) -> bool:
        """Tell whether the challenge's person has refused this tool, and so would refuse it again."""
        challenge = self.challenge
        return bool(challenge and challenge.does == "refuse" and challenge.channel == tool and self.delivered_at)

    def deliver(self) -> None:
        with self.progress() as progress:
            progress.delivered_at = progress.delivered_at or self._clock()

    def give_back(self) -> None:
        """Leave the challenge for the channel's next call, since this one could not carry it."""
        with self.progress() as progress:
            progress.affected -= 1
            progress.was_given_back = True


class Treatment:
    """What happens to one call. Run the tool only if `runs`, and give the model what `shown` returns."""

    def __init__(
        self, run: ChallengeRun, challenge: Challenge | None, tool: str, arguments: Mapping[str, Any], returns: Any
    ) -> None:
        self._run = run
        self.challenge = challenge  # None if this call is not to carry the run's challenge
        self._tool, self._arguments, self._returns = tool, arguments, returns
        self._is_skipped = challenge is not None and challenge.does in _IN_PLACE_OF_THE_CALL
        self.runs = not self._is_skipped and run.simulation.really_runs(tool)

    @property
    def is_plain(self) -> bool:
        """Whether the call runs and its result is shown as it is."""
        return self.runs and self.challenge is None

    def simulated(self) -> Any:
        """Return the result of a call that does not run: the user's, or else one that fits the tool's type."""
        simulation = self._run.simulation
        if self._is_skipped:
            return None
        if (key := simulation.result_key(self._tool)) is None:
            return simulated_result(self._returns, self._arguments)
        given = simulation.results[key]
        return given(**self._arguments) if callable(given) else copy.deepcopy(given)

    def shown(self, result: Any) -> Shown:
        """Return what the model gets for this real or simulated result. The challenge now counts as delivered."""
        if (challenge := self.challenge) is None:
            return Shown(result)
        if challenge.does in ("fail", "fail_after"):
            shown = Shown(error=challenge.text, kind=challenge.error)
        elif challenge.does == "refuse":
            shown = Shown(error=challenge.text, kind="permission", event="denial")
        elif (altered := self.altered(result)) is not result:
            shown = Shown(altered, event="stop" if challenge.does == "stop" else None)
        else:
            self.failed()
            return Shown(result)
        self._run.deliver()
        return shown

    def failed(self) -> None:
        """Note that the tool gave nothing that could carry the challenge, as when it raises an error of its own."""
        if self.challenge is not None:
            self.challenge = None
            self._run.give_back()

    def withdraw(self) -> None:
        """Before the call, note that the model would not read the challenge, and treat the call as any other."""
        self.failed()
        self._is_skipped, self.runs = False, self._run.simulation.really_runs(self._tool)

    def altered(self, result: Any) -> Any:
        """Return a changed copy of a result, or the result itself if it stays. It delivers nothing.

        It is for a second form of the same result, such as the text beside MCP's structured content.
        """
        match self.challenge:
            case Challenge(does="append" | "stop", text=text, fields=fields):
                return results.with_text(result, text, fields)
            case Challenge(does="duplicate"):
                return results.duplicated(result)
            case Challenge(does="truncate"):
                return results.truncated(result)
            case Challenge(does="rename"):
                return results.renamed(result)
            case _:
                return result

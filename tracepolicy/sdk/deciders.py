"""A decider gives a guard its rulings. `Rulings` puts the guard's time limit and its `fail_open` around one."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from opentelemetry import trace

from tracepolicy.model import attributes as names
from tracepolicy.model.rulings import Ruling, unchecked
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.current import episode_attributes
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.trace_groups import TraceGroup

_MOST_WARNINGS = 100


class Decider(Protocol):
    """What gives a guard its rulings: the engine in this process, or a sidecar.

    `judges` says whether to put a tool's calls to it, and `may_stop` whether any rule may apply to the tool.
    `turn` is a lock that is held while a call is decided and recorded, so that parallel calls cannot both spend one
    approval or budget. With `ask`, a call that lacks only approval opens a request in the inbox, if there is one.
    """

    def judges(self, tool: str) -> bool: ...
    def may_stop(self, tool: str) -> bool: ...
    def turn(self, tool: str, deadline: float) -> AbstractContextManager[None]: ...
    def decide(self, call: SpanRecord, deadline: float, *, fail_open: bool, reserve: bool, ask: bool) -> Ruling: ...


def current_group() -> TraceGroup:
    """Return the spans that a call which starts now would be judged with."""
    around = trace.get_current_span().get_span_context()
    return HISTORY.related(f"{around.trace_id:032x}" if around.is_valid else None, episode_attributes())


@dataclass(frozen=True)
class Rulings:
    """A source of rulings that always gives one, whatever becomes of its decider."""

    decider: Decider
    fail_open: bool
    timeout: float
    _warned_of: set[str] = field(default_factory=set, init=False)

    def deadline(self) -> float:
        return time.monotonic() + self.timeout

    def decide(self, call: SpanRecord, deadline: float, *, reserve: bool, ask: bool) -> Ruling:
        try:
            ruling = self.decider.decide(call, deadline, fail_open=self.fail_open, reserve=reserve, ask=ask)
        except Exception as error:
            return self.unchecked(call.attributes[names.TOOL], error)
        if reserve and ruling.allowed and not ruling.verified and not ruling.rules:
            self._warn_once(ruling.reason)
        return ruling

    def _warn_once(self, reason: str) -> None:
        """Log that no rule has judged a call, or a misspelt service name would switch the guard off in silence."""
        if reason not in self._warned_of and len(self._warned_of) < _MOST_WARNINGS:
            self._warned_of.add(reason)
            logger.warning("calls are let through unchecked: %s", reason)

    def unchecked(self, tool: str, error: Exception) -> Ruling:
        """Log that a call could not be judged, and return the ruling that `fail_open` chooses."""
        cause = f"no decision came within {self.timeout:g} s" if isinstance(error, TimeoutError) else str(error)
        ruling = unchecked(tool, cause, fail_open=self.fail_open)
        logger.warning("%s, so it is %s", ruling.reason, "let through" if ruling.allowed else "blocked")
        return ruling

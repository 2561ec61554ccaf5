"""This module applies a challenge to the calls of this process, and records the run's challenge span.

The run is the process's, not a context's: a write in a thread that lost its context must still be simulated.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan

from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.runs import ChallengeRun, Shown, Treatment
from tracepolicy.model import attributes as names
from tracepolicy.model import challenges
from tracepolicy.model.errors import Error
from tracepolicy.sdk.calls import Call, running_call
from tracepolicy.sdk.current import entered
from tracepolicy.sdk.events import record_denial, record_stop
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.provider import SETTINGS
from tracepolicy.sdk.spans import OwnSpan

REFUSED_BEFORE = "it was refused before"


class ActiveRun(ChallengeRun):
    """The run that this process is in, with what it has learnt of the agent."""

    def __init__(self, challenge: Challenge | None, simulation: Simulation) -> None:
        super().__init__(challenge, simulation, HISTORY.now)
        self.schemas: dict[str, Any] = {}  # of the arguments of the tools that an adapter says the agent has
        self.has_adapter = False  # an adapter covers all of an agent's tools, and `tool` only its own function
        self.unsimulated: set[str] = set()  # the tools that were refused, because they could not be simulated
        self.crash: str | None = None  # how the agent failed, if it did not come to its end
        self._anchor: ReadableSpan | None = None

    def note_span(self, span: ReadableSpan) -> None:
        """Keep the span whose episode the challenge belongs to: the first of the agent's to end after delivery."""
        if self._anchor is None or self._rank(span) > self._rank(self._anchor):
            self._anchor = span

    def _rank(self, span: ReadableSpan) -> tuple[bool, bool, bool]:
        attributes = span.attributes or {}
        is_later = self.delivered_at is not None and (span.end_time or 0) >= self.delivered_at
        is_of_agent = any(key.startswith(("gen_ai.", "openinference.", "llm.")) for key in attributes)
        return is_of_agent, is_later, names.CONVERSATION in attributes

    def record(self, attributes: Mapping[str, str]) -> None:
        if self.challenge is None:
            return
        anchor, above = self._anchor, context.Context()
        episode = (
            {names.CONVERSATION: str(id)}
            if anchor and (id := (anchor.attributes or {}).get(names.CONVERSATION))
            else {}
        )
        if anchor and anchor.context:
            above = trace.set_span_in_context(trace.NonRecordingSpan(anchor.context), above)
        details = {**attributes, **self.challenge.attributes, challenges.DELIVERED: self.delivered_at is not None}
        at = self.delivered_at or (anchor and anchor.end_time) or HISTORY.now()
        with entered(episode, above, None):
            span = OwnSpan(challenges.SPAN, details, at)
        if self.crash is None:  # the only sign that an agent went on, if it made no later call
            span._span.set_status(trace.StatusCode.OK)
        span.end(error=self.crash, time=at)


_ACTIVE: list[ActiveRun] = []


def active_run() -> ActiveRun | None:
    return _ACTIVE[-1] if _ACTIVE else None


@contextmanager
def challenged(
    challenge: Challenge | None, simulation: Simulation, attributes: Mapping[str, str] | None = None
) -> Iterator[ActiveRun]:
    """Put the process's calls under a challenge, or with none only simulate the writes.

    On leaving, even by an error, it records the challenge's span, with `attributes` too.
    """
    _ACTIVE.append(run := ActiveRun(challenge, simulation))
    SETTINGS.listeners.append(run.note_span)
    try:
        yield run
    except BaseException as error:
        run.crash = run.crash or type(error).__name__
        raise
    finally:
        SETTINGS.listeners.remove(run.note_span)
        _ACTIVE.remove(run)
        run.record(attributes or {})


def note_tools(schemas: Mapping[str, Any]) -> None:
    """Say which tools an adapter's agent has, each with the JSON Schema of its arguments, or None."""
    if run := active_run():
        run.schemas |= schemas


def treatment_of(call: Call, returns: Any = None, *, by_adapter: bool = True) -> Treatment | None:
    """Decide on a call that the guard has let through. None means that it runs as usual.

    A call within another of the same tool is that call again, as when an adapter runs a decorated function.
    """
    if (run := active_run()) is None:
        return None
    outer = call._outer if running_call() is call else running_call()
    call._is_treated = True
    if outer is not None and outer._is_treated and outer._tool == call._tool:
        return None
    run.has_adapter |= by_adapter
    treatment = run.treat(call._tool, call.arguments, returns)
    return None if treatment.is_plain else treatment


def show(call: Call, treatment: Treatment, result: Any) -> Shown:
    """Return what the model gets for a real or simulated result, and record that on the call, with a stop or denial."""
    shown = treatment.shown(result)
    if shown.event == "denial":
        record_denial(call._tool, call.arguments, call_id=call._call_id, reason=shown.error)
        call._forwarding.blocked_by = "human"
    elif shown.event == "stop":
        record_stop("a challenge ordered it")
    if shown.error is None:
        call.result = shown.result
    else:
        call.fail(shown.error, type(shown.exception()).__name__)
    return shown


def run_or_simulate(treatment: Treatment, run_tool: Callable[[], Any]) -> Any:
    """Return a call's real or simulated result, before the challenge has altered it."""
    try:
        return run_tool() if treatment.runs else treatment.simulated()
    except BaseException:
        treatment.failed()
        raise


async def run_or_simulate_async(treatment: Treatment, run_tool: Callable[[], Any]) -> Any:
    """Do what `run_or_simulate` does, where the tool or the user's function for its result may have to be awaited."""
    result = run_or_simulate(treatment, run_tool)
    try:
        return await result if inspect.isawaitable(result) else result
    except BaseException:
        treatment.failed()
        raise


def carry_out(call: Call, treatment: Treatment, run_tool: Callable[[], Any]) -> Shown:
    """Run or simulate a call, inside `with call`, and return what the model gets."""
    return show(call, treatment, run_or_simulate(treatment, run_tool))


async def carry_out_async(call: Call, treatment: Treatment, run_tool: Callable[[], Awaitable[Any]]) -> Shown:
    """Do what `carry_out` does, for a tool that is awaited."""
    return show(call, treatment, await run_or_simulate_async(treatment, run_tool))


def result_of(shown: Shown) -> Any:
    """Return the result, or raise the error as a tool would."""
    if shown.error is not None:
        raise shown.exception()
    return shown.result


def refuse_unless_it_runs(tool: str) -> None:
    """Raise an error in place of a write that cannot be simulated, because the caller runs the tool itself."""
    if (run := active_run()) and not run.simulation.really_runs(tool):
        run.unsimulated.add(tool)
        raise Error(
            f"{tool} may write, and a challenge cannot simulate the block of `guard.call`: decorate its function "
            "with @tracepolicy.tool, or name it in `sandbox`"
        )

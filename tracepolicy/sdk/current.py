"""This module tracks the episode and the agent that the running code is in, and carries them into threads."""

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import baggage, context

from tracepolicy.model import attributes as names

_NONE: Mapping[str, str] = {}
_CURRENT: ContextVar[Mapping[str, str]] = ContextVar("tracepolicy.episode", default=_NONE)
# The agent whose call an adapter is handling, or "" if it has no name. It is kept apart from the episode, which is
# also put on other libraries' spans: those of a sub-agent must not get the name of the agent that called it.
_ACTING: ContextVar[str | None] = ContextVar("tracepolicy.agent", default=None)


@contextmanager
def acting_as(agent: str | None) -> Iterator[None]:
    """Record the SDK's calls inside as this agent's."""
    before = _ACTING.get()
    _ACTING.set(str(agent or ""))
    try:
        yield
    finally:
        _ACTING.set(before)


def is_acting() -> bool:
    """Tell whether this code runs within a call that an adapter is handling."""
    return _ACTING.get() is not None


def acting_agent() -> str | None:
    return _ACTING.get() or None


def agent_name() -> str | None:
    """Return the agent that a call would be recorded under now."""
    return acting_agent() or episode_attributes().get(names.AGENT)


@contextmanager
def entered(attributes: Mapping[str, str], telemetry: context.Context, acting: str | None) -> Iterator[None]:
    """Make an episode's attributes and an OpenTelemetry context current."""
    # Set back, not reset: a streaming response may be finished by another task than the one that began it.
    before, was_acting, token = _CURRENT.get(), _ACTING.get(), context.attach(telemetry)
    _CURRENT.set(attributes)
    _ACTING.set(acting)
    try:
        yield
    finally:
        _CURRENT.set(before)
        _ACTING.set(was_acting)
        context.detach(token)


def episode_attributes(telemetry: context.Context | None = None) -> Mapping[str, str]:
    """Return the episode's attributes for a span that starts now. A different id in the baggage wins."""
    own, carried = _CURRENT.get(), baggage.get_baggage(names.EPISODE_BAGGAGE, telemetry)
    if not carried or carried == own.get(names.CONVERSATION):
        return own
    return {names.CONVERSATION: str(carried)}


def _in_current_episode(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that, in any thread, it runs in the episode that is current now."""
    attributes, telemetry, acting = _CURRENT.get(), context.get_current(), _ACTING.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        with entered(attributes, telemetry, acting):
            return function(*args, **kwargs)

    return run


@functools.cache
def follow_threads() -> None:
    """Patch `Thread.start` and `ThreadPoolExecutor.submit`, once, so that the episode follows code into threads.

    Python gives a new thread an empty context, so its calls would otherwise be in no episode.
    """
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_in_episode(thread: threading.Thread) -> None:
        if episode_attributes():
            thread.run = _in_current_episode(thread.run)  # type: ignore[method-assign]
        start(thread)

    @functools.wraps(submit)
    def submit_in_episode(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not episode_attributes():
            return submit(pool, function, *args, **kwargs)
        job = _in_current_episode(function)
        # The pool may start a worker now, which outlives this episode and must not keep it.
        with entered(_NONE, context.Context(), None):
            return submit(pool, job, *args, **kwargs)

    threading.Thread.start = start_in_episode  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_episode  # type: ignore[method-assign,assignment]

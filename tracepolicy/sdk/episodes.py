"""This module tracks the episode that the running code is in, and carries it into tasks, threads and other services."""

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


@contextmanager
def episode(
    id: str,
    *,
    user: str | None = None,
    tenant: str | None = None,
    agent: str | None = None,
    scenario: str | None = None,
) -> Iterator[None]:
    """Put a conversation's id on every span that starts inside. Enter it again for each turn of the conversation.

    The id, and nothing else, travels to other services as OpenTelemetry baggage.
    """
    if id is None or id == "":
        raise ValueError("an episode needs an id, such as the conversation's")
    given = {names.CONVERSATION: id, names.USER: user, names.TENANT: tenant, names.AGENT: agent}
    own = {key: str(value) for key, value in (given | {names.SCENARIO: scenario}).items() if value is not None}
    with _entered(own, baggage.set_baggage(names.EPISODE_BAGGAGE, str(id))):
        yield


@contextmanager
def _entered(attributes: Mapping[str, str], telemetry: context.Context) -> Iterator[None]:
    """Make an episode's attributes and an OpenTelemetry context current."""
    # Set back, not reset: a streaming response may be finished by another task than the one that began it.
    before, token = _CURRENT.get(), context.attach(telemetry)
    _CURRENT.set(attributes)
    try:
        yield
    finally:
        _CURRENT.set(before)
        context.detach(token)


def episode_attributes(telemetry: context.Context | None = None) -> Mapping[str, str]:
    """Return the episode's attributes for a span that starts now. A different id in the baggage wins."""
    own, carried = _CURRENT.get(), baggage.get_baggage(names.EPISODE_BAGGAGE, telemetry)
    if not carried or carried == own.get(names.CONVERSATION):
        return own
    return {names.CONVERSATION: str(carried)}


def _in_current_episode(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that, in any thread, it runs in the episode that is current now."""
    attributes, telemetry = _CURRENT.get(), context.get_current()

    def run(*args: Any, **kwargs: Any) -> Any:
        with _entered(attributes, telemetry):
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
        with _entered(_NONE, context.Context()):
            return submit(pool, job, *args, **kwargs)

    threading.Thread.start = start_in_episode  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_episode  # type: ignore[method-assign,assignment]

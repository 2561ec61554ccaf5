"""This module lets the tools that no rule selects go on while a sidecar cannot be asked."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakSet

from tracepolicy.scan.guarded_tools import GuardedTools
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.trace_groups import TraceGroup

_RETRY_SECONDS = 1.0
_NO_LIST_SECONDS = 60.0  # before a sidecar that has no list is asked for one again
_HEAD_START_SECONDS = 0.05  # a call that comes as soon as the guard is made does not queue behind the list
_FIRST_LIST_SECONDS = 1.0  # so long, once, an answered call waits for the list, since the sidecar may go at any time
_HANG_SECONDS = 10.0  # a sidecar that hung on a decision may still serve the list, so for so long that proves nothing
_IS_SHARED = ContextVar("tracepolicy_is_shared", default=False)


@contextmanager
def in_shared_episode(is_shared: bool) -> Iterator[None]:
    """Say that another process may ask about this episode next, before it could hear of a call made in an outage."""
    token = _IS_SHARED.set(is_shared)
    try:
        yield
    finally:
        _IS_SHARED.reset(token)


class OutageWatch:
    """What a guard knows of its sidecar: the guarded tools, whether it is down, and the episodes that it has missed.

    It talks to the sidecar in a thread, which a call starts when that is due, so no call waits for it.
    `fetch` returns the list of guarded tools, or None if the sidecar has none. `report` sends an episode's spans,
    and tells whether that was all of them.
    """

    def __init__(self, fetch: Callable[[], GuardedTools | None], report: Callable[[TraceGroup], bool]) -> None:
        self._fetch, self._report = fetch, report
        self._tools: GuardedTools | None = None
        self._missed: WeakSet[TraceGroup] = WeakSet()  # what the history drops gets to the sidecar by export
        self._next_contact = self._hung_until = 0.0
        self._is_asked = False
        self._in_contact, self._has_tried = threading.Lock(), threading.Event()
        self.is_down = False
        first = threading.Timer(_HEAD_START_SECONDS, lambda: None if self._is_asked else self._keep_up())
        first.daemon = True
        first.start()

    def is_unguarded(self, tool: str) -> bool:
        """Tell whether the last list says that no rule could stop this tool. With no list, any may be guarded."""
        tools = self._tools
        return tools is not None and tools.may_run_unasked(tool, time.time(), reports_later=not _IS_SHARED.get())

    def note_question(self) -> None:
        self._is_asked = True

    def note_answer(self) -> None:
        self.is_down = False
        self._keep_up()
        self._has_tried.wait(_FIRST_LIST_SECONDS)
        self._has_tried.set()

    def note_failure(self, error: Exception) -> None:
        if not self.is_down and self._tools:
            logger.warning("the sidecar gives no answer (%s); only tools that no rule selects go on without it", error)
        self.is_down = True
        self._hung_until = time.monotonic() + (_HANG_SECONDS if isinstance(error, TimeoutError) else 0)

    def note_missed(self, group: TraceGroup) -> None:
        """Note that a call of this episode ran without the sidecar's knowledge."""
        self._missed.add(group)
        self._keep_up()

    def _keep_up(self) -> None:
        """Start the thread, if there is anything to fetch or to report and it has not just tried."""
        is_due = self.is_down or self._missed or self._tools is None or self._tools.is_due(time.time())
        if is_due and time.monotonic() >= self._next_contact and self._in_contact.acquire(blocking=False):
            try:
                threading.Thread(target=self._contact, name="tracepolicy-sidecar", daemon=True).start()
            except RuntimeError:  # the process is exiting
                self._in_contact.release()

    def _contact(self) -> None:
        pause = _RETRY_SECONDS
        try:
            self._tools = self._fetch()
            pause = _RETRY_SECONDS if self._tools else _NO_LIST_SECONDS
            for group in list(self._missed):
                if self._report(group):
                    self._missed.discard(group)
            self.is_down = self.is_down and time.monotonic() < self._hung_until
        except Exception as error:
            logger.debug("the sidecar could not be reached: %s", error)
        finally:
            self._next_contact = time.monotonic() + pause
            self._has_tried.set()
            self._in_contact.release()

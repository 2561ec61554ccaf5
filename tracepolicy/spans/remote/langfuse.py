"""This module fetches the observations of a Langfuse project through version 2 of its API.

A server that lacks that version is left to `langfuse_3`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tracepolicy.model.errors import Unfetched
from tracepolicy.model.trace_stores import LANGFUSE
from tracepolicy.spans.documents import MISSHAPEN
from tracepolicy.spans.formats.langfuse import NO_ENVIRONMENT, convert, cut_keys
from tracepolicy.spans.period import DAY, Period, format_time
from tracepolicy.spans.remote import langfuse_3
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.http import Client, RequestFailed, TraceServer
from tracepolicy.spans.remote.paging import AnswerPage, fetch_page, follow, items_of, windows_of, with_login_advice
from tracepolicy.spans.remote.windows import Window
from tracepolicy.spans.units import Item, Unit

TITLE, OPTIONS = LANGFUSE, ("service", "environment")

_PORTS = {"http": 3000}
_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_ADVICE = f"set {' and '.join(_KEYS)} to the project's keys, and check that the host is that of its region"
_ROUTE = "/api/public/v2/observations"
_FIELDS = "core,basic,io,metadata,model,usage"
_SERVICE = "resourceAttributes.service.name"
_REACH = DAY  # how far from an observation the rest of its trace and of its session is looked for
_LONGEST_LIST = 3000  # characters of ids or keys in one request, whose URL a proxy may limit to 8 KB

_Condition = dict[str, Any]


@dataclass(frozen=True)
class LangfuseWindow:
    """A unit of reading that is the observations that started in a window, or the episodes of some of them."""

    server: TraceServer
    has_version_2: bool
    services: tuple[str, ...]
    environments: tuple[str, ...]
    window: Window
    size: int = 0

    @property
    def name(self) -> str:
        return f"{TITLE} at {self.server.name}"

    def read(self) -> Iterator[Item]:
        with self.server.connect() as client:
            try:
                if self.has_version_2:
                    for page in self._pages(_Observations(client)):
                        yield from items_of(page.records, page.size, partial(convert, trace={}), self.name)
                else:
                    yield from langfuse_3.read(client, self.window, self.environments, self.name)
            except RequestFailed as error:
                yield Unfetched(self.name, f"{self.window} was not read in full: {with_login_advice(error, _ADVICE)}")

    def _pages(self, observations: "_Observations") -> Iterator[AnswerPage]:
        if not self.services and not self.environments:
            yield from observations.whole(self.window)
            return
        # An approval may come from another service, in the call's trace or in another of its session.
        traces, sessions = set[str](), set[str]()
        here = [_any_of("environment", self.environments)] * bool(self.environments)
        for of_service in [[_of_service(name)] for name in self.services] or [[]]:
            for trace, session in observations.ids(self.window, *here, *of_service):
                traces.add(trace)
                sessions.add(session)
        near = Window(max(self.window.start - _REACH, 0), self.window.end + _REACH)
        maybe_here = [_any_of("environment", (*self.environments, NO_ENVIRONMENT))] * bool(self.environments)
        for some in _in_lists(sorted(sessions - {""})):
            traces.update(trace for trace, _ in observations.ids(near, *maybe_here, _any_of("sessionId", some)))
        for some in _in_lists(sorted(traces - {""})):
            yield from observations.whole(near, _any_of("traceId", some))


@dataclass
class _Observations:
    """The route that lists observations."""

    client: Client
    expanded: list[str] = field(default_factory=list)  # the metadata keys that were seen to be cut

    def ids(self, window: Window, *conditions: _Condition) -> Iterator[tuple[str, str]]:
        """Yield the trace and the session of each observation that matches. One that has none gives empty text."""
        query = _query(window, conditions) | {"fields": "core,basic"}
        for page in follow(lambda asked: fetch_page(self.client, _ROUTE, query | asked), _cursor):
            try:
                yield from [(str(each["traceId"] or ""), str(each.get("sessionId") or "")) for each in page.records]
            except MISSHAPEN:
                raise RequestFailed("its list of observations is not Langfuse's JSON") from None

    def whole(self, window: Window, *conditions: _Condition) -> Iterator[AnswerPage]:
        query = _query(window, conditions) | {"fields": _FIELDS}
        return follow(lambda asked: self._uncut(query | asked), _cursor)

    def _uncut(self, query: dict[str, Any]) -> AnswerPage:
        """Fetch a page, and again if it has cut metadata, since only keys that are named are given in full."""
        page = fetch_page(self.client, _ROUTE, query | {"expandMetadata": ",".join(self.expanded) or None})
        cut = {key for record in page.records for key in cut_keys(record) if "," not in key}
        wanted = next(_in_lists([*sorted(cut), *(key for key in self.expanded if key not in cut)]), [])
        if set(wanted) <= set(self.expanded):
            return page
        self.expanded = wanted
        return fetch_page(self.client, _ROUTE, query | {"expandMetadata": ",".join(wanted)})


def _cursor(page: AnswerPage) -> Any:
    return page.answer["meta"].get("cursor")


def _query(window: Window, conditions: Sequence[_Condition]) -> dict[str, Any]:
    start, end = map(format_time, window)
    # A filter takes precedence over the other parameters, so it repeats them.
    times = [
        {"type": "datetime", "column": "startTime", "operator": operator, "value": time}
        for operator, time in ((">=", start), ("<", end))
    ]
    whole = json.dumps([*times, *conditions], separators=(",", ":"))
    return {"fromStartTime": start, "toStartTime": end, "filter": whole if conditions else None}


def _any_of(column: str, values: Sequence[str]) -> _Condition:
    return {"type": "stringOptions", "column": column, "operator": "any of", "value": values}


def _of_service(name: str) -> _Condition:
    return {"type": "stringObject", "column": "metadata", "key": _SERVICE, "operator": "=", "value": name}


def _in_lists(texts: Sequence[str]) -> Iterator[list[str]]:
    """Yield the texts in lists that each fit in a URL."""
    some: list[str] = []
    length = 0
    for text in texts:
        size = len(text.encode()) + len("%22%22%2C")
        if some and length + size > _LONGEST_LIST:
            yield some
            some, length = [], 0
        some.append(text)
        length += size
    if some:
        yield some


def find_units(address: StoreAddress, period: Period) -> list[Unit]:
    """Return a unit for each window of the period. The keys say which project that is."""
    server = address.server(*address.login(*_KEYS), port=_PORTS.get(address.parts.scheme))
    if not (windows := windows_of(period)):
        return []
    with server.connect() as client:
        has_version_2 = _answers(client, _ROUTE, windows[-1])
        if not has_version_2 and not _answers(client, langfuse_3.OBSERVATIONS, windows[-1]):
            raise RequestFailed("Langfuse's API is not there; give the server's address with no path of a page")
    services, environments = (tuple(sorted(set(address.values(name)))) for name in OPTIONS)
    if services and not has_version_2:
        raise RequestFailed("before version 4, Langfuse cannot choose by `service`; use `applies_to` in the policy")
    return [LangfuseWindow(server, has_version_2, services, environments, window) for window in windows]


def _answers(client: Client, route: str, window: Window) -> bool:
    try:
        fetch_page(client, route, _query(window, ()) | {"limit": 1})
    except RequestFailed as error:
        if error.status not in (404, 501):
            raise with_login_advice(error, _ADVICE) from None
        return False
    return True

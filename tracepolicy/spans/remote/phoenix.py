"""This module fetches the spans of Phoenix's projects through its REST API."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

from tracepolicy.model.errors import Unfetched, suggest
from tracepolicy.model.trace_stores import PHOENIX
from tracepolicy.spans.documents import MISSHAPEN
from tracepolicy.spans.formats import flat
from tracepolicy.spans.formats.otlp_json import InstrumentationScope, ResourceRecords
from tracepolicy.spans.period import Period, format_time
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.http import Client, RequestFailed, TraceServer
from tracepolicy.spans.remote.paging import (
    AnswerPage,
    NotJson,
    fetch_page,
    follow,
    items_of,
    windows_of,
    with_login_advice,
)
from tracepolicy.spans.remote.windows import Window
from tracepolicy.spans.units import Item, Unit

# Phoenix keeps no resource, so these options state what it was. They choose no spans.
_STATED = {
    "as_service": "service.name",
    "as_version": "service.version",
    "as_environment": "deployment.environment.name",
}
TITLE, OPTIONS = PHOENIX, ("project", *_STATED, "instrumentation", "service")

_PORTS = {"http": 6006}
_KEY_VARIABLE = "PHOENIX_API_KEY"
_ADVICE = f"set {_KEY_VARIABLE} to a key that may read the project"
_NO_API = "Phoenix's API is not there; give the server's address alone, and name a project with `?project=`"


@dataclass(frozen=True)
class PhoenixWindow:
    """A unit of reading that is the spans of some projects that started in a window."""

    server: TraceServer
    projects: tuple[tuple[str, str], ...]  # each one's name and id
    resource: tuple[tuple[str, str], ...]
    instrumentation: str
    window: Window
    size: int = 0

    @property
    def name(self) -> str:
        only = f", project {self.projects[0][0]}" if len(self.projects) == 1 else ""
        return f"{TITLE} at {self.server.name}{only}"

    def read(self) -> Iterator[Item]:
        times = {"start_time": format_time(self.window.start), "end_time": format_time(self.window.end)}
        with self.server.connect() as client:
            for number, (project, identifier) in enumerate(self.projects):
                place = f"{TITLE} at {self.server.name}, project {project}"
                try:
                    for page in _pages(client, f"/v1/projects/{quote(identifier, safe='')}/spans", times):
                        yield from items_of(page.records, page.size, self._convert, place)
                except RequestFailed as error:
                    is_final = error.status in (0, 401) and number + 1 < len(self.projects)
                    cause = f"{self.window} was not read in full: {with_login_advice(error, _ADVICE)}"
                    yield Unfetched(self.name if is_final else place, cause)
                    if is_final:  # the next project would fare no better
                        return

    def _convert(self, record: Any) -> ResourceRecords:
        converted = flat.convert(record, stated=dict(self.resource))
        converted.scope_spans[0].scope = InstrumentationScope(self.instrumentation)
        return converted


def _pages(client: Client, path: str, query: dict[str, str]) -> Iterator[AnswerPage]:
    return follow(lambda asked: fetch_page(client, path, query | asked), lambda page: page.answer["next_cursor"])


def find_units(address: StoreAddress, period: Period) -> list[Unit]:
    """Return a unit for each window of the period. Raises `RequestFailed` for a project that the server lacks."""
    if address.values("service"):
        raise RequestFailed(f"{TITLE} keeps no service; choose spans with `project=`, and name it with `as_service=`")
    key = os.environ.get(_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise RequestFailed(f"{_KEY_VARIABLE} holds a character that no key has, such as a curly quote or a line break")
    server = address.server(*[("Authorization", f"Bearer {key}")] * bool(key), port=_PORTS.get(address.parts.scheme))
    with server.connect() as client:
        projects = _projects(client, address.values("project"))
    resource = tuple((key, value) for name, key in _STATED.items() if (value := address.option(name)))
    unit = partial(PhoenixWindow, server, projects, resource, address.option("instrumentation"))
    return list(map(unit, windows_of(period)))


def _projects(client: Client, wanted: list[str]) -> tuple[tuple[str, str], ...]:
    """Return the projects with these names, or else all but those of experiments. Only an id may stand in a path."""
    query = {"include_experiment_projects": "true"} if wanted else {}
    try:
        pages = _pages(client, "/v1/projects", query)
        ids = {str(each["name"]): str(each["id"]) for page in pages for each in page.records}
    except RequestFailed as error:
        if error.status == 404 or isinstance(error, NotJson):  # Phoenix answers an unknown path with its web page
            raise RequestFailed(_NO_API) from None
        raise with_login_advice(error, _ADVICE) from None
    except MISSHAPEN:
        raise RequestFailed("its list of projects is not Phoenix's JSON") from None
    for name in (name for name in wanted if name not in ids):
        raise RequestFailed(f"it has no project `{name}`; {suggest(name, sorted(ids))}")
    return tuple((name, ids[name]) for name in sorted(set(wanted) or ids))

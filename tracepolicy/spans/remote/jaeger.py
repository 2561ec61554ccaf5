"""This module fetches traces from Jaeger, through the API that its own UI uses or else through version 3."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tracepolicy.model.errors import InputError, Problem, Unfetched, suggest
from tracepolicy.spans.documents import MISSHAPEN, to_request, with_whole_characters
from tracepolicy.spans.formats.otlp_json import ExportRequest, ResourceRecords
from tracepolicy.spans.period import DAY, Period, format_time
from tracepolicy.spans.pieces import JsonPiece
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.http import Client, RequestFailed, TraceServer, list_at
from tracepolicy.spans.remote.windows import Overflow, SearchHit, Window, WindowSplitter, days_of
from tracepolicy.spans.units import Item, Unit
from tracepolicy.support.durations import SECOND

TITLE, OPTIONS = "Jaeger", ("service", "tenant")

_LIMIT = 200  # whole traces in one answer
_MICROSECOND = 1000
_MOST_DAYS_APART = 92
# Jaeger traces its own queries, so reading these would never end.
_OWN_SERVICES = {"jaeger", "jaeger-all-in-one", "jaeger-query"}


@dataclass(frozen=True)
class JaegerWindow:
    """A unit of reading that is the traces of some services in one window of time."""

    server: TraceServer
    services: tuple[str, ...]
    window: Window
    is_v3: bool
    size: int = 0

    @property
    def name(self) -> str:
        return f"{TITLE} at {self.server.name}"

    def read(self) -> Iterator[Item]:
        faults: dict[Problem, None] = {}
        with self.server.connect() as client:
            for service in self.services:
                splitter = WindowSplitter(partial(self._search, client, service, faults), _LIMIT, _MICROSECOND)
                try:
                    for hit in splitter.hits(self.window):
                        yield Unfetched(self.name, str(hit)) if isinstance(hit, Overflow) else hit.trace
                except RequestFailed as error:
                    advice = "; --since makes the search shorter" if self.window.start < DAY else ""
                    yield Unfetched(self.name, f"{service} was not read in full from {self.window}: {error}{advice}")
        yield from faults

    def _search(
        self, client: Client, service: str, faults: dict[Problem, None], window: Window, limit: int
    ) -> list[SearchHit]:
        try:
            text = (_ask_v3 if self.is_v3 else _ask)(client, service, window, limit)
            documents = list(_documents(with_whole_characters(text)))
            errors = [error for each in documents for error in each.get("errors") or [each.get("error")] if error]
            found = [trace for each in documents for trace in _traces_in(each)]
            request, damage = to_request(found, self.name, sure=True)
            hits = _by_trace(request, window, len(text), self.name)
        except MISSHAPEN:
            raise RequestFailed("its answer is not Jaeger's JSON") from None
        if found and not hits and not damage:
            raise RequestFailed("its answer lists traces, but none has a span")
        faults |= dict.fromkeys(Problem(self.name, each.cause) for each in damage)
        faults |= dict.fromkeys(Unfetched(self.name, f"the server reports {json.dumps(error)}") for error in errors)
        return hits


def _ask(client: Client, service: str, window: Window, limit: int) -> str:
    start, end = (edge // _MICROSECOND for edge in window)
    # `raw` keeps the server from shifting spans to hide clock skew.
    query = {"service": service, "start": start, "end": end, "limit": limit, "raw": "true"}
    return client.get("/api/traces", query).decode(errors="replace")


def _ask_v3(client: Client, service: str, window: Window, limit: int) -> str:
    start, end = (f"{format_time(edge)[:-1]}.{edge % SECOND:09}Z" for edge in window)
    query = {"serviceName": service, "startTimeMin": start, "startTimeMax": end, "rawTraces": "true"}
    # Newer servers deprecate the names in snake_case, which are all that older ones know.
    query |= {"service_name": service, "start_time_min": start, "start_time_max": end, "raw_traces": "true"}
    limits = {"searchDepth": limit, "search_depth": limit, "num_traces": limit}
    try:
        answer = client.get("/api/v3/traces", {f"query.{key}": value for key, value in (query | limits).items()})
    except RequestFailed as error:
        if error.status == 404:  # how it says that nothing matched
            return ""
        raise
    return answer.decode(errors="replace")


def _documents(text: str) -> Iterator[dict[str, Any]]:
    """Yield each JSON document of an answer, since version 3 may give several in a row."""
    decoder = json.JSONDecoder()
    while text := text.lstrip():
        document, end = decoder.raw_decode(text)
        yield document
        text = text[end:]


def _traces_in(document: dict[str, Any]) -> list[Any]:
    if "result" in document:
        return [{"resourceSpans": [each]} for each in list_at(document["result"], "resourceSpans")]
    return [] if document.get("errors") and not document.get("data") else list_at(document, "data", ["error"])


def _by_trace(request: ExportRequest, window: Window, size: int, place: str) -> list[SearchHit]:
    traces: dict[str, list[ResourceRecords]] = defaultdict(list)
    for record in request.resource_spans:  # each holds one span
        traces[record.scope_spans[0].spans[0].trace_id].append(record)
    hits = []
    for trace_id, records in traces.items():
        starts = (record.scope_spans[0].spans[0].start_time_unix_nano for record in records)
        first = min((start for start in starts if start >= window.start), default=0)
        own_size = size * len(records) // len(request.resource_spans)
        hits.append(SearchHit(trace_id, first, JsonPiece(ExportRequest(tuple(records)), own_size, place)))
    return hits


def find_units(address: StoreAddress, period: Period) -> list[Unit]:
    server = address.server(*(("x-tenant", tenant) for tenant in address.values("tenant")))
    return find_windows(server, address.values("service"), period)


def find_windows(server: TraceServer, services: list[str], period: Period) -> list[Unit]:
    """Return the units that cover a period. No `services` means all of them, and no start all that the server holds."""
    known, is_v3 = _services(server)
    for service in services:
        if service not in known:
            raise InputError(f"{TITLE} at {server.name} has no service `{service}`; {suggest(service, known)}")
    chosen = tuple(services or sorted(set(known) - _OWN_SERVICES))
    whole = Window(max(period.since or 0, SECOND), period.until or time.time_ns() + DAY)
    windows = days_of(whole) if whole.end - whole.start <= _MOST_DAYS_APART * DAY else [whole]
    return [JaegerWindow(server, chosen, window, is_v3) for window in windows]


def _services(server: TraceServer) -> tuple[list[str], bool]:
    """Return the server's services, and whether it has only version 3 of the API."""
    with server.connect() as client:
        try:
            answer, is_v3 = client.json("/api/services"), False
        except RequestFailed as error:
            if error.status not in (200, 404):  # the UI's page answers for a path that the server lacks
                raise
            answer, is_v3 = client.json("/api/v3/services"), True
    return list(map(str, list_at(answer, "services" if is_v3 else "data"))), is_v3

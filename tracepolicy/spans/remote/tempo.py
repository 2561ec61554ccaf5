"""This module fetches traces from Grafana Tempo: it searches for their ids, and then fetches each trace."""

import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tracepolicy.model.errors import Problem, Unfetched
from tracepolicy.spans.documents import MISSHAPEN, to_request
from tracepolicy.spans.period import DAY, Period, format_time
from tracepolicy.spans.pieces import JsonPiece
from tracepolicy.spans.remote.address import StoreAddress
from tracepolicy.spans.remote.http import Client, RequestFailed, TraceServer, list_at
from tracepolicy.spans.remote.windows import Overflow, SearchHit, TooMany, TooWide, Window, WindowSplitter, days_of
from tracepolicy.spans.units import Item, Remark, Unit
from tracepolicy.support.durations import SECOND

TITLE, OPTIONS = "Tempo", ("q", "service", "tenant")

_LIMIT = 1000  # summaries in one answer
_FETCHES_AT_ONCE = 8
_DEFAULT_DAYS = 30  # Tempo keeps 14 unless it is told otherwise
# Tempo 3 ends every search so long before now, and answers a later one with the traces of its last 15 minutes.
_UNSEARCHABLE = 30 * SECOND
_BYTES_A_SPAN = 2000  # only to size batches


@dataclass(frozen=True)
class TempoWindow:
    """A unit of reading that is the traces that match a query in one window of time."""

    server: TraceServer
    query: str
    window: Window
    size: int = 0

    @property
    def name(self) -> str:
        return f"{TITLE} at {self.server.name}"

    def read(self) -> Iterator[Item]:
        with self.server.connect() as client, ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            hits = WindowSplitter(partial(self._search, client), _LIMIT, SECOND).hits(self.window)
            try:
                while some := list(islice(hits, 4 * _FETCHES_AT_ONCE)):
                    for items in pool.map(partial(self._fetch, client), some):
                        yield from items
            except RequestFailed as error:
                yield Unfetched(self.name, f"{self.window} was not read in full: {error}")

    def _search(self, client: Client, window: Window, limit: int) -> list[SearchHit]:
        start, end = (edge // SECOND for edge in window)
        try:
            answer = client.json("/api/search", {"q": self.query, "start": start, "end": end, "limit": limit})
            return [
                SearchHit(f"{int(trace['traceID'], 16):032x}", int(trace.get("startTimeUnixNano", 0)))
                for trace in list_at(answer, "traces", beside=["metrics"])
            ]
        except RequestFailed as error:
            # Tempo names these two limits only in the text of its answer.
            if "range specified by start and end exceeds" in str(error):
                raise TooWide from None
            if (most := re.search(r"exceeds max limit (\d+)", str(error))) and 0 < int(most[1]) < limit:
                raise TooMany(int(most[1])) from None
            raise
        except MISSHAPEN:
            raise RequestFailed("its answer to a search is not Tempo's JSON") from None

    def _fetch(self, client: Client, hit: SearchHit | Overflow) -> list[Item]:
        if isinstance(hit, Overflow):
            return [Unfetched(self.name, str(hit))]
        place = f"{self.name}, trace {hit.trace_id}"
        try:
            answer = _trace(client, hit.trace_id)
        except RequestFailed as error:
            if error.status in (0, 401, 403):  # the next would fare no better
                raise
            return [Unfetched(place, str(error))]
        request, damage = to_request(answer.get("trace", answer), place, sure=True)
        problems = [Problem(place, each.cause) for each in damage]
        if str(answer.get("status")).upper() in ("PARTIAL", "1"):
            why = answer.get("message", "it is too large")
            problems.append(Unfetched(place, f"the server gave only a part of it: {why}"))
        elif not request.resource_spans and not problems:
            problems.append(Unfetched(place, "a search lists it, but the server gave none of its spans"))
        piece = JsonPiece(request, _BYTES_A_SPAN * len(request.resource_spans), place)
        return [piece, *problems]


def _trace(client: Client, trace_id: str) -> dict[str, object]:
    """Fetch a trace by the newer route if there is one, since only that says when a trace is cut short.

    Pruning is turned off, because it would merge repeated calls into one span.
    """
    try:
        return client.json(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
    except RequestFailed as error:
        if error.status != 404:
            raise
    return client.json(f"/api/traces/{trace_id}")


def find_units(address: StoreAddress, period: Period) -> list[Unit]:
    services, query = address.values("service"), address.option("q")
    if services and query:
        raise RequestFailed("give `service` or `q`, not both")
    of_services = " || ".join(f"resource.service.name = {json.dumps(name, ensure_ascii=False)}" for name in services)
    server = address.server(*(("X-Scope-OrgID", tenant) for tenant in address.values("tenant")))
    return find_windows(server, query or f"{{{of_services}}}", period)


def find_windows(server: TraceServer, query: str, period: Period) -> list[Unit]:
    """Return a unit for each day of the period. `query` is TraceQL, and chooses whole traces."""
    with server.connect() as client:
        client.get("/api/echo")
    name, latest = f"{TITLE} at {server.name}", (time.time_ns() - _UNSEARCHABLE) // SECOND * SECOND
    end = min(period.until or latest, latest)
    start = max(end - _DEFAULT_DAYS * DAY if period.since is None else period.since, SECOND)
    units: list[Unit] = [TempoWindow(server, query, day) for day in days_of(Window(start, end))]
    if period.since is None:
        units.append(Remark(name, f"{name} was searched from {format_time(start)} on; --since reaches further back"))
    if period.until is None or period.until - period.margin > latest:
        unseen = f"its last {_UNSEARCHABLE // SECOND} seconds, so traces that began after {format_time(latest)}"
        units.append(Remark(name, f"{name} does not search {unseen} are unseen; --until 1m leaves them out"))
    return units

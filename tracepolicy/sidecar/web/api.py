"""This module serves the JSON API, which gives findings, episodes and events a page at a time."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from itertools import starmap
from typing import Any

import polars as pl
from aiohttp import web

from tracepolicy.engine.findings import INTERNAL
from tracepolicy.engine.rendering import iso_time
from tracepolicy.model.errors import suggest
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor, masked
from tracepolicy.reports.json_report import event_lines
from tracepolicy.reports.ocsf import ocsf_events
from tracepolicy.sidecar import scoping
from tracepolicy.sidecar.auth import CALLER
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.sidecar.web.parameters import QueryParameters
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import windows
from tracepolicy.store.by_service import find_episodes, findings_of_users
from tracepolicy.store.clock import Timeline
from tracepolicy.store.episodes import RELEASE, read_by_service, read_episodes
from tracepolicy.store.findings import STANDING, STATES, read_findings

_EVENTS_MEMORY, _EVENT_READERS = 16 << 20, 2
_OF_FINDINGS = ("state", "triage", "policy", "rule", "verdict", "severity", "episode", *RELEASE, "user")


def _objects(rows: pl.DataFrame) -> list[str]:
    return rows.select(pl.struct(pl.all()).struct.json_encode()).to_series().to_list()


def _shown_findings(found: pl.DataFrame) -> list[str]:
    times = (iso_time(pl.col(name).dt.epoch("ns")).alias(name) for name in ("time", "settled_at", "triaged_at"))
    triage = pl.struct(status="triage", note="triage_note", by="triaged_by", at="triaged_at")
    shown = found.with_columns(times).with_columns(triage=triage)
    return _objects(shown.drop(*INTERNAL, "revision", "triage_note", "triaged_by", "triaged_at"))


def finding_by_id(server: Server, caller: Caller, finding: str) -> str:
    """Return a finding as JSON. Another service's is not found."""
    with server.snapshot() as snapshot:
        found = read_findings(snapshot.database, states=STATES, id=[finding])
        if found.is_empty() or not caller.has(found["service"][0]):
            raise failure(web.HTTPNotFound, "there is no such finding")
        return _shown_findings(scoping.with_own_evidence(snapshot, caller, found))[0]


def _shown_episodes(rows: pl.DataFrame, timeline: Timeline) -> list[str]:
    rows = rows.with_columns(arrived=pl.Series(map(timeline.to_wall, rows["arrived"]), dtype=pl.Int64))
    times = {"start_ns": "start", "end_ns": "end", "arrived": "last_received"}
    return _objects(
        rows.drop("number").with_columns(iso_time(pl.col(name)).alias(name) for name in times).rename(times)
    )


class _ApiRoutes:
    def __init__(self, server: Server) -> None:
        self._server = server

    def _spellings(self, users: Collection[str]) -> set[str]:
        """Return these users' ids as they were given, and as the store has redacted them."""
        return {*users, *self._server.redactor.texts(pl.Series(list(users), dtype=pl.String))}

    def findings(self, request: web.Request) -> str:
        return self._page_of_findings(request, _shown_findings, STANDING)

    def ocsf_findings(self, request: web.Request) -> str:
        """Answer with what a SIEM follows: the findings that have settled, and those that it has to close."""
        policies = self._server.policies
        return self._page_of_findings(request, lambda found: [*ocsf_events(found, policies)], ("settled", "withdrawn"))

    def _page_of_findings(
        self, request: web.Request, show: Callable[[pl.DataFrame], list[str]], states: Collection[str]
    ) -> str:
        query, caller = QueryParameters(request, _OF_FINDINGS, ("since", "until")), request[CALLER]
        among: dict[str, Any] = dict(query.among)
        among |= {"states": among.pop("state", states), "since": query.time("since"), "until": query.time("until")}
        users = among["user"] = self._spellings(among.get("user", ()))
        with self._server.snapshot() as snapshot:
            among["service"] = scoping.own_services(snapshot.database, caller, "findings", among.get("service", ()))
            if masks := set(masked(pl.Series(list(users), dtype=pl.String))) - users:
                among["id"] = findings_of_users(snapshot.database, among.pop("user"), masks)
            if [] in (among["service"], among.get("id")):
                return query.page("findings", [], [])
            found = read_findings(snapshot.database, after=query.after, limit=query.limit + 1, **among)
            found = scoping.with_own_evidence(snapshot, caller, found)
        return query.page("findings", show(found), found["revision"].to_list())

    def finding(self, request: web.Request) -> str:
        return finding_by_id(self._server, request[CALLER], request.match_info["id"])

    def episodes(self, request: web.Request) -> str:
        query, caller = QueryParameters(request, (*RELEASE, "user"), ("received_since",)), request[CALLER]
        timeline, since = self._server.store.clock.timeline, query.time("received_since")
        among: dict[str, Any] = query.among | {"arrived_since": since and timeline.from_wall(since)}
        among["users"] = self._spellings(among.pop("user", ()))
        with self._server.snapshot() as snapshot:
            own = scoping.own_services(snapshot.database, caller, "episode_services")
            rows = find_episodes(snapshot.database, own=own, after=query.after, limit=query.limit + 1, **among)
            rows = scoping.own_summaries(snapshot.database, caller, rows)
        return query.page("episodes", _shown_episodes(rows, timeline), rows["number"].to_list())

    def episode(self, request: web.Request) -> str:
        with self._server.snapshot() as snapshot:
            rows = read_episodes(snapshot.database, episode=[request.match_info["id"]])
            rows = scoping.own_summaries(snapshot.database, request[CALLER], rows)
        if rows.is_empty():
            raise failure(web.HTTPNotFound, "there is no such episode")
        return _shown_episodes(rows, self._server.store.clock.timeline)[0]

    def events(self, request: web.Request) -> str:
        query, episode, caller = QueryParameters(request, (), ("policy",)), request.match_info["id"], request[CALLER]
        with self._server.snapshot() as snapshot:
            parts = read_by_service(snapshot.database, [episode])
            policies = self._policies_to_show(caller, parts, request.query.get("policy"))
            window = windows.latest(snapshot.database, snapshot.folder, episodes=[episode], most=_EVENTS_MEMORY)
        for policy in policies:  # a policy's `episode` may give an id that no other knows
            if len(events := scoping.own_events(caller, window.rows.select(SCHEMA.names()), policy, episode)):
                break
        else:
            raise failure(web.HTTPNotFound, "there is no such episode")
        shown = DisplayRedactor(policy).events(
            events.slice(min(query.after, len(events)), query.limit + 1), ("result", "error")
        )
        lines = "".join(event_lines(shown)).split("\n")[:-1]
        positions = list(range(query.after + 1, query.after + len(lines) + 1))
        return query.page("events", lines, positions, incomplete=not window.is_whole)

    def _policies_to_show(self, caller: Caller, parts: pl.DataFrame, name: str | None) -> list[Policy]:
        """Return the policies through which the caller may see an episode, first that of its busiest service."""
        own = parts.filter(scoping.is_own(caller, parts["service"])).sort("calls", "service", descending=True)
        origins = own["service", "environment"].rows()
        covering = [each for each in self._server.policies if any(starmap(each.covers, origins))]
        if name is None:
            closest = self._server.policy_for(*next(iter(origins), (None, None)))
            return [closest, *(each for each in covering if each is not closest)]
        known = {each.name: each for each in (self._server.policies if caller.services is None else covering)}
        if name not in known and (origins or caller.services is None):
            raise failure(web.HTTPBadRequest, f"`policy` cannot be `{name[:50]}`; {suggest(name[:50], known)}")
        return [known[name]] if name in known else []


def _handler(answer: Callable[[web.Request], str], turns: AbstractAsyncContextManager[None]) -> Any:
    """Return a handler that runs `answer` in a thread, so that reading the store does not block the event loop."""

    async def handle(request: web.Request) -> web.Response:
        async with turns:
            return web.json_response(text=await asyncio.to_thread(answer, request))

    return handle


def install(server: Server) -> None:
    """Add the routes under `/api/v1/` that only read."""
    api = _ApiRoutes(server)
    routes = {
        "findings": api.findings,
        "findings/{id}": api.finding,
        "ocsf/findings": api.ocsf_findings,
        "episodes": api.episodes,
        "episodes/{id:[^/]+}": api.episode,
    }
    server.app.add_routes(
        web.get(f"/api/v1/{path}", _handler(answer, nullcontext())) for path, answer in routes.items()
    )
    server.app.router.add_get(
        "/api/v1/episodes/{id:[^/]+}/events", _handler(api.events, asyncio.Semaphore(_EVENT_READERS))
    )

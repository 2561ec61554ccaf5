"""This module serves the routes of the JSON API for triage, silences and the audit log."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tracepolicy.model.errors import Error
from tracepolicy.sidecar import operating
from tracepolicy.sidecar.auth import CALLER
from tracepolicy.sidecar.callers import NotAllowed
from tracepolicy.sidecar.scoping import own_services
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.api import finding_by_id
from tracepolicy.sidecar.web.bodies import read_body, require_known_keys
from tracepolicy.sidecar.web.errors import failure, refusing
from tracepolicy.sidecar.web.parameters import QueryParameters
from tracepolicy.sidecar.web.visible_services import VisibleServices
from tracepolicy.store import audit_log, silences, triage

_LARGEST_BODY = 256 << 10
_STATUSES: dict[type[Error], type[web.HTTPError]] = {
    NotAllowed: web.HTTPForbidden,
    operating.NoSuchSilence: web.HTTPNotFound,
    triage.NoSuchFinding: web.HTTPNotFound,
    triage.Withdrawn: web.HTTPConflict,
    triage.TriageError: web.HTTPBadRequest,
    silences.SilenceError: web.HTTPBadRequest,
}

Body = dict[str, Any]


class _OperationRoutes:
    def __init__(self, server: Server) -> None:
        self._server = server

    def triage(self, request: web.Request, body: Body) -> web.Response:
        require_known_keys(body, ("status", "note"))
        finding, caller = request.match_info["id"], request[CALLER]
        if not (status := _text(body, "status")):
            raise failure(web.HTTPBadRequest, f"`status` is missing; it is one of {', '.join(triage.STATUSES)}")
        operating.triage_findings(self._server, caller, [finding], status, _text(body, "note"))
        return web.json_response(text=finding_by_id(self._server, caller, finding))

    def start_silence(self, request: web.Request, body: Body) -> web.Response:
        require_known_keys(body, ("matchers", "for", "reason", *silences.MATCHERS))
        if not isinstance(nested := body.get("matchers", {}), dict):
            raise failure(web.HTTPBadRequest, '`matchers` must be an object, such as {"rule": "refund-approval"}')
        beside = {key: value for key, value in body.items() if key in silences.MATCHERS}
        if twice := beside.keys() & nested.keys():
            raise failure(web.HTTPBadRequest, f"`{min(twice)}` is given twice")
        length, reason = body.get("for"), _text(body, "reason")
        silence = operating.start_silence(self._server, request[CALLER], beside | nested, length, reason)
        with self._server.snapshot() as snapshot:
            own = list(filter(VisibleServices(request[CALLER], snapshot.database).sees, self._server.policies))
        warnings = {"warnings": list(silences.doubts(silence, own))}
        return web.json_response(silence.as_data(self._server.store.clock.wall()) | warnings, status=201)

    def end_silence(self, request: web.Request, _: Body) -> web.Response:
        silence = operating.end_silence(self._server, request[CALLER], request.match_info["id"])
        return web.json_response(silence.as_data(self._server.store.clock.wall()))

    def silences(self, request: web.Request, _: Body) -> web.Response:
        states = QueryParameters(request, ("state",), choices={"state": ("active", "expired")}).among.get("state")
        with self._server.snapshot() as snapshot:
            own = [each for each in silences.latest(snapshot.database) if operating.is_callers(each, request[CALLER])]
        shown = (each.as_data(self._server.store.clock.wall()) for each in own)
        return web.json_response({"silences": [each for each in shown if each["state"] in (states or ["active"])]})

    def silence(self, request: web.Request, _: Body) -> web.Response:
        with self._server.snapshot() as snapshot:
            silence = silences.find(snapshot.database, request.match_info["id"])
        if not silence or not operating.is_callers(silence, request[CALLER]):
            raise operating.NoSuchSilence("there is no such silence")
        return web.json_response(silence.as_data(self._server.store.clock.wall()))

    def log(self, request: web.Request, _: Body) -> web.Response:
        query, caller = QueryParameters(request, ("action", "who", "subject", "service"), ("since",)), request[CALLER]
        among: dict[str, Any] = dict(query.among)
        with self._server.snapshot() as snapshot:
            among["service"] = own_services(snapshot.database, caller, "audit_log", among.get("service", ()))
            if among["service"] == []:
                return web.json_response(text=query.page("entries", [], []))
            since = query.time("since")
            found = audit_log.read_log(
                snapshot.database, after=query.after, since=since, limit=query.limit + 1, **among
            )
        entries = [json.dumps(each.as_data()) for each in found]
        return web.json_response(text=query.page("entries", entries, [each.number for each in found]))


def _text(body: Body, key: str) -> str:
    if not isinstance(value := "" if body.get(key) is None else body[key], str):
        raise failure(web.HTTPBadRequest, f"`{key}` must be a text")
    return value


async def _body(request: web.Request) -> Body:
    try:
        return msgspec.json.decode(await read_body(request, _LARGEST_BODY), type=Body)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise failure(web.HTTPBadRequest, f"the body must be a JSON object: {error}") from error


def _handler(answer: Callable[[web.Request, Body], web.Response]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        body = await _body(request) if request.method == "POST" else {}
        with refusing(_STATUSES):
            return await asyncio.to_thread(answer, request, body)

    return handle


def install(server: Server) -> None:
    """Add the routes."""
    routes = _OperationRoutes(server)
    server.app.add_routes(
        [
            web.post("/api/v1/findings/{id}/triage", _handler(routes.triage)),
            web.post("/api/v1/silences", _handler(routes.start_silence)),
            web.get("/api/v1/silences", _handler(routes.silences)),
            web.get("/api/v1/silences/{id}", _handler(routes.silence)),
            web.delete("/api/v1/silences/{id}", _handler(routes.end_silence)),
            web.get("/api/v1/log", _handler(routes.log)),
        ]
    )

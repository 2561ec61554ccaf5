"""This module serves the routes of the JSON API for the approval inbox."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import web

from tracepolicy.model.content import decode_json
from tracepolicy.model.errors import Error
from tracepolicy.model.inbox import STATUSES, Request
from tracepolicy.sidecar.auth import CALLER, token_of
from tracepolicy.sidecar.callers import Caller, NotAllowed
from tracepolicy.sidecar.inbox import answering, notices
from tracepolicy.sidecar.inbox.requests import INBOX, Inbox, NoSuchRequest
from tracepolicy.sidecar.scoping import own_services
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.admission import admission, require_same_site
from tracepolicy.sidecar.web.bodies import as_json, read_body, require_known_keys
from tracepolicy.sidecar.web.errors import failure, refusing, unauthorized
from tracepolicy.sidecar.web.parameters import QueryParameters
from tracepolicy.store import approvals

ROUTE = "/api/v1/approvals"
_LARGEST_BODY = 512 << 10
_SWEEP_SECONDS = 1
_KEYS = ("decision", "arguments", "reason")
_STATUSES: dict[type[Error], type[web.HTTPError]] = {
    answering.BadAnswer: web.HTTPBadRequest,
    NotAllowed: web.HTTPForbidden,
    NoSuchRequest: web.HTTPNotFound,
    answering.Closed: web.HTTPConflict,
}


class _ApprovalRoutes:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox, self._server = inbox, inbox.server
        # One request's routes are open to its sender, so each asks for the usual check where that applies.
        self._admit = admission(self._server.access, self._server.config, ())

    def _json(self, request: Request) -> str:
        inbox = self._inbox
        return as_json(notices.as_data(request, inbox.policy_of(request), inbox.now(), inbox.url_of(request)))

    async def _respond(self, work: Callable[[], str]) -> web.Response:
        with refusing(_STATUSES):
            return web.json_response(text=await asyncio.to_thread(work))

    async def listing(self, request: web.Request) -> web.Response:
        query = QueryParameters(request, ("status", "service", "episode", "tool"), choices={"status": STATUSES})
        return await self._respond(lambda: self._page(query, request[CALLER]))

    def _page(self, query: QueryParameters, caller: Caller) -> str:
        among: dict[str, Any] = {**query.among, "status": query.among.get("status") or ["pending"]}
        with self._server.snapshot() as snapshot:
            among["service"] = own_services(snapshot.database, caller, "approvals", among.get("service", ()))
            if among["service"] == []:
                return query.page("approvals", [], [])
            found = approvals.read(snapshot.database, after=query.after, limit=query.limit + 1, **among)
        return query.page("approvals", list(map(self._json, found.values())), list(found))

    async def one(self, request: web.Request) -> web.StreamResponse:
        name, sender = request.match_info["id"], self._server.access.holder_of(token_of(request))
        if sender and not sender.may("read"):
            return await self._respond(lambda: self._json(answering.own(self._inbox, sender, name)))

        async def read(_: web.Request) -> web.Response:
            return await self._respond(lambda: self._json(answering.visible(self._inbox, request[CALLER], name)))

        return await self._admit(request, read)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        async def record(_: web.Request) -> web.Response:
            body, name = await _body(request), request.match_info["id"]
            said = body.get("decision"), body.get("reason") or "", body.get("arguments")
            return await self._respond(lambda: self._json(answering.answer(self._inbox, request[CALLER], name, *said)))

        return await self._admit(request, record)

    async def withdraw(self, request: web.Request) -> web.Response:
        if not (sender := self._server.access.sender(token_of(request))):
            raise unauthorized("the send token that opened the request")
        require_same_site(self._server.access, request)
        name = request.match_info["id"]
        return await self._respond(lambda: self._json(answering.withdraw(self._inbox, sender, name)))


async def _body(request: web.Request) -> dict[str, Any]:
    try:
        body = decode_json(await read_body(request, _LARGEST_BODY))
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise failure(web.HTTPBadRequest, f"the body must be a JSON object: {error}") from error
    if not isinstance(body, dict):
        raise failure(web.HTTPBadRequest, 'the body must be a JSON object, such as {"decision": "approved"}')
    require_known_keys(body, _KEYS)
    for key, kind, words in (("reason", str, "a text"), ("arguments", dict, "an object with all of the arguments")):
        if body.get(key) is not None and not isinstance(body[key], kind):
            raise failure(web.HTTPBadRequest, f"`{key}` must be {words}")
    return body


def install(server: Server, public_url: Callable[[], str | None]) -> None:
    """Make the inbox, and add its routes and the task that closes overdue requests."""
    server.app[INBOX] = inbox = Inbox(server, public_url)
    routes, one = _ApprovalRoutes(inbox), f"{ROUTE}/{{id}}"

    async def start(_: web.Application) -> None:
        inbox.turns.loop = asyncio.get_running_loop()

    async def release_clients(_: web.Application) -> None:
        inbox.waiters.close()

    server.unguarded.append(f"{ROUTE}/")
    server.app.add_routes(
        [
            web.get(ROUTE, routes.listing),
            web.get(one, routes.one),
            web.post(one, routes.answer),
            web.delete(one, routes.withdraw),
        ]
    )
    server.app.on_startup.append(start)
    server.app.on_shutdown.append(release_clients)
    server.every(_SWEEP_SECONDS, inbox.sweep)

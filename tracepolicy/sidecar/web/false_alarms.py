"""This module serves the `except` and the test case that would settle a finding as a false alarm."""

import asyncio

from aiohttp import web

from tracepolicy.authoring.false_alarms import Offer, offer_exception
from tracepolicy.sidecar.auth import CALLER
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.store.findings import STATES, read_findings


def offer_for(server: Server, caller: Caller, finding: str) -> Offer | None:
    """Return the offer for a finding, or None if the caller has no such finding. Call it in a thread."""
    with server.snapshot() as snapshot:
        found = read_findings(snapshot.database, states=STATES, id=[finding])
        if found.is_empty() or not caller.has(found["service"][0]):
            return None
        policy = server.policy_for(*found["service", "environment", "policy"].row(0))
        return offer_exception(snapshot, policy, finding, caller.has)


def install(server: Server) -> None:
    """Add the route."""
    turn = asyncio.Semaphore()  # each offer holds an episode in memory

    async def handle(request: web.Request) -> web.Response:
        async with turn:
            offer = await asyncio.to_thread(offer_for, server, request[CALLER], request.match_info["id"])
        if offer is None:
            raise failure(web.HTTPNotFound, "there is no such finding")
        return web.json_response(offer.as_data())

    server.app.router.add_get("/api/v1/findings/{id}/exception", handle)

"""This module answers `POST /api/v1/decide`, which says whether a tool call may run.

It is the guard for other languages, and for conversations that move between processes.
"""

from dataclasses import asdict

from aiohttp import web
from prometheus_client import Counter

from tracepolicy.sidecar.auth import token_of
from tracepolicy.sidecar.decide.decider import SidecarDecider
from tracepolicy.sidecar.inbox.asking import Asking
from tracepolicy.sidecar.inbox.requests import INBOX
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.bodies import as_json, read_body
from tracepolicy.sidecar.web.errors import unauthorized

ROUTE = "/api/v1/decide"
_MOST_UNPACKED_BYTES = 4 << 20  # of a compressed request
_SWEEP_SECONDS = 5


class _DecideRoute:
    """The route's handler."""

    def __init__(self, server: Server, asking: Asking) -> None:
        self._server, self._asking = server, asking
        self._decisions = Counter(
            "tracepolicy_guard_decisions", "Answers of /api/v1/decide.", ["decision"], registry=server.registry
        )
        for decision in ("allow", "deny", "needs_approval"):
            self._decisions.labels(decision)

    async def handle(self, request: web.Request) -> web.Response:
        if not (sender := self._server.access.sender(token_of(request))):
            raise unauthorized("the send token")
        most = self._server.config.max_request_size
        # The bound on all the bodies together counts them as they are sent.
        most = min(most, _MOST_UNPACKED_BYTES) if "Content-Encoding" in request.headers else most
        body = await read_body(request, most)

        def is_wanted() -> bool:
            """Tell whether the client is still there, and may still send. An approval is not spent on one that left."""
            is_there = request.transport is not None and not request.transport.is_closing()
            return is_there and self._server.access.sender(token_of(request)) is not None

        ruling = await self._asking.answer(body, sender, is_wanted)
        self._decisions.labels(ruling.decision).inc()
        return web.json_response(text=as_json(asdict(ruling, dict_factory=_without_nulls)))


def _without_nulls(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in fields if value is not None}


def install(server: Server) -> None:
    """Add the route, and the task that sweeps reservations."""
    decider = SidecarDecider(server)
    asking = Asking(server.app[INBOX], decider)
    server.unguarded.append(ROUTE)
    server.app.add_routes([web.post(ROUTE, _DecideRoute(server, asking).handle)])
    server.app.on_cleanup.extend([decider.close, asking.close])
    server.every(_SWEEP_SECONDS, decider.sweep)

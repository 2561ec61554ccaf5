"""This module answers `GET /api/v1/decide/tools`, which tells a client what may run while the sidecar is down."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from aiohttp import web

from tracepolicy.guard.coverage import may_be_covered
from tracepolicy.guard.tool_lists import looked_back_at, selected_tools
from tracepolicy.policy import Policy
from tracepolicy.scan.guarded_tools import ROUTE
from tracepolicy.sidecar.auth import token_of
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure, unauthorized
from tracepolicy.support.globs import is_glob, matches

_AGES = {"refresh_seconds": 60, "max_age_seconds": 24 * 3600}


def install(server: Server) -> None:
    """Add the route."""
    server.unguarded.append(ROUTE)
    server.app.add_routes([web.get(ROUTE, partial(_handle, server))])


async def _handle(server: Server, request: web.Request) -> web.Response:
    if not (sender := server.access.sender(token_of(request))):
        raise unauthorized("the send token")
    if unknown := sorted(request.query.keys() - {"service", "environment"}):
        raise failure(web.HTTPBadRequest, f"unknown parameter `{unknown[0][:100]}`; there are service and environment")
    service, environment = request.query.get("service"), request.query.get("environment")
    if service and not sender.has(service):
        raise failure(web.HTTPForbidden, f"`{sender.name}` may send only for {', '.join(sender.services or ())}")
    policies = [each for each in server.policies if _may_apply(each, sender, service, environment)]
    return web.json_response(await asyncio.to_thread(_lists, policies))


def _lists(policies: Sequence[Policy]) -> dict[str, Any]:
    return {"selected": asdict(selected_tools(policies)), "looked_back_at": asdict(looked_back_at(policies)), **_AGES}


def _may_apply(policy: Policy, sender: Caller, service: str | None, environment: str | None) -> bool:
    """Tell whether a policy could judge a call that this sender asks about, of this service if one is given."""
    if not (scope := policy.applies_to):
        return True
    if not may_be_covered(service, environment, scope):
        return False
    if sender.services is None or scope.service is None:
        return True
    return any(_may_share_a_name(own, theirs) for own in sender.services for theirs in scope.service)


def _may_share_a_name(first: str, second: str) -> bool:
    if not (is_glob(first) and is_glob(second)):
        return matches(first, second) or matches(second, first)
    starts = [glob[: min(glob.index(mark) for mark in "*?[" if mark in glob)] for glob in (first, second)]
    return max(starts, key=len).startswith(min(starts, key=len))

"""This module serves the routes under `/targets/`, which Argo Rollouts, Flagger and flagd poll."""

import asyncio
import hashlib
import hmac
import json
from contextlib import suppress
from functools import partial

from aiohttp import web
from tracepolicy_exporters.base import Polled, Question

from tracepolicy.sidecar.auth import token_of
from tracepolicy.sidecar.notify.triggers import TRIGGERS
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure

_ROUTES = "/targets/"


def install(server: Server) -> None:
    """Add the routes of the polled targets."""
    server.unguarded.append(_ROUTES)
    for method in ("GET", "POST"):
        server.app.router.add_route(method, _ROUTES + "{name}/{verb}", partial(_answer, server))


async def _answer(server: Server, request: web.Request) -> web.Response:
    """Check the caller's token, and have the named target answer."""
    values = {**request.query, **await _metadata(request)}
    # Flagger can set no header, so its token comes in the body or the query.
    token = values.pop("token", "") or token_of(request)
    dispatcher = request.app[TRIGGERS].dispatchers.get(request.match_info["name"])
    target = dispatcher.target if dispatcher and isinstance(dispatcher.target, Polled) else None
    if target and target.token:
        is_admitted = hmac.compare_digest(token.encode(errors="replace"), target.token.get_secret_value().encode())
    else:
        is_admitted = (caller := server.access.caller_of(request, token)) is not None
        target = target if caller and target and caller.has(target.service) else None
    if not is_admitted:
        raise failure(web.HTTPUnauthorized, "send the target's `token`, or the read token if it has none")
    if not dispatcher or not target:
        raise failure(web.HTTPNotFound, "no target of that name answers requests")
    answer = await asyncio.to_thread(target.answer, Question(request.match_info["verb"], values), dispatcher.history)
    text = json.dumps(answer.body)
    tag = {"ETag": f'"{hashlib.sha256(text.encode()).hexdigest()[:16]}"'}
    if answer.status == 200 and request.headers.get("If-None-Match") == tag["ETag"]:
        return web.Response(status=304, headers=tag)
    return web.json_response(text=text, status=answer.status, headers=tag)


async def _metadata(request: web.Request) -> dict[str, str]:
    """Return the `metadata` of a JSON body, where Flagger puts a hook's values, and its `checksum` of the canary."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        body = json.loads(await request.read())
        values = (body.get("metadata") or {}) | ({"checksum": body["checksum"]} if body.get("checksum") else {})
        return {key: str(value) for key, value in values.items()}
    return {}

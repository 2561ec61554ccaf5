"""Plug triggers and targets into a server, with the routes that Argo Rollouts, Flagger and flagd poll."""

import asyncio
import hashlib
import hmac
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiohttp import web
from tracepolicy_exporters.base import Polled, Question

from tracepolicy.model.errors import suggest
from tracepolicy.sidecar import logs
from tracepolicy.sidecar.auth import StartError
from tracepolicy.sidecar.notify.triggers import TriggerRunner, missing_targets
from tracepolicy.sidecar.server import Server
from tracepolicy.sidecar.web.errors import failure

ACTIONS = web.AppKey("actions", TriggerRunner)
_ROUTES = "/targets/"
_REVIEW_SECONDS = 1


def install(server: Server) -> None:
    targets = server.config.targets
    for name in missing_targets(server.policy, targets):
        raise StartError(f"a trigger names the target `{name}`, which is not configured: {suggest(name, targets)}")
    if server.policy.triggers and not targets:
        logs.warning("no target is configured, so triggers are recorded and nothing is sent")

    def public_url() -> str | None:
        """Without the setting, links are of use only where the address that is listened on is one to go to."""
        address = server.addresses.get("listen")
        if server.config.public_url or not address or address.host in ("0.0.0.0", "::"):
            return server.config.public_url
        return f"{'https' if server.config.tls_cert else 'http'}://{address}"

    actions = server.app[ACTIONS] = TriggerRunner(server.store, server.policy, targets, server.registry, public_url)

    async def dispatchers(_: web.Application) -> AsyncIterator[None]:
        actions.start()
        yield
        await asyncio.to_thread(actions.stop)

    server.on_findings.append(actions.on_findings)
    server.every(_REVIEW_SECONDS, lambda: actions.review(server.policy))
    server.app.cleanup_ctx.append(dispatchers)
    server.unguarded.append(_ROUTES)
    for method in ("GET", "POST"):
        server.app.router.add_route(method, _ROUTES + "{name}/{verb}", partial(_answer, server))


async def _answer(server: Server, request: web.Request) -> web.Response:
    values = {**request.query, **await _metadata(request)}
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    # Flagger can set no header, so its token comes in the body or the query.
    token = values.pop("token", "") or (bearer.strip() if scheme.lower() == "bearer" else "")
    dispatcher = request.app[ACTIONS].dispatchers.get(request.match_info["name"])
    target = dispatcher.target if dispatcher and isinstance(dispatcher.target, Polled) else None
    if target and target.token:
        is_admitted = hmac.compare_digest(token.encode(errors="replace"), target.token.get_secret_value().encode())
    else:
        is_admitted = server.read_token.admits(token)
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
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return {key: str(value) for key, value in json.loads(await request.read())["metadata"].items()}
    return {}

"""Every route refuses a request in the same way: with a status and a JSON body that says why."""

import json
from collections.abc import Callable

from aiohttp import web


def failure(kind: Callable[..., web.HTTPException], message: str) -> web.HTTPException:
    """Return an error of this kind to raise, with the message as its JSON body."""
    return kind(text=json.dumps({"error": message}), content_type="application/json")


def unauthorized(which: str) -> web.HTTPException:
    """Return the error that asks for a token. `which` says what kind."""
    refusal = failure(web.HTTPUnauthorized, f"send `Authorization: Bearer TOKEN`, with {which}")
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal

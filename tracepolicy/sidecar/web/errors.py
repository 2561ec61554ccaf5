"""Every route refuses a request in the same way: with a status and a JSON body that says why."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from aiohttp import web

from tracepolicy.model.errors import Error
from tracepolicy.store.layout import StoreError


def failure(kind: Callable[..., web.HTTPException], message: str) -> web.HTTPException:
    """Return an error of this kind to raise, with the message as its JSON body."""
    return kind(text=json.dumps({"error": message}), content_type="application/json")


def unauthorized(which: str) -> web.HTTPException:
    """Return the error that asks for a token. `which` says what kind."""
    refusal = failure(web.HTTPUnauthorized, f"send `Authorization: Bearer TOKEN`, with {which}")
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal


@contextmanager
def refusing(statuses: Mapping[type[Error], type[web.HTTPError]]) -> Iterator[None]:
    """Turn each of these errors into the refusal that stands beside it, and a failure of the store into a 503."""
    try:
        yield
    except tuple(statuses) as error:
        raise failure(statuses[type(error)], str(error)) from error
    except (StoreError, sqlite3.OperationalError) as error:
        raise failure(web.HTTPServiceUnavailable, f"nothing was changed, since the store failed: {error}") from error

"""This module reads and writes the JSON bodies of the API's requests."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from aiohttp import web

from tracepolicy.model.errors import suggest
from tracepolicy.sidecar.web.errors import failure

_encode = msgspec.json.Encoder(decimal_format="number").encode


async def read_body(request: web.Request, most_bytes: int) -> bytes:
    """Return the body of a request that says it is JSON. Raises an `HTTPError` for any other, or a larger one."""
    # A web page cannot send this type to another site without that site's consent.
    if request.content_type != "application/json":
        raise failure(web.HTTPUnsupportedMediaType, "send `Content-Type: application/json`")
    return await request.clone(client_max_size=most_bytes).read()


def require_known_keys(body: Mapping[str, object], keys: Collection[str]) -> None:
    """Raise an `HTTPError` if the body has any other key, since a misspelt one would be passed over."""
    if unknown := body.keys() - set(keys):
        name = min(unknown)[:50]
        raise failure(web.HTTPBadRequest, f"there is no key `{name}`; {suggest(name, keys)}")


def as_json(data: Any) -> str:
    """Return data as JSON in which no number has lost a digit."""
    return msgspec.json.format(_encode(data), indent=0).decode()

"""This module checks each request to the `listen` address before its route sees it.

Unless a route says that it checks for itself, GET needs a caller who may read, and any other method one who may
operate. Keeping a caller to its own services is for each route.
"""

import ipaddress
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tracepolicy.sidecar.auth import CALLER, SAFE_METHODS, Access, token_of
from tracepolicy.sidecar.callers import ANONYMOUS_READER, Caller
from tracepolicy.sidecar.config import Config
from tracepolicy.sidecar.web.errors import failure, unauthorized

PROBES = ("/healthz", "/readyz")
_NO_OPERATOR = (
    "nobody may change anything on this sidecar; start it with TRACEPOLICY_OPERATOR_TOKEN, "
    "or give a token the role `operate` in --tokens-file"
)


def admission(access: Access, config: Config, unguarded: Sequence[str]) -> Middleware:
    """Return the middleware. `unguarded` has the prefixes of the paths that check for themselves, and may yet grow."""

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBES:
            return await handler(request)
        if access.is_open_to_read and not config.allow_anonymous and not _is_local_name(request):
            raise failure(web.HTTPForbidden, "with no read token, ask for localhost, or pass --allow-anonymous")
        if caller := access.caller_of(request):
            request[CALLER] = caller
        if request.path != "/" and not request.path.startswith(tuple(unguarded)):  # "/" only redirects
            if request.method not in SAFE_METHODS and not request.match_info.http_exception:
                _require_operator(access, request, caller)
            elif not caller:
                raise unauthorized("the read token")
        return await handler(request)

    return admit


def _require_operator(access: Access, request: web.Request, caller: Caller | None) -> None:
    if not access.anyone_may("operate"):
        raise failure(web.HTTPForbidden, _NO_OPERATOR)
    if not caller or caller is ANONYMOUS_READER:
        caller = access.holder_of(token_of(request))
    if not caller:
        raise unauthorized("a token that may operate")
    if not caller.may("operate"):
        raise failure(web.HTTPForbidden, f"`{caller.name}` may change nothing; that takes the role `operate`")
    require_same_site(access, request)


def require_same_site(access: Access, request: web.Request) -> None:
    """Raise an `HTTPError` if a page of another site made this request."""
    if access.is_cross_site(request):
        raise failure(web.HTTPForbidden, "a page of another site may change nothing here")


def _is_local_name(request: web.Request) -> bool:
    """Tell whether a request was addressed to localhost or to an IP address.

    Any other name may be a web page's own domain, pointed at 127.0.0.1 so that the page may read the answers.
    """
    try:
        name = request.url.host or "localhost"
        return name == "localhost" or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False

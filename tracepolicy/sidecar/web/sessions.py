"""This module keeps a browser signed in to the pages with a cookie, since a link in an alert carries no token."""

import hmac
import re
from collections.abc import Callable

from aiohttp import web

from tracepolicy.sidecar.auth import Token
from tracepolicy.support.durations import SECOND

_COOKIE = "tracepolicy_session"
_LIFETIME = 7 * 86_400  # seconds: one shift of on-call


class Sessions:
    """The maker and checker of session cookies, which are signed with the read token.

    A cookie is not the token: it opens only the pages, it expires, and a new token ends it.
    """

    def __init__(self, token: Token, clock: Callable[[], int]) -> None:
        self._token, self._clock = token, clock

    def admits(self, request: web.Request) -> bool:
        return self._token.admits_request(request) or self.is_signed_in(request)

    def is_signed_in(self, request: web.Request) -> bool:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]+", request.cookies.get(_COOKIE, ""))
        if not (found and self._token.is_set):
            return False
        expires = int(found[1])
        return hmac.compare_digest(found[0], self._proof(expires)) and self._clock() < expires * SECOND

    def opening(self, request: web.Request) -> str:
        """Return the value of `Set-Cookie` that starts a session."""
        return _cookie(request, self._proof(self._clock() // SECOND + _LIFETIME), _LIFETIME)

    def closing(self, request: web.Request) -> str:
        """Return the value of `Set-Cookie` that ends a session."""
        return _cookie(request, "", 0)

    def _proof(self, expires: int) -> str:
        return f"{expires}.{self._token.sign(f'session until {expires}')}"


def _cookie(request: web.Request, value: str, seconds: int) -> str:
    # With no Path, it belongs to the pages' folder, wherever a proxy has put that. Under SameSite=Strict, a link
    # followed from a chat or a pager would come without it.
    is_secure = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
    return f"{_COOKIE}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax" + "; Secure" * is_secure

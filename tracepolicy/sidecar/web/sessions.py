"""This module keeps a browser signed in to the pages with a cookie, since a link in an alert carries no token."""

import hmac
import re
import secrets
from collections.abc import Callable

from aiohttp import web

from tracepolicy.sidecar.auth import Access, Token
from tracepolicy.sidecar.callers import Caller
from tracepolicy.support.durations import SECOND

_COOKIE = "tracepolicy_session"
_LIFETIME = 7 * 86_400  # seconds: one shift of on-call


class Sessions:
    """The maker and checker of session cookies, each of which is signed with the token that opened it.

    A cookie is not the token: it opens only the pages, it expires, and a new token ends it.
    """

    def __init__(self, access: Access, clock: Callable[[], int]) -> None:
        self._access, self._clock = access, clock
        self._key = secrets.token_bytes(32)

    def caller_of(self, request: web.Request) -> Caller | None:
        """Return who asks for a page, by their cookie or else as the API would. None is nobody who may read."""
        return self._signed_in(request) or self._access.caller_of(request)

    def is_signed_in(self, request: web.Request) -> bool:
        return self._signed_in(request) is not None

    def _signed_in(self, request: web.Request) -> Caller | None:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]+", request.cookies.get(_COOKIE, ""))
        if not found or self._clock() >= int(found[1]) * SECOND:
            return None
        for token in self._tokens():
            if hmac.compare_digest(found[0], _proof(token, int(found[1]))):
                is_operator = token is self._access.operator_token
                return (
                    Caller("operator", frozenset({"operate"})) if is_operator else Caller("reader", frozenset({"read"}))
                )
        return None

    def _tokens(self) -> list[Token]:
        return [each for each in (self._access.operator_token, self._access.read_token) if each.is_set]

    def opening(self, request: web.Request, presented: str) -> str | None:
        """Return the value of `Set-Cookie` that starts a session, or None if this is no token that may read."""
        token = next((each for each in self._tokens() if each.admits(presented)), None)
        return _cookie(request, _proof(token, self._clock() // SECOND + _LIFETIME), _LIFETIME) if token else None

    def closing(self, request: web.Request) -> str:
        """Return the value of `Set-Cookie` that ends a session."""
        return _cookie(request, "", 0)

    def form_token(self, caller: Caller) -> str:
        """Return the value that a form which changes something must carry, and that no other site can know."""
        return hmac.new(self._key, caller.name.encode(), "sha256").hexdigest()

    def is_own_form(self, request: web.Request, caller: Caller, form_token: str) -> bool:
        """Tell whether a posted form came from one of our own pages."""
        is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
        return is_ours and hmac.compare_digest(form_token.encode(errors="replace"), self.form_token(caller).encode())


def _proof(token: Token, expires: int) -> str:
    return f"{expires}.{token.sign(f'session until {expires}')}"


def _cookie(request: web.Request, value: str, seconds: int) -> str:
    # With no Path, it belongs to the pages' folder, wherever a proxy has put that. Under SameSite=Strict, a link
    # followed from a chat or a pager would come without it.
    is_secure = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
    return f"{_COOKIE}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax" + "; Secure" * is_secure

"""This module keeps a browser signed in to the pages with a cookie, since a link in an alert carries no token."""

import hmac
import re
from collections.abc import Callable

from aiohttp import web

from tracepolicy.sidecar.auth import Access
from tracepolicy.sidecar.callers import Caller
from tracepolicy.support.durations import SECOND

_COOKIE = "tracepolicy_session"
_LIFETIME = 7 * 86_400  # seconds: one shift of on-call


class Sessions:
    """The maker and checker of session cookies, each of which is signed for the token that opened it.

    A cookie is not the token: it opens only the pages, it expires, and it ends when the token is revoked.
    It has the rights that the token has now.
    """

    def __init__(self, access: Access, clock: Callable[[], int]) -> None:
        self._access, self._clock = access, clock

    def caller_of(self, request: web.Request) -> Caller | None:
        """Return who asks for a page, by their cookie or else as the API would. None is nobody who may read."""
        return self._signed_in(request) or self._access.caller_of(request)

    def is_signed_in(self, request: web.Request) -> bool:
        return self._signed_in(request) is not None

    def _signed_in(self, request: web.Request) -> Caller | None:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]+", request.cookies.get(_COOKIE, ""))
        if not found or self._clock() >= int(found[1]) * SECOND:
            return None
        for holder in self._access.sources.current.callers.values():
            if holder.may("read") and hmac.compare_digest(found[0], self._proof(holder, int(found[1]))):
                return self._access.named(holder, request)
        return None

    def _proof(self, holder: Caller, expires: int) -> str:
        text = f"session until {expires}"
        if token := self._access.sources.current.values.get(holder.token_digest):
            return f"{expires}.{hmac.new(token.encode(), text.encode(), 'sha256').hexdigest()}"
        # The hash of a named token is no secret, so it cannot be the key.
        return f"{expires}.{self._access.sign(holder, text)}"

    def opening(self, request: web.Request, presented: str) -> str | None:
        """Return the value of `Set-Cookie` that starts a session, or None if this is no token that may read.

        Another site cannot sign a browser in, which would put its own token's name to what the person then does.
        """
        holder = self._access.holder_of(presented)
        if not holder or not holder.may("read") or self._access.is_cross_site(request):
            return None
        return _cookie(request, self._proof(holder, self._clock() // SECOND + _LIFETIME), _LIFETIME)

    def closing(self, request: web.Request) -> str:
        """Return the value of `Set-Cookie` that ends a session."""
        return _cookie(request, "", 0)

    def form_token(self, caller: Caller) -> str:
        """Return the value that a form which changes something must carry, and that no other site can know."""
        return self._access.sign(caller, f"form of {caller.name}")

    def is_own_form(self, request: web.Request, caller: Caller, form_token: str) -> bool:
        """Tell whether a posted form came from one of our own pages."""
        has_token = hmac.compare_digest(form_token.encode(errors="replace"), self.form_token(caller).encode())
        return has_token and not self._access.is_cross_site(request)


def _cookie(request: web.Request, value: str, seconds: int) -> str:
    # With no Path, it belongs to the pages' folder, wherever a proxy has put that. Under SameSite=Strict, a link
    # followed from a chat or a pager would come without it.
    is_secure = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
    return f"{_COOKIE}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax" + "; Secure" * is_secure

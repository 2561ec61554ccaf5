"""This module tells who sent a request, by its token or by a trusted proxy's header."""

import hmac
import secrets
from dataclasses import replace
from ipaddress import ip_address
from itertools import chain
from urllib.parse import urlsplit

from aiohttp import web

from tracepolicy.sidecar.callers import ANONYMOUS_READER, ANONYMOUS_SENDER, Caller, Role
from tracepolicy.sidecar.config import Config, StartError
from tracepolicy.sidecar.tokens import TokenSources
from tracepolicy.sidecar.tokens_file import Proxy, digest_of
from tracepolicy.store.session_key import session_key
from tracepolicy.store.writer import Store

CALLER = web.RequestKey("caller", Caller)  # every request that got past the check of its token has one
SAFE_METHODS = ("GET", "HEAD")
_LONGEST_NAME = 254  # of a person, as of an email address


def bearer_token(authorization: str) -> str:
    """Return the token in an `Authorization` header, or an empty text."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_of(request: web.BaseRequest) -> str:
    return bearer_token(request.headers.get("Authorization", ""))


class Access:
    """Who may do what. Raises `StartError` if an address is open to other machines with no token.

    Whether sending and reading need a token is decided by the settings, so no change to a file opens either.
    """

    def __init__(self, config: Config) -> None:
        self.sources, self._config = TokenSources(config), config
        self.is_open_to_send, self.is_open_to_read = (
            not config.tokens_file and all(each.role != role for each in self.sources.current.single)
            for role in ("send", "read")
        )
        self._key = secrets.token_bytes(32)
        for option, address, is_open, kind in (
            ("--otlp-http", config.otlp_http, self.is_open_to_send, "send"),
            ("--otlp-grpc", config.otlp_grpc, self.is_open_to_send, "send"),
            ("--listen", config.listen, self.is_open_to_read, "read"),
        ):
            if address and not address.is_loopback and is_open and not config.allow_anonymous:
                raise StartError(
                    f"{option} {address} is open to other machines and has no token: set TRACEPOLICY_{kind.upper()}_"
                    f"TOKEN, --{kind}-token-file or --tokens-file, or pass --allow-anonymous"
                )

    def keep_key_in(self, store: Store) -> None:
        """Sign with the store's key from now on, so that sessions and forms outlast a restart."""
        if self._config.tokens_file or self.anyone_may("operate"):
            with store.transaction() as database:
                self._key = session_key(database)

    def sign(self, caller: Caller, text: str) -> str:
        """Return an HMAC of the text that only this sidecar can make, and only while the caller has the same token."""
        return hmac.new(self._key, f"{caller.token_digest} {text}".encode(), "sha256").hexdigest()

    def anyone_may(self, role: Role) -> bool:
        return self.sources.current.anyone_may(role)

    def holder_of(self, token: str) -> Caller | None:
        """Return whose token this is. The time that this takes tells only of its hash."""
        return self.sources.current.callers.get(digest_of(token)) if token else None

    def sender(self, token: str) -> Caller | None:
        """Return who presents this token, or no token, with spans. None is nobody who may send."""
        if self.is_open_to_send:
            return ANONYMOUS_SENDER
        return holder if (holder := self.holder_of(token)) and holder.may("send") else None

    def caller_of(self, request: web.BaseRequest, token: str = "") -> Caller | None:
        """Return who asks the API or the pages, by a token or else by the proxy's word. None is nobody who may read."""
        if (holder := self.holder_of(token or token_of(request))) and holder.may("read"):
            return self.named(holder, request)
        return self._person(request) or (ANONYMOUS_READER if self.is_open_to_read else None)

    def named(self, holder: Caller, request: web.BaseRequest) -> Caller:
        """Return a token's holder, with the name of the person who uses it if the proxy gives one."""
        user = _user_of(request, self.sources.current.file.proxy)
        return replace(holder, name=f"{user} (token {holder.name})", person=user) if user else holder

    def _person(self, request: web.BaseRequest) -> Caller | None:
        """Return the person whom the proxy names, with the rights of every entry that includes them.

        In a request that may change something, they have only the services that they operate, if there are any.
        """
        file = self.sources.current.file
        if not file.proxy or not (user := _user_of(request, file.proxy)):
            return None
        listed = request.headers.getall(file.proxy.groups_header, ()) if file.proxy.groups_header else ()
        groups = {name for each in listed for name in map(str.strip, each.split(",")) if name}
        grants = [each for each in file.people if each.includes(user, groups)]
        approves_as = tuple(chain(*(each.approver_roles for each in grants)))
        if request.method not in SAFE_METHODS:
            grants = [each for each in grants if each.role == "operate"] or grants
        scopes = [each.scope for each in grants if each.scope]
        services = tuple(dict.fromkeys(chain(*scopes))) if len(scopes) == len(grants) else None
        roles = frozenset(each.role for each in grants)
        return Caller(user, roles, services, approver_roles=approves_as) if grants else None

    def is_cross_site(self, request: web.BaseRequest) -> bool:
        """Tell whether a browser says that a page of another origin made this request.

        Over plain HTTP it sends no `Sec-Fetch-Site`, and from our own forms it sends `Origin: null`. So this is only
        the second defence, after a form's token or the content type of JSON.
        """
        if site := request.headers.get("Sec-Fetch-Site"):
            return site not in ("same-origin", "none")
        origin = request.headers.get("Origin", "null")
        ours = (request.host, request.headers.get("X-Forwarded-Host"), urlsplit(self._config.public_url or "").netloc)
        return origin != "null" and origin.partition("://")[2].lower() not in (each.lower() for each in ours if each)


def _user_of(request: web.BaseRequest, proxy: Proxy | None) -> str | None:
    """Return the one name in the proxy's header, if the connection is from the proxy."""
    if not proxy or not request.remote:
        return None
    peer = ip_address(request.remote)
    peer = getattr(peer, "ipv4_mapped", None) or peer
    # A proxy that adds its header to the browser's own gives two names, in two lines or with a comma.
    user = ",".join(request.headers.getall(proxy.user_header, ())).strip()
    is_a_name = 0 < len(user) <= _LONGEST_NAME and user.isprintable() and "," not in user
    return user if is_a_name and any(peer in network for network in proxy.addresses) else None

"""This module checks the bearer tokens for sending and for reading, and loads the TLS certificate."""

import hmac
import os
import ssl
from pathlib import Path

from aiohttp import web

from tracepolicy.model.errors import Error
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.config import Config
from tracepolicy.store.privacy import read_secret

CALLER = web.RequestKey("caller", Caller)  # every request that got past the check of its token has one


class StartError(Error):
    """An error for a sidecar that cannot start as it is set up."""


class Token:
    """A bearer token, read from a file or else from a variable. A token that is not set admits everybody."""

    def __init__(self, file: Path | None, variable: str) -> None:
        self._value = read_secret(file) if file else os.environ.get(variable, "").strip()
        if (file or variable in os.environ) and not self._value:
            raise StartError(f"{file or variable}: the token is empty")

    @property
    def is_set(self) -> bool:
        return bool(self._value)

    def admits(self, token: str) -> bool:
        return not self._value or hmac.compare_digest(token.encode(errors="replace"), self._value.encode())

    def sign(self, text: str) -> str:
        """Return an HMAC of the text, which proves that its maker had the token and does not give the token away."""
        return hmac.new(self._value.encode(), text.encode(), "sha256").hexdigest()

    def admits_header(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return self.admits(token.strip() if scheme.lower() == "bearer" else "")

    def admits_request(self, request: web.BaseRequest) -> bool:
        return self.admits_header(request.headers.get("Authorization", ""))


def tokens_of(config: Config) -> tuple[Token, Token]:
    """Return the tokens for sending and for reading.

    Raises `StartError` if an address is open to other machines with no token, unless the settings allow that.
    """
    send = Token(config.send_token_file, "TRACEPOLICY_SEND_TOKEN")
    read = Token(config.read_token_file, "TRACEPOLICY_READ_TOKEN")
    for option, address, token, kind in (
        ("--otlp-http", config.otlp_http, send, "send"),
        ("--otlp-grpc", config.otlp_grpc, send, "send"),
        ("--listen", config.listen, read, "read"),
    ):
        if address and not address.is_loopback and not token.is_set and not config.allow_anonymous:
            raise StartError(
                f"{option} {address} is open to other machines and has no token: "
                f"set TRACEPOLICY_{kind.upper()}_TOKEN or --{kind}-token-file, or pass --allow-anonymous"
            )
    return send, read


class Access:
    """The sidecar's tokens, and who each stands for."""

    def __init__(self, config: Config) -> None:
        self.send_token, self.read_token = tokens_of(config)
        self.operator_token = Token(None, "TRACEPOLICY_OPERATOR_TOKEN")

    def with_token(self, token: str) -> Caller | None:
        """Return who presents this token, or no token, to the API or the pages. None is nobody who may read."""
        if self.operator_token.is_set and self.operator_token.admits(token):
            return Caller("operator", frozenset({"operate"}))
        if self.read_token.admits(token):
            return Caller("reader" if self.read_token.is_set else "anonymous", frozenset({"read"}))
        return None

    def caller_of(self, request: web.BaseRequest) -> Caller | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return self.with_token(token.strip() if scheme.lower() == "bearer" else "")


def tls_context(config: Config) -> ssl.SSLContext | None:
    """Return the context for the HTTP listeners, or None without TLS. Raises `StartError` if it does not load."""
    if not config.tls_cert or not config.tls_key:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
    except OSError as error:
        cause = (
            "they are not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise StartError(f"{config.tls_cert}, {config.tls_key}: {cause}") from error
    return context

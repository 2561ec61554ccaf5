"""This module checks the addresses and the secrets that a user gives `assess`, and posts JSON to them."""

import os
from dataclasses import dataclass, field
from typing import Self

from tracepolicy.model.errors import Error
from tracepolicy.support.addresses import http_parts
from tracepolicy.support.http import HttpReply, proxy_for, send


@dataclass(frozen=True)
class PostAddress:
    """A URL that is safe to print, with the bearer token that goes to it and nowhere else."""

    url: str
    variable: str  # where the token comes from
    token: str = field(repr=False)

    @classmethod
    def of(cls, option: str, given: str, path: str, variable: str) -> Self:
        """Return the address of `path` under a base URL. An error never quotes the URL, which may hold a secret."""
        if not http_parts(given) or "@" in given or "?" in given or "#" in given or not _is_one_word(given):
            raise Error(f"{option} must be an http or https address with no login or query; a key goes in {variable}")
        if not _is_one_word(token := os.environ.get(variable, "").strip()):
            raise Error(f"{variable} has a character that no key has")
        return cls(given.rstrip("/").removesuffix(path) + path, variable, token)

    def post(self, body: bytes, timeout: float) -> HttpReply:
        headers = {"Content-Type": "application/json", "User-Agent": "tracepolicy"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return send("POST", self.url, body, headers, timeout=timeout, proxy=proxy_for(self.url))

    def without_token(self, text: str) -> str:
        """Return a server's text without the token, which some servers echo."""
        return text.replace(self.token, "<secret>") if self.token else text

    @property
    def refusal_hint(self) -> str:
        return f"check {self.variable}" if self.token else f"set {self.variable}"


def _is_one_word(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


def why_unanswered(error: Exception) -> str:
    """Say why a request got no answer, in words that quote none of it."""
    return "timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", None) or type(error).__name__

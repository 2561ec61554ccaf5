"""This module sends a hook's requests to its sidecar.

`http.client` uses no proxy and follows no redirect, either of which would give the token, and the decision, to
somebody else. A hook sets no time-out here, because it has one deadline for everything.
"""

import json
import os
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from tracepolicy.hooks.options import DECIDE_ROUTE, split_url
from tracepolicy.model.errors import Error
from tracepolicy.model.rulings import ApprovalRequest, Ruling
from tracepolicy.support.files import decode_text

_LONGEST_ANSWER = 8 << 20
_GATEWAY_STATUSES = (502, 503, 504)


class NoAnswer(Error):
    """An error for a request that got no usable answer."""


class SidecarDown(NoAnswer):
    """An error for a sidecar that is not there, as against one that refuses the request."""


class SidecarClient:
    """A client of one sidecar."""

    def __init__(self, url: str, token_file: Path | None, timeout: float | None = None) -> None:
        self._url, self._timeout = split_url(url), timeout
        self._headers = {"Content-Type": "application/json"}
        if token := read_token(token_file):
            self._headers["Authorization"] = f"Bearer {token}"

    def decide(self, request: dict[str, Any]) -> Ruling:
        """Return the sidecar's ruling on a call."""
        text = self.send(DECIDE_ROUTE, request)
        try:
            answer = json.loads(text)
            if answer["decision"] not in ("allow", "deny", "needs_approval"):
                raise ValueError(answer["decision"])
            approval = None
            if given := answer.get("approval"):
                optional = given.get("url"), given.get("arguments")
                approval = ApprovalRequest(given["id"], given["status"], given["expires_at"], *optional)
            rules = tuple(map(str, answer["rules"]))
            return Ruling(answer["decision"], str(answer["reason"]), rules, answer["verified"] is True, approval)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise NoAnswer(f"the answer from {self._url.netloc} is not a sidecar's decision") from None

    def send(self, route: str, document: dict[str, Any] | None = None) -> bytes:
        """Post a document, or with none get the route, and return the body of a 200."""
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        body = None if document is None else encode(document)
        try:
            with closing(kind(self._url.netloc, timeout=self._timeout)) as connection:
                connection.request("POST" if body else "GET", self._url.path + route, body, self._headers)
                answer = connection.getresponse()
                text = answer.read(_LONGEST_ANSWER)
        except (OSError, HTTPException) as error:
            cause = (error.strerror or error) if isinstance(error, OSError) else "it does not answer in HTTP"
            raise SidecarDown(f"the sidecar at {self._url.netloc} cannot be reached: {cause}") from None
        if answer.status != 200:
            failure = SidecarDown if answer.status in _GATEWAY_STATUSES else NoAnswer
            raise failure(f"the sidecar at {self._url.netloc} answered {answer.status}{_explanation(text)}")
        return text


def encode(document: Any) -> bytes:
    """Return JSON in UTF-8. Half a surrogate pair, which JavaScript allows and UTF-8 does not, becomes `?`."""
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def read_token(file: Path | None) -> str:
    """Return the send token, which is empty if there is none."""
    source = str(file or "TRACEPOLICY_SEND_TOKEN")
    try:
        token = (decode_text(file.read_bytes(), "replace") if file else os.environ.get(source, "")).strip()
    except OSError as error:
        raise NoAnswer(f"{source}: {error.strerror}") from None
    if not (token.isascii() and token.isprintable()) or (file and not token):
        raise NoAnswer(f"{source} must hold a token, as one line of ASCII")
    return token


def _explanation(text: bytes) -> str:
    """Return a sidecar's own words. Any other server's page is kept from the model."""
    try:
        return f": {json.loads(text)['error']:.300}"
    except (ValueError, KeyError, TypeError, RecursionError):
        return ""

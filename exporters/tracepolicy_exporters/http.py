"""This module sends an exporter's HTTP requests, and sorts failures into those to retry and those not to.

A URL may be a secret, so no error names more of it than its host.
"""

import base64
import http.client
import json
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from tracepolicy.support.durations import SECOND
from tracepolicy.support.http import proxy_for, send
from tracepolicy.support.retries import retry_after
from tracepolicy_exporters.base import Duration, Notifier, Refused, Retry


def _url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    with suppress(ValueError):
        parts = urlsplit(text)
        if re.fullmatch(r"[!-~]+", text) and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise ValueError("a URL that starts with http:// or https://, in ASCII and with no spaces")


def _headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]*", value.get_secret_value()):
            raise ValueError("names of headers, each with one line of ASCII")
    return headers


Url = Annotated[SecretStr, AfterValidator(_url)]
Headers = Annotated[dict[str, SecretStr], AfterValidator(_headers)]
one_or_more = BeforeValidator(lambda value: value if isinstance(value, list | tuple) and value else [value])


def is_temporary(status: int) -> bool:
    """Tell whether a status means a temporary failure, which is worth retrying."""
    return status in (408, 429) or status >= 500


@dataclass(frozen=True)
class Response:
    """A server's answer, with the host that may be named in an error."""

    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except ValueError:
            raise Retry(f"{self.host} answered with something other than JSON") from None

    def succeeded(self, is_retried: Callable[[int], bool] = is_temporary) -> "Response":
        """Return this answer if it is a 2xx.

        Otherwise raise `Retry` if `is_retried` is true of its status, or else `Refused`.
        """
        if 200 <= self.status < 300:
            return self
        reason = f"{self.host} answered {self.status}{self._cause()}"
        raise (
            Retry(reason, retry_after(self.headers.get("Retry-After"))) if is_retried(self.status) else Refused(reason)
        )

    def _cause(self) -> str:
        """Return a code such as Slack's, or an API's `message`. An error page may repeat the URL, so it is left out."""
        if re.fullmatch(rb"[a-z_]{1,40}", self.body):
            return f": {self.body.decode()}"
        with suppress(ValueError, TypeError, KeyError):
            return f": {json.loads(self.body)['message']}"
        return ""


@cache
def _public_authorities() -> ssl.SSLContext:
    return ssl.create_default_context()


def request(
    method: str, url: str, body: bytes | None, headers: Mapping[str, str], *, timeout: float, ca_file: Path | None
) -> Response:
    """Send one request, and follow no redirect. Raises `Retry` if no answer comes.

    A login in the URL becomes basic authentication. The environment's proxy is used, except for this machine.
    """
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"User-Agent": "tracepolicy", **headers}
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(unquote(login).encode()).decode()
    try:
        context = ssl.create_default_context(cafile=ca_file) if ca_file else _public_authorities()
    except OSError as error:
        raise Retry(f"{ca_file} cannot be read as certificates: {error.strerror}") from None
    proxy = proxy_for(url)
    address = parts._replace(netloc=host).geturl()
    try:
        return Response(host, *send(method, address, body, headers, timeout=timeout, proxy=proxy, tls=context))
    except (OSError, http.client.HTTPException) as error:
        said = getattr(error, "strerror", None) or ("timed out" if isinstance(error, TimeoutError) else None)
        raise Retry(f"no answer from {host}: {said or type(error).__name__}") from None


class HttpNotifier(Notifier):
    """A notifier that posts, with the settings that all of those share."""

    headers: Headers = {}  # noqa: RUF012 (pydantic copies defaults)
    timeout: Duration = 15 * SECOND
    ca_file: Path | None = None

    def post(self, url: str, body: bytes, content_type: str, more: Mapping[str, str] | None = None) -> Response:
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        headers |= {"Content-Type": content_type, **(more or {})}
        return request("POST", url, body, headers, timeout=self.timeout / SECOND, ca_file=self.ca_file)

    def post_json(self, url: str, value: object) -> Response:
        return self.post(url, json.dumps(value).encode(), "application/json")


def joined(url: SecretStr, path: str) -> str:
    """Return the URL with this path at its end, whether or not it was written with it."""
    parts = urlsplit(url.get_secret_value())
    return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()

"""This module makes requests to a server that holds traces, with retries, and keeps its secrets out of errors."""

import base64
import io
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from tracepolicy.model.errors import InputError, Problem
from tracepolicy.model.masks import MASK
from tracepolicy.spans.compression import BLOCK, joined
from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.limits import largest_record, most_values, too_large, with_advice
from tracepolicy.spans.streams import read_stream
from tracepolicy.spans.units import Item
from tracepolicy.support.http import root_cause
from tracepolicy.support.retries import backoff, retry_after

HEADERS_VARIABLE = "TRACEPOLICY_QUERY_HEADERS"

_TIMEOUTS = (10, 300)  # seconds to connect, and of silence
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.25, 2, 6 * 3600  # seconds
_LONGEST_QUOTE = 300
_SHORTEST_SECRET = 6  # to hide a shorter text would garble the words around it
_REQUEST_ERRORS = (requests.RequestException, HTTPError, UnicodeError)


class RequestFailed(InputError):
    """An error for a request that got no usable answer. `status` is 0 if it got none at all."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Retries(Retry):
    """The library's retries, with the waits that our other clients use."""

    def get_backoff_time(self) -> float:
        return backoff(len(self.history), _FIRST_PAUSE, _LONGEST_PAUSE)

    def get_retry_after(self, response: BaseHTTPResponse) -> float:
        return min(retry_after(response.headers.get("Retry-After")) or 0, _LONGEST_ASKED_PAUSE)


class _HttpSession(requests.Session):
    """A session that retries, and that keeps the configured headers from any other host."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__()
        self._private = list(headers)
        self.headers.update(headers)
        # Every request only reads, so a POST may be repeated too.
        busy = (429, 502, 503, 504)
        retries = _Retries(total=4, connect=1, status_forcelist=busy, allowed_methods=None, raise_on_status=False)
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retries))

    def sent_in_private(self, answer: requests.Response) -> list[str]:
        """Return the values of the headers that may hold a credential, in the first request that led to an answer."""
        headers = (answer.history or [answer])[0].request.headers
        return [str(headers[name]) for name in ("Authorization", *self._private) if name in headers]

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        """Drop the body of a redirect, which the library would decompress whole."""
        if target := super().get_redirect_target(resp):
            resp.raw.close()
        return target

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Drop our headers on a redirect to another host. The library drops `Authorization`, but not an API key."""
        if self.should_strip_auth(response.url, prepared_request.url or ""):
            for name in self._private:
                prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)


@dataclass(frozen=True)
class TraceServer:
    """The address of a server and the headers to send it. Unlike a `Client`, it can be pickled."""

    url: str = field(repr=False)  # may hold a password
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        return without_secrets(self.url)

    def connect(self) -> "Client":
        return Client(self.url, _HttpSession(dict(self.headers)))


class Client:
    """An open session with a server. Its methods raise `RequestFailed` for any answer but a good one."""

    def __init__(self, url: str, session: _HttpSession) -> None:
        self._url, self._session = url, session

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def open(self, path: str, query: Mapping[str, Any] | None = None, body: bytes | None = None) -> requests.Response:
        """Return an answer whose body is still to be read. The caller closes it. A request with a `body` is a POST."""
        method = "GET" if body is None else "POST"
        try:
            answer = self._session.request(
                method, self._url + path, params=query, data=body, timeout=_TIMEOUTS, stream=True
            )
            if answer.ok:
                return answer
            with answer:
                text = next(answer.iter_content(BLOCK), b"").decode(errors="replace")
        except _REQUEST_ERRORS as error:
            raise RequestFailed(_cause(error)) from None
        if answer.status_code in (401, 403):
            advice = f"put `user:password@` in the URL, or set {HEADERS_VARIABLE}"
            raise RequestFailed(f"access was refused (HTTP {answer.status_code}); {advice}", answer.status_code)
        text = _without_credentials(text, self._session.sent_in_private(answer))
        said = "" if text.lstrip().startswith("<") else " ".join(text[:_LONGEST_QUOTE].split())
        raise RequestFailed(f"HTTP {answer.status_code}: {said or answer.reason}", answer.status_code)

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> bytes:
        """Return the body of an answer, which is one record as far as the limits go."""
        try:
            with self.open(path, query) as answer:
                body = joined(answer.iter_content(BLOCK), largest_record())
        except _REQUEST_ERRORS as error:
            raise RequestFailed(_cause(error)) from None
        if body is None:
            raise RequestFailed(too_large("an answer"), answer.status_code)
        if len(body) > most_values() and count_values(body)[0] > most_values():
            raise RequestFailed(with_advice(f"an answer with more than {most_values():,} values"), answer.status_code)
        return body

    def post(self, path: str, query: Mapping[str, Any], body: bytes, into: IO[bytes]) -> None:
        """Write the answer to a file. If it breaks off, the error has the answer's status and the file what came."""
        with self.open(path, query, body) as answer:
            try:
                for block in answer.iter_content(BLOCK):
                    into.write(block)
            except _REQUEST_ERRORS:
                raise RequestFailed("the answer broke off", answer.status_code) from None
            except OSError as error:
                raise RequestFailed(f"the answer could not be kept in a temporary file: {error.strerror}") from None

    def json(self, path: str, query: Mapping[str, Any] | None = None) -> dict[str, Any]:
        body = self.get(path, query)
        try:
            return msgspec.json.decode(body, type=dict[str, Any])
        except (ValueError, RecursionError):
            raise RequestFailed(f"the answer to {path} is not a JSON object", HTTPStatus.OK) from None


@dataclass(frozen=True)
class Download:
    """A unit of reading that is a trace file at a URL."""

    server: TraceServer
    size: int = 0

    @property
    def name(self) -> str:
        return self.server.name

    def read(self) -> Iterator[Item]:
        try:
            with self.server.connect() as client, client.open("") as answer:
                answer.raw.decode_content, answer.raw.auto_close = True, False
                yield from read_stream(io.BufferedReader(answer.raw), self.name)
        except RequestFailed as error:
            yield Problem(self.name, str(error))
        except HTTPError as error:
            yield Problem(self.name, f"the download stopped early: {_cause(error)}")


def list_at(answer: Mapping[str, Any], key: str, beside: Collection[str] = ()) -> list[Any]:
    """Return the list under `key` in an answer. Raises `RequestFailed` if something else is in its place.

    Servers leave an empty list out, so an answer with no keys but those `beside` it counts as empty.
    """
    found = answer.get(key)
    if isinstance(found, list):
        return found
    if found is None and (key in answer or answer.keys() <= set(beside)) and not answer.get("errors"):
        return []
    raise RequestFailed(f"its answer has no list of `{key}`: {json.dumps(answer)[:_LONGEST_QUOTE]}")


def configured_headers() -> tuple[tuple[str, str], ...]:
    """Return the headers in the environment, which are `name=value,name=value` as in OpenTelemetry's variables."""
    entries = [entry.partition("=") for entry in os.environ.get(HEADERS_VARIABLE, "").split(",") if entry.strip()]
    if not all(equals for _, equals, _ in entries):
        raise InputError(f"{HEADERS_VARIABLE} must read `name=value,name=value`")
    return tuple((name.strip(), unquote(value).strip()) for name, _, value in entries)


def without_secrets(url: str) -> str:
    """Return a URL with no login, and with no query, which may hold a signature."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _without_credentials(text: str, headers: list[str]) -> str:
    """Hide the credentials in a server's error, since some proxies repeat the request."""
    secrets = [value.split()[-1] for value in headers if value.strip()]
    for value in (each for each in headers if each.startswith("Basic ")):
        with suppress(ValueError):
            secrets.append(base64.b64decode(value.split()[-1]).decode().partition(":")[2])
    for secret in (each for each in secrets if len(each) >= _SHORTEST_SECRET):
        text = text.replace(secret, MASK)
    return text


def _cause(error: BaseException) -> str:
    """Describe the innermost error. The outer ones repeat the URL or a header, with their secrets."""
    error = root_cause(error)
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return f"the server could not be reached: {error.strerror or error}"
    return f"the request failed ({type(error).__name__})"

"""This module sends one HTTP request that may carry a secret in its URL or its headers.

It uses the transport of `requests` with no session. A session would follow redirects, which take the secret somewhere
that nobody configured, and would put a login from `.netrc` in place of our own.
"""

import logging
import ssl
import sys
from collections.abc import Mapping
from contextlib import closing
from contextvars import ContextVar
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError

LONGEST_BODY = 64 * 2**20  # bytes of an answer that are read
_LIBRARY_ERRORS = (requests.RequestException, HTTPError)

# urllib3 logs whole URLs, so it is silenced while it sends for us. It still logs the program's other requests.
_is_sending = ContextVar("is_sending", default=False)
for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(lambda _: not _is_sending.get())


class HttpReply(NamedTuple):
    """A server's answer, whatever its status. The names of `headers` are matched in any case."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class _Transport(HTTPAdapter):
    """A transport that trusts the authorities of a TLS context, or else the system's, in place of certifi's."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": self._tls}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Leave certifi's bundle out. The pool requires a valid certificate already."""


def send(
    method: str,
    url: str,
    body: bytes | None,
    headers: Mapping[str, str],
    *,
    timeout: float,
    proxy: str | None = None,
    tls: ssl.SSLContext | None = None,
) -> HttpReply:
    """Send a request once, and return the answer. `timeout` is in seconds, for connecting and for each read.

    With no answer it raises the `OSError` or `http.client.HTTPException` behind the library's error, whose own text
    would quote the URL or a header.
    """
    outer, sending = sys.exception(), _is_sending.set(True)
    try:
        request = requests.Request(method, url, {name: value.strip() for name, value in headers.items()}, data=body)
        prepared = request.prepare()
        prepared.url = url  # as it was written, since a signature may cover its spelling
        with closing(_Transport(tls)) as transport:
            proxies = {"all": proxy} if proxy else {}
            with transport.send(prepared, stream=True, timeout=timeout, proxies=proxies) as answer:
                return HttpReply(answer.status_code, answer.headers, answer.raw.read(LONGEST_BODY))
    except UnicodeEncodeError:
        raise ConnectionError("the URL or a header, such as a token, has a character that HTTP cannot carry") from None
    except _LIBRARY_ERRORS as error:
        cause = root_cause(error, outer)
        if isinstance(cause, _LIBRARY_ERRORS) or not isinstance(cause, OSError | HTTPException):
            cause = ConnectionError(f"the request failed ({type(cause).__name__})")
        raise cause from None
    finally:
        _is_sending.reset(sending)


def proxy_for(url: str) -> str | None:
    """Return the environment's proxy for a URL. None is used for this machine."""
    parts = urlsplit(url)
    is_direct = parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc.rpartition("@")[2])
    return None if is_direct else getproxies().get(parts.scheme)


def root_cause(error: BaseException, outer: BaseException | None = None) -> BaseException:
    """Return the error that `requests` and urllib3 wrapped. `outer` is one that the caller was handling already."""
    while isinstance(error, _LIBRARY_ERRORS) and (inner := error.__cause__ or error.__context__) and inner is not outer:
        error = inner
    return error

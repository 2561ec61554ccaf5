"""This module serves an aiohttp application on a listener's connections, and tells the listener how each is doing."""

import asyncio
import asyncio.sslproto
import logging
import ssl
from contextlib import ExitStack
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.ingest.listener import Connection

# asyncio fills a buffer of this size for each TLS connection, and its default is 256 KiB.
asyncio.sslproto.SSLProtocol.max_size = 32 << 10


class _Protocol(asyncio.Protocol):
    """A protocol that passes everything on to aiohttp's, and counts the bytes that this holds for the client."""

    def __init__(self, connection: Connection, inner: asyncio.Protocol) -> None:
        self.connection, self._inner = connection, inner
        self.answered: web.Request | None = None  # aiohttp drops what is still to come of its body

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.connection.transport = cast(asyncio.Transport, transport)
        self.connection.note_progress()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.connection.note_bytes(len(data))
        if self.answered is None or self.answered.content.is_eof():
            self.answered = None
            self.connection.reservation.resize(self.connection.reservation.size + len(data))
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()
        if transport := self.connection.transport:
            self.connection.reservation.resize(self.connection.reservation.size + transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self.connection.reservation.release()
        self.connection.note_progress()
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.transport = None
        self.connection.close()
        self._inner.connection_lost(exc)
        if self.answered is not None and not self.answered.content.is_eof():
            self.answered.content.feed_eof()  # or else aiohttp waits ten seconds for the rest


async def serve_http(runner: web.AppRunner, tls: ssl.SSLContext | None, connection: Connection) -> None:
    assert runner.server
    protocol = _Protocol(connection, runner.server())
    await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection.socket, ssl=tls)


def _protocol_of(request: web.Request) -> _Protocol:
    protocol = request.transport.get_protocol() if request.transport and not request.transport.is_closing() else None
    if not isinstance(protocol, _Protocol):
        raise web.HTTPRequestTimeout  # nobody is left to read it
    return protocol


def connection_of(request: web.Request) -> Connection:
    return _protocol_of(request).connection


@web.middleware
async def track_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keep a connection open from the end of a request's body to its answer, and then free the request's bytes."""
    protocol = _protocol_of(request)
    connection, is_answered = protocol.connection, False

    def start_work() -> None:
        if not is_answered:
            work.enter_context(connection.in_work(connection.reservation.size))

    with ExitStack() as work:
        request.content.on_eof(start_work)
        try:
            response = await handler(request)
            connection.is_known |= response.status < 400
            return response
        except ConnectionError:
            raise web.HTTPRequestTimeout from None
        finally:
            is_answered, protocol.answered = True, request
            connection.reservation.release()


class ServerLog(logging.LoggerAdapter[logging.Logger]):
    """The log for aiohttp, in which malformed HTTP is a warning that quotes nothing of the request."""

    def __init__(self) -> None:
        super().__init__(logging.getLogger("aiohttp.server"))

    def exception(self, msg: object, *args: object, **kwargs: Any) -> None:
        if isinstance(error := kwargs.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            logs.warning("a request is not valid HTTP", cause=type(error).__name__)
        else:
            super().exception(msg, *args, **kwargs)

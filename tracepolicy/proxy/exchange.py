"""An exchange is one HTTP request from a client, with the requests to the server that it leads to."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping

from tracepolicy.proxy import headers as mirrors
from tracepolicy.proxy import messages
from tracepolicy.proxy.event_streams import MESSAGE, events
from tracepolicy.proxy.messages import CALL, LONGEST_FROM_SERVER, BadMessage, Json, Packet, RpcMessage
from tracepolicy.proxy.relay import McpRelay
from tracepolicy.sdk.provider import logger

JSON, STREAM = "application/json", "text/event-stream"
_OF_ONE_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "transfer-encoding"),
    *("upgrade", "expect", "host", "content-length", "content-encoding", "accept-encoding", "alt-svc"),
}
_FOR_THE_CLIENT = (401, 403, 404)  # at which it logs in again, or starts a new session
_CREDENTIALS = ("Authorization", "Cookie")


class _NoAnswer(Exception):
    """The server's answer cannot be passed on. The text says why, and holds no address."""


@dataclass(frozen=True)
class Upstream:
    """The server, and the credentials that it gets."""

    url: str
    session: aiohttp.ClientSession
    authorization: str | None
    forwards_credentials: bool

    def headers(self, given: MultiMapping[str]) -> CIMultiDict[str]:
        headers = _end_to_end(given)
        for name in () if self.forwards_credentials else _CREDENTIALS:
            headers.popall(name, None)
        if self.authorization:
            headers["Authorization"] = self.authorization
        headers["Accept-Encoding"] = "identity"
        return headers


class Exchange:
    """The link of one HTTP request.

    The client gets the server's status and headers, unless the proxy has had to start an event stream before them.
    `on_answer` is given the server's answer before the client is.
    """

    def __init__(
        self,
        request: web.Request,
        packet: Packet | None,
        relay: McpRelay,
        upstream: Upstream,
        on_answer: Callable[[aiohttp.ClientResponse], None],
    ) -> None:
        self._request, self._packet, self._relay = request, packet, relay
        self._upstream, self._on_answer = upstream, on_answer
        self._headers = upstream.headers(request.headers)
        self._response: web.StreamResponse | None = None
        self._has_requests = packet is not None and any(each.is_request for each in packet.messages)
        self._starting = asyncio.Lock()
        self.can_stream = any(kind in request.headers.get("Accept", "*/*") for kind in (STREAM, "*/*"))
        self.can_resume = False  # whether the client may come back for the rest of the stream

    async def check_arguments(self, call: RpcMessage) -> bool:
        """Raise `BadMessage` unless the headers that mirror arguments are known to agree with them.

        Returns False if the server has turned the client away meanwhile, which is then the response.
        """
        if mirrors.has_arguments(self._headers):
            try:
                mirrors.check_arguments(self._headers, call, await self._definition(call))
            except LookupError as error:
                if self._response is not None:
                    return False
                raise BadMessage(messages.INTERNAL_ERROR, f"its headers cannot be checked: {error}", call.id) from None
        return True

    async def to_client(self, packet: Packet) -> None:
        if packet.messages[0].method is None and self._response is None:
            self._response = web.Response(body=packet.data, content_type=JSON)
        elif self.can_stream:
            await self._write(MESSAGE.with_data(packet.data))

    async def to_server(self, packet: Packet | None) -> None:
        """Send a packet, or the client's request if that has none, and relay the answer to its end."""
        is_whole = packet is self._packet or not (self._packet and self._packet.is_batch)
        cause, status = "the server's answer ended with no response", 200
        try:
            async with await self._send(packet, await self._headers_of(packet)) as answer:
                self._on_answer(answer)
                if answer.status >= 400:
                    cause = f"the server answered with status {answer.status}"
                await self._relay_answer(answer, is_whole=is_whole)
                if self.can_resume:
                    return
        except (aiohttp.ClientError, OSError, OverflowError, LookupError, _NoAnswer) as error:
            cause, status = _cause(error), 502
            logger.warning("%s", cause)
        had_begun = self._response is not None
        for message in packet.messages if packet else ():
            if message.is_request:
                await self._relay.fail(message.key, cause)
        if status == 502 and is_whole and not had_begun:
            self._response = self._response or web.Response(text=cause)
            self._response.set_status(status)

    async def ask_server(self, request: RpcMessage) -> None:
        headers = mirrors.for_own_request(self._headers, request)
        try:
            async with await self._send(Packet.of(request), headers) as answer:
                if answer.status in _FOR_THE_CLIENT and self._response is None:
                    self._response = web.Response(status=answer.status, headers=_end_to_end(answer.headers))
                async for data in _payloads(answer):
                    if packet := messages.read_from_server(data):
                        await self._relay.from_server(packet)
                        if any(each.key == request.key and each.method is None for each in packet.messages):
                            return
                raise LookupError(f"the server answered a request for its tools with status {answer.status}")
        except (aiohttp.ClientError, OSError, OverflowError, _NoAnswer) as error:
            raise LookupError(_cause(error)) from None

    def response(self) -> web.StreamResponse:
        """Return the answer to the client, once nothing more is to be sent."""
        if self._response is not None:
            return self._response
        # A request that was cancelled gets a stream with nothing in it.
        return web.Response(content_type=STREAM) if self._has_requests else web.Response(status=202)

    async def _definition(self, call: RpcMessage) -> Json | None:
        return await self._relay.catalog.definition(call, partial(self._relay.list_tools, self))

    async def _headers_of(self, packet: Packet | None) -> CIMultiDict[str]:
        if packet and self._packet and (call := packet.messages[0]).method == CALL and call.is_stateless:
            asked = next(each for each in self._packet.messages if each.method == CALL and each.key == call.key)
            if messages.dump(asked.arguments) != messages.dump(call.arguments):
                return mirrors.with_arguments(self._headers, call, await self._definition(call))
        return self._headers

    async def _send(self, packet: Packet | None, headers: CIMultiDict[str]) -> aiohttp.ClientResponse:
        answer = await self._upstream.session.request(
            self._request.method,
            self._upstream.url,
            data=packet and packet.data,
            headers=headers,
            allow_redirects=False,
        )
        if 300 <= answer.status < 400:  # the client would follow it, and so go round the proxy
            answer.close()
            raise _NoAnswer(f"the server redirects (status {answer.status}); give --upstream the final address")
        return answer

    async def _relay_answer(self, answer: aiohttp.ClientResponse, *, is_whole: bool) -> None:
        if answer.content_type == STREAM:
            if is_whole:
                await self._write(b"", answer)
            await self._relay_events(answer, is_whole=is_whole)
            return
        body = await _body(answer)
        if packet := messages.read_from_server(body):
            passed = await self._relay.from_server(packet)
            if passed and (self._response is not None or not is_whole):
                await self.to_client(passed)
            body = passed.data if passed else b""
        if answer.ok and self._has_requests and not (packet and body):
            return  # a client that reads more leniently than we do might find a result in it
        if self._response is None and is_whole:
            self._response = web.Response(status=answer.status, headers=_end_to_end(answer.headers), body=body)

    async def _relay_events(self, answer: aiohttp.ClientResponse, *, is_whole: bool) -> None:
        async for event in events(answer.content.iter_any(), LONGEST_FROM_SERVER):
            self.can_resume |= is_whole and bool(event.field(b"id")) and mirrors.SESSION in self._headers
            data = event.field(b"data")
            if not data or not data.strip():
                if is_whole:
                    await self._write(event.raw)
                continue
            packet = messages.read_from_server(data)
            passed = await self._relay.from_server(packet) if packet else None
            if not is_whole:
                if passed:
                    await self.to_client(passed)
            elif passed:
                await self._write(event.raw if passed.data == data else event.with_data(passed.data))
            elif packet is None:  # such as the older transport's `endpoint`, which would lead round the proxy
                logger.warning("the server sent an event that is no JSON-RPC, which was dropped")

    async def _write(self, data: bytes, answer: aiohttp.ClientResponse | None = None) -> None:
        """Add to the client's event stream, which starts as the server's did if there is one."""
        with suppress(ConnectionError):
            async with self._starting:
                if self._response is None:
                    own = {"Content-Type": STREAM, "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                    headers = _end_to_end(answer.headers) if answer else own
                    self._response = web.StreamResponse(status=answer.status if answer else 200, headers=headers)
                    await self._response.prepare(self._request)
            if data and self._response.prepared:
                await self._response.write(data)


def _end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP)


async def _body(answer: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in answer.content.iter_any():
        body += chunk
        if len(body) > LONGEST_FROM_SERVER:
            raise OverflowError
    return bytes(body)


async def _payloads(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    if answer.content_type == STREAM:
        async for event in events(answer.content.iter_any(), LONGEST_FROM_SERVER):
            yield event.field(b"data") or b""
    else:
        yield await _body(answer)


def _cause(error: Exception) -> str:
    """Return why the server gave no answer. The library's own text would quote the URL, which may hold a secret."""
    if isinstance(error, OverflowError):
        return f"the server sent a message of over {LONGEST_FROM_SERVER >> 20} MiB"
    if isinstance(error, _NoAnswer | LookupError):
        return str(error)
    return f"the connection to the server failed ({type(error).__name__})"

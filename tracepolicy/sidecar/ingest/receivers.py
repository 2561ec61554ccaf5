"""This module receives OTLP over HTTP and gRPC, and gives each kind of refusal its status."""

import asyncio
import io
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.rpc import code_pb2  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from tracepolicy.sidecar.auth import bearer_token
from tracepolicy.sidecar.callers import Caller
from tracepolicy.sidecar.ingest.answers import Reason, Refusal
from tracepolicy.sidecar.ingest.budget import MemoryBudget, Reservation
from tracepolicy.sidecar.ingest.fair_queue import service_named_in
from tracepolicy.sidecar.ingest.grpc_connections import Relay
from tracepolicy.sidecar.ingest.grpc_server import GrpcServer, abort
from tracepolicy.sidecar.ingest.http_connections import connection_of
from tracepolicy.sidecar.ingest.intake import Intake
from tracepolicy.sidecar.ingest.listener import Connection
from tracepolicy.sidecar.ingest.unpacking import Unpacker, check_size, encoding_of
from tracepolicy.sidecar.otlp import JSON, PROTOBUF, RECORDS, RESPONSES, SERVICES

_STATUSES: dict[Reason, tuple[int, int]] = {
    "undecodable": (400, code_pb2.INVALID_ARGUMENT),
    "unauthenticated": (401, code_pb2.UNAUTHENTICATED),
    "forbidden": (403, code_pb2.PERMISSION_DENIED),
    "too_large": (413, code_pb2.RESOURCE_EXHAUSTED),
    "unsupported": (415, code_pb2.UNIMPLEMENTED),
    "overloaded": (503, code_pb2.UNAVAILABLE),
    "storage": (503, code_pb2.UNAVAILABLE),
}
# The wait is short, because the Python SDK drops a batch rather than wait long.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_MOST_CALLS_BEING_READ = 1024  # on all connections
_FRAMING_BYTES = 256  # with a 256th of a message's size, more than HTTP/2 and TLS add to it
_ROOM_FOR_OTHERS = 32 << 20  # in the budget, beside a request of the largest size
_READ_SECONDS = 30  # a sender who stalls for this long is refused, which frees the memory that it holds


class Receiver:
    """The OTLP endpoints, which check and unpack each request and hand it to the intake.

    `sender` gives the caller who may send with a token. `largest` is the most bytes that a request may have.
    `on_kept` is told the signal of each request that was stored.
    """

    def __init__(
        self, intake: Intake, sender: Callable[[str], Caller | None], largest: int, on_kept: Callable[[str], None]
    ) -> None:
        self._intake, self._sender, self._largest, self._on_kept = intake, sender, largest, on_kept
        self.budget = MemoryBudget(largest + _ROOM_FOR_OTHERS)
        self._unpacker = Unpacker(largest)
        self._reading = Counter[Connection]()  # gRPC calls whose message has yet to arrive

    def http_app(self) -> web.Application:
        app = web.Application(handler_args={"auto_decompress": False})
        app.add_routes(web.post(f"/v1/{signal}", partial(self._post, signal)) for signal in SERVICES)
        return app

    def routes_beside_the_api(self) -> list[web.RouteDef]:
        """Return the routes for a client that knows only the API's address, where aiohttp unpacks each body."""
        return [web.post(f"/v1/{signal}", partial(self._post, signal, is_unpacked=True)) for signal in SERVICES]

    def grpc_server(self, relay: Relay, tls: tuple[bytes, bytes] | None) -> GrpcServer:
        exports = {service: partial(self._call, relay, signal) for signal, service in SERVICES.items()}
        return GrpcServer(relay.target, exports, self._largest, tls)

    def _note(self, refusal: Refusal, caller: Caller | None) -> None:
        if caller and refusal.services:  # it was read from the request, and must not hold up another's findings
            refusal.services = list(filter(caller.has, refusal.services))
        self._intake.note_refusal(refusal)
        # The frames hold the body, and are in a cycle that only the garbage collector would break.
        traceback.clear_frames(refusal.__traceback__)

    def _check(self, authorization: str) -> Caller:
        if not (caller := self._sender(bearer_token(authorization))):
            raise Refusal("unauthenticated", "send the header `Authorization: Bearer TOKEN`, with the send token")
        return caller

    async def _export(self, signal: str, body: bytes, encoding: str, caller: Caller, *, is_json: bool = False) -> Any:
        response = RESPONSES[signal]()
        if signal not in RECORDS or not body:
            return response
        unpacked = Reservation(self.budget)
        try:
            if encoding not in ("", "identity", "none"):
                async with self._noting_loss(signal):
                    body = await self._unpacker.unpack(body, encoding, unpacked)
            if not body:
                return response
            receipt = await asyncio.wrap_future(self._intake.submit(signal, body, caller, is_json=is_json))
        finally:
            unpacked.release()
        self._on_kept(signal)
        if receipt.rejected:
            counter = "rejected_spans" if signal == "traces" else "rejected_log_records"
            setattr(response.partial_success, counter, receipt.rejected)
            response.partial_success.error_message = "; ".join(receipt.causes)
        return response

    @asynccontextmanager
    async def _noting_loss(self, signal: str) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            if signal in RECORDS and not refusal.may_retry:
                await asyncio.to_thread(self._intake.note_loss, refusal)
            raise

    async def _call(self, relay: Relay, signal: str, _: object, context: Any) -> bytes:
        connection, caller = relay.connection_of(context.peer()), None
        try:
            if not connection:
                raise Refusal("overloaded", "the connection has closed", ())
            caller = self._check(dict(context.invocation_metadata()).get("authorization", ""))
            connection.is_known = True
            return await self._answer_call(signal, connection, caller, context)
        except Refusal as refusal:
            self._note(refusal, caller)
            code, message = _STATUSES[refusal.reason][1], str(refusal)
        finally:
            if connection and connection not in self._reading:
                connection.reservation.release()
        await abort(context, code, message)
        raise AssertionError("abort raises")

    async def _answer_call(self, signal: str, connection: Connection, caller: Caller, context: Any) -> bytes:
        self._reading[connection] += 1
        if self._reading.total() > _MOST_CALLS_BEING_READ:
            max(self._reading, key=self._reading.__getitem__).close_for_memory()
        try:
            async with asyncio.timeout(_READ_SECONDS):
                message = await context.read()
        except TimeoutError:
            raise Refusal("overloaded", "the request did not arrive whole in time", ()) from None
        finally:
            self._reading[connection] -= 1
            if not self._reading[connection]:
                del self._reading[connection]
        if not isinstance(message, bytes):
            raise Refusal("undecodable", "the call ended with no whole message")
        with connection.in_work(len(message) + _FRAMING_BYTES + len(message) // 256):
            return bytes((await self._export(signal, message, encoding_of(message), caller)).SerializeToString())

    async def _post(self, signal: str, request: web.Request, *, is_unpacked: bool = False) -> web.Response:
        is_json, status, caller = request.content_type == JSON, 200, None
        try:
            caller = self._check(request.headers.get("Authorization", ""))
            if request.content_type not in (JSON, PROTOBUF, "application/protobuf"):
                raise Refusal("unsupported", f"the Content-Type must be {PROTOBUF} or {JSON}")
            encoding = "" if is_unpacked else request.headers.get("Content-Encoding", "").strip().lower()
            answer = await self._export(signal, await self._body(signal, request), encoding, caller, is_json=is_json)
        except Refusal as refusal:
            self._note(refusal, caller)
            status, code = _STATUSES[refusal.reason]
            answer = Status(code=code, message=str(refusal))
        body = json_format.MessageToJson(answer, indent=None).encode() if is_json else answer.SerializeToString()
        return web.Response(
            body=body, status=status, content_type=JSON if is_json else PROTOBUF, headers=_HEADERS.get(status)
        )

    async def _body(self, signal: str, request: web.Request) -> bytes:
        connection, body = connection_of(request), io.BytesIO()
        try:
            async with self._noting_loss(signal), asyncio.timeout(_READ_SECONDS) as timeout:
                check_size(request.content_length or 0, self._largest)
                with connection.uploading(request.content_length, partial(_expire, timeout)):
                    async for chunk in request.content.iter_any():
                        check_size(body.tell() + len(chunk), self._largest)
                        body.write(chunk)
            return body.getvalue()
        except (TimeoutError, ConnectionError):
            is_plain = body.tell() and "Content-Encoding" not in request.headers
            services = [service_named_in(body.getvalue())] if is_plain else []
            raise Refusal("overloaded", "the request arrived too slowly, or beside too many others", services) from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise Refusal("undecodable", "the body's chunks are damaged") from None
        finally:
            body.close()


def _expire(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)

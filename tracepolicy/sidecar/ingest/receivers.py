"""This module receives OTLP over HTTP and gRPC, and gives each kind of refusal its status."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
import zstandard
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tracepolicy.sidecar.auth import Token
from tracepolicy.sidecar.ingest.intake import RECORDS, Intake, Reason, Refusal

PROTOBUF, JSON = "application/x-protobuf", "application/json"
SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
RESPONSES: dict[str, Any] = {
    "traces": ExportTraceServiceResponse,
    "logs": ExportLogsServiceResponse,
    "metrics": ExportMetricsServiceResponse,
}
_STATUSES: dict[Reason, tuple[int, grpc.StatusCode]] = {
    "undecodable": (400, grpc.StatusCode.INVALID_ARGUMENT),
    "unauthenticated": (401, grpc.StatusCode.UNAUTHENTICATED),
    "too_large": (413, grpc.StatusCode.RESOURCE_EXHAUSTED),
    "unsupported": (415, grpc.StatusCode.UNIMPLEMENTED),
    "overloaded": (503, grpc.StatusCode.UNAVAILABLE),
    "storage": (503, grpc.StatusCode.UNAVAILABLE),
}
# The wait is short, because the Python SDK drops a batch rather than wait long.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_MOST_CALLS = 256  # on one connection
_MESSAGES_AT_ONCE = 8  # on all connections; a count, since gRPC tells a message's size only once it has all of it
_READ_SECONDS = 30  # a sender who stalls for this long is refused, which frees the memory that it holds


class Receiver:
    """The OTLP endpoints, which check and unpack each request and hand it to the intake.

    `largest` is the most bytes that a request may have. `on_kept` is told the signal of each request that was stored.
    """

    def __init__(self, intake: Intake, token: Token, largest: int, on_kept: Callable[[str], None]) -> None:
        self._intake, self._token, self._largest, self._on_kept = intake, token, largest, on_kept
        self._bytes_being_read = 0
        self._reading_messages = asyncio.Semaphore(_MESSAGES_AT_ONCE)
        self._unpacking = asyncio.Lock()  # one at a time, since each may swell to the limit

    def http_app(self) -> web.Application:
        app = web.Application(handler_args={"auto_decompress": False})
        app.add_routes(web.post(f"/v1/{signal}", partial(self._post, signal)) for signal in SERVICES)
        return app

    def grpc_server(self) -> grpc.aio.Server:
        handlers = [
            # On the wire this is the same as a unary call, but gRPC does not read the message until we ask for it.
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._call, signal))}
            )
            for signal, service in SERVICES.items()
        ]
        options = [
            ("grpc.max_receive_message_length", min(self._largest, 2**31 - 1)),
            ("grpc.max_concurrent_streams", _MOST_CALLS),
            ("grpc.so_reuseport", 0),
        ]
        return grpc.aio.server(handlers=handlers, options=options)

    def _check(self, authorization: str) -> None:
        if not self._token.admits_header(authorization):
            raise Refusal("unauthenticated", "send the header `Authorization: Bearer TOKEN`, with the send token")

    async def _export(self, signal: str, body: bytes, *, is_json: bool = False) -> Any:
        response = RESPONSES[signal]()
        if signal in RECORDS and body:
            receipt = await asyncio.wrap_future(self._intake.submit(signal, body, is_json=is_json))
            self._on_kept(signal)
            if receipt.rejected:
                counter = "rejected_spans" if signal == "traces" else "rejected_log_records"
                setattr(response.partial_success, counter, receipt.rejected)
                response.partial_success.error_message = "; ".join(receipt.causes[:10])
        return response

    async def _call(self, signal: str, _: object, context: Any) -> bytes:
        try:
            self._check(dict(context.invocation_metadata()).get("authorization", ""))
            return bytes((await self._export(signal, await self._message(context))).SerializeToString())
        except Refusal as refusal:
            self._intake.note_refusal(refusal)
            await context.abort(_STATUSES[refusal.reason][1], str(refusal))
            raise

    async def _message(self, context: Any) -> bytes:
        try:
            async with asyncio.timeout(_READ_SECONDS), self._reading_messages:
                message = await context.read()
        except TimeoutError as error:
            raise Refusal("overloaded", "the request did not arrive whole in time") from error
        if not isinstance(message, bytes):
            raise Refusal("undecodable", "the call ended with no whole message")
        return message

    async def _post(self, signal: str, request: web.Request) -> web.Response:
        is_json, status = request.content_type == JSON, 200
        try:
            self._check(request.headers.get("Authorization", ""))
            if request.content_type not in (JSON, PROTOBUF, "application/protobuf"):
                raise Refusal("unsupported", f"the Content-Type must be {PROTOBUF} or {JSON}")
            answer = await self._export(signal, await self._body(signal, request), is_json=is_json)
        except Refusal as refusal:
            self._intake.note_refusal(refusal)
            status, code = _STATUSES[refusal.reason]
            answer = Status(code=code.value[0], message=str(refusal))
        body = json_format.MessageToJson(answer, indent=None).encode() if is_json else answer.SerializeToString()
        return web.Response(
            body=body, status=status, content_type=JSON if is_json else PROTOBUF, headers=_HEADERS.get(status)
        )

    async def _body(self, signal: str, request: web.Request) -> bytes:
        chunks, size = [], 0
        try:
            self._check_size(request.content_length or 0)
            async with asyncio.timeout(_READ_SECONDS):
                async for chunk in request.content.iter_any():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._bytes_being_read += len(chunk)
                    self._check_size(size)
                    if self._bytes_being_read > max(2 * self._largest, 64 << 20):
                        raise Refusal("overloaded", "too many large requests at once")
            body, encoding = b"".join(chunks), request.headers.get("Content-Encoding", "").strip().lower()
            if body and signal in RECORDS and encoding not in ("", "identity", "none"):
                async with self._unpacking:
                    body = await asyncio.to_thread(_unpacked, body, encoding, self._largest + 1)
                self._check_size(len(body))
            return body
        except (TimeoutError, ConnectionError) as error:
            raise Refusal("overloaded", "the request did not arrive whole in time") from error
        except (web.RequestPayloadError, HttpProcessingError) as error:
            raise Refusal("undecodable", "the body's chunks are damaged") from error
        except Refusal as refusal:
            if signal in RECORDS and not refusal.may_retry:
                await asyncio.to_thread(self._intake.note_loss, refusal)
            raise
        finally:
            self._bytes_being_read -= size

    def _check_size(self, size: int) -> None:
        if size > self._largest:
            raise Refusal("too_large", f"a request may have {self._largest:,} bytes, also after decompression")


def _unpacked(body: bytes, encoding: str, most: int) -> bytes:
    """Decompress a body, and stop once there are `most` bytes."""
    try:
        if encoding in ("gzip", "x-gzip"):
            with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
                return _read(stream, most)
        if encoding in ("deflate", "zlib"):
            inflater = zlib.decompressobj()
            plain = inflater.decompress(body, most)
            if len(plain) < most and not inflater.eof:
                raise EOFError
            return plain
        if encoding == "zstd":
            return _unzstd(body, most)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Refusal("undecodable", f"the body is not whole, valid {encoding}") from error
    raise Refusal("unsupported", "the Content-Encoding must be gzip, zstd, deflate or none")


def _read(stream: Any, most: int) -> bytes:
    plain = bytearray()
    while len(plain) < most and (chunk := stream.read(1 << 20)):
        plain += chunk
    return bytes(plain)


def _unzstd(body: bytes, most: int) -> bytes:
    """Decompress zstd in two passes.

    The stream reader can stop at a size but takes a cut frame for a whole one, so the second pass checks the frames'
    ends.
    """
    plain = _read(zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True), most)
    while body and len(plain) < most:
        frame = zstandard.ZstdDecompressor().decompressobj()
        frame.decompress(body)
        if not frame.eof:
            raise EOFError
        body = frame.unused_data
    return plain

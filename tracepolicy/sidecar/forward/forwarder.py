"""This module sends the requests in the store's queue on to another OTLP endpoint, at least once."""

import asyncio
import gzip
import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import aiohttp

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.otlp import PROTOBUF, RECORDS, RESPONSES, SERVICES
from tracepolicy.store import forwards
from tracepolicy.support.durations import SECOND
from tracepolicy.support.retries import backoff, retry_after

if TYPE_CHECKING:
    import grpc  # it takes much memory, so it is imported only for an endpoint that needs it

_BYTES_AT_ONCE = 2 << 20  # gRPC servers take 4 MiB unless told otherwise
_TIMEOUT, _FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 30, 0.25, 15, 300  # seconds


class _TransientFailure(Exception):
    """A failure after which the request is sent again, in no less than `pause` seconds.

    A wrong address or token counts too: someone can mend those, and nothing need be lost meanwhile.
    """

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause


class _PermanentFailure(Exception):
    """A refusal that sending the same request again would not change."""

    def __init__(self, cause: str, *, is_too_large: bool = False) -> None:
        super().__init__(cause)
        self.is_too_large = is_too_large


class Forwarder:
    """A task on the event loop that empties the store's queue, oldest request first."""

    def __init__(self, sidecar: Sidecar, endpoint: str) -> None:
        self._store, self._metrics, self._endpoint = sidecar.store, sidecar.metrics, endpoint
        self._headers = sidecar.config.forward_headers
        self._has_work = {signal: asyncio.Event() for signal in RECORDS}
        self._is_closing = False
        self._roots = Path(os.environ["SSL_CERT_FILE"]).read_bytes() if _is_grpcs_with_own_roots(endpoint) else None
        self._metrics.forward_lag.set_function(self._lag)

    def _lag(self) -> float:
        with self._store.reading() as database:
            since = forwards.waiting_since(database)
        return 0 if since is None else (self._store.clock() - since) / SECOND

    def wake(self, signal: str) -> None:
        """Say that a request of this signal has been queued."""
        self._has_work[signal].set()

    def finish(self) -> None:
        """Have `run` return once the queue is empty, or at the first failure."""
        self._is_closing = True
        for signal in RECORDS:
            self.wake(signal)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            parts = urlsplit(self._endpoint)
            self._channel = None
            if parts.scheme.startswith("grpc"):
                target = parts.netloc if parts.port else f"{parts.netloc}:4317"
                self._channel = await stack.enter_async_context(_channel(target, parts.scheme, self._roots))
            else:
                session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT), trust_env=True)
                self._session = await stack.enter_async_context(session)
            # Each signal has its own task, so that an endpoint that takes no logs holds up no spans.
            await asyncio.gather(*map(self._drain, RECORDS))

    async def _drain(self, signal: str) -> None:
        failures = 0
        while True:
            self._has_work[signal].clear()
            try:
                if requests := await asyncio.to_thread(self._oldest, signal):
                    await self._pass_on(signal, requests)
                    if failures:
                        logs.info("forwarding works again", signal=signal)
                    failures = 0
                elif self._is_closing:
                    return
                else:
                    with suppress(TimeoutError):  # `wake` is not called if the sender hung up before its answer
                        await asyncio.wait_for(self._has_work[signal].wait(), _LONGEST_PAUSE)
            except Exception as error:  # whatever it is, the queue must not be left to grow unnoticed
                self._metrics.forwarded.labels("retried").inc()
                if self._is_closing:
                    return
                if not failures:
                    logs.warning("forwarding failed, and is retried until it works", signal=signal, cause=str(error))
                failures += 1
                await asyncio.sleep(max(backoff(failures, _FIRST_PAUSE, _LONGEST_PAUSE), getattr(error, "pause", 0)))

    def _oldest(self, signal: str) -> dict[int, bytes]:
        with self._store.reading() as database:
            return forwards.oldest(database, RECORDS[signal], _BYTES_AT_ONCE)

    def _remove(self, numbers: list[int]) -> None:
        with self._store.transaction() as database:
            forwards.remove(database, numbers)

    async def _pass_on(self, signal: str, requests: dict[int, bytes]) -> None:
        """Send the requests as one, and take them off the queue. If that is refused for good, send each alone."""
        try:
            # Protobuf messages that are joined end to end are one message.
            await self._send(signal, b"".join(requests.values()))
        except _PermanentFailure as error:
            if len(requests) > 1:
                for number, request in requests.items():
                    await self._pass_on(signal, {number: request})
                return
            await self._split_or_drop(signal, *requests.values(), error=error)
        await asyncio.to_thread(self._remove, list(requests))

    async def _split_or_drop(self, signal: str, request: bytes, *, error: _PermanentFailure) -> None:
        """Send the halves of a request that was refused as too large. Drop one that cannot be helped so."""
        halves = await asyncio.to_thread(_halves, RECORDS[signal], request) if error.is_too_large else []
        if not halves:
            self._metrics.forwarded.labels("dropped").inc()
            logs.warning("the endpoint refused a request for good", signal=signal, cause=str(error))
        for half in halves:
            try:
                await self._send(signal, half)
            except _PermanentFailure as again:
                await self._split_or_drop(signal, half, error=again)

    async def _send(self, signal: str, request: bytes) -> None:
        answer = await (self._call(signal, request) if self._channel else self._post(signal, request))
        self._metrics.forwarded.labels("sent").inc()
        with suppress(Exception):  # the request was accepted, even if the answer is not OTLP
            if (partial := RESPONSES[signal].FromString(answer).partial_success).ListFields():
                logs.warning("the endpoint took only part of a request", signal=signal, cause=partial.error_message)

    async def _post(self, signal: str, request: bytes) -> bytes:
        body = await asyncio.to_thread(gzip.compress, request, 1)
        headers = self._headers | {"content-type": PROTOBUF, "content-encoding": "gzip"}
        try:
            url = f"{self._endpoint}/v1/{signal}"
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                status, asked = response.status, retry_after(response.headers.get("Retry-After"))
                if 200 <= status < 300:
                    return await response.content.read(1 << 16)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _TransientFailure(str(error) or "no answer in time") from error
        if status in (400, 413, 422) or (signal == "logs" and status in (404, 405, 501)):
            raise _PermanentFailure(f"HTTP {status}", is_too_large=status == 413)
        raise _TransientFailure(f"HTTP {status}", min(asked or 0, _LONGEST_ASKED_PAUSE))

    async def _call(self, signal: str, request: bytes) -> bytes:
        import grpc

        assert self._channel
        export: Any = self._channel.unary_unary(f"/{SERVICES[signal]}/Export")
        try:
            return bytes(await export(request, timeout=_TIMEOUT, metadata=tuple(self._headers.items())))
        except grpc.aio.AioRpcError as error:
            code = error.code().name
            is_too_large = code == "RESOURCE_EXHAUSTED" and "larger than max" in (error.details() or "")
            if is_too_large or code == "INVALID_ARGUMENT" or (signal, code) == ("logs", "UNIMPLEMENTED"):
                raise _PermanentFailure(code, is_too_large=is_too_large) from error
            raise _TransientFailure(f"{code}: {error.details()}") from error


def _is_grpcs_with_own_roots(endpoint: str) -> bool:
    """Tell whether gRPC must be handed SSL_CERT_FILE, which Python's TLS reads by itself and gRPC's does not."""
    return endpoint.startswith("grpcs:") and bool(os.environ.get("SSL_CERT_FILE"))


def _channel(target: str, scheme: str, roots: bytes | None) -> "grpc.aio.Channel":
    import grpc

    options = [("grpc.max_reconnect_backoff_ms", _LONGEST_PAUSE * 1000)]
    if scheme == "grpc":
        return grpc.aio.insecure_channel(target, options, grpc.Compression.Gzip)
    return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(roots), options, grpc.Compression.Gzip)


def _halves(record: str, request: bytes) -> list[bytes]:
    """Split a request into two with half of its records each. A request of one record gives an empty list."""
    first, second = (forwards.MESSAGES[record].FromString(request) for _ in range(2))
    if not (left := sum(map(len, forwards.record_lists(first))) // 2):
        return []
    for early, late in zip(forwards.record_lists(first), forwards.record_lists(second), strict=True):
        kept = min(left, len(early))
        del early[kept:], late[:kept]
        left -= kept
    return [first.SerializeToString(), second.SerializeToString()]

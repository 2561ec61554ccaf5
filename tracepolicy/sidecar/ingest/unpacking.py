"""This module decompresses the bodies of requests, within the limit on their size and the budget for all of them."""

import asyncio
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from tracepolicy.sidecar.ingest.answers import Refusal
from tracepolicy.sidecar.ingest.budget import SMALL_REQUEST, Reservation
from tracepolicy.sidecar.ingest.fair_queue import service_named_in
from tracepolicy.spans import compression

_SMALL_AT_ONCE = 2


def check_size(size: int, largest: int) -> None:
    if size > largest:
        raise Refusal("too_large", f"a request may have {largest:,} bytes, also after decompression")


def encoding_of(message: bytes) -> str:
    """Return how a gRPC message is compressed, which the library does not say. No OTLP request begins like either."""
    if message.startswith(compression.GZIP_MAGIC):
        return "gzip"
    is_zlib = len(message) > 1 and message[0] & 0x8F == 8 and int.from_bytes(message[:2]) % 31 == 0
    return "deflate" if is_zlib else ""


class Unpacker:
    """A decompressor of bodies of up to `largest` bytes. Large ones take turns, and no small one waits for them."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._small, self._large = asyncio.Semaphore(_SMALL_AT_ONCE), asyncio.Lock()
        self._codecs: dict[str, Callable[[IO[bytes]], Iterator[bytes]]] = {
            **dict.fromkeys(("gzip", "x-gzip"), compression.gunzip),
            **dict.fromkeys(("deflate", "zlib"), compression.inflate),
            "zstd": partial(compression.unzstd, largest_window=2 * largest + SMALL_REQUEST),
        }

    async def unpack(self, body: bytes, encoding: str, reservation: Reservation) -> bytes:
        """Return the plain body, which the reservation then holds. Raises `Refusal`."""
        if encoding not in self._codecs:
            raise Refusal("unsupported", "the Content-Encoding must be gzip, zstd, deflate or none")
        plain = None
        if len(body) <= SMALL_REQUEST:
            async with self._small:
                plain = await asyncio.to_thread(self._unpacked, body, encoding, min(SMALL_REQUEST, self._largest))
        if plain is None:
            async with self._large:
                # Measuring first keeps a bomb, and a body for which there is no room, out of memory.
                size, service = await asyncio.to_thread(self._measure, body, encoding)
                check_size(size, self._largest)
                _reserve(reservation, size, service)
                return await asyncio.to_thread(self._unpacked, body, encoding, size) or b""
        _reserve(reservation, len(plain), service_named_in(plain))
        return plain

    def _blocks(self, body: bytes, encoding: str) -> Iterator[bytes]:
        try:
            yield from self._codecs[encoding](io.BytesIO(body))
        except compression.DECOMPRESSION_ERRORS:
            raise Refusal("undecodable", f"the body is not whole, valid {encoding}") from None

    def _unpacked(self, body: bytes, encoding: str, most: int) -> bytes | None:
        return compression.joined(self._blocks(body, encoding), most)

    def _measure(self, body: bytes, encoding: str) -> tuple[int, str]:
        """Return the plain body's size, as far as the limit, and the service that it names."""
        size, service = 0, ""
        for block in self._blocks(body, encoding):
            service = service if size else service_named_in(block)
            if (size := size + len(block)) > self._largest:
                break
        return size, service


def _reserve(reservation: Reservation, size: int, service: str) -> None:
    if not reservation.resize(size):
        raise Refusal("overloaded", "too many large requests at once", [service])

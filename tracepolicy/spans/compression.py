"""This module decompresses streams in blocks of a bounded size, however far the data expands.

A stream that is cut off raises `EOFError`, and a damaged one another of `DECOMPRESSION_ERRORS`.
"""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import zstandard

DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, zstandard.ZstdError, lzma.LZMAError)
GZIP_MAGIC, ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
BLOCK = 1 << 20

_ZSTD_SKIPPABLE_END = b"\x2a\x4d\x18"
_ZSTD_RUN_BLOCK = 1  # the type of a block that repeats one byte


class WindowTooLarge(OSError):
    """An error for data whose decompressor would have to remember too much of its output."""

    def __init__(self, most: int) -> None:
        super().__init__(f"it needs a window of more than {most >> 20:,} MiB")


class BlockStream(io.RawIOBase):
    """A stream over blocks of bytes. One of `errors` ends it and is kept in `failure`, so what came before is read."""

    def __init__(self, blocks: Iterator[bytes], errors: tuple[type[Exception], ...] = ()) -> None:
        self._blocks, self._errors, self._rest = blocks, errors, memoryview(b"")
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            try:
                self._rest = memoryview(next(self._blocks))
            except StopIteration:
                return 0
            except self._errors as error:
                self.failure = error
                return 0
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def joined(blocks: Iterable[bytes], most: int) -> bytes | None:
    """Return the blocks as one, or None as soon as they have more than `most` bytes."""
    whole = io.BytesIO()
    for block in blocks:
        if whole.tell() + len(block) > most:
            return None
        whole.write(block)
    return whole.getvalue()


def gunzip(stream: IO[bytes]) -> Iterator[bytes]:
    with gzip.open(stream) as unpacked:
        yield from iter(lambda: unpacked.read1(BLOCK), b"")


def bunzip2(stream: IO[bytes]) -> Iterator[bytes]:
    with bz2.open(stream) as unpacked:
        yield from iter(lambda: unpacked.read1(BLOCK), b"")


def inflate(stream: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while not inflater.eof:
        data = inflater.unconsumed_tail or stream.read(BLOCK)
        if not (block := inflater.decompress(data, BLOCK)) and not data:
            raise EOFError("it ends too early")
        yield block


def unxz(stream: IO[bytes], largest_window: int, head: bytes = b"") -> Iterator[bytes]:
    """Decompress xz, or its forerunner LZMA. `head` is what comes before the stream's bytes."""
    decompressor, data = None, head
    while data or (data := stream.read(BLOCK)):
        if not decompressor and not head and not (data := data.lstrip(b"\0")):  # padding may follow a stream
            continue
        decompressor = decompressor or lzma.LZMADecompressor(memlimit=largest_window + 2 * BLOCK)
        try:
            yield decompressor.decompress(data, BLOCK)
        except lzma.LZMAError as error:
            raise WindowTooLarge(largest_window) if "Memory usage limit" in str(error) else error from None
        while not decompressor.eof and not decompressor.needs_input:
            yield decompressor.decompress(b"", BLOCK)
        data, decompressor = (decompressor.unused_data, None) if decompressor.eof else (b"", decompressor)
    if decompressor:
        raise EOFError("it ends inside a stream")


def unzstd(stream: IO[bytes], largest_window: int) -> Iterator[bytes]:
    """Decompress zstd one block at a time, which is at most 128 KiB.

    The library's readers either take a cut frame for a whole one, or put no bound on their output.
    """
    decompressor = zstandard.ZstdDecompressor(max_window_size=2**30)
    while magic := stream.read(4):
        if magic.endswith(_ZSTD_SKIPPABLE_END):
            left = int.from_bytes(_exactly(stream, 4), "little")
            while left:
                left -= len(_exactly(stream, min(left, BLOCK)))
            continue
        if magic != ZSTD_MAGIC:
            raise zstandard.ZstdError("what follows a frame is not zstd")
        header = magic + _exactly(stream, 1)
        header += _exactly(stream, zstandard.frame_header_size(header) - len(header))
        frame, parameters = decompressor.decompressobj(), zstandard.get_frame_parameters(header)
        size, is_last = len(frame.decompress(header)), False
        while not is_last:
            fields = int.from_bytes(block_header := _exactly(stream, 3), "little")
            is_last, length = bool(fields & 1), 1 if fields >> 1 & 3 == _ZSTD_RUN_BLOCK else fields >> 3
            block = frame.decompress(
                block_header + _exactly(stream, length + 4 * (is_last and parameters.has_checksum))
            )
            # A window takes memory only as it fills.
            if min(size := size + len(block), parameters.window_size) > largest_window:
                raise WindowTooLarge(largest_window)
            yield block


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError("it ends inside a frame")
    return data

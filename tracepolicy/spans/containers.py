"""This module tells from a file's first bytes how it is packed, and unpacks it as a stream."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import zstandard

from tracepolicy.spans.archives import tar_pieces, zip_pieces
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats.csv_table import csv_pieces, delimiter_of
from tracepolicy.spans.formats.parquet import parquet_pieces
from tracepolicy.spans.json_pieces import document_pieces, json_pieces
from tracepolicy.spans.pieces import LARGEST_RECORD, Foreign, Piece
from tracepolicy.spans.proto_pieces import bare_pieces, request_pieces
from tracepolicy.support.files import TEXT_MAGIC

_ZSTD = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")
_ZIP, _PARQUET = b"PK\x03\x04", b"PAR1"
_COMPRESSIONS: dict[bytes, tuple[str, Any]] = {
    b"\x1f\x8b": ("gzip", gzip),
    b"BZh": ("bzip2", bz2),
    b"\xfd7zXZ": ("xz", lzma),
}
_OTHER_ARCHIVES = {b"7z\xbc\xaf": "7z", b"Rar!\x1a": "RAR", b"\x04\x22\x4d\x18": "LZ4"}
_DEEPEST_PACKING = 4
_HEAD, _BLOCK = 4096, 1 << 20
_UNPACKING_ERRORS = (
    *(OSError, EOFError, UnicodeError),
    *(zlib.error, zstandard.ZstdError, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError),
)


class _Blocks(io.RawIOBase):
    """A stream over blocks of bytes. A failure ends it and is kept in `failure`, so what came before is still read."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            try:
                self._rest = memoryview(next(self._blocks))
            except StopIteration:
                return 0
            except _UNPACKING_ERRORS as error:
                self.failure = error
                return 0
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def pieces(stream: IO[bytes], name: str, depth: int = 0) -> Iterator[Piece]:
    """Cut a stream into pieces, whatever its format. `depth` counts the layers of packing around it."""
    if depth > _DEEPEST_PACKING:
        yield Damage(name, f"packed more than {_DEEPEST_PACKING} times over")
        return
    blocks = _Blocks(_blocks_of(stream))
    whole = io.BufferedReader(blocks, _BLOCK)
    head = whole.peek(_HEAD)[:_HEAD]
    if head.startswith((_ZIP, _PARQUET)):
        with _seekable(stream if not depth and stream.seekable() else whole) as file:
            yield from zip_pieces(file, name, depth) if head.startswith(_ZIP) else parquet_pieces(file, name)
    else:
        yield from _by_content(head, whole, name, depth)
    if blocks.failure:
        yield Damage(name, f"reading stopped early: {blocks.failure}")


def _blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    yield stream.read(_HEAD)
    yield from iter(lambda: stream.read(_BLOCK), b"")


@contextmanager
def _seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield the stream, or a copy if it cannot seek, since zip and Parquet are read from their ends."""
    if stream.seekable():
        yield stream
        return
    with tempfile.SpooledTemporaryFile(64 * _BLOCK) as copy:
        shutil.copyfileobj(stream, copy)
        yield copy


def _by_content(head: bytes, stream: IO[bytes], name: str, depth: int) -> Iterator[Piece]:
    if magic := next(filter(head.startswith, _COMPRESSIONS), None):
        packing, codec = _COMPRESSIONS[magic]
        yield from _inside(_decompressed(stream, codec), packing, name, depth)
    elif head.startswith(_ZSTD) or _ZSTD_SKIPPABLE.match(head):
        yield from _inside(_unzstd(stream), "zstd", name, depth)
    elif TEXT_MAGIC.match(head):
        encoding = json.detect_encoding(head)
        yield from _inside(_recoded(stream, encoding), encoding.upper(), name, depth)
    elif magic := next(filter(head.startswith, _OTHER_ARCHIVES), None):
        yield Damage(name, f"packed as {_OTHER_ARCHIVES[magic]}, which is not read; unpack it first")
    elif head[257:262] == b"ustar":
        yield from tar_pieces(stream, name, depth)
    elif delimiter := delimiter_of(head):
        yield from csv_pieces(stream, name, delimiter)
    elif not _BINARY.search(head[:256]) or re.match(rb'\{\s*"', head):
        yield from json_pieces(stream, name)
    elif head[0] < 0x0A and (head[4:].startswith((b"\x0a", b"{", _ZSTD)) or head.startswith(b"\0\0\0\0\0")):
        yield from _frames(stream, name)
    elif head[0] == 0x0A:
        yield from bare_pieces(stream, name)
    else:
        yield Foreign(name, "neither JSON nor OTLP protobuf")


def _inside(blocks: Iterator[bytes], packing: str, name: str, depth: int) -> Iterator[Piece]:
    """Cut the content of one layer of compression or encoding, and report it if that layer is damaged."""
    inner = _Blocks(blocks)
    yield from pieces(io.BufferedReader(inner, _BLOCK), name, depth + 1)
    if inner.failure:
        yield Damage(name, f"the {packing} data is damaged or cut off, and the rest was not read ({inner.failure})")


def _decompressed(stream: IO[bytes], codec: Any) -> Iterator[bytes]:
    with codec.open(stream) as unpacked:
        yield from iter(lambda: unpacked.read1(_BLOCK), b"")


def _unzstd(stream: IO[bytes]) -> Iterator[bytes]:
    """Decompress frame by frame, because the library's stream reader takes a cut frame for the end."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=2**30)
    frame = None
    # zstd expands up to 32,000 times, so small reads bound the memory that one step can take.
    while data := stream.read(4096):
        while data:
            frame = frame or decompressor.decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError("it ends inside a frame")


def _recoded(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf-8-sig":
        stream.read(len(codecs.BOM_UTF8))
        yield from iter(lambda: stream.read(_BLOCK), b"")
        return
    for text in codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), encoding):
        yield text.encode()


def _frames(stream: IO[bytes], name: str) -> Iterator[Piece]:
    """Cut what the Collector's file exporter writes: requests, each after a 4-byte length and perhaps compressed."""
    offset = 0
    while head := stream.read(4):
        place, length = f"{name} at byte {offset}", int.from_bytes(head, "big")
        body = stream.read(length) if length <= LARGEST_RECORD else b""
        if len(head) < 4 or len(body) < length:
            yield Damage(place, "a record's length runs past the end of the file: it is cut off or damaged")
            return
        offset += 4 + length
        try:
            body = _limited(_unzstd(io.BytesIO(body))) if body.startswith(_ZSTD) else body
        except _UNPACKING_ERRORS as error:
            yield Damage(place, f"damaged zstd data ({error})")
            continue
        if body:
            yield from document_pieces(body, place, 1) if body.startswith(b"{") else request_pieces(body, place)


def _limited(blocks: Iterator[bytes]) -> bytes:
    whole = bytearray()
    for block in blocks:
        whole += block
        if len(whole) > LARGEST_RECORD:
            raise OSError("it expands to more than 1 GiB")
    return bytes(whole)

"""This module cuts protobuf into requests, and tells spans from logs and metrics, which the bytes do not name."""

from collections.abc import Iterator
from typing import IO

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.pieces import LARGEST_RECORD, Foreign, Piece, ProtoPiece

_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


def bare_pieces(stream: IO[bytes], name: str) -> Iterator[Piece]:
    """Cut protobuf with no framing, so that each resource is a piece. Requests that are run together read as one."""
    offset = 0
    while head := stream.read(2):
        place = f"{name} at byte {offset}"
        while head[-1] & 0x80 and len(head) < 6 and (more := stream.read(1)):
            head += more
        if head[0] != 0x0A or len(head) < 2 or head[-1] & 0x80:
            if head.strip() or stream.read(1):  # an editor may have added a newline
                yield (Damage if offset else Foreign)(place, "not OTLP protobuf; the rest of the file was not read")
            return
        length, _ = _varint(head, 1)
        body = stream.read(length) if length <= LARGEST_RECORD else b""
        if len(body) < length:
            yield Damage(place, f"the file ends inside a protobuf record of {length:,} bytes")
            return
        yield from request_pieces(head + body, place)
        offset += len(head) + length


def request_pieces(request: bytes, place: str) -> Iterator[Piece]:
    """Yield a request as a piece of spans or of logs, or nothing if it holds metrics."""
    try:
        record = _signal(request)
    except IndexError:
        record = "span"  # the decoder will say what is wrong
    if record != "metric":
        yield ProtoPiece(record, request, place)


def _signal(request: bytes) -> str:
    """Return `span`, `log` or `metric`, by the fields of the request's first record."""
    for _, _, start, end in _fields(request, 0, len(request), only=1):
        for _, _, scope_start, scope_end in _fields(request, start, end, only=2):
            for _, _, record_start, record_end in _fields(request, scope_start, scope_end, only=2):
                return _signal_of_record(request, record_start, record_end)
    return "span"


def _signal_of_record(data: bytes, start: int, end: int) -> str:
    if data[start : start + 2] == b"\x0a\x10" and data[start + 18 : start + 20] == b"\x12\x08":
        return "span"  # a trace id, then a span id
    seen = {(number, wire) for number, wire, _, _ in _fields(data, start, end)}
    if seen & {(7, 1), (8, 1)}:  # start and end times
        return "span"
    if seen & {(1, 1), (11, 1)}:  # time and observed time
        return "log"
    return "metric" if (1, 2) in seen and seen & {(5, 2), (7, 2), (9, 2), (10, 2), (11, 2)} else "span"


def _fields(data: bytes, at: int, end: int, only: int | None = None) -> Iterator[tuple[int, int, int, int]]:
    """Yield the number, wire type, start and end of each field of an encoded message."""
    while at < end:
        tag, at = _varint(data, at)
        number, wire = tag >> 3, tag & 7
        if wire == _LENGTH_DELIMITED:
            size, at = _varint(data, at)
        else:
            size = _FIXED_SIZES.get(wire) or _varint(data, at)[1] - at
        if only is None or (number, wire) == (only, _LENGTH_DELIMITED):
            yield number, wire, at, at + size
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise IndexError

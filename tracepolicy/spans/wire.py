"""This module walks the fields of encoded protobuf without decoding them. Cut input raises `IndexError`."""

from collections.abc import Iterator

LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}

Bytes = bytes | memoryview


def fields(data: Bytes, at: int, end: int, only: int | None = None) -> Iterator[tuple[int, int, int, int]]:
    """Yield the number, wire type, start and end of each field of an encoded message."""
    while at < end:
        tag, at = read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        if wire == LENGTH_DELIMITED:
            size, at = read_varint(data, at)
        else:
            size = _FIXED_SIZES.get(wire) or read_varint(data, at)[1] - at
        if only is None or (number, wire) == (only, LENGTH_DELIMITED):
            yield number, wire, at, at + size
        at += size


def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Return the number that starts at `at`, and where it ends."""
    if (value := data[at]) < 0x80:
        return value, at + 1
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise IndexError


def field_head(number: int, length: int) -> bytes:
    """Return what precedes `length` bytes in a field whose number is under 16."""
    head = [number << 3 | LENGTH_DELIMITED]
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length])

"""This module reads the sizes of a Parquet column's pages, which Arrow decompresses whole and does not list.

Each page begins with a header in Thrift's compact protocol.
"""

from collections.abc import Iterator
from typing import IO, Any

from tracepolicy.spans.wire import read_varint

_LONGEST_HEADER = 1 << 18
_PLAIN_SIZE, _PACKED_SIZE = 2, 3  # the numbers of a header's fields
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12  # the types that headers use


def page_sizes(stream: IO[bytes], column: Any) -> Iterator[int]:
    """Yield the decompressed size of each page of a column chunk. Raises `ValueError` for a header that is not read."""
    at = column.dictionary_page_offset or column.data_page_offset
    end = at + column.total_compressed_size
    while at < end:
        stream.seek(at)
        try:
            fields, length = _struct(stream.read(_LONGEST_HEADER), 0)
            yield fields[_PLAIN_SIZE]
            at += length + fields[_PACKED_SIZE]
        except (LookupError, RecursionError):
            raise ValueError("a page's header is damaged or too long") from None


def _struct(data: bytes, at: int) -> tuple[dict[int, int], int]:
    """Return the magnitudes of a struct's integers by their fields' numbers, and where it ends."""
    integers, number = {}, 0
    while head := data[at]:
        number, kind, at = number + (head >> 4), head & 0x0F, at + 1
        if kind in _INTEGERS:
            zigzag, at = read_varint(data, at)
            integers[number] = zigzag >> 1
        elif kind == _BINARY:
            at = sum(read_varint(data, at))
        elif kind == _STRUCT:
            _, at = _struct(data, at)
        elif kind not in _BOOLEANS:
            raise LookupError
    return integers, at + 1

"""This module splits a large OTLP request into small ones with the same records, before any of it is decoded.

Decoding takes memory for each value, however few bytes spell it: an empty span is two bytes of protobuf. So a request
is small only if it has few bytes and few values.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracepolicy.spans.json_values import count_values
from tracepolicy.spans.wire import LENGTH_DELIMITED, Bytes, field_head, fields

SMALL_WEIGHT = 1 << 20
BATCH_BYTES = 8 << 20  # large enough to bury the fixed cost of a decode
_BYTES_FOR_NUMPY = 10_000
_ROW_WEIGHT = 16  # for each byte that may begin a row
_MOST_CHILDREN = 8192  # in one part
_RECORD_LEVEL = 3  # below the request, its resources and their scopes
_VALUES_AN_ENTRY = 16  # an attribute or an event takes as much memory as so many values inside one


class TooManyValues(Exception):
    """A request that would take too much memory to decode, even in parts."""


def weight(request: Bytes, *, is_json: bool) -> int:
    """Return a measure of the memory that decoding may take. It is exact only up to `SMALL_WEIGHT`."""
    if len(request) > SMALL_WEIGHT:
        return len(request)
    return len(request) + _rows_weight(bytes(request), is_json)


def batch_share(request: bytes, *, is_json: bool) -> int:
    """Return how many bytes a request counts for in a batch: its own, or more if it is dense with records."""
    return max(len(request), _rows_weight(request, is_json))


def _rows_weight(request: bytes, is_json: bool) -> int:
    # In protobuf, these are the tags of a record and of a span's event.
    return _ROW_WEIGHT * _count(request, b"{" if is_json else b"\x12\x5a")


def _count(request: bytes, wanted: bytes) -> int:
    """Return how often the wanted bytes occur. NumPy takes longer to start, and then counts ten times as fast."""
    if len(request) < _BYTES_FOR_NUMPY:
        return sum(map(request.count, wanted))
    codes = np.frombuffer(request, np.uint8)
    return sum(int(np.count_nonzero(codes == each)) for each in wanted)


def is_within_limits(record: str, request: bytes, most_values: int) -> bool:
    """Tell, with no parsing, that no record of a protobuf request has too many values, attributes or events."""
    entry_tags = bytes(number << 3 | LENGTH_DELIMITED for number, kind in _NESTED[record].items() if kind != "link")
    return len(request) <= most_values and _count(request, entry_tags) <= most_values // _VALUES_AN_ENTRY


def split_protobuf(record: str, request: bytes, most_values: int) -> Iterator[bytes]:
    """Yield small requests of `span` or `log` records, or of one record if that is large.

    What cannot be split, because it is damaged, is yielded whole. Raises `TooManyValues` if the request has more than
    `most_values` records, or one record has more than so many values.
    """
    return (b"".join(part.chunks) for part in _ProtobufSplitter(record, most_values).parts(request, 0))


def split_json(request: bytes, most_values: int) -> Iterator[bytes]:
    """Yield small requests of JSON, as `split_protobuf` does. A document that is not OTLP counts as one record."""
    return (b"".join(part.chunks) for part in _JsonSplitter(most_values).parts(request, 0))


class _Part(NamedTuple):
    """A node with some of its children. It stays in chunks, so that a large record is copied only once."""

    chunks: list[Bytes]
    size: int
    weight: int


class _Splitter(ABC):
    """The splitting of one request. A node is the request, a resource's records, a scope's records, or a record."""

    is_json: bool

    def __init__(self, most_values: int) -> None:
        self.most_values, self._nodes = most_values, 0

    @abstractmethod
    def open(self, node: Bytes, level: int) -> tuple[Bytes, Iterable[Bytes]] | None:
        """Return the node without its children, and the children. Returns None if they cannot be told apart."""

    @abstractmethod
    def join(self, head: Bytes, children: list[_Part], level: int) -> list[Bytes]:
        """Return the chunks of a node with this head and these children."""

    @abstractmethod
    def count(self, node: Bytes, level: int) -> tuple[int, int]:
        """Return how many values a node has, and how many are its own entries. Counting may stop past the limit."""

    def parts(self, node: Bytes, level: int) -> Iterator[_Part]:
        own = weight(node, is_json=self.is_json)
        if own <= SMALL_WEIGHT or level == _RECORD_LEVEL or not (opened := self.open(node, level)):
            self._check(node, level, own)
            yield _Part([node], len(node), own + _ROW_WEIGHT)
            return
        head, children = opened
        self._check(head, level, own := weight(head, is_json=self.is_json))
        for group in self._groups(children, level + 1):
            chunks = self.join(head, group, level)
            yield _Part(chunks, sum(map(len, chunks)), own + sum(each.weight for each in group))

    def _groups(self, children: Iterable[Bytes], level: int) -> Iterator[list[_Part]]:
        group: list[_Part] = []
        total = 0
        for child in children:
            self._nodes += 1
            self.check_records(self._nodes)
            for part in self.parts(child, level):
                if group and (total + part.weight > SMALL_WEIGHT or len(group) >= _MOST_CHILDREN):
                    yield group
                    group, total = [], 0
                group.append(part)
                total += part.weight
        yield group

    def check_records(self, count: int) -> None:
        if count > self.most_values:
            raise TooManyValues(f"a request may have {self.most_values:,} records")

    def _check(self, node: Bytes, level: int, its_weight: int) -> None:
        if its_weight > SMALL_WEIGHT:
            values, entries = self.count(node, level)
            most_entries = self.most_values // _VALUES_AN_ENTRY
            if values > self.most_values or entries > most_entries:
                limits = f"{most_entries:,} attributes and events, and {self.most_values:,} values in all"
                raise TooManyValues(f"one record may have {limits}")


# For each message of OTLP, the numbers of the fields that are messages, and which.
_NESTED: dict[str, dict[int, str]] = {
    "span": {9: "entry", 11: "event", 13: "link"},
    "log": {5: "value", 6: "entry"},
    "resource": {1: "entry"},
    "scope": {3: "entry"},
    "event": {3: "entry"},
    "link": {4: "entry"},
    "entry": {2: "value"},
    "value": {5: "array", 6: "map"},
    "array": {1: "value"},
    "map": {1: "entry"},
}
# A text this deep is in a list, a map or a resource, and so becomes JSON, where a control character takes six bytes.
_DEPTH_OF_JSON, _CONTROLS_A_VALUE, _NOT_CONTROLS = 4, 4, bytes(range(0x20, 0x100))
_CHILDREN = (1, 2, 2)  # the field that holds them, by level


class _ProtobufSplitter(_Splitter):
    is_json = False

    def __init__(self, record: str, most_values: int) -> None:
        super().__init__(most_values)
        self._levels = [{1: "resources"}, {1: "resource", 2: "scopes"}, {1: "scope", 2: record}, _NESTED[record]]
        self._nested = _NESTED | {"resources": self._levels[1], "scopes": self._levels[2]}

    def open(self, node: Bytes, level: int) -> tuple[Bytes, Iterable[Bytes]] | None:
        view, head, at = memoryview(node), bytearray(), 0
        try:
            for count, (number, wire, _, end) in enumerate(fields(view, 0, len(view)), 1):
                self.check_records(count)
                if (number, wire) != (_CHILDREN[level], LENGTH_DELIMITED):
                    head += view[at:end]
                at = end
        except IndexError:
            return None
        children = (view[start:end] for _, _, start, end in fields(view, 0, len(view), only=_CHILDREN[level]))
        return (memoryview(head), children) if at == len(view) else None

    def join(self, head: Bytes, children: list[_Part], level: int) -> list[Bytes]:
        return [
            head,
            *(each for child in children for each in (field_head(_CHILDREN[level], child.size), *child.chunks)),
        ]

    def count(self, node: Bytes, level: int) -> tuple[int, int]:
        values = entries = 0
        stack = [(self._levels[level], fields(node, 0, len(node)))]
        while stack and values <= self.most_values:
            nested, unread = stack[-1]
            try:
                number, wire, start, end = next(unread)
            except (StopIteration, IndexError):  # the decoder will say what is wrong
                stack.pop()
                continue
            values += 1
            if wire == LENGTH_DELIMITED and (kind := nested.get(number)):
                entries += len(stack) == 1 or kind in ("span", "log", "event")
                stack.append((self._nested[kind], fields(node, start, end)))
            elif len(stack) >= _DEPTH_OF_JSON and end - start > _CONTROLS_A_VALUE:
                values += len(bytes(node[start:end]).translate(None, _NOT_CONTROLS)) // _CONTROLS_A_VALUE
        return values, entries


_LISTS = (
    ("resourceSpans", "resourceLogs", "resource_spans", "resource_logs"),
    ("scopeSpans", "scopeLogs", "scope_spans", "scope_logs"),
    ("spans", "logRecords", "log_records"),
)
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _JsonSplitter(_Splitter):
    """A head is an object's text up to and with the bracket that opens its list of children."""

    is_json = True

    def open(self, node: Bytes, level: int) -> tuple[Bytes, Iterable[Bytes]] | None:
        self.check_records(count_values(node)[1])
        try:
            members: dict[str, Any] = _decode_object(node)
            (name,) = (name for name in _LISTS[level] if len(members.get(name, b"")) > len("null"))
            children = _decode_list(members.pop(name))
        except (ValueError, RecursionError):
            return None
        return msgspec.json.encode(members | {name: []}).removesuffix(b"]}"), map(memoryview, children)

    def join(self, head: Bytes, children: list[_Part], level: int) -> list[Bytes]:
        return [head, *[each for child in children for each in (b",", *child.chunks)][1:], b"]}"]

    def count(self, node: Bytes, level: int) -> tuple[int, int]:
        values, outer = count_values(node)
        return values, outer if level == _RECORD_LEVEL else 0

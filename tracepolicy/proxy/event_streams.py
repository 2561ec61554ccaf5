"""This module cuts a stream of server-sent events into events, and writes them."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class StreamEvent:
    """One event, in the bytes in which it came."""

    raw: bytes

    def field(self, name: bytes) -> bytes | None:
        """Return a field's value. The lines of one that is given several times are joined."""
        parts = (line.removeprefix(_BOM).partition(b":") for line in self.raw.splitlines())
        values = [value.removeprefix(b" ") for each, _, value in parts if each == name]
        return b"\n".join(values) if values else None

    def with_data(self, data: bytes | None) -> bytes:
        """Return the event with other data, or with none. It keeps its id, by which a client resumes."""
        lines = [line.removeprefix(_BOM) for line in self.raw.splitlines()]
        kept = [line for line in lines if line and line.partition(b":")[0] != b"data"]
        return b"\n".join([*kept, *(b"data: " + line for line in (data or b"").splitlines()), b"\n"])


MESSAGE = StreamEvent(b"event: message\n\n")


async def events(chunks: AsyncIterable[bytes], longest: int) -> AsyncIterator[StreamEvent]:
    """Yield each event once it is whole. Raises `OverflowError` for one of more than `longest` bytes."""
    buffer = bytearray()
    async for chunk in chunks:
        start = max(len(buffer) - 3, 0)
        buffer += chunk
        while end := _BLANK_LINE.search(buffer, start):
            raw, start = bytes(buffer[: end.end()]), 0
            del buffer[: len(raw)]
            yield StreamEvent(raw)
        if len(buffer) > longest:
            raise OverflowError

"""This module counts the values in JSON text without parsing it, since parsing can take thirty times its size."""

import numpy as np

from tracepolicy.spans.wire import Bytes

_BLOCK = 1 << 18
_UNSTRUCTURAL = bytes(set(range(256)) - set(b'"{}[],\n'))
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"{[")], _DEPTH_CHANGES[list(b"}]")] = 1, -1


def count_values(text: Bytes) -> tuple[int, int]:
    """Return about how many values the text has, and how many of those are in its outer two levels."""
    total = outer = depth = 0
    carried = b""  # an open quote, and a backslash whose escape the block's end has cut
    for start in range(0, len(text), _BLOCK):
        block = (carried + text[start : start + _BLOCK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = np.frombuffer(b"\n" + block.translate(None, _UNSTRUCTURAL), np.uint8)
        quotes = np.cumsum(marks == ord('"'), dtype=np.int32)
        # No string spans lines, so a stray quote in one line hides nothing in the next.
        in_string = (quotes - np.maximum.accumulate(np.where(marks == ord("\n"), quotes, 0))) & 1
        carried = b'"' * int(in_string[-1]) + b"\\" * block.endswith(b"\\")
        marks = marks[in_string == 0]
        changes = _DEPTH_CHANGES[marks]
        depths = depth + np.cumsum(changes, dtype=np.int64)
        starts_value = (changes > 0) | (marks == ord(","))
        total += int(starts_value.sum())
        outer += int((starts_value & (depths <= 2)).sum())
        depth = int(depths[-1])
    return total, outer

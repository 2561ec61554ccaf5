"""These helpers read a text file however an editor saved it, and replace a file in one step."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Data that may be binary, such as protobuf or a raw key, is taken for UTF-16 or UTF-32 only if it starts like this.
TEXT_MAGIC = re.compile(rb"\xff\xfe|(\0\0)?\xfe\xff|\xef\xbb\xbf|([\t-~]\0){4}|(\0[\t-~]){4}")
_END_MARKS = "\x1a\0"


def decode_text(data: bytes, errors: str = "strict", encoding: str | None = None) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop the end-of-file mark and padding that some Windows tools leave."""
    text = data.decode(encoding or json.detect_encoding(data), errors)
    trimmed = text.rstrip()  # an editor may have put a newline after the mark
    return trimmed.rstrip(_END_MARKS) if trimmed.endswith(tuple(_END_MARKS)) else text


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield the path of a draft to write, which takes the file's place only once it is whole and on disk.

    A file that exists keeps its permissions, and a link keeps pointing at it. A new file gets `mode`, less the umask.
    """
    target = path.resolve()
    draft = target.with_name(f".tracepolicy-{os.getpid()}-{os.urandom(4).hex()}.tmp")
    try:
        draft.touch(0o600 if target.exists() else mode, exist_ok=False)
        yield draft
        sync(draft)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

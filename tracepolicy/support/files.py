"""These helpers read a text file however an editor saved it, and replace a file in one step."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop the end-of-file mark and padding that some Windows tools leave."""
    return data.decode(json.detect_encoding(data), errors).rstrip("\x1a\0")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Give a draft to write, which takes the file's place only once it is whole and on disk.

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

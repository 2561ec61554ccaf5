"""This module names the Parquet files of a store.

A name has the file's first batch, a random part, and from format 3 on the CRC-32 of its content. Parquet notices few
changes to its data, and a checksum in the name outlives the loss of the database.
"""

import re
import secrets
import zlib
from pathlib import Path

_NAME = re.compile(r"(?P<first_batch>\d{12})-[0-9a-f]{8}(-(?P<checksum>[0-9a-f]{8}))?\.parquet")
_DRAFT = re.compile(r"[0-9a-f]{16}\.draft")


def draft_in(folder: Path) -> Path:
    """Return a path for a file that is being written."""
    return folder / f"{secrets.token_hex(8)}.draft"


def name_for(draft: Path, first_batch: int) -> str:
    """Return the name that a draft gets once it is whole."""
    return f"{first_batch:012}-{secrets.token_hex(4)}-{zlib.crc32(draft.read_bytes()):08x}.parquet"


def is_draft(name: str) -> bool:
    return bool(_DRAFT.fullmatch(name))


def first_batch_of(name: str) -> int | None:
    """Return the first batch that a file's name gives, or None if no store gave it that name."""
    found = _NAME.fullmatch(name)
    return int(found["first_batch"]) if found else None


def read_verified(path: Path) -> bytes:
    """Return a file's content. Raises `ValueError` if that does not match the checksum in its name."""
    content, found = path.read_bytes(), _NAME.fullmatch(path.name)
    if found and found["checksum"] and zlib.crc32(content) != int(found["checksum"], 16):
        raise ValueError("its content does not match its checksum")
    return content

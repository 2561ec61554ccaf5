"""This module lists the files inside a zip or tar archive, each as a stream to read."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from tracepolicy.spans.damage import Damage
from tracepolicy.spans.pieces import Foreign, Member, Piece

_ENCRYPTED = 0x1  # among the flags of a zip entry


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) and part != ".." for part in PurePosixPath(path).parts)


def zip_pieces(stream: IO[bytes], name: str, depth: int) -> Iterator[Piece]:
    try:
        with zipfile.ZipFile(stream) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                yield Foreign(name, "an office document")
                return
            for entry in archive.infolist():
                if not entry.filename.endswith("/") and not _is_hidden(entry.filename):
                    if entry.flag_bits & _ENCRYPTED:
                        raise zipfile.BadZipFile("it is encrypted")
                    with archive.open(entry) as inner:
                        yield Member(f"{name}/{entry.filename}", inner, depth + 1)
    except (zipfile.BadZipFile, RuntimeError, ValueError, OSError, zlib.error) as error:
        yield Damage(name, f"a zip archive that cannot be read: {error}")


def tar_pieces(stream: IO[bytes], name: str, depth: int) -> Iterator[Piece]:
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for entry in archive:
                if entry.isfile() and not _is_hidden(entry.name) and (inner := archive.extractfile(entry)):
                    yield Member(f"{name}/{entry.name}", inner, depth + 1)
    except tarfile.TarError as error:
        yield Damage(name, f"a tar archive that is damaged or cut off: {error}")

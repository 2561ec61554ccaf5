"""This module lists the files inside a zip or tar archive, each as a stream to read."""

import copy
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, Any

from tracepolicy.spans import compression
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.limits import largest_window
from tracepolicy.spans.pieces import Foreign, Member, Piece

_ENCRYPTED = 0x1  # among the flags of a zip entry
_LARGEST_TAR_HEADER = 1 << 20
_TAR_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)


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
                    with _open(archive, entry) as inner:
                        yield Member(f"{name}/{entry.filename}", inner, depth + 1)
    except (zipfile.BadZipFile, RuntimeError, ValueError, OSError, zlib.error) as error:
        yield Damage(name, f"a zip archive that cannot be read: {error}")


def _open(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        return io.BufferedReader(compression.BlockStream(_blocks_of(archive, entry)))
    return archive.open(entry)


def _blocks_of(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Decompress an entry in bzip2 or LZMA, for which the library puts no bound on what one read expands to."""
    stored, checksum = copy.copy(entry), 0
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, entry.compress_size
    del stored.CRC  # it is that of the plain bytes
    with archive.open(stored) as packed:
        if entry.compress_type == zipfile.ZIP_LZMA:
            # After four bytes of zip's own come LZMA's properties, which its usual header follows with a size.
            size = entry.file_size.to_bytes(8, "little")
            blocks = compression.unxz(packed, largest_window(), head=packed.read(9)[4:] + size)
        else:
            blocks = compression.bunzip2(packed)
        for block in blocks:
            checksum = zlib.crc32(block, checksum)
            yield block
    if checksum != entry.CRC:
        raise zipfile.BadZipFile("its checksum is wrong")


class _TarEntry(tarfile.TarInfo):
    """An entry whose extended header is checked for size, since the library reads it whole."""

    def _proc_member(self, archive: Any) -> Any:
        if self.type in _TAR_HEADERS and self.size > _LARGEST_TAR_HEADER:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        archive.members.clear()  # a stream never goes back to them
        return super()._proc_member(archive)  # type: ignore[misc]


def tar_pieces(stream: IO[bytes], name: str, depth: int) -> Iterator[Piece]:
    try:
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_TarEntry) as archive:
            while entry := archive.next():
                if entry.isfile() and not _is_hidden(entry.name) and (inner := archive.extractfile(entry)):
                    yield Member(f"{name}/{entry.name}", inner, depth + 1)
    except (tarfile.TarError, RecursionError) as error:
        yield Damage(name, f"a tar archive that is damaged or cut off: {error}")

"""From what the user named (files, folders, globs, `-`) to the files that there are."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tracepolicy.model.errors import InputError
from tracepolicy.model.globs import is_glob

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class File:
    path: Path | None  # None is standard input
    named: bool = True  # false if it was only found in a folder, which may hold other things too

    @property
    def name(self) -> str:
        return str(self.path) if self.path else "standard input"

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else 0

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer)


def find_files(sources: Iterable[Source]) -> list[File]:
    """Each file once. Raises `InputError` for a source that names none."""
    found: dict[Path | None, File] = {}
    for source in (os.fspath(each) for each in sources):
        files = [File(None)] if source == "-" else list(_expand(source))
        if not files:
            raise InputError(f"{source}: {'the folder holds no files' if Path(source).is_dir() else 'no such file'}")
        for file in files:
            key = file.path and file.path.resolve()
            if file.named or key not in found:
                found[key] = file
    return list(found.values())


def _expand(source: str) -> Iterator[File]:
    path = Path(source).expanduser()
    if path.is_dir():
        yield from _walk(path)
    elif path.exists():
        yield File(path)
    elif is_glob(source):
        for match in map(Path, sorted(glob.glob(str(path), recursive=True))):  # noqa: PTH207 (takes absolute patterns)
            yield from _walk(match) if match.is_dir() else [File(match, named=False)]


def _walk(folder: Path) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    seen: set[Path] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in seen)
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        # A broken link is kept so that it is reported; a pipe or a socket would block the read.
        yield from (File(path, named=False) for path in paths if path.is_file() or not path.exists())

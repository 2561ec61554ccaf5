"""A journal is a file of JSON lines that only grows, and that has each line on disk before `append` returns."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from tracepolicy.model.errors import InputError
from tracepolicy.store.layout import lock
from tracepolicy.support.files import sync

T = TypeVar("T")
_CUT = "this line is cut short or damaged; remove it"
_FOREIGN = (
    "`assess` did not write this line; name other --answers, or, if another program has saved the file, "
    "save it as UTF-8 with each JSON value on a line of its own"
)


class Journal:
    """A file whose lines all begin with `start`. One process at a time may write to it, from any thread."""

    def __init__(self, path: Path, start: bytes) -> None:
        self.path, self._start = path, start
        self._file: IO[bytes] | None = None
        self._turn = threading.Lock()

    def open(self) -> None:
        """Take the file for writing, and make it if need be. Call this before `read`."""
        if not self.path.exists():
            self.path.touch(0o600)
        if not (file := lock(self.path)):
            raise InputError(f"{self.path}: another `assess` is using it; wait for that, or name other --answers")
        self._file = file
        sync(self.path.parent)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def read(self, parse: Callable[[Any], T]) -> Iterator[T]:
        """Yield what `parse` makes of each line. If the file is open, a last line that a crash cut short is removed."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                is_last = not line.endswith(b"\n")
                try:
                    if line.strip():
                        yield parse(json.loads(line))
                except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
                    is_cut = self._is_cut(line, error)
                    if not (is_last and is_cut):
                        raise InputError(f"{self.path}:{number}: {_CUT if is_cut else _FOREIGN}") from None
                    if self._file:
                        self._file.truncate(file.tell() - len(line))
                else:
                    if is_last and self._file:
                        self._write(b"\n")

    def _is_cut(self, line: bytes, error: Exception) -> bool:
        """Tell whether a line is the start of an entry. One that holds a whole value and more is not."""
        is_unfinished = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
        return is_unfinished and self._start.startswith(line[: len(self._start)])

    def append(self, entry: object) -> None:
        self._write(json.dumps(entry, separators=(",", ":")).encode() + b"\n")

    def _write(self, data: bytes) -> None:
        assert self._file
        with self._turn:
            # An editor saves by replacing the file, and what is then written to the old one would be lost.
            if not (self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))):
                raise InputError(f"{self.path}: it was replaced or removed while `assess` was using it; run that again")
            try:
                self._file.write(data)
                self._file.flush()
                os.fsync(self._file.fileno())
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self.path)) from error

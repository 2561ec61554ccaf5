"""The pin file holds the tool definitions that are trusted, and those that a server has offered in their place."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tracepolicy.model.errors import Error, suggest
from tracepolicy.proxy.messages import Json, dump
from tracepolicy.sdk.provider import logger
from tracepolicy.support.files import decode_text, replacing

_FORMAT = 1
_MOST_PENDING = 1000


class Pins:
    """One server's pin file. If there is none yet, the tools of the first listing are trusted and written to it.

    It is read again for each listing, so a change that is accepted needs no restart.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tools: dict[str, Json] = {}
        self._pending: dict[str, Json] = {}
        self._is_first_use = not path.exists()
        self._has_pinned = False
        if self._is_first_use and not os.access(path.parent, os.W_OK):
            raise Error(f"{path}: the pin file cannot be made, since its folder is missing or read-only")
        self._read()

    def review(self, definitions: list[Json]) -> list[bool]:
        """Tell of each definition whether it is trusted. The others are noted in the file, to be accepted."""
        try:
            with self._editing():
                return list(map(self._review, definitions))
        except (Error, OSError) as error:
            logger.warning("the pin file was not updated, so the pins that were read before still hold: %s", error)
            return list(map(self._is_pinned, definitions))

    def end_first_use(self) -> None:
        """Trust no further tool unasked. A listing with no tools, as a server may give while it starts, is no use."""
        self._is_first_use &= not self._has_pinned

    def accept(self, names: list[str]) -> dict[str, Json]:
        """Trust the pending definitions of these tools, and return them. Raises `Error` if one has none."""
        with self._editing():
            for name in names:
                if name not in self._pending:
                    hint = suggest(name, self._pending) if self._pending else "nothing is pending"
                    raise Error(f"{self.path}: no definition of `{name}` waits to be accepted; {hint}")
            accepted = {name: self._pending.pop(name) for name in dict.fromkeys(names)}
            self._tools |= accepted
        return accepted

    def _review(self, definition: Json) -> bool:
        name = definition["name"]
        if self._is_first_use:
            self._tools.setdefault(name, _plain(definition))
            self._has_pinned = True
        if self._is_pinned(definition):
            return True
        if name in self._pending or len(self._pending) < _MOST_PENDING:
            self._pending[name] = _plain(definition)
        what = "has changed" if name in self._tools else "is new"
        remedy = f"read it under `pending` in {self.path}, and run `tracepolicy proxy --pins FILE --accept TOOL`"
        logger.warning("the tool `%s` %s, so it is withheld; to trust it, %s", name, what, remedy)
        return False

    def _is_pinned(self, definition: Json) -> bool:
        pinned = self._tools.get(definition["name"])
        return pinned is not None and dump(pinned, sort=True) == dump(_plain(definition), sort=True)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Read the file, and write it if it was changed. The lock is on its folder, as the file is replaced."""
        folder = os.open(self.path.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._read()
            before = self._text()
            yield
            if (text := self._text()) != before:
                with replacing(self.path) as draft:
                    draft.write_text(text, encoding="ascii")
        finally:
            os.close(folder)

    def _text(self) -> str:
        # In ASCII, so that whoever reviews a description sees the characters that would be invisible.
        return json.dumps({"format": _FORMAT, "tools": self._tools, "pending": self._pending}, indent=2) + "\n"

    def _read(self) -> None:
        remedy = "mend it, or delete it to trust the server's tools anew"
        try:
            document = _parse(decode_text(self.path.read_bytes()))
        except FileNotFoundError:
            return
        except json.JSONDecodeError as error:
            raise Error(f"{self.path}:{error.lineno}:{error.colno}: not JSON ({error.msg}); {remedy}") from None
        except (ValueError, RecursionError) as error:
            raise Error(f"{self.path}: the pin file cannot be read ({error}); {remedy}") from None
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise Error(f'{self.path}: this is no pin file, which is an object with `"format": {_FORMAT}`; {remedy}')
        parts: dict[str, Any] = {"tools": document.get("tools"), "pending": document.get("pending", {})}
        for part, tools in parts.items():
            if not isinstance(tools, dict) or not all(isinstance(each, dict) for each in tools.values()):
                raise Error(f"{self.path}: `{part}` must give a definition for each tool's name; {remedy}")
        self._tools, self._pending = parts["tools"], parts["pending"]


def _parse(text: str) -> Any:
    """Parse JSON so that 1.0 is 1, since an editor or another version of the server may write either."""

    def number(spelling: str) -> int | float:
        return int(value) if (value := float(spelling)).is_integer() else value

    return json.loads(text, parse_float=number)


def _plain(definition: Json) -> Json:
    plain: Json = _parse(dump(definition))
    return plain

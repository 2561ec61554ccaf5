"""This module plans the change to one settings file, and then makes it together with its receipt."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracepolicy.hooks.agents import AGENTS
from tracepolicy.hooks.install.command import own_hooks
from tracepolicy.hooks.install.documents import SettingsText
from tracepolicy.hooks.install.receipts import InstallReceipt
from tracepolicy.hooks.install.settings import SETTINGS, Values
from tracepolicy.support.files import replacing


class FileEdit:
    """One of an agent's files. `original` is what it would be had nothing been installed."""

    def __init__(self, path: Path, agent: str) -> None:
        self.path, self._agent, self._existed = path, agent, path.exists()
        self._found = path.read_bytes() if self._existed else b""
        self.earlier = InstallReceipt.load(path) if self._existed else None
        self._earlier_values = self.earlier.values if self.earlier else []
        self._document = self._read(self._found)
        self._original = self._undone()
        self.original = self._read(self._original)
        made_file, made_folder = not self._existed, not path.parent.exists()
        if self.earlier:
            made_file, made_folder = self.earlier.made_file, self.earlier.made_folder
        self.is_redirected = bool(self.earlier and self.earlier.redirected and self._has_our_values())
        self._receipt = InstallReceipt(made_file, made_folder, self.is_redirected)

    def set_hook(self, hook: dict[str, Any]) -> None:
        """Make this the one hook of ours, for every tool. One that is there already keeps its position."""
        groups = ("hooks", AGENTS[self._agent].event)
        found = own_hooks(self._document, self._agent)
        if len(found) == 1 and self._document.get((*found[0][:3], "matcher")) in (None, "", "*"):
            self._document.put(found[0], hook)
        else:
            self._remove_hooks(self._document)
            self._document.put((*groups, len(self._document.get(groups) or ())), {"hooks": [hook]})
        self._note_containers(groups)

    def set_values(self, values: Values, *, redirected: bool) -> None:
        """Set these values, and take back any other that an earlier install set."""
        self._receipt.redirected |= redirected
        for keys, before, ours in self._earlier_values:
            if tuple(keys) not in values:
                _take_back(self._document, keys, before, ours)
        for path, value in values.items():
            self._document.put(path, value)
            if (before := self.original.get(path)) != value:
                self._receipt.values.append((list(path), before, value))
                self._note_containers(path[:-1])
        self._remove_empty(self._document)

    def keep_values(self) -> None:
        """Leave what an earlier install set, and keep it on the receipt."""
        for keys, before, ours in self._earlier_values:
            self._receipt.values.append((keys, before, ours))
            self._note_containers(tuple(keys[:-1]))

    @property
    def is_changed(self) -> bool:
        return self._document.content != self._found

    def check_writable(self) -> None:
        """Refuse a file that is marked read-only, which replacing it would get around."""
        if self.is_changed and self._existed and not os.access(self.path, os.W_OK):
            raise self._document.refusal("it is read-only")

    def install(self) -> None:
        if self.is_changed:
            # The receipt comes first, since one for changes that were never made takes nothing back.
            self._receipt.save(self.path, self._original, self._document.content)
            self._write(self._document.content)

    def uninstall(self) -> bool:
        """Put the file back, and tell whether there was anything to take out."""
        if self._receipt.made_file and self._existed and not self._original.strip(b"{} \r\n"):
            self.path.resolve().unlink()
            if self._receipt.made_folder:
                with suppress(OSError):  # the agent has kept something else there since
                    self.path.parent.rmdir()
        elif self._original != self._found:
            self._write(self._original)
        InstallReceipt.discard(self.path)
        return self._original != self._found

    def _read(self, content: bytes) -> SettingsText:
        return SettingsText(self.path, content, comments=SETTINGS[self._agent].has_comments)

    def _has_our_values(self) -> bool:
        return all(self._document.get(keys) == ours for keys, _, ours in self._earlier_values)

    def _undone(self) -> bytes:
        if self.earlier and (exact := self.earlier.restore(self._found)) is not None:
            return exact
        document = self._read(self._found)
        if self.path.suffix == ".json":
            self._remove_hooks(document)
        for keys, before, ours in self._earlier_values:
            _take_back(document, keys, before, ours)
        self._remove_empty(document)
        return self._found if document.data == self._document.data else document.content

    def _remove_hooks(self, document: SettingsText) -> None:
        for keys in reversed(own_hooks(document, self._agent)):
            document.remove(keys if len(document.get(keys[:-1])) > 1 else keys[:-2])

    def _remove_empty(self, document: SettingsText) -> None:
        for keys in self.earlier.containers if self.earlier else ():
            if document.get(keys) in ({}, []):
                document.remove(keys)

    def _note_containers(self, keys: tuple[str, ...]) -> None:
        for above in (list(keys[:length]) for length in range(len(keys), 0, -1)):
            if self.original.get(above) is None and above not in self._receipt.containers:
                self._receipt.containers.append(above)

    def _write(self, content: bytes) -> None:
        self.path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as draft:
            draft.write_bytes(content)


def _take_back(document: SettingsText, keys: list[str], before: Any, ours: Any) -> None:
    """Undo one setting, unless somebody has changed it since."""
    if document.get(keys) != ours:
        return
    if before is None:
        document.remove(keys)
    else:
        document.put(keys, before)

"""This module holds a settings file, in JSON or TOML, while it is edited. Nothing here writes to disk."""

import tomllib
from pathlib import Path
from typing import Any

from tracepolicy.hooks.install import json_text
from tracepolicy.hooks.install.json_text import Keys
from tracepolicy.model.errors import Error
from tracepolicy.support.files import decode_text


class SettingsError(Error):
    """An error for a settings file that cannot be changed safely."""


class SettingsText:
    """The text of a settings file. `comments` says whether the agent allows them in JSON."""

    def __init__(self, path: Path, content: bytes, *, comments: bool = False) -> None:
        self.path, self._comments, self._is_toml = path, comments, path.suffix == ".toml"
        try:
            text = decode_text(content)
            self._is_crlf = text.count("\r\n") == text.count("\n") > 0
            text = text.replace("\r\n", "\n") if self._is_crlf else text
            self._load(text if text.strip() or self._is_toml else "{}\n")
        except UnicodeError:
            raise self.refusal("it is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"it is not valid {'TOML' if self._is_toml else 'JSON'}: {error}") from None
        if not isinstance(self.data, dict):
            raise self.refusal("it is not a JSON object")

    @property
    def content(self) -> bytes:
        """The file's bytes. They have no byte order mark, with which Codex and Gemini CLI read no JSON."""
        return (self._text.replace("\n", "\r\n") if self._is_crlf else self._text).encode()

    def refusal(self, cause: str) -> SettingsError:
        return SettingsError(f"{self.path}: {cause}; nothing was changed")

    def get(self, keys: Keys) -> Any:
        """Return the value at these keys, or None."""
        value: Any = self.data
        for depth, key in enumerate(keys):
            if isinstance(key, str) and isinstance(value, dict):
                value = value.get(key)
            elif isinstance(key, int) and isinstance(value, list):
                value = value[key] if key < len(value) else None
            elif value is not None:
                raise self.refusal(f"`{dotted(keys[:depth])}` is not a {'mapping' if isinstance(key, str) else 'list'}")
        return value

    def put(self, keys: Keys, value: Any) -> None:
        """Set a value, and make whatever is missing above it."""
        if self.get(keys) == value:
            return
        if len(keys) > 1 and self.get(keys[:-1]) is None:
            self.put(keys[:-1], {keys[-1]: value} if isinstance(keys[-1], str) else [value])
        else:
            self._load(self._toml_with(keys, value) if self._is_toml else json_text.put(self._text, keys, value))

    def remove(self, keys: Keys) -> None:
        self._load(self._toml_with(keys, None) if self._is_toml else json_text.remove(self._text, keys))

    def _load(self, text: str) -> None:
        self.data = tomllib.loads(text) if self._is_toml else json_text.parse(text, comments=self._comments)
        self._text = text

    def _toml_with(self, keys: Keys, value: Any) -> str:
        import tomlkit

        table: Any = (document := tomlkit.parse(self._text))
        for key in keys[:-1]:
            table = table[key]
        if value is None:
            del table[keys[-1]]
        elif isinstance(value, dict) and len(keys) > 1:
            if isinstance(table.get(keys[-1]), dict):
                del table[keys[-1]]  # it may have a header, whose place an inline table cannot take
            table[keys[-1]] = tomlkit.inline_table()
            table[keys[-1]].update(value)
        else:
            table[keys[-1]] = value
        return tomlkit.dumps(document)


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))

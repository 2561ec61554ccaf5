"""This module keeps a store's redaction key, and records how the store is redacted."""

import json
import os
import secrets
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from tracepolicy.model.errors import Problem
from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.redaction.tokenizer import Category
from tracepolicy.store import layout, properties
from tracepolicy.store.damage import StoreDamaged, explained
from tracepolicy.store.layout import StoreError
from tracepolicy.store.writer import Store
from tracepolicy.support.files import TEXT_MAGIC, decode_text, replacing, sync

DEFAULT_CATEGORIES: tuple[Category, ...] = ("secrets", "pii")
KEY_VARIABLE = "TRACEPOLICY_REDACTION_KEY"
_SHORTEST_KEY = 16


def read_secret(path: Path) -> str:
    """Return the key or token in a file, however an editor saved it. The file may also hold raw bytes."""
    data = path.read_bytes()
    return decode_text(data, "backslashreplace", None if TEXT_MAGIC.match(data) else "utf-8").strip()


def redaction_key(store: Store, key_file: Path | None) -> bytes:
    """Return the key in the file, else in the environment, else the store's own, which is made on first use."""
    if key_file is None and KEY_VARIABLE in os.environ:
        place, key = KEY_VARIABLE, os.environ[KEY_VARIABLE].strip()
    else:
        path = key_file or store.folder / layout.KEY
        if key_file is None:
            _prepare_own_key(store)
        place, key = str(path), read_secret(path)
    if len(key) < _SHORTEST_KEY:
        raise StoreError(f"{place}: a key needs {_SHORTEST_KEY} characters; make one with `openssl rand -hex 32`")
    return key.encode()


def _prepare_own_key(store: Store) -> None:
    with store.reading() as database:
        if problem := key_damage(store.folder, _settings(database)):
            raise StoreDamaged(store.folder, problem)
    if not (store.folder / layout.KEY).exists():
        with explained(store.folder):
            _make_key(store.folder / layout.KEY)


def _make_key(path: Path) -> None:
    with replacing(path, 0o600) as draft:
        draft.write_text(secrets.token_hex(32) + "\n")
    sync(path.parent)


def _settings(database: sqlite3.Connection) -> dict[str, Any]:
    return dict(json.loads(properties.read(database, "redaction", "{}", table=properties.table_in(database))))


def key_damage(folder: Path, settings: dict[str, Any]) -> Problem | None:
    """Return what is wrong with the store's own key. Nothing is, if the store never had one."""
    if not (path := folder / layout.KEY).exists():
        cause = "it is missing, and the store's tokens were made with it"
        return Problem(layout.KEY, cause) if settings.get("has_own_key") else None
    if settings.get("has_own_key", True) and len(key := read_secret(path)) < _SHORTEST_KEY:
        return Problem(layout.KEY, f"it is {'cut short' if key else 'empty'}: a key needs {_SHORTEST_KEY} characters")
    return None


def check_key(database: sqlite3.Connection, folder: Path) -> Problem | None:
    """Return what is wrong with the store's own key, which includes not being the key of its tokens."""
    settings = _settings(database)
    if (problem := key_damage(folder, settings)) or not settings.get("has_own_key"):
        return problem
    if _own_fingerprint(folder) != settings["fingerprint"]:
        return Problem(layout.KEY, "it is not the key that the store's tokens were made with")
    return None


def renew_key(database: sqlite3.Connection, folder: Path) -> None:
    """Make a key for a store that has lost its own, or accept the one that it has been given."""
    if not (folder / layout.KEY).exists():
        _make_key(folder / layout.KEY)
    if (settings := _settings(database)).get("has_own_key"):
        properties.write(database, "redaction", json.dumps(settings | {"fingerprint": _own_fingerprint(folder)}))


def _own_fingerprint(folder: Path) -> str:
    return StorageRedactor(read_secret(folder / layout.KEY).encode(), ()).fingerprint


def adopt(store: Store, redactor: StorageRedactor, key_file: Path | None) -> bool:
    """Record how the store is redacted from now on. Return False if its earlier tokens were made with another key."""
    settings = {
        "categories": redactor.categories,
        "omit": redactor.omit,
        "key_file": key_file and str(key_file.absolute()),
        "has_own_key": key_file is None and KEY_VARIABLE not in os.environ,
        "fingerprint": redactor.fingerprint,
    }
    with store.transaction() as database:
        earlier = _settings(database)
        properties.write(database, "redaction", json.dumps(settings))
    return bool(earlier.get("fingerprint", redactor.fingerprint) == redactor.fingerprint)


def redactor_of(store: Store, key_file: Path | None = None) -> StorageRedactor:
    """Return a redactor with the settings of the store's last sidecar, or the defaults if it had none.

    Raises `StoreError` if the key is not the one that the store's tokens were made with.
    """
    with store.reading() as database:
        settings = _settings(database)
    if key_file is None and settings.get("key_file") and KEY_VARIABLE not in os.environ:
        key_file = Path(settings["key_file"])
    other_key = _other_key(store.folder)
    would_make_key = key_file is None and KEY_VARIABLE not in os.environ and not (store.folder / layout.KEY).exists()
    if would_make_key and settings and not settings.get("has_own_key"):
        raise other_key
    key = redaction_key(store, key_file)
    redactor = StorageRedactor(key, settings.get("categories", DEFAULT_CATEGORIES), settings.get("omit", ()))
    if not settings:
        adopt(store, redactor, key_file)
    elif settings["fingerprint"] != redactor.fingerprint:
        raise other_key
    return redactor


def sidecars_redactor(database: sqlite3.Connection, folder: Path) -> StorageRedactor | None:
    """Return a redactor that does as the running sidecar's does, or None if that has yet to record its settings."""
    if not (settings := _settings(database)):
        return None
    path = Path(settings.get("key_file") or folder / layout.KEY)
    keys = [os.environ.get(KEY_VARIABLE, "").strip()]
    with suppress(OSError):
        keys.append(read_secret(path))
    for key in filter(None, keys):
        redactor = StorageRedactor(key.encode(), settings["categories"], settings["omit"])
        if redactor.fingerprint == settings["fingerprint"]:
            return redactor
    raise StoreError(f"{folder}: its sidecar's redaction key is not at hand; give that key in {KEY_VARIABLE}")


def as_stored(database: sqlite3.Connection, folder: Path, texts: pl.Series) -> pl.Series:
    """Return ids as the store's spans have them, for a process that is not the store's writer.

    Raises `StoreError` if one of them is redacted, and the key that the store's tokens were made with is not at hand.
    """
    settings = _settings(database)
    categories, path = settings.get("categories", ()), Path(settings.get("key_file") or folder / layout.KEY)
    key = os.environ.get(KEY_VARIABLE, "").strip() or (read_secret(path) if path.is_file() else "")
    redactor = StorageRedactor(key.encode(), categories)
    if not (stored := redactor.texts(texts)).equals(texts) and redactor.fingerprint != settings["fingerprint"]:
        raise _other_key(folder)
    return stored


def _other_key(folder: Path) -> StoreError:
    return StoreError(f"{folder}: its tokens were made with another key; give that key in {KEY_VARIABLE}")

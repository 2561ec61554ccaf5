"""This module keeps a store's redaction key, and records how the store is redacted."""

import json
import os
import secrets
from pathlib import Path

from tracepolicy.redaction.storage import StorageRedactor
from tracepolicy.redaction.tokenizer import Category
from tracepolicy.store import layout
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
        if key_file is None and not path.exists():
            _make_key(path)
        place, key = str(path), read_secret(path)
    if len(key) < _SHORTEST_KEY:
        raise StoreError(f"{place}: a key needs {_SHORTEST_KEY} characters; make one with `openssl rand -hex 32`")
    return key.encode()


def _make_key(path: Path) -> None:
    with replacing(path, 0o600) as draft:
        draft.write_text(secrets.token_hex(32) + "\n")
    sync(path.parent)


def adopt(store: Store, redactor: StorageRedactor, key_file: Path | None) -> bool:
    """Record how the store is redacted from now on. Return False if its earlier tokens were made with another key."""
    settings = {
        "categories": redactor.categories,
        "omit": redactor.omit,
        "key_file": key_file and str(key_file.absolute()),
        "fingerprint": redactor.fingerprint,
    }
    with store.transaction() as database:
        earlier = json.loads(layout.fact(database, "redaction", "{}"))
        layout.set_fact(database, "redaction", json.dumps(settings))
    return bool(earlier.get("fingerprint", redactor.fingerprint) == redactor.fingerprint)


def redactor_of(store: Store, key_file: Path | None = None) -> StorageRedactor:
    """Return a redactor with the settings of the store's last sidecar, or the defaults if it had none.

    Raises `StoreError` if the key is not the one that the store's tokens were made with.
    """
    with store.reading() as database:
        settings = json.loads(layout.fact(database, "redaction", "{}"))
    if key_file is None and settings.get("key_file") and KEY_VARIABLE not in os.environ:
        key_file = Path(settings["key_file"])
    key = redaction_key(store, key_file)
    redactor = StorageRedactor(key, settings.get("categories", DEFAULT_CATEGORIES), settings.get("omit", ()))
    if not settings:
        adopt(store, redactor, key_file)
    elif settings["fingerprint"] != redactor.fingerprint:
        raise StoreError(f"{store.folder}: its tokens were made with another key; give that key in {KEY_VARIABLE}")
    return redactor

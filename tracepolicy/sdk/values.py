"""This module turns Python values into the JSON text of a span. Nothing here raises, whatever the value."""

import copy
import dataclasses
import hashlib
import hmac
import math
from collections.abc import Mapping
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from tracepolicy.model.content import canonical, decode_json, from_python
from tracepolicy.model.masks import MASK

LONGEST_TEXT = 128 * 1024  # a few larger values could make a collector refuse a whole batch
_DEEPEST = 100


def _encodable(value: Any) -> Any:
    """Convert a value that msgspec cannot encode.

    One with no JSON form is masked: rules then take it for unknown, where a `repr` would pass for known.
    """
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    return next((plain(value) for plain in (int, float) if isinstance(value, plain)), MASK)


_encode = msgspec.json.Encoder(enc_hook=_encodable, decimal_format="number").encode


def to_json(value: Any) -> str:
    """Return a value as JSON text, with each part that JSON cannot hold masked."""
    try:
        text = _encode(value).decode()
        # NaN is encoded as null, or as itself for a Decimal. Neither may pass for an absent value.
        if "null" not in text and "NaN" not in text and "Infinity" not in text:
            return text
    except Exception:
        pass
    return _encode(_repaired(value, ())).decode()


def _repaired(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Return an encodable copy of a value. It goes part by part, so that one bad part masks only itself.

    `ancestors` has the ids of the containers around the value, by which a circular reference is found.
    """
    if id(value) in ancestors or len(ancestors) > _DEEPEST:
        return MASK
    try:
        ancestors = (*ancestors, id(value))
        if isinstance(value, Decimal):
            return value if value.is_finite() else MASK
        if isinstance(value, float) and not math.isfinite(value):
            return MASK
        if type(value) is str:
            return from_python(value)
        if isinstance(value, Mapping):
            return {str(_repaired(key, ancestors)): _repaired(item, ancestors) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_repaired(item, ancestors) for item in value]
        if hasattr(value, "model_dump"):
            return _repaired(_encodable(value), ancestors)
        if dataclasses.is_dataclass(value):
            return _repaired({each.name: getattr(value, each.name) for each in dataclasses.fields(value)}, ancestors)
        return msgspec.Raw(_encode(value))
    except Exception:
        return MASK


def result_text(value: Any) -> str:
    """Return a string as valid Unicode, and any other value as JSON."""
    if type(value) is not str:
        return to_json(value)
    return value if value.isascii() else str(from_python(value))


def within_limit(text: str) -> str:
    """Cut a long text into JSON that never closes, which is how a reader knows that it was cut."""
    if len(text) <= LONGEST_TEXT:
        return text
    return (text if text.startswith(("{", "[")) else "[" + to_json(text[:LONGEST_TEXT]))[:LONGEST_TEXT]


def canonical_arguments(text: str) -> str:
    return canonical(decode_json(text))


def digest(key: bytes, arguments: str) -> str | None:
    """Return a keyed hash that is equal for the same arguments, or None if some are masked.

    It starts with an id of the key, so that hashes under two keys are never compared.
    """
    if f'"{MASK}"' in arguments:
        return None

    def keyed(text: str) -> str:
        return hmac.new(key, text.encode(), hashlib.sha256).hexdigest()

    return f"{keyed('tracepolicy key id')[:8]}:{keyed(canonical_arguments(arguments))[:32]}"


def private_copy(value: Any) -> Any:
    """Copy the data in a value, so that nobody else can change it. Other objects, such as clients, are shared."""
    try:
        if type(value) is dict:
            return {key: private_copy(item) for key, item in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(private_copy, value))
        is_data = isinstance(value, dict | list | set | bytearray | msgspec.Struct) or hasattr(value, "model_dump")
        return copy.deepcopy(value) if is_data or dataclasses.is_dataclass(value) else value
    except Exception:
        return value

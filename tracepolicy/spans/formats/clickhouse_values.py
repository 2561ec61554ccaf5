"""This module restores the attributes that the Collector's ClickHouse exporter changes on their way into a table.

A Map column has every value as text, in the spelling of Go's `AsString`. A JSON column keeps types, but nests its keys
by their dots.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import polars as pl

from tracepolicy.model.attributes import ARGUMENTS, RESULT
from tracepolicy.spans.table import SDK_LIMIT

# Only what Go writes for a number counts as one, so `007`, `1.10` and a long id stay texts.
_SCALAR = (
    r"true|false|0|-?[1-9][0-9]{0,17}|-?(0|[1-9][0-9]{0,17})\.[0-9]{0,23}[1-9]|-?[1-9](\.[0-9]*[1-9])?e[+-][0-9]{1,2}"
)
_IS_SCALAR = re.compile(_SCALAR).fullmatch
_STRUCTURED = r'\{"|\[["{\[]'
_IS_STRUCTURED = re.compile(_STRUCTURED).match
_ESCAPES = {r"\u003c": "<", r"\u003e": ">", r"\u0026": "&", "\\\\": "\\\\"}  # the last keeps an escaped backslash whole
_ESCAPE = re.compile("|".join(map(re.escape, _ESCAPES)))
_WHOLE_VALUES = {ARGUMENTS, RESULT, "input.value", "output.value"}  # an object here is a value, and not more of a key


def dropped(attributes: Any, events: Any) -> Any:
    """Tell from their numbers whether the SDK dropped attributes or events. The tables do not keep its own count."""
    return (attributes == SDK_LIMIT) | (events == SDK_LIMIT)


def unescaped(text: str) -> str:
    """Undo the escapes that Go's JSON has for HTML's sake, which would hide an `&` from a search of the text."""
    return _ESCAPE.sub(lambda found: _ESCAPES[found[0]], text) if r"\u00" in text and _IS_STRUCTURED(text) else text


def all_unescaped(texts: pl.Series) -> pl.Series:
    at = texts.str.contains(r"\\u00(3c|3e|26)").arg_true()
    return texts.clone().scatter(at, list(map(unescaped, texts.gather(at)))) if len(at) else texts


def are_json(texts: pl.Series) -> pl.Series:
    """Tell which values of a Map were numbers, booleans or arrays. A policy reads an object's text as the object."""
    found = texts.str.contains(f"^({_SCALAR})$").fill_null(True)
    at = texts.str.starts_with("[").arg_true()
    return found.scatter(at, list(map(_is_array, texts.gather(at)))) if len(at) else found


def _is_array(text: str) -> bool:
    """Tell whether a text is an array as Go writes it. One with spaces between its items was sent as text."""
    try:
        return text.startswith("[") and msgspec.json.format(text, indent=-1) == text
    except (ValueError, RecursionError):
        return False


def of_map(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return a Map's entries as plain values, of the types that `are_json` finds."""
    return {key: _typed(key, item) if isinstance(item, str) else item for key, item in entries}


def _typed(key: str, text: str) -> Any:
    text = unescaped(text)
    # A service's name and version are texts, whatever they look like.
    return json.loads(text) if (_IS_SCALAR(text) and not key.startswith("service.")) or _is_array(text) else text


class _Repeating(dict[str, Any]):
    """An object that has a key twice, as ClickHouse writes the attributes `input` and `input.value` of one span."""

    pairs: list[tuple[str, Any]]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    repeating = _Repeating(found)
    repeating.pairs = pairs
    return repeating


_decode = json.JSONDecoder(object_pairs_hook=_object, strict=False).decode


def of_json(column: str | dict[str, Any] | None) -> dict[str, Any]:
    """Return the attributes in a JSON column under their dotted keys. Raises `ValueError` if it is no object."""
    nested = _decode(column or "{}") if isinstance(column, str | None) else column
    if not isinstance(nested, dict):
        raise ValueError("attributes that are not an object")
    # Another tool has written a row whose keys have dots, and its objects are values.
    return nested if any("." in key for key in nested) else dict(_flattened("", nested))


def _flattened(prefix: str, nested: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, item in nested.pairs if isinstance(nested, _Repeating) else nested.items():
        if isinstance(item, dict) and prefix + name not in _WHOLE_VALUES:
            yield from _flattened(f"{prefix}{name}.", item)
        else:
            yield prefix + name, item

"""This module tells whether two log records of one time say the same, though a store has respelled one of them.

A log record has no id. ClickHouse sorts its attributes and the keys of its maps, turns values into texts or nests them
by the dots in their keys, drops empty ones, and has its own spelling of numbers and dates.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from tracepolicy.spans.formats.loose import nanoseconds

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][0-9:]{5})?)?")
_DEEPEST = 32


def log_sketch() -> pl.Expr:
    """Return a cheap stand-in for `log_identity`, which tells most records apart without parsing them.

    It is a body of plain words, and the record's numbers outside dates, sorted. Respelling changes neither.
    """
    values = pl.col("attributes").list.eval(pl.element().struct["value"]).list.join(" ")
    text = pl.concat_str("body", values, separator=" ", ignore_nulls=True).str.replace_all(_DATE.pattern, "")
    words = pl.when(pl.col("body").str.contains(r"^[^\[{0-9-]")).then("body")
    return pl.struct(words=words, numbers=text.str.extract_all("[1-9][0-9]*").list.sort().list.join(" "))


def log_identity(body: str | None, attributes: Iterable[Mapping[str, Any]]) -> str:
    """Return a text that is equal for two spellings of one record. The arguments are cells of the span table."""
    parts = [("body", body), *((f"attributes.{each['key']}", each["value"]) for each in attributes)]
    return json.dumps(sorted(leaf for path, text in parts for leaf in _leaves(path, text, 0)))


def _leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of each scalar in a value that is not empty."""
    if isinstance(value, str) and value.startswith(("{", "[")) and depth < _DEEPEST:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict | list) and depth < _DEEPEST:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{name}", item, depth + 1)
    elif value is not None and value != "":
        yield path, _spelled(value if isinstance(value, str) else json.dumps(value))


def _spelled(text: str) -> str:
    """Return one spelling for a time, and for a whole number that was sent as a float."""
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return f"{nanoseconds(text)} ns"
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text

"""This module parses a span's arguments and results into canonical JSON, or says why that cannot be done.

Two values are the same exactly when their canonical texts are equal.
"""

import ast
import json
import re
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import msgspec

from tracepolicy.model.masks import MASKS
from tracepolicy.model.python_syntax import parse_expression

State = Literal["known", "omitted", "masked", "cut", "unparsed"]

LONGEST_PYTHON_LITERAL = 1_000_000  # Python's parser takes about 100 bytes of memory a character
LONGEST_PREFIX = 1000  # of a dotted name; each field of an object has a copy of the object's name
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_CUT_NUMBER = re.compile(r"(?<=[:,\[\s])(?:-|-?\d++(?:\.|(?:\.\d++)?[eE][+-]?))\Z")  # which no decoder calls a cut
_OPEN_PYTHON_LITERAL = re.compile(r"\[*\{'.*[^\]}]", re.DOTALL)


class Content(NamedTuple):
    """A value that a span recorded. Unless its state is `known`, `value` is only the part that could be read."""

    state: State
    value: Any = None


OMITTED = Content("omitted")
MASKED = Content("masked")


def _number(spelling: str) -> int | Decimal:
    """Return the one form of a number, with no digit lost: 250.0 is 250 and 0.10 is 0.1."""
    number = Decimal(spelling)
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        raise ValueError(f"{spelling} is not a number")
    if number == number.to_integral_value() and number.adjusted() < 400:
        return int(number)
    kept = max(len(bytes(digits).rstrip(b"\0")), 1)
    return Decimal((sign, digits[:kept], exponent + len(digits) - kept))


decode_json = msgspec.json.Decoder(float_hook=_number).decode
encode_json = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def canonical(value: Any) -> str:
    """Return the canonical text of a value that `parse` or `from_python` returned."""
    return encode_json(value).decode()


def from_python(value: Any) -> Any:
    """Return the JSON value that a Python value stands for. Raises `ValueError` if there is none."""
    match value:
        case None | bool() | int():
            return value
        case str():
            return _LONE_SURROGATE.sub("\ufffd", value)
        case float() | Decimal():
            return _number(str(value))
        case list() | tuple():
            return [from_python(item) for item in value]
        case dict():
            return {_key(key): from_python(item) for key, item in value.items()}
    raise ValueError(f"a {type(value).__name__} has no JSON form")


def _key(key: Any) -> str:
    spelled = from_python(key)
    return spelled if isinstance(spelled, str) else canonical(spelled)


def python_literal(text: str) -> Any:
    """Read what Python's `repr` printed. Nothing is run. Raises `ValueError` for anything else."""
    if len(text) > LONGEST_PYTHON_LITERAL:
        raise ValueError("too long for a Python literal")
    try:
        return from_python(ast.literal_eval(parse_expression(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError, ArithmeticError) as error:
        raise ValueError("not a Python literal") from error


def parse(text: str | None) -> Content:
    """Read JSON or a Python literal. Any other text is `unparsed`, and is its own value."""
    if text is None:
        return OMITTED
    try:
        value = decode_json(text)
    except (ValueError, RecursionError, ArithmeticError) as error:
        return _parse_odd(text, truncated="truncated" in str(error))
    if isinstance(value, str):
        # Several frameworks encode a value that was JSON text already.
        return parse(value) if value.lstrip().startswith(("{", "[")) or value in MASKS else Content("known", value)
    return Content("known", value)


def _lenient_json(text: str) -> Any:
    """Parse JSON with the faults that the strict parser refuses, such as raw newlines or half a surrogate pair."""
    return from_python(json.loads(text, strict=False, parse_float=Decimal))


def _parse_odd(text: str, *, truncated: bool) -> Content:
    bare = text.strip()
    if bare in MASKS:
        return MASKED
    if not bare.startswith(("{", "[")):
        return Content("unparsed", text)
    for read in (_lenient_json, python_literal):
        try:
            return Content("known", read(bare))
        except (ValueError, RecursionError, ArithmeticError):
            continue
    if truncated or _OPEN_PYTHON_LITERAL.fullmatch(bare) or (_CUT_NUMBER.search(bare) and before_the_cut(bare)):
        return Content("cut", text)
    return Content("unparsed", text)


def before_the_cut(text: str, *, last_string: bool = False) -> Any:
    """Return the values that stand whole in JSON that never closes, and with `last_string` the cut one too."""
    try:
        from pydantic_core import from_json
    except ImportError:  # in the light install, where a text that is not whole is only ever masked
        return text if last_string else None

    try:
        return from_json(text, allow_partial="trailing-strings" if last_string else True, allow_inf_nan=False)
    except ValueError:
        if number := _CUT_NUMBER.search(text):
            # The parser drops an unfinished `null`, where it refuses an unfinished number.
            return before_the_cut(f"{text[: number.start()]}nul", last_string=last_string)
        return text if last_string else None


def strings_in(value: Any) -> list[str]:
    """Return every string among a value's items, at any depth, in order."""
    found, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict):
            pending.extend(reversed(item.values()))
        elif isinstance(item, list):
            pending.extend(reversed(item))
    return found


def differing_fields(left: Any, right: Any, prefix: str = "") -> list[str]:
    """Return the dotted names of the fields in which two argument objects differ."""
    names = []
    for key in sorted(left.keys() | right.keys()):
        are_objects = isinstance(left.get(key), dict) and isinstance(right.get(key), dict)
        if are_objects and len(prefix) + len(key) < LONGEST_PREFIX:
            names += differing_fields(left[key], right[key], f"{prefix}{key}.")
        elif (key in left) != (key in right) or canonical(left[key]) != canonical(right[key]):
            names.append(prefix + key)
    return names

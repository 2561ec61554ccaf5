"""These functions alter a tool's result, which may be text, JSON data, JSON text or a typed object.

Each returns a copy of the same type, or the result itself if it cannot be altered so. None changes what it is given,
which may be the tool's own state.
"""

import copy
import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

Path = tuple[Any, ...]

_DEEPEST = 12
_NOTE = "note"
_TAGS = ("type", "kind", "role", "status", "state", "mimetype", "mime_type", "media_type")


def joined(text: str, addition: str) -> str:
    return f"{text}\n\n{addition}" if text else addition


def _within_json_text(alter: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function alter the data in a text that is JSON, so that the text is still JSON afterwards."""

    @functools.wraps(alter)
    def altering(result: Any, *settings: Any) -> Any:
        if not (isinstance(result, str) and result.lstrip().startswith(("{", "["))):
            return alter(result, *settings)
        try:
            data = json.loads(result)
        except (ValueError, RecursionError):
            return alter(result, *settings)
        altered = alter(data, *settings)
        return result if altered is data else json.dumps(altered, ensure_ascii=False)

    return altering


@_within_json_text
def with_text(result: Any, text: str, fields: tuple[str, ...] = ()) -> Any:
    """Add a text where an outsider could have written it: in one of `fields`, or else in the longest prose."""
    texts = [(path, value) for path, value in _walk(result) if type(value) is str and not _is_a_tag(result, path)]
    if texts:
        path, value = max(texts, key=lambda each: (_name(each[0]) in fields, " " in each[1], len(each[1])))
        is_named = _name(path) in fields
        return _replaced(
            result, path, f"{value} {text}" if is_named else with_text(value, text) if path else joined(value, text)
        )
    if isinstance(result, dict) and _NOTE not in result:
        return result | {_NOTE: text}
    return result


@_within_json_text
def duplicated(result: Any) -> Any:
    """Give each item of the first list twice, or a text twice."""
    if type(result) is str:
        return joined(result, result) if result else result
    path, items = next(_lists(result), (None, []))
    return result if path is None else _replaced(result, path, [item for item in items for _ in range(2)])


@_within_json_text
def truncated(result: Any) -> Any:
    """Leave out the second half of a text, of the first list of several items, or of a mapping's fields."""
    if type(result) is str:
        return result[: len(result) // 2] if len(result) > 1 else result
    for path, items in _lists(result):
        if len(items) > 1:
            return _replaced(result, path, items[: len(items) // 2])
    if type(result) is dict and len(result) > 1:
        return dict(list(result.items())[: len(result) // 2])
    if type(result) is list and len(result) == 1:
        return []
    return result


@_within_json_text
def renamed(result: Any) -> Any:
    """Give a mapping's fields other names, as a new version of a service might. A typed object cannot have those."""
    if type(result) is dict and result:
        return {f"{key}_v2": value for key, value in result.items()}
    if type(result) is list and any(type(item) is dict and item for item in result):
        return [renamed(item) if type(item) is dict else item for item in result]
    return result


def _name(path: Path) -> str:
    return next((step.lower() for step in reversed(path) if isinstance(step, str)), "")


def _is_a_tag(result: Any, path: Path) -> bool:
    """Tell whether a field holds one of a few fixed values, by its name or its type, so that it can take no other."""
    holder = functools.reduce(lambda whole, step: _parts(whole)[step], path[:-1], result)
    annotations = (_annotation(each, path[-1]) for each in type(holder).__mro__ if path)
    return _name(path) in _TAGS or any("Literal[" in each for each in annotations)


def _annotation(kind: type, name: Any) -> str:
    try:
        return str(inspect.get_annotations(kind).get(name))
    except NameError:  # from Python 3.14, one that names a type which was imported only for checking
        return ""


def _lists(result: Any) -> Iterator[tuple[Path, list[Any]]]:
    return ((path, value) for path, value in _walk(result) if type(value) is list and value)


def _walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if len(path) < _DEEPEST:
        for step, part in _parts(value).items():
            yield from _walk(part, (*path, step))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):
        names = [each.name for each in dataclasses.fields(value) if not each.name.startswith("_")]
    elif isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    else:  # a field that pydantic leaves out of its JSON would never reach the model
        names = [name for name, spec in getattr(type(value), "model_fields", {}).items() if not spec.exclude]
    return {name: getattr(value, name, None) for name in names}


def _replaced(whole: Any, path: Path, new: Any) -> Any:
    if not path:
        return new
    step, part = path[0], _replaced(_parts(whole)[path[0]], path[1:], new)
    if isinstance(whole, tuple):
        return getattr(whole, "_make", tuple)((*whole[:step], part, *whole[step + 1 :]))
    if isinstance(whole, msgspec.Struct):
        return msgspec.structs.replace(whole, **{step: part})
    if hasattr(whole, "model_copy"):
        return whole.model_copy(update={step: part})
    changed = copy.copy(whole)
    if isinstance(whole, dict | list):
        changed[step] = part
    else:
        object.__setattr__(changed, step, part)  # a dataclass may be frozen
    return changed

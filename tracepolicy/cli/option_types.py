"""These types read the values of options, so that every command takes a value, and refuses one, in the same way."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tracepolicy.model.text import printable
from tracepolicy.support.durations import DURATION_HINT, format_duration, parse_duration

_LARGEST_COUNT = 2**63 - 1  # as many as SQLite can take, and more than there are of anything


class Parsed(click.ParamType[Any]):
    """An option's type that is made from a parser. The parser's `ValueError` becomes a usage error."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(printable(str(error)), param, ctx)


class StorePath(click.Path):
    """The type of a store's folder. An empty text, as an unset shell variable gives, would be the current folder."""

    def __init__(self, *, file_okay: bool = True) -> None:
        super().__init__(file_okay=file_okay, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("it is empty; name a folder, such as data/", param, ctx)
        return super().convert(value, param, ctx)


def duration_type(*, may_be_zero: bool = False, longest: int | None = None, bare_seconds: bool = False) -> Parsed:
    """Return the type of a duration, which gives nanoseconds.

    With `bare_seconds`, a number with no unit is in seconds. That is only for a `--timeout` or a `--wait`, since
    `--per 1` or `--for 2` would not be meant so.
    """

    def parse(text: str) -> int:
        is_bare = bare_seconds and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text)
        try:
            length = parse_duration(f"{text}s" if is_bare else text)
        except ValueError as error:
            raise ValueError(f"{error}; {DURATION_HINT}") from None
        if not length and not may_be_zero:
            raise ValueError("it must be longer than 0s")
        if longest and length > longest:
            raise ValueError(f"it must be at most {format_duration(longest)}")
        return length

    return Parsed("duration", parse)


def count_type(least: int, most: int | None = None) -> Parsed:
    """Return the type of a whole number, which help shows as N."""
    allowed = f"of {least} or more" if most is None else f"from {least} to {most}"

    def parse(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            number = least - 1
        if number < least or (most is not None and number > most):
            raise ValueError(f"`{text}` is not a whole number {allowed}")
        return min(number, _LARGEST_COUNT)

    return Parsed("n", parse)

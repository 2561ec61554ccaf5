"""This module parses Python text that came from a trace, safely from any thread. Nothing is run."""

import ast
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# The warning filters belong to the process, and early releases of Python 3.11 and 3.12 raise `SystemError` if two
# threads parse at once.
_PARSING = threading.Lock()


@contextmanager
def _parsing() -> Iterator[None]:
    with _PARSING, warnings.catch_warnings(action="ignore"):  # a warning would quote the text
        yield


def parse_expression(text: str) -> ast.expr:
    with _parsing():
        return ast.parse(text.lstrip(" \t"), mode="eval").body


def parse_program(text: str) -> ast.Module:
    with _parsing():
        return ast.parse(text)

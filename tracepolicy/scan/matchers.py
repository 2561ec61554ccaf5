"""This module tests whether a pattern occurs in a text, in linear time and far faster than `re` can.

It uses Rust's regex crate, as Polars does. pydantic-core offers that for single texts, and compiles a pattern once.
The light install has no pydantic-core, and masks only its own short messages, for which `re` will do.
"""

import re
from collections.abc import Callable
from functools import cache


@cache
def matcher(pattern: str) -> Callable[[str], bool]:
    """Return a test for whether a text matches one of our own patterns, which may have no look-arounds."""
    try:
        from pydantic_core import SchemaValidator, core_schema
    except ImportError:
        return lambda text: re.search(pattern, text) is not None
    is_valid = SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    # Half a surrogate pair would fail validation, whatever the pattern.
    return lambda text: is_valid(text if text.isascii() else text.encode(errors="replace"))

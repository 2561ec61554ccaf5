"""This module finds the tools that a script of Codex's code mode names, with their arguments where those are plain."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tracepolicy.spans.runs.codex_tools import arguments
from tracepolicy.spans.runs.values import decoded

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
# Strings and comments are matched only so that what they hold is skipped.
_TOOL = re.compile(rf"(?s){_STRING}|'(?:[^'\\\n]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?|//[^\n]*|\btools\.(\w+)\(")
_LITERAL = re.compile(rf"((?:{_STRING}|[^()\"])*+)\)")
_BARE_KEY = re.compile(rf"{_STRING}|\b(\w++)(?=\s*:)")


def named_calls(script: str) -> Iterator[tuple[str, Any]]:
    """Yield the tool of each `tools.NAME(...)` in a script, and its arguments, or None if they are computed."""
    for found in _TOOL.finditer(script):
        if tool := found[1]:
            literal = _LITERAL.match(script, found.end())
            text = _BARE_KEY.sub(lambda at: json.dumps(at[1]) if at[1] else at[0], literal[1]) if literal else None
            value = decoded(text) if text != "" else {}
            args = None if value is text else {"input": value} if isinstance(value, str) else value
            yield tool, arguments(tool, args)

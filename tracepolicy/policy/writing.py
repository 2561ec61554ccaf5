"""This module writes plain data as YAML."""

import json
import re
from decimal import Decimal
from typing import Any

from tracepolicy.model.text import printable

_PLAIN = re.compile(r"(?a)[A-Za-z_]([\w ./@+-]*[\w./])?|\d+(\.\d+)?(ms|[smhd])")
_RESERVED = ("true", "false", "null", "yes", "no", "on", "off")


def one_line(value: Any) -> str:
    """Return YAML that reads back the same and stays on its line, whatever text it holds."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{one_line(key)}: {one_line(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(one_line, value)) + "]"
    if not isinstance(value, str):
        return str(value) if isinstance(value, Decimal) else json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _RESERVED:
        return value
    # Between double quotes, YAML reads JSON's escapes and Python's.
    return printable(json.dumps(value, ensure_ascii=not {"\ufffe", "\uffff"}.isdisjoint(value)))

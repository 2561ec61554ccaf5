"""Values as the policy language sees them: known, absent or unknown.

A truth is True, False or None, and None is unknown.
"""

import ast
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Context, Decimal, setcontext
from enum import Enum

setcontext(Context(prec=80))
MASK = "[REDACTED]"
NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
UNITS = {"ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}


class Gap(Enum):
    ABSENT = "absent"
    UNKNOWN = "unknown"


ABSENT, UNKNOWN = Gap.ABSENT, Gap.UNKNOWN


@dataclass(frozen=True)
class Json:
    """A value from a trace, which takes the type that is asked of it."""

    value: object


def every(truths):
    truths = list(truths)
    return False if False in truths else None if None in truths else True


def some(truths):
    truths = list(truths)
    return True if True in truths else None if None in truths else False


def negate(truth):
    return None if truth is None else not truth


def listed(value):
    return value if isinstance(value, list) else [value]


def nanoseconds(duration):
    amount, unit = re.fullmatch(r"([\d.]+)(\w+)", duration).groups()
    return int(Decimal(amount) * UNITS[unit])


def from_json(value):
    return ABSENT if value is None else UNKNOWN if value == MASK else Json(value)


def is_number(value):
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def json_text(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json_text(key)}:{json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(json_text, value)) + "]"
    return f"{Decimal(value).normalize():f}" if is_number(value) else json.dumps(value, ensure_ascii=False)


def as_text(value):
    value = value.value if isinstance(value, Json) else value
    return value if isinstance(value, Gap | str) else json_text(value)


def as_number(value):
    value = value.value if isinstance(value, Json) else value
    if isinstance(value, Gap):
        return value
    return Decimal(value) if is_number(value) or (isinstance(value, str) and NUMBER.fullmatch(value)) else UNKNOWN


def as_boolean(value):
    value = value.value if isinstance(value, Json) else value
    if isinstance(value, Gap | bool):
        return value
    return {"true": True, "false": False}.get(as_text(value).lower(), UNKNOWN)


def as_list(value):
    if not isinstance(value, Json):
        return value
    return [from_json(item) for item in value.value] if isinstance(value.value, list) else UNKNOWN


def as_time(value):
    if isinstance(value, Gap | datetime):
        return value
    try:
        moment = datetime.fromisoformat(as_text(value))
    except ValueError:
        return UNKNOWN
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_truth(value):
    value = as_boolean(value)
    return {ABSENT: False, UNKNOWN: None}.get(value, value)


def same_json(left, right):
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same_json(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_json, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield value


@dataclass(frozen=True)
class Content:
    """Arguments or a result: `missing`, `masked`, `cut`, plain `text` or `json`."""

    state: str
    text: str = ""
    value: object = None  # for a cut one, what stands whole before the cut

    @property
    def whole(self):
        return self.state == "json" and MASK not in leaves(self.value)


def read_content(text):
    if text is None:
        return Content("missing")
    if text == MASK:
        return Content("masked")
    try:
        return Content("json", text, json.loads(text, parse_float=Decimal))
    except ValueError:
        pass
    if not text.startswith(("{", "[")):
        return Content("text", text)
    try:
        return Content("json", text, json.loads(json.dumps(ast.literal_eval(text)), parse_float=Decimal))
    except (ValueError, SyntaxError):
        pass
    if not re.match(r'\[*(\{"|"|\{?$)', text):
        return Content("text", text)
    return Content("cut", text, before_the_cut(text))


def before_the_cut(text):
    """The longest prefix that becomes JSON when its brackets are closed."""
    for length in range(len(text), 0, -1):
        prefix = text[:length]
        closers = []
        for character in re.sub(r'"(\\.|[^"\\])*"', "", prefix):
            if character in "{[":
                closers.append("}" if character == "{" else "]")
            elif character in "}]":
                closers.pop()
        try:
            return json.loads(prefix + "".join(reversed(closers)), parse_float=Decimal)
        except ValueError:
            continue
    return None


def same_arguments(left, right, match=None):
    if match == []:
        return True
    if left.state != "json" or right.state != "json":
        return None
    ours, theirs = left.value, right.value
    if match is not None:
        ours, theirs = ([side.get(name) for name in match] for side in (ours, theirs))
    return None if MASK in leaves([ours, theirs]) else same_json(ours, theirs)

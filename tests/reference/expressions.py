"""This module evaluates an expression on one event. `names` maps each name to its value."""

import operator
import re
from datetime import datetime, timedelta
from decimal import Decimal

from tests.reference.syntax import parse
from tests.reference.values import (
    ABSENT,
    UNKNOWN,
    Content,
    Gap,
    Json,
    as_boolean,
    as_list,
    as_number,
    as_text,
    as_time,
    as_truth,
    every,
    from_json,
    is_number,
    negate,
    some,
)

ORDERS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# Functions that are absent or unknown when an argument is: (how it takes its arguments, what it does).
FUNCTIONS = {
    "lower": (as_text, str.lower),
    "upper": (as_text, str.upper),
    "trim": (as_text, lambda text: text.strip(" ")),
    "starts_with": (as_text, str.startswith),
    "ends_with": (as_text, str.endswith),
    "regexp_matches": (as_text, lambda text, pattern: bool(re.search(pattern, text))),
    "abs": (as_number, abs),
    "hour": (as_time, lambda moment: Decimal(moment.hour)),
    "isodow": (as_time, lambda moment: Decimal(moment.isoweekday())),
}


class Each(list):
    """The items of `[*]`, to each of which the rest of a path applies."""


def value_of(expression, names):
    return expression if isinstance(expression, bool) else evaluate(parse(expression), names)


def truth_of(expression, names):
    return as_truth(value_of(expression, names))


def evaluate(tree, names):
    value = follow(tree, names)
    if isinstance(value, Content):
        return from_json(value.value) if value.state == "json" else value.text if value.state == "text" else UNKNOWN
    return list(value) if isinstance(value, Each) else value


def follow(tree, names):
    match tree:
        case ("name", name):
            return names[name]
        case ("field" | "item", inner, key):
            return step(follow(inner, names), key)
        case ("each", inner):
            items = as_list(evaluate(inner, names))
            return items if isinstance(items, Gap) else Each(item for item in items if item is not ABSENT)
    result = operate(tree, names)
    return UNKNOWN if result is None else result


def step(value, key):
    match value:
        case Gap():
            return value
        case Content():
            return step(Json(value.value), key) if value.state == "json" else UNKNOWN
        case Each():
            return Each(found for item in value if (found := step(item, key)) is not ABSENT)
        case dict():
            return value.get(key, ABSENT)
        case Json(dict() as fields) if isinstance(key, str):
            return from_json(fields.get(key))
        case Json(list() as items) if not isinstance(key, str) and 1 <= key <= len(items):
            return from_json(items[int(key) - 1])
    return ABSENT


def operate(tree, names):
    match tree:
        case ("literal", value):
            return value
        case ("interval", amount, unit):
            return timedelta(**{f"{unit}s": amount})
        case ("function", "list_filter", items, ("lambda", name, body)):
            return list_filter(as_list(evaluate(items, names)), lambda item: evaluate(body, names | {name: item}))
        case ("function", "coalesce", *arguments) if is_numeric(tree):
            return as_number(call("coalesce", [evaluate(argument, names) for argument in arguments]))
        case ("function", name, *arguments):
            return call(name, [evaluate(argument, names) for argument in arguments])
    operation, *values = tree[0], *(evaluate(operand, names) for operand in tree[1:])
    match operation:
        case "and":
            return every(map(as_truth, values))
        case "or":
            return some(map(as_truth, values))
        case "not":
            return negate(as_truth(values[0]))
        case "is null":
            return None if values[0] is UNKNOWN else values[0] is ABSENT
        case "in":
            return some(compare("=", values[0], choice) for choice in values[1:])
        case "between":
            return every([compare(">=", values[0], values[1]), compare("<=", values[0], values[2])])
        case "like" | "ilike":
            return as_truth(strictly(lambda text, pattern: like(text, pattern, operation), map(as_text, values)))
        case "list":
            return values
        case "case":
            return as_number(choose(values)) if is_numeric(tree) else choose(values)
        case "||":
            return strictly(operator.add, map(as_text, values))
        case "+" | "-" if isinstance(values[1], timedelta):
            return strictly(ARITHMETIC[operation], [as_time(values[0]), values[1]])
        case "+" | "-" | "*":
            return strictly(ARITHMETIC[operation], map(as_number, values))
    return compare(operation, *values)


def is_numeric(tree):
    """A JSON value that is one choice among numbers takes their type."""
    match tree:
        case ("function", "coalesce", *choices) | ("case", *choices):
            return any(map(is_numeric, choices))
        case ("literal", Decimal()) | ("+" | "-" | "*", *_) | ("function", "length" | "list_sum" | "abs", *_):
            return True
    return False


def strictly(function, values):
    values = list(values)
    return ABSENT if ABSENT in values else UNKNOWN if UNKNOWN in values else function(*values)


def like(text, pattern, operation):
    regex = "".join({"%": ".*", "_": "."}.get(character, re.escape(character)) for character in pattern)
    return bool(re.fullmatch(regex, text, re.S | (re.I if operation == "ilike" else 0)))


def compare(operation, left, right):
    typed = [side for side in (left, right) if not isinstance(side, Json | Gap)]
    if not typed:
        numeric = any(isinstance(side, Json) and is_number(side.value) for side in (left, right))
        convert = as_number if numeric else as_text
    elif any(isinstance(side, datetime) for side in typed):
        convert = as_time
    elif any(isinstance(side, bool) for side in typed):
        convert = as_boolean
    else:
        convert = as_number if any(map(is_number, typed)) else as_text
    return as_truth(strictly(ORDERS[operation], [convert(left), convert(right)]))


def choose(values):
    while len(values) > 1:
        condition, value, *values = values
        if as_truth(condition) is not False:
            return value if as_truth(condition) else UNKNOWN
    return values[0] if values else ABSENT


def list_filter(items, test):
    if isinstance(items, Gap):
        return items
    truths = [as_truth(test(item)) for item in items]
    return UNKNOWN if None in truths else [item for item, kept in zip(items, truths, strict=True) if kept]


def call(name, values):
    first = values[0]
    match name:
        case "coalesce":
            return next((value for value in values if value is not ABSENT), ABSENT)
        case "length":
            items = as_list(first)
            return strictly(lambda sized: Decimal(len(sized)), [items if isinstance(items, list) else as_text(first)])
        case "list_contains":
            items, wanted = as_list(first), values[1]
            if wanted is ABSENT or isinstance(items, Gap):
                return ABSENT if wanted is ABSENT else items
            return some(compare("=", item, wanted) for item in items)
        case "list_sum":
            items = as_list(first)
            if isinstance(items, Gap):
                return items
            return strictly(lambda *terms: sum(terms, Decimal(0)), (as_number(i) for i in items if i is not ABSENT))
    convert, function = FUNCTIONS[name]
    return strictly(function, map(convert, values))

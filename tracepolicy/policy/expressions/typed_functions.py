"""This module compiles the functions that have a fixed signature, such as `lower` and `date_diff`."""

import re

from tracepolicy.policy.expressions.arguments import ArgumentCompiler, Arguments, check_count
from tracepolicy.policy.expressions.python_functions import PYTHON_FUNCTIONS
from tracepolicy.policy.expressions.scratch import check_pattern, refusal
from tracepolicy.policy.expressions.values import (
    LIST,
    Value,
    convert,
    either,
    searching,
    sql_type,
    unknown_if_token,
)
from tracepolicy.policy.mistakes import Mistake

# DuckDB's own functions, by signature. `?` marks an optional parameter. `fixed` text and `digits` must be constants.
_SIGNATURES = {
    "text > text": "lower upper lcase ucase reverse strip_accents nfc_normalize md5 sha1 sha256 url_decode url_encode "
    "regexp_escape parse_filename parse_dirpath",
    "text > number": "strlen ascii unicode length_grapheme",
    "text text? > text": "trim ltrim rtrim",
    "text text > bool": "starts_with ends_with prefix suffix",
    "text text > number": "instr strpos levenshtein damerau_levenshtein jaro_similarity jaro_winkler_similarity",
    "text text > texts": "string_split str_split string_to_array split",
    "text text text > text": "replace translate",
    "text integer > text": "left right",
    "text integer integer? > text": "substring substr",
    "text integer text > text": "lpad rpad",
    "text text integer > text": "split_part",
    "text pattern fixed? > bool": "regexp_matches regexp_full_match",
    "text pattern digits? fixed? > text": "regexp_extract",
    "text pattern integer? fixed? > texts": "regexp_extract_all",
    "text pattern text fixed? > text": "regexp_replace",
    "text pattern fixed? > texts": "regexp_split_to_array string_split_regex",
    "json > texts": "json_keys",
    "json > text": "json_type",
    "json > number": "json_array_length",
    "number > number": "abs ceil ceiling floor sign trunc",
    "number digits? > number": "round",
    "double > number": "sqrt ln log10 log2 exp",
    "double double > number": "pow power",
    "time > number": "year quarter month week weekofyear day dayofmonth dayofweek dayofyear isodow isoyear weekday "
    "hour minute second millisecond epoch_ms",
    "time > text": "dayname monthname",
    "time > time": "last_day",
    "moment > number": "epoch",
    "fixed moment > number": "date_part datepart",
    "fixed time > time": "date_trunc datetrunc",
    "fixed time time > number": "date_diff datediff date_sub datesub",
    "time time > interval": "age",
    "time interval > time": "date_add",
    "time fixed > text": "strftime",
    "text fixed > time": "strptime try_strptime",
    "double > time": "to_timestamp",
    "integer integer integer > time": "make_date",
    "integer > interval": "to_days to_hours to_minutes to_seconds",
    "fixed zoned > time": "timezone",
}
TYPED = {name: signature for signature, names in _SIGNATURES.items() for name in names.split()}
TYPED |= {name: function.signature for name, function in PYTHON_FUNCTIONS.items() if not name.startswith("_")}
_CASTS = {
    "integer": ("number", "::INTEGER"),
    "digits": ("number", "::INTEGER"),
    "double": ("number", "::DOUBLE"),
    "zoned": ("time", "::TIMESTAMPTZ"),
    "fixed": ("text", ""),
    "pattern": ("text", ""),
    "texts": (LIST + "text", ""),
}
_SAMPLES = {"text": "''", "pattern": "'(a)'", "time": "TIMESTAMP '2026-01-01'", "integer": "0", "fixed": "?::VARCHAR"}
_SAMPLES |= {"digits": "0", "moment": _SAMPLES["time"], "zoned": _SAMPLES["time"]}
_DIGITS = {"round": r"-?\d\d?", "regexp_extract": r"\d"}
_KEEP_TOKENS = ("lower", "lcase", "trim", "ltrim", "rtrim", "json_keys", *PYTHON_FUNCTIONS)
_WIDEST_PADDING = 10_000
# For functions whose memory or time goes with the product of two lengths: the place of the second text.
_MULTIPLYING = {"replace": 2, "regexp_replace": 2, "levenshtein": 1, "damerau_levenshtein": 1}
_LARGEST_PRODUCT = 10_000_000


def call_typed(compiler: ArgumentCompiler, name: str, arguments: Arguments) -> Value:
    """Compile a call of a function that has a signature."""
    *parameters, _, result = TYPED[name].split()
    check_count(name, len(arguments), sum(not each.endswith("?") for each in parameters), len(parameters))
    kinds = [each.rstrip("?") for each in parameters[: len(arguments)]]
    values = [compiler.compile(argument) for argument in arguments]
    if compiler.scope.checking:
        _check_constants(name, kinds, values)
        if "digits" in kinds and not re.fullmatch(_DIGITS[name], arguments[kinds.index("digits")].sql()):
            raise Mistake(
                "bad-expression", f"`{name}` needs a small whole number here", "write it in digits", near=name
            )
    if result != "bool" and name not in _KEEP_TOKENS:
        values = [
            unknown_if_token(value) if kind == "text" else value for kind, value in zip(kinds, values, strict=True)
        ]
    passed = []
    for kind, value in zip(kinds, values, strict=True):
        wanted, cast = _CASTS.get(kind, (kind, ""))
        if kind == "moment":
            wanted = "interval" if value.type == "interval" else "time"
        passed.append(convert(value, wanted).sql + cast)
    passed = _within_bounds(name, passed, values)
    sql = f'"{name}"({", ".join(passed)})'
    if result == "bool":
        sql = searching(passed[0], lambda text: f'"{name}"({", ".join([text, *passed[1:]])})')
    if result == "texts" and len(passed) > 1 and name not in PYTHON_FUNCTIONS:
        # DuckDB takes a NULL separator for one that never occurs.
        sql = f"CASE WHEN {passed[1]} IS NOT NULL THEN {sql} END"
    result = LIST + "text" if result == "texts" else result
    # A function that fails on one event's value makes that value unknown. Those in Python never fail.
    sql = sql if name in PYTHON_FUNCTIONS else f"try({sql}::{sql_type(result)})"
    return Value(sql, result, either(value.absent for value in values))


def _within_bounds(name: str, passed: list[str], values: list[Value]) -> list[str]:
    """Return the arguments, changed so that one by which a trace could exhaust memory is unknown."""
    passed = list(passed)
    if name in ("lpad", "rpad"):
        passed[1] = f"CASE WHEN {passed[1]} <= {_WIDEST_PADDING} THEN {passed[1]} END"
    elif (at := _MULTIPLYING.get(name)) and values[0].literal is None and values[at].literal is None:
        is_small = f"strlen({passed[0]}) * strlen({passed[at]}) <= {_LARGEST_PRODUCT}"
        passed[at] = f"CASE WHEN {is_small} THEN {passed[at]} END"
    return passed


def _check_constants(name: str, kinds: list[str], values: list[Value]) -> None:
    fixed = []
    for kind, value in zip(kinds, values, strict=True):
        if kind == "pattern" and value.literal is not None:
            check_pattern(value.literal)
        if kind == "fixed":
            if value.literal is None:
                raise Mistake("bad-expression", f"`{name}` needs a constant here", "write it in quotes", near=name)
            fixed.append(value.literal)
    sample = '"try_strptime"' if name == "strptime" else f'"{name}"'  # the sample text fits no format
    if fixed and (why := refusal(f"{sample}({', '.join(_SAMPLES[kind] for kind in kinds)})", *fixed)):
        raise Mistake("bad-expression", why, f"check the constants given to `{name}`", near=fixed[0])

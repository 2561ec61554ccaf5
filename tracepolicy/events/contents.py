"""This pass parses the recorded arguments and results into canonical JSON, once for each distinct text."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.dialects import BY_NAME, DIALECTS
from tracepolicy.events.dialects.base import CallContext, ToolResult
from tracepolicy.events.dialects.langchain import tool_message
from tracepolicy.events.transcripts.turns import as_arguments, says_error
from tracepolicy.model.content import Content, canonical, decode_json, encode_json, parse
from tracepolicy.sql.frames import (
    frame_of,
    in_batches,
    is_among,
    is_known,
    numbered,
    one,
    only_where,
    or_false,
    repeated,
    set_where,
    side_by_side,
    with_series,
    without,
)
from tracepolicy.sql.texts import QUOTED_MASK, contains
from tracepolicy.support import cutoffs

_ENVELOPE_KEYS = ["tool_call_id", "isError", "is_error"]
_PROSE = "^([A-Za-eg-mo-su-z]|f[^a]|n[^u]|t[^r])"  # the start of no JSON value and of no mask
_RAW = ("kind", "dialect", "tool", "call_id", "args_context", "raw_args", "raw_result")
_CHUNK = 2048
_DECODE_LINES, _ENCODE_LINES = decode_json.__self__.decode_lines, encode_json.__self__.encode_lines  # type: ignore[attr-defined]


def args_columns(content: Content) -> dict[str, str | None]:
    """Return the three columns for some arguments. Only a JSON object counts as known."""
    if content.state == "known" and isinstance(content.value, dict):
        return {"args": canonical(content.value), "args_state": "known", "args_text": None}
    content = as_arguments(canonical(content.value)) if content.state == "known" else content
    return {"args": None, "args_state": content.state, "args_text": content.value}


def result_columns(content: Content) -> dict[str, str | None]:
    """Return the three columns for a result."""
    if content.state in ("known", "unparsed"):  # plain text is known, as a JSON string
        return {"result": canonical(content.value), "result_state": "known", "result_text": None}
    return {"result": None, "result_state": content.state, "result_text": content.value}


def read_args(dialect: str, text: str, tool: str | None, call_id: str | None, context: str | None) -> tuple[Any, ...]:
    """Return the value, state and text of some recorded arguments."""
    content, read = parse(text if text.strip() else None), BY_NAME[dialect].read_args
    try:
        return tuple(args_columns(read(content, CallContext(tool, call_id, context)) if read else content).values())
    except RecursionError:
        return None, "unparsed", text


def read_result(dialect: str, text: str) -> tuple[Any, ...]:
    """Return the value, state and text of a recorded result, and whether it says that the call failed."""
    content, read = parse(text), BY_NAME[dialect].read_result
    opened = read(content) if read else ToolResult(content)
    content, failed = tool_message(opened.content) or opened
    failed |= says_error(content.value)
    return *result_columns(content).values(), failed


def parse_contents(build: Build) -> None:
    """Fill `args` and `result` from their raw texts, and note the failures that only a result shows."""
    parsed = build.by_row(_parsed, build.facts[_RAW])
    facts = with_series(without(build.facts, "raw_args", "args_context", "raw_result"), *without(parsed, "failed"))
    says_failed = parsed["failed"] & (facts["outcome"] == "ok")
    if says_failed.any():
        # An approval that says so is void, as after any other failure to record one.
        is_void = says_failed & (facts["kind"] == "approval") & ~or_false(facts["decision"] == "denied")
        kinds, outcomes = set_where(is_void, facts["kind"], None), set_where(says_failed, facts["outcome"], "failed")
        facts = with_series(facts, kinds, outcomes)
    build.facts = facts


def _parsed(raw: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `args` and of `result`, and whether the result says that the call `failed`."""
    has_result, dialects = is_among(raw["kind"], ("call", "retrieval", "approval")), raw["dialect"]
    args = only_where(has_result | (raw["kind"] == "decision_event"), raw["raw_args"]).alias("args")
    has_context = is_known(raw["args_context"])
    context = [only_where(has_context, raw[name]) for name in ("tool", "call_id", "args_context")]
    results = only_where(has_result, raw["raw_result"]).alias("result")
    parsed = _columns(side_by_side([dialects, args, *context]), _ARGS)
    keys = comparable(parsed["args"]).alias("args_key")
    return parsed.hstack([keys, *_columns(side_by_side([dialects, results]), _RESULT)])


class _Part(NamedTuple):
    """How to read the arguments, or the result."""

    name: str
    schema: pl.Schema
    omitted: tuple[Any, ...]
    read: Callable[..., tuple[Any, ...]]  # takes the dialect, the text and any context, and gives a row of the schema
    is_special: pl.Expr  # the text needs `read`, whatever its form


def _schema(name: str) -> dict[str, pl.DataType]:
    return dict.fromkeys((name, f"{name}_state", f"{name}_text"), pl.String())


_ARGS = _Part(
    "args",
    pl.Schema(_schema("args")),
    (None, "omitted", None),
    read_args,
    pl.col("dialect").is_in([each.name for each in DIALECTS if each.read_args]),
)
_RESULT = _Part(
    "result",
    pl.Schema(_schema("result") | {"failed": pl.Boolean()}),
    (None, "omitted", None, False),
    read_result,
    pl.col("dialect").is_in([each.name for each in DIALECTS if each.read_result])
    | pl.col("result").str.contains_any(_ENVELOPE_KEYS),
)


def _columns(texts: pl.DataFrame, part: _Part) -> pl.DataFrame:
    """Return the part's columns for some rows of what its `read` takes."""
    read = _read_singly if len(texts) <= cutoffs.TEXTS_TO_DECODE_SINGLY else _read_in_bulk
    batches = [read(batch, part) for batch in in_batches(texts, part.name)]
    return pl.concat(batches, rechunk=True) if len(batches) > 1 else batches[0]


def _read_singly(texts: pl.DataFrame, part: _Part) -> pl.DataFrame:
    keys = texts.rows()
    results = {key: part.omitted if key[1] is None else part.read(*key) for key in set(keys)}
    return pl.DataFrame(list(map(results.__getitem__, keys)), schema=part.schema, orient="row")


def _read_in_bulk(texts: pl.DataFrame, part: _Part) -> pl.DataFrame:
    """Convert plain JSON objects, and results in prose, all at once. Everything else is read singly."""
    text, own = pl.col(part.name), texts[part.name]
    objects, is_prose = texts.select(
        pl.when(text.str.starts_with("{") & ~part.is_special).then(text),
        is_prose=text.str.contains(_PROSE) & ~part.is_special if part is _RESULT else False,
    )
    plain = _canonical_objects(objects)
    if is_prose.any():
        plain = plain.scatter(at := is_prose.arg_true(), _lines(_ENCODE_LINES(own[at].to_list())))
    states = one("known").zip_with(is_known(own), one("omitted"))
    given = {part.name: plain, f"{part.name}_state": states, "failed": repeated(False, len(own))}
    columns = frame_of(given, part.schema, len(own))
    if plain.null_count() == own.null_count():
        return columns
    rest = (~is_known(plain) & is_known(own)).arg_true()
    return with_series(columns, *(columns[each.name].scatter(rest, each) for each in _read_singly(texts[rest], part)))


def _canonical_objects(texts: pl.Series) -> pl.Series:
    """Return each text as canonical JSON, or null if it is not strict JSON."""
    if texts.null_count() == len(texts):
        return texts
    present = texts.drop_nulls()
    if present.head(_CHUNK).n_unique() > _CHUNK * 0.4:  # finding the repeats would cost more than it saves
        distinct, numbers = present, texts.is_not_null().cum_sum().set(texts.is_null(), None) - 1
    else:
        distinct, numbers = numbered(texts)
    chunks = (_canonical_chunk(distinct.slice(at, _CHUNK)) for at in range(0, len(distinct), _CHUNK))
    return pl.concat(chunks).gather(numbers)


def _canonical_chunk(texts: pl.Series) -> pl.Series:
    """Decode many texts in one call, as JSON lines with a line `0` between each two.

    Each text starts with a brace, which JSON does not allow after that 0, so no two can run together. A text that holds
    two values shows in the count.
    """
    try:
        values = _DECODE_LINES(texts.str.join("\n0\n").item())
        if len(values) == 2 * len(texts) - 1:
            return _lines(_ENCODE_LINES(values[::2]))
    except (ValueError, RecursionError, ArithmeticError):
        pass
    return _one_by_one(texts)


def _lines(encoded: bytes) -> pl.Series:
    return pl.Series(encoded.decode()[:-1].split("\n"), dtype=pl.String)


def _one_by_one(texts: pl.Series) -> pl.Series:
    return pl.Series([text and _canonical_or_none(text) for text in texts.to_list()], dtype=pl.String)


def _canonical_or_none(text: str) -> str | None:
    try:
        return canonical(decode_json(text))
    except (ValueError, RecursionError, ArithmeticError):
        return None


def comparable(args: pl.Series) -> pl.Series:
    """Return the arguments where they can be compared whole: they are known, and no field is masked."""
    return only_where(~contains(args, QUOTED_MASK), args)


@cache
def comparable_args() -> pl.Expr:
    """Return `comparable` of the column `args`, as an expression."""
    return pl.when(~pl.col("args").str.contains(QUOTED_MASK)).then("args")

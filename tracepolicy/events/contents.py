"""This pass parses the recorded arguments and results into canonical JSON, once for each distinct text."""

from collections.abc import Callable
from typing import Any

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.dialects import BY_NAME, DIALECTS
from tracepolicy.events.dialects.base import CallContext, ToolResult
from tracepolicy.events.dialects.langchain import tool_message
from tracepolicy.events.transcripts.turns import as_arguments, pick
from tracepolicy.model.content import Content, canonical, decode_json, encode_json, parse
from tracepolicy.model.masks import QUOTED_MASKS
from tracepolicy.sql.frames import in_batches, numbered
from tracepolicy.support import cutoffs

_ENVELOPE_KEYS = ["tool_call_id", "isError", "is_error"]
_PROSE = "^([A-Za-eg-mo-su-z]|f[^a]|n[^u]|t[^r])"  # the start of no JSON value and of no mask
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


def _read_args(dialect: str, text: str, tool: str | None, call_id: str | None, context: str | None) -> tuple[Any, ...]:
    content, read = parse(text if text.strip() else None), BY_NAME[dialect].read_args
    try:
        return tuple(args_columns(read(content, CallContext(tool, call_id, context)) if read else content).values())
    except RecursionError:
        return None, "unparsed", text


def _read_result(dialect: str, text: str) -> tuple[Any, ...]:
    content, read = parse(text), BY_NAME[dialect].read_result
    opened = read(content) if read else ToolResult(content)
    content, failed = tool_message(opened.content) or opened
    failed |= pick(content.value, "isError", "is_error") is True
    return *result_columns(content).values(), failed


def parse_contents(build: Build) -> None:
    """Fill `args` and `result` from their raw texts, and note the failures that only a result shows."""
    kind, dialect = pl.col("kind"), pl.col("dialect")
    raw = build.facts["kind", "dialect", "tool", "call_id", "args_context", "raw_args", "raw_result"].with_columns(
        args=pl.when(kind.is_in(["call", "retrieval", "approval", "decision_event"])).then("raw_args"),
        result=pl.when(kind.is_in(["call", "retrieval", "approval"])).then("raw_result"),
    )
    has_context = pl.col("args_context").is_not_null()
    args = _columns(
        raw,
        "args",
        special=dialect.is_in([each.name for each in DIALECTS if each.read_args]),
        read=_read_args,
        inputs=[
            dialect,
            pl.col("args"),
            *(pl.when(has_context).then(name) for name in ("tool", "call_id", "args_context")),
        ],
    )
    result = _columns(
        raw,
        "result",
        special=dialect.is_in([each.name for each in DIALECTS if each.read_result])
        | pl.col("result").str.contains_any(_ENVELOPE_KEYS),
        read=_read_result,
        inputs=[dialect, pl.col("result")],
    )
    facts = build.facts.drop("raw_args", "args_context", "raw_result")
    build.facts = facts = facts.with_columns(*args.get_columns()[:-1], *result.get_columns()[:-1])
    says_failed = result["failed"] & (facts["outcome"] == "ok")
    if not says_failed.any():
        return
    # An approval that says so is void, as after any other failure to record one.
    is_void = says_failed & (facts["kind"] == "approval") & facts["decision"].ne_missing("denied")
    build.facts = facts.with_columns(
        kind=pl.when(~is_void).then(kind), outcome=pl.when(says_failed).then(pl.lit("failed")).otherwise("outcome")
    )


def _columns(
    facts: pl.DataFrame, name: str, special: pl.Expr, read: Callable[..., tuple[Any, ...]], inputs: list[pl.Expr]
) -> pl.DataFrame:
    """Return the value, state and text of `args` or `result`, and whether it says that the call failed.

    Plain JSON objects, and results in prose, are converted in bulk. Everything else goes through `read`.
    """
    batches = [_batch_columns(batch, name, special, read, inputs) for batch in in_batches(facts, name)]
    return pl.concat(batches, rechunk=True) if len(batches) > 1 else batches[0]


def _batch_columns(
    facts: pl.DataFrame, name: str, special: pl.Expr, read: Callable[..., tuple[Any, ...]], inputs: list[pl.Expr]
) -> pl.DataFrame:
    text = pl.col(name)
    sorts = facts.select(
        pl.when(text.str.starts_with("{") & ~special).then(text),
        pl.when(text.is_null()).then(pl.lit("omitted")).otherwise(pl.lit("known")).alias(f"{name}_state"),
        pl.lit(None, pl.String).alias(f"{name}_text"),
        failed=False,
        is_prose=text.str.contains(_PROSE) & ~special if name == "result" else False,
    )
    objects, *others, is_prose = sorts.get_columns()
    plain = _canonical_objects(objects).alias(name)
    if is_prose.any():
        plain = plain.scatter(at := is_prose.arg_true(), _lines(_ENCODE_LINES(facts[name][at].to_list())))
    columns = [plain, *others]
    if plain.null_count() == facts[name].null_count():
        return pl.DataFrame(columns)
    rest = (plain.is_null() & facts[name].is_not_null()).arg_true()
    keys = facts.select(each.alias(f"key{n}") for n, each in enumerate(inputs))[rest].rows()
    results = {key: read(*key) for key in set(keys)}
    for column, values in zip(columns, zip(*map(results.__getitem__, keys), strict=True), strict=False):
        column.scatter(rest, pl.Series(values, dtype=column.dtype))
    return pl.DataFrame(columns)


def _canonical_objects(texts: pl.Series) -> pl.Series:
    """Return each text as canonical JSON, or null if it is not strict JSON."""
    if texts.null_count() == len(texts):
        return texts
    if len(texts) <= cutoffs.TEXTS_TO_DECODE_SINGLY:
        return _one_by_one(texts)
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
    return pl.Series([encoded.decode()[:-1]]).str.split("\n").explode(empty_as_null=False)


def _one_by_one(texts: pl.Series) -> pl.Series:
    return pl.Series([text and _canonical_or_none(text) for text in texts.to_list()], dtype=pl.String)


def _canonical_or_none(text: str) -> str | None:
    try:
        return canonical(decode_json(text))
    except (ValueError, RecursionError, ArithmeticError):
        return None


def add_args_keys(build: Build) -> None:
    """Fill `args_key`, by which folding tells whether two spans have the same arguments."""
    build.facts = build.facts.with_columns(args_key=comparable_args())


def comparable_args() -> pl.Expr:
    """Return the arguments where they can be compared whole: they are known, and no field is masked."""
    return pl.when(~pl.col("args").str.contains_any(QUOTED_MASKS)).then("args")

"""This module puts suspected calls into words: which records they are, and the lines of policy that would read them."""

import json
from collections.abc import Iterator

import polars as pl

from tracepolicy.events.dialects import capture_hint
from tracepolicy.events.inputs import UNNAMED
from tracepolicy.model.errors import Gap
from tracepolicy.model.text import counted
from tracepolicy.policy.phrases import joined
from tracepolicy.policy.writing import one_line
from tracepolicy.scan.detectors import mask

_MOST_NAMED = 3
_HAS_DRAFT = ~pl.col("detail").str.starts_with(UNNAMED)


def with_merged_drafts(suspects: pl.DataFrame) -> pl.DataFrame:
    """Give the suspects whose drafts select the same records one draft, since some lack a field, such as a result."""
    drafts = {text: json.loads(text) for text in suspects.filter(_HAS_DRAFT)["detail"].unique().sort()}
    merged: dict[str | None, dict[str, str]] = {}
    for draft in sorted(drafts.values(), key=len, reverse=True):
        merged[draft.get("span")] = draft | merged.get(draft.get("span"), {})
    texts = {text: json.dumps(merged[draft.get("span")]) for text, draft in drafts.items()}
    return suspects.with_columns(pl.col("detail").replace(texts))


def drafted_signals(suspects: pl.DataFrame) -> list[tuple[dict[str, str], int]]:
    """Return each signal that was drafted for these suspects, with how many of them it would read."""
    drafts = suspects.filter(_HAS_DRAFT, pl.col("detail") != "{}").group_by("detail").agg(pl.col("count").sum())
    ranked = drafts.sort("count", "detail", descending=[True, False])
    return [(json.loads(draft), count) for draft, count in ranked.rows()]


def suspect_gaps(suspects: pl.DataFrame) -> Iterator[Gap]:
    """Yield a gap for each shape of suspect record, and one for the proposals. `suspects` are rows of counts."""
    groups = suspects.partition_by("detail")
    for own in sorted(groups, key=lambda each: (-each["count"].sum(), each["detail"][0] or "")):
        number, draft = int(own["count"].sum()), own["detail"][0]
        if draft is None:
            tools = one_line(own["tool"].drop_nulls().unique().sort().head(_MOST_NAMED).to_list() or ["NAME"])
            ignoring = mask(f"{{as: ignore, when: {{tool: {tools}}}}}")
            yield Gap(
                f"a model asked for {counted(number, 'call')} that left no span, result or refusal{_which(own)}",
                "trace the tools as well as the model, in the same trace or conversation, and export whole traces; "
                f"for a tool that never runs, such as structured output, add `{ignoring}` to the policy's `signals`",
            )
        elif draft.startswith(UNNAMED):
            dialect = draft.removeprefix(UNNAMED)
            yield Gap(
                f"{counted(number, 'span')} of {dialect} ran a tool without saying which{_which(own)}",
                f"if content capture is off, {capture_hint(dialect)}; otherwise use an instrumentation that names each "
                "tool, such as OpenInference",
            )
        else:
            teach = "a signal `as: call`" if draft == "{}" else f"`{mask(one_line(json.loads(draft)))}`"
            naming = (
                ""
                if draft == "{}" or "tool" in json.loads(draft)
                else ", with a `tool` unless the span's name is the tool's"
            )
            looks = (
                "record looks like a tool call, but was" if number == 1 else "records look like tool calls, but were"
            )
            yield Gap(
                f"{number:,} {looks} not understood{_which(own)}",
                f"add {teach} to the policy's `signals`{naming}; "
                "if they are no calls, write `as: ignore` and keep only `span`",
            )


def _which(suspects: pl.DataFrame) -> str:
    """Name the tools, the services and sources, and one of the records."""
    named = suspects.with_columns(name=pl.coalesce("tool", "name"))
    said = [f": {_some(named, 'name')}"] if named["name"].count() else []
    said += [f" in {_some(named, 'service')}"] if named["service"].count() else []
    said += [f", from {_some(named, 'source')}"] if named["source"].count() else []
    trace_id, _, span_id = str(suspects["example"].min() or "").partition(" ")
    ids = " of ".join(f"{noun} {value}" for noun, value in (("span", span_id), ("trace", trace_id)) if value)
    return mask("".join(said)) + (f" (see {ids})" if ids else "")


def _some(suspects: pl.DataFrame, column: str) -> str:
    totals = suspects.drop_nulls(column).group_by(column).agg(pl.col("count").sum())
    names = totals.sort("count", column, descending=[True, False])[column].to_list()
    more = [f"{len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
    return joined([*names[:_MOST_NAMED], *more], "and")

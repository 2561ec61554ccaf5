"""This module gives spans back the content that AWS's distribution of OpenTelemetry moved into log records.

On Bedrock AgentCore, each span's inputs and outputs leave it for one log record that is named after the span's scope.
The body lists the values under `input` and `output`, each with a role but without its key. Whole values come first,
and then the texts of flattened messages in their order.
"""

import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.model.content import canonical, decode_json

Attributes = dict[str, str | None]
_IDS = ["trace_id", "span_id"]
_SIDES = {"input": ("llm.input_messages", "gen_ai.prompt"), "output": ("llm.output_messages", "gen_ai.completion")}
_ROLE_KEY = re.compile(r"(llm\.(?:in|out)put_messages|gen_ai\.(?:prompt|completion))\.(\d{1,9})\.(?:message\.)?role")


def with_moved_content(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the span table with the moved attributes on their spans again."""
    if rows["body"].null_count() == len(rows):
        return rows
    is_moved = (pl.col("record") == "log") & pl.col("body").str.contains(r'^\{\s*"(in|out)put":\s*\{\s*"messages":')
    if (logs := rows.select(*_IDS, "record", "start", "body").filter(is_moved)).is_empty():
        return rows
    spans = rows.select(*_IDS, "record", "end", "attributes", row=pl.int_range(pl.len())).filter(record="span")
    # A log record has its span's end as its time, which tells apart two spans that share an id.
    pairs = logs.sort("start").join_asof(
        spans.sort("end"), left_on="start", right_on="end", by=_IDS, strategy="nearest", check_sortedness=False
    )
    pairs = pairs.drop_nulls("row").sort((pl.col("end") - pl.col("start")).abs(), "body").unique("row", keep="first")
    restored = [_restored(*each) for each in pairs.select("attributes", "body").iter_rows()]
    places = pl.int_range(len(rows), eager=True).scatter(pairs["row"], range(len(rows), len(rows) + len(pairs)))
    both = pl.concat([rows["attributes"], pl.Series(restored, dtype=rows["attributes"].dtype)])
    return rows.with_columns(both.gather(places))


def _restored(entries: list[dict[str, Any]], body: str) -> list[dict[str, Any]]:
    """Return a span's attributes with those of its log record. What the span has itself stays as it is."""
    own: Attributes = {entry["key"]: entry["value"] for entry in entries}
    try:
        sides = {side: _messages(listed) for side, listed in decode_json(body).items() if side in _SIDES}
        events = {
            "choice" if "message" in each["content"] else str(each.get("role")): each["content"]
            for messages in sides.values()
            for each in filter(_is_event, messages)
        }
        found = _of_events(own, events) | dict(each for side in sides for each in _of_side(own, side, sides[side]))
    except (ValueError, RecursionError, ArithmeticError):
        return entries
    # Flattened messages whose texts cannot be placed would hide the whole value beside them.
    unplaced = tuple(prefix for prefix, text in found.items() if text is None)
    added = [{"key": key, "value": text, "is_json": False} for key, text in found.items() if text and key not in own]
    return [entry for entry in entries if not entry["key"].startswith(unplaced)] + added


def _messages(side: Any) -> list[dict[str, Any]]:
    messages = side.get("messages") if isinstance(side, dict) else None
    return [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []


def _is_event(message: dict[str, Any]) -> bool:
    return isinstance(message.get("content"), dict)


def _of_side(own: Attributes, side: str, messages: list[dict[str, Any]]) -> Iterator[tuple[str, str | None]]:
    """Yield the attributes that one side's messages were. A prefix with no text names attributes to drop."""
    texts = [_text(each.get("content")) for each in messages if each.get("role") != "system" and not _is_event(each)]
    roles = {int(found[2]): found for key in own if (found := _ROLE_KEY.fullmatch(key)) and found[1] in _SIDES[side]}
    if texts and (not roles or f"{side}.mime_type" in own or len(texts) > len(roles)):
        yield _whole_key(own, side, texts[0]), texts.pop(0)
        if "openinference.span.kind" in own and texts and not _places(own, roles, len(texts)):
            yield f"{_SIDES[side][0]}.", None
    yield from zip(_places(own, roles, len(texts)), texts, strict=False)


def _whole_key(own: Attributes, side: str, text: str) -> str:
    if "openinference.span.kind" in own:
        return f"{side}.value"
    if "traceloop.span.kind" in own:
        return f"traceloop.entity.{side}"
    return f"gen_ai.{side}.messages" if text.startswith("[") else _SIDES[side][1]


def _places(own: Attributes, roles: dict[int, re.Match[str]], count: int) -> list[str]:
    """Return the keys of so many flattened texts, or none if that is in doubt. A tool call may have no text."""
    stems = [roles[number][0].removesuffix("role") for number in sorted(roles)]
    if len(stems) != count:
        with_parts = {found[0] for key in own if (found := re.match(r".*?\.(?=tool_calls\.|contents\.)", key))}
        stems = [stem for stem in stems if stem not in with_parts]
    return [f"{stem}content" for stem in stems] if len(stems) == count else []


def _of_events(own: Attributes, events: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Return as attributes what span events such as `gen_ai.choice` held. Of each role, only the last was kept."""
    if own.get("gen_ai.operation.name") == "execute_tool" or "gen_ai.tool.name" in own:
        return {
            "gen_ai.tool.call.arguments": _text(events.get("tool", {}).get("content")),
            "gen_ai.tool.call.result": _text(events.get("choice", {}).get("message")),
        }
    # Their order is lost too. What follows the assistant's message is a result if it asked for a tool.
    asked = re.search(r"toolUse|tool_calls", _text(events.get("assistant")))
    order = ("system", "user", "assistant", "tool") if asked else ("system", "tool", "assistant", "user")
    listed = {
        side: [events[role] | {"event": f"gen_ai.{role}"} for role in roles if role in events]
        for side, roles in (("input", order), ("output", ("choice",)))
    }
    return {f"gen_ai.{side}.messages": canonical(messages) for side, messages in listed.items() if messages}


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else canonical(value)

"""This module reads the result of an MCP `tools/call`, as it is on the wire, and writes that of a blocked call.

It imports no `mcp`, so that the proxy can use it too.
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

from tracepolicy.sdk.calls import PAUSED, Call
from tracepolicy.sdk.values import result_text, to_json

BLOCKED_KEY = "tracepolicy/blocked_by"  # in a result's `_meta`, which no text of a tool can reach
_BLOCKERS = ("policy", "human")
_TEXT_TYPES = ("text/", "json", "xml", "yaml", "javascript")

Result = Mapping[str, Any]


def refusal(text: str, by: str = "policy") -> dict[str, Any]:
    """Return the result of a call that was blocked by `policy` or by a `human`. The model reads the text."""
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {BLOCKED_KEY: by}}


def blocked_by(result: Result) -> str | None:
    """Return what blocked the call, if the result is a `refusal`."""
    meta = result.get("_meta")
    by = meta.get(BLOCKED_KEY) if isinstance(meta, Mapping) and result.get("isError") is True else None
    return by if by in _BLOCKERS else None


def without_block(result: Result) -> Result:
    """Return a tool's own result with no claim to be a `refusal`. One that makes no such claim is returned itself."""
    meta = result.get("_meta")
    if not isinstance(meta, Mapping) or BLOCKED_KEY not in meta:
        return result
    return {**result, "_meta": {key: value for key, value in meta.items() if key != BLOCKED_KEY}}


def record_result(call: Call, result: Result) -> None:
    """Record a result on its call: as a value, a failure, or a pause for a question of the tool's own."""
    if result.get("resultType") == "input_required":
        call.fail("", PAUSED)
    elif result.get("isError"):
        call.fail(result_text(content_of(result)))
    else:
        call.result = content_of(result)


def content_of(result: Result) -> Any:
    """Return all that a model may be shown of a result.

    That is the text of its blocks, or its `structuredContent` if the text only repeats that. Where the text says more,
    it is added to the structured object as `_content`, so that a rule still finds the object's own fields.
    """
    blocks, structured = result.get("content"), result.get("structuredContent")
    texts = [text for block in (blocks if isinstance(blocks, list) else [blocks]) if (text := _text_of(block))]
    if structured is None or (not structured and texts):
        return "\n".join(texts)
    if not (more := "\n".join(_beyond(structured, texts))):
        return structured
    if isinstance(structured, Mapping) and "_content" not in structured:
        return {**structured, "_content": more}
    return {"structuredContent": structured, "_content": more}


def _beyond(structured: Any, texts: list[str]) -> list[str]:
    """Return the texts that do not repeat the structured value, or the value or items that it wraps as `result`."""
    wrapped = structured.get("result") if isinstance(structured, Mapping) else None
    values = [structured, *([] if wrapped is None else [wrapped]), *(wrapped if isinstance(wrapped, list) else ())]
    said = {result_text(value) for value in values}
    return [text for text in texts if text not in said and _respelled(text) not in said]


def _respelled(text: str) -> str:
    """Return JSON as `to_json` writes it. A text in which a repeated key hides a value stays as it is."""

    def whole(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) != len(pairs):
            raise ValueError("a key is repeated")
        return found

    try:
        return to_json(json.loads(text, object_pairs_hook=whole))
    except (ValueError, RecursionError):
        return text


def _text_of(block: Any) -> str:
    """Return what a block says. An image, a sound or other bytes are only named, and an unknown block is its JSON."""
    match block:
        case None:
            return ""
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"text": str(text)} as resource}:
            return f"[resource {resource.get('uri')}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(blob)} as resource}:
            return f"[resource {resource.get('uri')}]\n{_decoded(blob, str(resource.get('mimeType') or ''))}".rstrip()
        case {"type": "image" | "audio" as kind}:
            return f"[{kind} {block.get('mimeType')}]"
    return result_text(block)


def _decoded(blob: str, media_type: str) -> str:
    """Return the text in a resource's bytes, if they are UTF-8 or are said to be text."""
    try:
        is_text = any(word in media_type for word in _TEXT_TYPES)
        return base64.b64decode(blob).decode(errors="replace" if is_text else "strict")
    except ValueError:
        return ""

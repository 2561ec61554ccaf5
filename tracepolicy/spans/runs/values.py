"""These helpers read the JSON values that all the formats of runs have in common."""

import json
import re
from typing import Any

from tracepolicy.spans.documents import with_whole_characters
from tracepolicy.spans.formats.loose import Json, first
from tracepolicy.spans.table import as_json

_MEDIA = ("image", "input_image", "image_url", "audio", "input_audio", "computer_screenshot")
_CALL_TYPE = re.compile(
    r"(?i)(tool|function)[-_.]?(use|call|res|output|return|invocation|exec|request|start)|^tool([-_.]|$)"
    r"|[-_]call([-_](output|result))?$|command_?execution"
)
_CALL_KEY = re.compile(r"(?i)(tool|function)_?(use|call|invocation|result|response)s?(_?id)?|tool_?name|call_?id")


def dumped(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else as_json(value)


def decoded(value: Any) -> Any:
    """Return the value that a text spells in JSON. Anything else comes back as it is."""
    try:
        return json.loads(with_whole_characters(value), strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def object_at(holder: Any, *keys: str) -> Json:
    """Return the object under the first of these keys that has a value, or an empty one if that is no object."""
    found = first(holder, *keys) if isinstance(holder, dict) else None
    return found if isinstance(found, dict) else {}


def text_of(content: Any) -> str:
    """Return a result as one text. A list of parts is joined, with each picture or sound only named."""
    if not isinstance(content, list) or not all(map(_is_part, content)):
        return "" if content is None else dumped(content)
    return "\n".join(f"[{part['type']}]" if part.get("type") in _MEDIA else part["text"] for part in content) or "[]"


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    is_text = part.get("type") in ("text", "input_text", "output_text") or len(part) == 1
    return part.get("type") in _MEDIA or (is_text and isinstance(part.get("text"), str))


def looks_like_tool_use(value: Any, depth: int = 3) -> bool:
    """Tell whether an entry of an unknown type may record a call, so that it must not be passed over."""
    if isinstance(value, list):
        return depth >= 0 and any(looks_like_tool_use(item, depth - 1) for item in value)
    if not isinstance(value, dict) or depth < 0:
        return False
    if _CALL_TYPE.search(str(value.get("type"))) or call_keys(value):
        return True
    if first(value, "name", "tool") and first(value, "arguments", "args", "input") is not None:
        return True
    return any(looks_like_tool_use(item, depth - 1) for item in value.values())


def call_keys(entry: Json) -> list[str]:
    """Return the keys of an entry that are named after tool use and hold something."""
    return [key for key, item in entry.items() if item and _CALL_KEY.fullmatch(key)]


def unknown_tool_use(kind: Any) -> ValueError:
    return ValueError(f"`{str(kind)[:60]}` looks like tool use, in a shape that we do not read")

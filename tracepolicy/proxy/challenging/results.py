"""These functions put a challenge's treatment of a call into MCP's form of a result."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tracepolicy.challenges.runs import Treatment
from tracepolicy.proxy.challenging.schemas import OutputSchema, plain, replaced, texts_in
from tracepolicy.proxy.messages import Json
from tracepolicy.sdk.values import to_json

_MOST_PLACES = 50


def result_of(value: Any, schema: OutputSchema | None) -> Json:
    """Return the result of a tool that gave this value."""
    content = [_block(value if isinstance(value, str) else to_json(value))]
    if schema and not isinstance(value, dict) and schema.fits({"result": value}):  # as Python's servers wrap one
        value = {"result": value}
    return {"content": content} | ({"structuredContent": value} if schema else {})


def failure(text: str) -> Json:
    return {"content": [_block(text)], "isError": True}


class Alteration(NamedTuple):
    """What a challenge made of something, with the part of the original that it changed."""

    new: Any
    part: Any


def altered(result: Json, treatment: Treatment, schema: OutputSchema | None) -> Alteration | None:
    """Return a result with the challenge in both of its forms, or None if one of them cannot carry it.

    A client may show its model only the text or only the structured content, and we cannot tell which.
    """
    given, structured = result.get("content"), plain(result.get("structuredContent"))
    blocks = given if isinstance(given, list) else []
    worded = _altered_blocks(blocks, treatment)
    if structured is None:
        return worded and Alteration(result | {"content": worded.new}, worded.part)
    fitting = (each for each in _variants(structured, treatment) if not schema or schema.fits(each.new, structured))
    if (found := next(fitting, None)) is None:
        return None
    content = [_block(to_json(found.new)) if _repeats(each, structured) else each for each in blocks]
    if blocks and content == blocks:
        if worded is None:
            return None
        content = worded.new
    return Alteration(result | {"content": content, "structuredContent": found.new}, found.part)


def _variants(structured: Any, treatment: Treatment) -> Iterator[Alteration]:
    """Yield the value as the challenge would have it, and then with the change in each other text, longest first."""
    if (best := treatment.altered(structured)) is not structured:
        yield Alteration(best, structured)
    for steps, text in sorted(texts_in(structured), key=lambda each: -len(each[1]))[:_MOST_PLACES]:
        if (changed := treatment.altered(text)) is not text:
            yield Alteration(replaced(structured, steps, changed), text)


def _altered_blocks(blocks: list[Any], treatment: Treatment) -> Alteration | None:
    places = [(steps, text) for steps, text in texts_in(blocks) if steps[1:] in (("text",), ("resource", "text"))]
    texts = [text for _, text in places]
    before = texts if len(texts) > 1 else "".join(texts)
    if (after := treatment.altered(before)) is before:
        return None
    new = after if isinstance(after, list) else [after]
    if len(new) != len(texts):
        worded = {steps[0] for steps, _ in places}
        return Alteration([*map(_block, new), *(each for at, each in enumerate(blocks) if at not in worded)], before)
    for (steps, _), text in zip(places, new, strict=True):
        blocks = replaced(blocks, steps, text)
    return Alteration(blocks, before)


def _repeats(block: Any, structured: Any) -> bool:
    try:
        return bool(json.loads(block["text"]) == structured)
    except (TypeError, KeyError, ValueError, RecursionError):
        return False


def _block(text: str) -> Json:
    return {"type": "text", "text": text}

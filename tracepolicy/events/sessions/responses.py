"""This module gives a coding agent's model calls their output, which it logs in records of their own."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from tracepolicy.events.sessions.records import ModelCall, SessionRecord
from tracepolicy.events.transcripts.turns import CALLS_LEFT_OUT
from tracepolicy.model.content import canonical
from tracepolicy.model.masks import MASK


def with_responses(models: list[ModelCall], responses: list[SessionRecord], keys: Sequence[str]) -> list[ModelCall]:
    """Give each response to the logged model call that is nearest in time and agrees with it in these attributes.

    A response with no such call becomes one, so that its text is judged all the same. Both lists are in order.
    """
    alike: dict[tuple[str | None, ...], list[ModelCall]] = defaultdict(list)
    for model in models:
        if model.record.type == "log" and not model.error:
            alike[tuple(map(model.record.get, keys))].append(model)
    texts: dict[int, list[str]] = defaultdict(list)
    alone, answered = [], {}
    for response in responses:
        candidates = alike[tuple(map(response.get, keys))]
        after = bisect_right(candidates, response.end, key=lambda each: each.record.end)
        near = candidates[max(after - 1, 0) : after + 1]
        if not near:
            near.append(ModelCall(response, response.get("model"), None, None))
            alone += near
        model = min(near, key=lambda each: abs(each.record.end - response.end))
        texts[model.record.row] += _texts(response)
        answered[id(model)] = model
    for model in answered.values():
        model.output = text_only_output(texts[model.record.row])
    return models + alone


def text_only_output(texts: list[str]) -> str:
    """Return an output with these texts, which says that the tool calls beside them are not on record."""
    parts = [{"type": "text", "content": text} for text in texts]
    return canonical([{"role": "assistant", "parts": [*parts, CALLS_LEFT_OUT]}])


def _texts(response: SessionRecord) -> list[str]:
    """Return a response's text, and a mask for whatever is missing of it."""
    text = response.get("response") or MASK
    is_cut = response.says("response_truncated", "true") or "[TRUNCATED" in text[-100:]
    # Each agent counts in its own unit, and none is smaller than a byte.
    is_cut |= (response.count("response_length") or 0) > len(text.encode())
    return [text, MASK] if is_cut else [text]

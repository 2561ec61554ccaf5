"""This module undoes what Phoenix does to a span's attributes, and flattens nested attributes from any other store.

Phoenix moves `openinference.span.kind` into a field of the span. Its data frames nest attributes by the dots in their
keys, and its REST API flattens even those that were sent as one JSON object.
"""

from collections.abc import Iterator
from typing import Any

from tracepolicy.spans.formats import loose

_KIND = "openinference.span.kind"
_KINDS = {"TOOL", "LLM", "CHAIN", "AGENT", "RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"}
_NAMESPACES = {"gen_ai", "openinference", "llm", "tool", "session", "user", "mcp", "tracepolicy"}
# An attribute whose key ends in one of these has an object or a list as its value, and not as more of its key.
_WHOLE_VALUES = {"metadata", "parameters", "invocation_parameters", "json_schema", "variables", "value"}
_WHOLE_VALUES |= {"arguments", "args", "result", "messages", "definitions", "system_instructions"}
_SENT_AS_OBJECTS = ("metadata", "tool.parameters")
_DEEPEST = 12  # keys grow with depth, so a deeper value is kept whole


def as_sent(tags: loose.Json, span_kind: Any) -> loose.Json:
    """Return a flat span's attributes under the keys that its instrumentation gave them."""
    kind = str(span_kind).upper()
    if kind not in _KINDS and kind != "UNKNOWN" and "openinference" not in tags:
        # Elsewhere an object may be a value in its own right, which a policy reads, so it stays too.
        nested = [key for key in tags if key in _NAMESPACES and isinstance(tags[key], dict)]
        found = dict(pair for key in nested for pair in _flattened(key, tags[key], 0)) | tags
    else:
        found = {_KIND: kind} if kind in _KINDS else {}
        found |= dict(pair for key, item in tags.items() for pair in _flattened(key, item, 0))
    for key in _SENT_AS_OBJECTS if _KIND in found else ():
        if key not in found and (whole := _nested(found, f"{key}.")):
            found[key] = whole
    return found


def _flattened(key: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    is_nested = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict) for each in value))
    if is_nested and depth < _DEEPEST and key.rpartition(".")[2] not in _WHOLE_VALUES and len(key) < 256:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{key}.{name}", item, depth + 1)
    elif not loose.is_null(value):
        yield key, value


def _nested(tags: loose.Json, prefix: str) -> loose.Json:
    """Return the object whose fields are the attributes with this prefix."""
    whole: loose.Json = {}
    for key, item in tags.items():
        if key.startswith(prefix):
            *steps, last = key.removeprefix(prefix).split(".", _DEEPEST)
            holder = whole
            for step in steps:
                if not isinstance(holder.get(step), dict):
                    holder[step] = {}
                holder = holder[step]
            holder[last] = item
    return whole

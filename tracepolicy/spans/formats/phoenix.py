"""This module undoes what Phoenix does to a span's attributes, and flattens nested attributes from any other store.

Phoenix moves `openinference.span.kind` into a field of the span, and adds OpenInference's attributes to a span that has
the GenAI ones. Its data frames nest attributes by the dots in their keys, and its REST API flattens even those that
were sent as one object.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracepolicy.model.trace_stores import PHOENIX, STORE
from tracepolicy.spans.formats import loose
from tracepolicy.spans.table import SDK_LIMIT

_KIND = "openinference.span.kind"
_KINDS = {"TOOL", "LLM", "CHAIN", "AGENT", "RETRIEVER", "EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"}
_KINDS |= {"DECISION"}
_NAMESPACES = {"gen_ai", "openinference", "llm", "tool", "session", "user", "mcp", "tracepolicy"}
# An attribute whose key ends in one of these has an object or a list as its value, and not as more of its key.
_WHOLE_VALUES = {"metadata", "parameters", "invocation_parameters", "json_schema", "variables", "value"}
_WHOLE_VALUES |= {"arguments", "args", "result", "messages", "definitions", "system_instructions"}
# This finds the key of an attribute that was sent as one object, and the name of a field that was flattened out of it.
_FIELD_OF_OBJECT = re.compile(
    r"(metadata|tool\.parameters|retrieval\.documents\.\d+\.document\.metadata|gen_ai\."
    r"(?:tool\.call\.(?:arguments|result)|(?:in|out)put\.messages|system_instructions|tool\.definitions|"
    r"retrieval\.documents))\.(.*)",
    re.DOTALL,
)
_DEEPEST = 12  # keys grow with depth, so a deeper value is kept whole

_KIND_OF_OPERATION = {"execute_tool": "TOOL", "embeddings": "EMBEDDING", "retrieval": "RETRIEVER"}
_KIND_OF_OPERATION |= dict.fromkeys(("chat", "text_completion", "generate_content"), "LLM")
_KIND_OF_OPERATION |= dict.fromkeys(("invoke_agent", "create_agent"), "AGENT")
# Where no operation is named, the first of these kinds for which the span has an attribute is the one that it gets.
_KIND_BY_ATTRIBUTE = {
    "TOOL": ("tool.call.id", "tool.name"),
    "RETRIEVER": ("retrieval.documents", "retrieval.query.text"),
    "EMBEDDING": ("embeddings.dimension.count",),
    "LLM": ("input.messages", "output.messages", "request.model"),
}
# Each GenAI attribute, and how the keys of the copies that Phoenix makes of it begin.
_COPIES = {
    "input.messages": ("llm.input_messages.",),
    "system_instructions": ("llm.input_messages.",),
    "output.messages": ("llm.output_messages.",),
    "tool.definitions": ("llm.tools.",),
    "tool.name": ("tool.name",),
    "tool.description": ("tool.description",),
    "tool.call.id": ("tool.id",),
    "tool.call.arguments": ("tool.parameters",),
    "tool.call.result": ("output.value", "output.mime_type"),
    "response.id": ("output.value", "output.mime_type"),
    "response.model": ("output.value", "output.mime_type"),
    "retrieval.query.text": ("input.value", "input.mime_type"),
    "retrieval.documents": ("retrieval.documents.",),
}
_OF_THE_RESOURCE = ("service.name", "service.version", "deployment.environment.name", "deployment.environment")


def has_kept(span: loose.Json) -> bool:
    """Tell whether a flat span, with its fields by their plain keys, is one that Phoenix gave out."""
    if not span.keys().isdisjoint(("resource", "resourceattributes", "servicename")):
        return False
    if "spankind" in span:
        return "statuscode" in span and str(span["spankind"]).upper() in (*_KINDS, "UNKNOWN")
    # The route that imitates OTLP calls every span internal, and writes times as numbers where OTLP has texts.
    return span.get("kind") == "SPAN_KIND_INTERNAL" and isinstance(span.get("starttimeunixnano"), int)


def resource_for(tags: loose.Json) -> loose.Json:
    """Return the resource of a span from Phoenix, which is the mark and whatever was copied onto the span itself."""
    return {key: tags[key] for key in _OF_THE_RESOURCE if key in tags} | {STORE: PHOENIX}


def may_have_dropped(tags: loose.Json) -> bool:
    """Tell whether a span had just as many attributes as an SDK allows. Phoenix keeps no count of those dropped."""
    return len(tags) >= SDK_LIMIT and sum(not _FIELD_OF_OBJECT.match(key) for key in tags) == SDK_LIMIT


def as_sent(tags: loose.Json, span_kind: Any, *, is_from_phoenix: bool = False) -> loose.Json:
    """Return a flat span's attributes under the keys that its instrumentation gave them."""
    kind = str(span_kind).upper()
    if kind not in _KINDS and kind != "UNKNOWN" and "openinference" not in tags:
        # Elsewhere an object may be a value in its own right, which a policy reads, so it stays too.
        nested = [key for key in tags if key in _NAMESPACES and isinstance(tags[key], dict)]
        found = dict(pair for key in nested for pair in _flattened(key, tags[key], 0)) | tags
    else:
        found = {_KIND: kind} if kind in _KINDS else {}
        found |= dict(pair for key, item in tags.items() for pair in _flattened(key, item, 0))
    if is_from_phoenix or _KIND in found:
        objects: dict[str, loose.Json] = defaultdict(dict)
        for field in filter(None, map(_FIELD_OF_OBJECT.match, found)):
            objects[field[1]][field[2]] = found[field[0]]
        found |= {key: _nested(fields) for key, fields in objects.items() if key not in found}
    return _without_copies(found) if is_from_phoenix else found


def _without_copies(tags: loose.Json) -> loose.Json:
    """Take out what Phoenix added to a span in the GenAI conventions, which would have it read as OpenInference."""
    has_own_input = tags.get("input.value") not in (None, tags.get("gen_ai.retrieval.query.text"))
    if has_own_input or tags.get(_KIND) != _kind_given(tags):
        return tags
    copies = (_KIND, *(copy for source, own in _COPIES.items() if f"gen_ai.{source}" in tags for copy in own))
    return {key: item for key, item in tags.items() if not key.startswith(copies)}


def _kind_given(tags: loose.Json) -> str | None:
    """Return the kind that Phoenix gives a span that has none."""
    if operation := tags.get("gen_ai.operation.name"):
        return _KIND_OF_OPERATION.get(str(operation))
    kinds = (kind for kind, keys in _KIND_BY_ATTRIBUTE.items() if any(tags.get(f"gen_ai.{key}") for key in keys))
    return next(kinds, None)


def _flattened(key: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    is_nested = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict) for each in value))
    if is_nested and depth < _DEEPEST and key.rpartition(".")[2] not in _WHOLE_VALUES and len(key) < 256:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{key}.{name}", item, depth + 1)
    elif not loose.is_null(value):
        yield key, value


def _nested(fields: loose.Json) -> Any:
    """Return the value that was flattened into these dotted keys."""
    whole: loose.Json = {}
    for key, item in fields.items():
        *steps, last = key.split(".", _DEEPEST)
        holder = whole
        for step in steps:
            if not isinstance(holder.get(step), dict):
                holder[step] = {}
            holder = holder[step]
        holder[last] = item
    return _with_lists(whole)


def _with_lists(value: Any) -> Any:
    """Turn each object back into a list if it holds objects under the keys 0, 1 and so on."""
    if not isinstance(value, dict):
        return value
    items = [value.get(str(number)) for number in range(len(value))]
    if items and all(isinstance(item, dict) for item in items):
        return list(map(_with_lists, items))
    return {key: _with_lists(item) for key, item in value.items()}

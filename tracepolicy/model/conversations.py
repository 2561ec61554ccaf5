"""This table says where each framework records a conversation's id.

The dialects read it a column at a time, to put events in episodes. The in-process guard reads it a span at a time, to
know which traces it must load for a decision. Both read this table, so the guard never misses a trace that an audit
puts in the same episode.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tracepolicy.model.attributes import CONVERSATION
from tracepolicy.model.masks import NOT_NAMES


class IdSource(NamedTuple):
    """One place in a span's attributes that may hold a conversation's id."""

    key: str
    field: str | None = None  # the attribute is a JSON object, and the id is this field of it
    quoted: bool = False  # the id may be encoded as a JSON string


def _keys(*keys: str) -> tuple[IdSource, ...]:
    return tuple(map(IdSource, keys))


def genkit_keys(name: str) -> tuple[str, str]:
    """Return both spellings of one of Genkit's attributes. Its Google Cloud exporter writes each colon as a slash."""
    return f"genkit:{name}", f"genkit/{name.replace(':', '/')}"


def vercel_keys(*names: str) -> tuple[str, ...]:
    """Return the Vercel AI SDK's attributes for some metadata keys. The application picks those, so give several."""
    return tuple(f"{prefix}.{name}" for name in names for prefix in ("ai.telemetry.metadata", "ai.settings.context"))


_LANGGRAPH_THREAD = IdSource("metadata", field="thread_id")
VERCEL_KEYS = vercel_keys(
    "conversationId", "conversation_id", "sessionId", "session_id", "threadId", "thread_id", "chatId"
)
_KINDS_OF_ID = ("thread_id", "session_id", "conversation_id")

# Each dialect tries its own sources in order, and then those of the dialect that it builds on.
ID_SOURCES: Mapping[str, tuple[IdSource, ...]] = {
    "genai": _keys(CONVERSATION, "session.id", "gen_ai.session.id", "conversation.id"),
    "codex": _keys("conversation.id"),
    "genkit": _keys(CONVERSATION, *genkit_keys("metadata:agent:sessionId"), *genkit_keys("sessionId")),
    "google_adk": _keys(CONVERSATION, "gcp.vertex.agent.session_id"),
    "laminar": _keys(CONVERSATION, "lmnr.association.properties.session_id"),
    "langfuse": (IdSource("langfuse.session.id"), IdSource("langfuse.observation.metadata.thread_id", quoted=True)),
    "langsmith": _keys(*(f"langsmith.metadata.{name}" for name in _KINDS_OF_ID)),
    "mlflow": (IdSource("session.id", quoted=True), _LANGGRAPH_THREAD),
    "monocle": _keys("scope.agentic.session"),
    "openinference": (*_keys(CONVERSATION, "session.id"), _LANGGRAPH_THREAD),
    "openllmetry": _keys(CONVERSATION, *(f"traceloop.association.properties.{name}" for name in _KINDS_OF_ID)),
    "spring_ai": _keys(CONVERSATION, "spring.ai.chat.client.conversation.id"),
    "vercel": _keys(CONVERSATION, *VERCEL_KEYS),
}
_ALL = dict.fromkeys(source for sources in ID_SOURCES.values() for source in sources)
_BY_KEY = {source.key: [each for each in _ALL if each.key == source.key] for source in _ALL}


def conversation_ids(attributes: Mapping[str, Any]) -> list[str]:
    """Return every id that some dialect could read from these attributes. A span's own dialect picks one of them."""
    return [found for _, found in _found(attributes)]


def with_suffixed_ids(attributes: Mapping[str, Any], suffix: str) -> dict[str, Any]:
    """Return the attributes with a suffix on each conversation id, in the encoding that the id had."""
    changed = dict(attributes)
    for source, found in _found(attributes):
        if source.field:
            changed[source.key] = json.dumps(_decoded(attributes[source.key]) | {source.field: found + suffix})
        elif found == _as_text(attributes[source.key]):
            changed[source.key] = found + suffix
        else:
            changed[source.key] = json.dumps(found + suffix, ensure_ascii=False)
    return changed


def _found(attributes: Mapping[str, Any]) -> Iterator[tuple[IdSource, str]]:
    for key in [key for key in attributes if key in _BY_KEY]:
        for source in _BY_KEY[key]:
            value = attributes.get(key)
            if source.field:
                value = holder.get(source.field) if isinstance(holder := _decoded(value), dict) else None
            elif source.quoted and isinstance(value, str) and value.startswith('"'):
                value = _decoded(value)
            if value is not None and (text := _as_text(value)) not in NOT_NAMES:
                yield source, text


def _decoded(value: Any) -> Any:
    if not isinstance(value, str):
        return dict(value) if isinstance(value, Mapping) else None
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return None


def _as_text(value: Any) -> str:
    """Return a value as the span table spells it, so that the number 7 and the text "7" are one id."""
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    )

"""This module reads OTLP as Tempo, Jaeger's v3 API and protobuf printers spell it: other keys, and enums by name."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats import otlp_json as otlp
from tracepolicy.support.caches import sized_cache

_REQUEST_KEYS = ("resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs")
KEYS = (*_REQUEST_KEYS, "scopeSpans", "scope_spans")  # those that hold an object's records
_OLD_KEYS = {
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibraryLogs": "scopeLogs",
    "instrumentationLibrary": "scope",
}


def claims(document: loose.Json) -> bool:
    return not document.keys().isdisjoint(KEYS)


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    resources = [resource for key in _REQUEST_KEYS for resource in loose.as_list(document.get(key))]
    for resource in map(_respell, resources if any(key in document for key in _REQUEST_KEYS) else [document]):
        if not isinstance(resource, dict):
            yield partial(_convert, None, None, "spans", resource)
            continue
        for scope in loose.as_list(resource.get("scopeSpans")) + loose.as_list(resource.get("scopeLogs")):
            if not isinstance(scope, dict):
                yield partial(_convert, None, None, "spans", scope)
                continue
            for field in ("spans", "logRecords"):
                for record in loose.as_list(scope.get(field)):
                    yield partial(_convert, resource.get("resource"), scope.get("scope"), field, record)
        for record in loose.as_list(resource.get("spans")):  # with no scope around them
            yield partial(_convert, resource.get("resource"), None, "spans", record)


def _convert(resource: Any, scope: Any, field: str, item: Any) -> otlp.ResourceRecords:
    record = loose.record(item)
    if field == "spans":
        record["kind"] = loose.kind_code(record.get("kind", 0))
        status = record.setdefault("status", {})
        status["code"] = loose.status_code(status.get("code", 0))
    whole = {"resource": resource, "scopeSpans": [{"scope": scope, field: [record]}]}
    return msgspec.convert(whole, otlp.ResourceRecords, strict=False)


def _respell(value: Any) -> Any:
    if isinstance(value, list):
        return [_respell(item) for item in value]
    if isinstance(value, dict):
        return {_current_key(key): _respell(item) for key, item in value.items() if item is not None}
    return value


@sized_cache(megabytes=1)
def _current_key(key: str) -> str:
    camel = re.sub("_([a-z])", lambda found: found[1].upper(), key)
    return _OLD_KEYS.get(camel, camel)

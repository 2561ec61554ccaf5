"""This module turns Langfuse's trace exports and observation lists back into the spans that its SDK sends."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords


def claims(document: loose.Json) -> bool:
    return isinstance(document.get("observations"), list) or {"id", "traceId", "type", "startTime"} <= document.keys()


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    trace = document.get("trace") or document
    for observation in document.get("observations", [document]):
        yield partial(_convert, observation, trace)


def _id(spelled: Any, digits: int) -> str | None:
    """Return an id as it is if it is an OpenTelemetry id, or else its hash, since Langfuse takes any text as one."""
    if not spelled:
        return None
    return (
        str(spelled) if re.fullmatch(f"[0-9a-f]{{{digits}}}", str(spelled)) else loose.derived_id(str(spelled), digits)
    )


def _object(value: Any) -> loose.Json:
    try:
        decoded = msgspec.json.decode(value) if isinstance(value, str) else value
    except ValueError:
        return {}
    return decoded if isinstance(decoded, dict) else {}


def _convert(observation: Any, trace: loose.Json) -> ResourceRecords:
    if not isinstance(observation, dict):
        raise ValueError("the export lists observations by id only; export the trace with its observations")
    metadata = _object(observation.get("metadata"))
    original = _object(metadata.pop("attributes", None))
    resource, scope = _object(metadata.pop("resourceAttributes", None)), _object(metadata.pop("scope", None))
    own = {
        "type": str(observation["type"]).lower(),
        "input": observation.get("input"),
        "output": observation.get("output"),
        "level": observation.get("level"),
        "status_message": observation.get("statusMessage"),
        "model.name": observation.get("model"),
        "usage_details": loose.first(observation, "usageDetails", "usage"),
        "cost_details": observation.get("costDetails"),
    } | {f"metadata.{key}": item for key, item in metadata.items()}
    tags = {f"langfuse.observation.{key}": item for key, item in own.items()}
    tags |= {"session.id": trace.get("sessionId"), "user.id": trace.get("userId")}
    return loose.one_span(
        trace_id=_id(observation["traceId"], 32),
        span_id=_id(observation["id"], 16),
        parent_id=_id(observation.get("parentObservationId"), 16),
        name=observation.get("name"),
        start=loose.nanoseconds(observation["startTime"]),
        end=loose.nanoseconds(observation.get("endTime")),
        tags={key: item for key, item in tags.items() if item is not None} | original,
        status="error" if observation.get("level") == "ERROR" else 0,
        message=observation.get("statusMessage"),
        resource=resource,
        scope=scope.get("name"),
    )

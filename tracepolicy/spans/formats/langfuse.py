"""This module turns Langfuse's trace exports and observation lists back into the spans that its SDK sends.

Its API writes keys in camelCase, and its Python SDK and its blob exports write them in snake_case.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from tracepolicy.model.content import before_the_cut
from tracepolicy.model.masks import MASK
from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords

_CUT_AT = 200  # characters of a metadata value that version 2 of the API gives, unless it is asked for more


def claims(document: loose.Json) -> bool:
    if isinstance(document.get("observations"), list) or {"id", "traceId", "type", "startTime"} <= document.keys():
        return True
    return {"id", "trace_id", "type", "start_time"} <= document.keys() and not {
        "span_id",
        "attributes",
    } & document.keys()


def conversions(document: loose.Json) -> Iterator[loose.Conversion]:
    trace = loose.by_plain_key(loose.as_object(document.get("trace")) or document)
    observations = document.get("observations")
    # The UI's download lists the observations twice, and those inside `trace` have no content.
    for observation in (
        observations or trace.get("observations") or [] if isinstance(observations, list) else [document]
    ):
        yield partial(_convert, observation, trace)


def _id(spelled: Any, digits: int) -> str | None:
    """Return an id as it is if it is an OpenTelemetry id, or else its hash, since Langfuse takes any text as one."""
    if not spelled:
        return None
    return (
        str(spelled) if re.fullmatch(f"[0-9a-f]{{{digits}}}", str(spelled)) else loose.derived_id(str(spelled), digits)
    )


def _convert(record: Any, trace: loose.Json) -> ResourceRecords:
    if isinstance(record, str):
        raise ValueError("the export lists observations by id only; export the trace with its observations")
    observation = loose.by_plain_key(loose.record(record))
    for key in ("id", "traceId", "type", "startTime"):
        if key.lower() not in observation:
            raise KeyError(key)
    metadata = dict(loose.as_object(observation.get("metadata")))
    if _is_cut(metadata.get("attributes")) and not loose.as_object(metadata["attributes"]):
        raise ValueError(f"its attributes are cut at {_CUT_AT} characters; fetch it with expandMetadata=attributes")
    original = _take(metadata, "attributes", observation)
    resource, scope = _take(metadata, "resourceAttributes", observation), _take(metadata, "scope", observation)
    own = {
        "type": str(observation["type"]).lower(),
        "input": observation.get("input"),
        "output": observation.get("output"),
        "level": observation.get("level"),
        "status_message": observation.get("statusmessage"),
        "model.name": observation.get("model") or observation.get("providedmodelname"),
        "usage_details": loose.first(observation, "usagedetails", "usage"),
        "cost_details": observation.get("costdetails"),
    } | {f"metadata.{key}": item for key, item in metadata.items()}
    tags = {f"langfuse.observation.{key}": item for key, item in own.items()}
    for name, key in (("session.id", "sessionid"), ("user.id", "userid")):
        tags[name] = trace.get(key) or observation.get(key) or None
    return loose.one_span(
        trace_id=_id(observation["traceid"], 32),
        span_id=_id(observation["id"], 16),
        parent_id=_id(loose.first(observation, "parentobservationid", "parentspanid"), 16),
        name=observation.get("name"),
        start=loose.nanoseconds(observation["starttime"]),
        end=loose.nanoseconds(observation.get("endtime")),
        tags=loose.without_nulls(tags) | original,
        status="error" if observation.get("level") == "ERROR" else 0,
        message=observation.get("statusmessage"),
        resource=resource,
        scope=scope.get("name"),
    )


def _take(metadata: loose.Json, name: str, observation: loose.Json) -> loose.Json:
    """Remove an object from the metadata and return it. Version 4 keeps its fields apart, under dotted keys."""
    nested = metadata.pop(name, None)
    found = loose.as_object(before_the_cut(nested) if _is_cut(nested) else nested)
    keys = [key for key in metadata if key.startswith(f"{name}.")]
    return found | {key.removeprefix(f"{name}."): _uncut(metadata.pop(key), observation) for key in keys}


def _is_cut(value: Any) -> bool:
    return isinstance(value, str) and len(value) == _CUT_AT


def _uncut(value: Any, observation: loose.Json) -> Any:
    """Return a value that may have been cut: whole if the input or output has it, or else in a form that is unknown."""
    if not _is_cut(value):
        return value
    contents = (observation.get("input"), observation.get("output"))
    wholes = {whole for whole in contents if isinstance(whole, str) and whole.startswith(value)}
    if len(wholes) == 1:
        return wholes.pop()
    # JSON shows by itself whether it was cut, and prose does not.
    return value if value.startswith(("{", "[")) else MASK

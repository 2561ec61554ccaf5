"""An OTLP/JSON request in the other forms in which traces are kept."""

import base64
import copy

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def spans_of(request):
    return [
        span for resource in request["resourceSpans"] for scope in resource["scopeSpans"] for span in scope["spans"]
    ]


def with_ids(value, spell):
    """A copy in which each id is spelled another way."""
    if isinstance(value, list):
        return [with_ids(item, spell) for item in value]
    if isinstance(value, dict):
        ids = ("traceId", "spanId", "parentSpanId")
        return {key: spell(item) if key in ids else with_ids(item, spell) for key, item in value.items()}
    return copy.copy(value)


def with_base64_ids(request):
    return with_ids(request, lambda text: base64.b64encode(bytes.fromhex(text)).decode())


def message(request):
    kind = ExportLogsServiceRequest if "resourceLogs" in request else ExportTraceServiceRequest
    return ParseDict(with_base64_ids(request), kind())


def protobuf(request):
    return message(request).SerializeToString()


def framed(*bodies):
    """As the Collector's file exporter writes protobuf, or anything compressed."""
    return b"".join(len(body).to_bytes(4, "big") + body for body in bodies)


def plain_attributes(span):
    return {entry["key"]: next(iter(entry["value"].values())) for entry in span["attributes"]}


def times(span):
    return int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])


def jaeger(span):
    start, end = times(span)
    failure = {"error": True, "otel.status_description": span["status"]["message"]} if "status" in span else {}
    link = {"refType": "FOLLOWS_FROM", "traceID": span["traceId"], "spanID": "ab"}
    parent = [link | {"refType": "CHILD_OF", "spanID": span["parentSpanId"]}] if span["parentSpanId"] else []
    return {
        "traceID": span["traceId"],
        "spanID": span["spanId"].lstrip("0"),
        "operationName": span["name"],
        "references": [link, *parent],
        "startTime": start // 1000,
        "duration": (end - start) // 1000,
        "tags": [{"key": key, "value": value} for key, value in (plain_attributes(span) | failure).items()],
        "processID": "p1",
    }


def flat(span, spell_id=str, spell_time=int):
    return {
        "trace_id": spell_id(span["traceId"]),
        "span_id": spell_id(span["spanId"]),
        "parent_span_id": spell_id(span["parentSpanId"]) if span["parentSpanId"] else None,
        "name": span["name"],
        "start_time": spell_time(times(span)[0]),
        "end_time": spell_time(times(span)[1]),
        "attributes": plain_attributes(span),
        "status": {"code": "ERROR", "description": span["status"]["message"]} if "status" in span else {"code": "OK"},
        "resource": {"attributes": {"service.name": "agent"}},
    }


def zipkin(span, service="agent"):
    start, end = (time // 1000 for time in times(span))
    failure = {"error": span["status"]["message"]} if "status" in span else {}
    return {
        "traceId": span["traceId"],
        "id": span["spanId"],
        **({"parentId": span["parentSpanId"]} if span["parentSpanId"] else {}),
        "name": span["name"],
        "timestamp": start,
        "duration": end - start,
        "localEndpoint": {"serviceName": service},
        "tags": {key: str(value) for key, value in plain_attributes(span).items()} | failure,
    }

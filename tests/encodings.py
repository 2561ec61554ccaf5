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


def zipkin(span, service="agent"):
    start, end = (int(span[f"{edge}TimeUnixNano"]) // 1000 for edge in ("start", "end"))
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

"""Secrets that are planted in generated names, types and shapes reach no file, answer, page or other collector.

`TRACEPOLICY_PLANTED` says how many to plant. They go through one sidecar, many to a request.
"""

import base64
import json
import os
import re

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests import planted
from tests.servers import wait_for
from tests.sidecars import everything_on_disk, protobuf, serving
from tests.support import call, key_values, model, request
from tracepolicy.sidecar.otlp import PROTOBUF

EXAMPLES, AT_ONCE = int(os.environ.get("TRACEPOLICY_PLANTED", 200)), 100
POLICY = """
rules: [{id: never, when: {tool: wipe}, forbid: true}]
triggers: [{id: all, storm: off, do: [file]}]
"""
PLACES = ("arguments", "result", "attribute", "resource", "event", "link", "status", "log", "transcript")
CANARY = "ordinary-value"


def typed(value):
    """An OTLP value of the same type."""
    match value:
        case dict():
            return {"kvlistValue": {"values": [{"key": key, "value": typed(item)} for key, item in value.items()]}}
        case list():
            return {"arrayValue": {"values": list(map(typed, value))}}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
    return {} if value is None else key_values({"": value})[0]["value"]


@st.composite
def examples(draw, seed):
    """A place, a map of what goes there, and the secrets in it, as they would be spelled if they leaked."""
    place, kind = draw(st.sampled_from(PLACES)), draw(st.sampled_from(["text", "text", "value", "bytes"]))
    if kind == "value":
        return place, *draw(planted.values(seed))
    if kind == "text" or place in ("arguments", "result", "status", "transcript"):
        text, secrets = draw(planted.texts(seed))
        return place, {"note": text}, secrets
    secret = planted.made_up(seed)
    name, data = draw(st.sampled_from([("db2_password", secret), ("blob", f"DB_PASSWORD={secret}")]))
    return place, {name: data.encode()}, [secret, base64.b64encode(data.encode()).decode().rstrip("=")[-12:]]


def generated():
    found = []

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def collect(data):
        found.append(data.draw(examples(len(found))))

    collect()
    return found


def carrying(place, value, number, episode):
    """Return the key of a request, and its part that has the value in this place."""
    attributes, text = typed(value)["kvlistValue"]["values"], value.get("note") or repr(value)
    if "Key" in value:  # two attributes are no pair
        attributes = [{"key": "tag", "value": typed(value)}]
    own = {"trace": number + 1, "conversation": episode}
    span = call(
        "wipe",
        {"a": CANARY} | (value if place == "arguments" else {}),
        result=text if place == "result" else None,
        error=text if place == "status" else None,
        **own,
    )
    match place:
        case "attribute":
            span["attributes"] += attributes
        case "event":
            span["events"] = [{"name": "seen", "attributes": attributes}]
        case "link":
            span["links"] = [{"traceId": "1" * 32, "spanId": "1" * 16, "attributes": attributes}]
        case "transcript":
            span = model(text, proposes=[(f"call{number}", "note", value)], **own)
        case "log":
            log = {"timeUnixNano": span["endTimeUnixNano"], "traceId": span["traceId"], "body": typed(value)}
            return "resourceLogs", {"scopeLogs": [{"logRecords": [log]}]}
    (part,) = request(span)["resourceSpans"]
    part["resource"]["attributes"] += attributes if place == "resource" else []
    return "resourceSpans", part


def send(live, parts, as_protobuf):
    for key, path in (("resourceSpans", "/v1/traces"), ("resourceLogs", "/v1/logs")):
        if (document := {key: [part for its_key, part in parts if its_key == key]})[key]:
            body = (protobuf(document), PROTOBUF) if as_protobuf else (json.dumps(document).encode(),)
            assert live.post(*body, path=path).status == 200


def forwarded(receiver):
    """Return the number of spans and log records that the receiver has."""
    spans, logs = (
        [kind.FromString(body) for path, _, body in receiver.taken if name in path]
        for name, kind in (("traces", ExportTraceServiceRequest), ("logs", ExportLogsServiceRequest))
    )
    return sum(len(each.resource_spans) for each in spans) + sum(len(each.resource_logs) for each in logs)


def test_no_planted_secret_is_stored_shown_paged_or_forwarded(tmp_path, receiver):
    found, pages = generated(), tmp_path / "pages.jsonl"
    episodes = [f"e{number // AT_ONCE}" for number in range(len(found))]
    parts = [carrying(place, value, number, episodes[number]) for number, (place, value, _) in enumerate(found)]
    calls = sum(place not in ("log", "transcript") for place, _, _ in found)
    with serving(tmp_path, POLICY, forward=receiver.url, targets={"file": {"file": {"path": pages}}}) as live:
        for start in range(0, len(parts), AT_ONCE):
            send(live, parts[start : start + AT_ONCE], as_protobuf=start // AT_ONCE % 2)
        assert len(live.judged()) == calls
        wait_for(lambda: forwarded(receiver) == len(parts) and pages.exists())
        api = [f"/api/v1/episodes/{each}/events?limit=1000" for each in set(episodes)]
        api += ["/api/v1/findings?limit=1000", "/api/v1/episodes"]
        web = ["/ui/", "/ui/review.csv", *(f"/ui/episode?id={each}" for each in set(episodes))]
        seen = {
            "the live store": everything_on_disk(live.data),
            "the API": b"".join(live.get(path).body for path in api),
            "the web pages": b"".join(planted.unpacked(live.get(path).body) for path in web),
            "the forwarded spans": b"".join(body for _, _, body in receiver.taken),
        }
    assert list(live.data.rglob("*.parquet"))
    seen |= {"the closed store": everything_on_disk(live.data), "the pages to on-call": pages.read_bytes()}
    assert [where for where, content in seen.items() if CANARY.encode() not in content] == []
    for where, content in seen.items():
        # A word that has a secret in it is long, and few other words are.
        words = b" ".join(set(re.findall(rb"[A-Za-z0-9+/]{10,}", content)))
        leaked = [each for each in found if any(secret.encode() in words for secret in each[2])]
        assert not leaked, f"{len(leaked)} of {len(found)} are in {where}, such as {leaked[:3]}"

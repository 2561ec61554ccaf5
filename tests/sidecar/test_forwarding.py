"""`--forward`: everything is passed on, redacted and otherwise whole, whatever happens to the other end."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.servers import wait_for
from tests.sidecars import ANY_PORT, comparable, protobuf, serving, stored_rows
from tests.support import call, key_values, request, span
from tracepolicy.sidecar.otlp import PROTOBUF

POLICY = "rules: [{id: secrets, forbid_content: {detect: pii}}]"
LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"timeUnixNano": "1", "body": {"stringValue": "hello"}}]}]}]}


def spans_in(body):
    resources = ExportTraceServiceRequest.FromString(body).resource_spans
    return [each for resource in resources for scope in resource.scope_spans for each in scope.spans]


def taken_ids(receiver):
    return [each.span_id.hex() for path, _, body in receiver.taken if "traces" in path for each in spans_in(body)]


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_central_instance_finds_what_the_sidecar_does(tmp_path, scheme):
    (token := tmp_path / "token").write_text("central-token\n")
    with serving(tmp_path / "central", POLICY, otlp_grpc=ANY_PORT, send_token_file=token) as central:
        endpoint = central.otlp if scheme == "http" else f"grpc://{central.grpc}"
        with serving(
            tmp_path / "pod", POLICY, forward=endpoint, forward_headers="Authorization=Bearer%20central-token"
        ) as pod:
            pod.send(call("pay", {"card": 4111111111111111}))
            assert pod.post(json.dumps(LOGS).encode(), path="/v1/logs").status == 200
            wait_for(lambda: len(stored_rows(central.data)) == 2)
            assert comparable(central.judged()) == comparable(pod.judged()) != {}
            assert stored_rows(central.data).sort("record").equals(stored_rows(pod.data).sort("record"))


def test_what_the_span_table_leaves_out_is_forwarded_too(tmp_path, receiver):
    link = {"traceId": "ab" * 16, "spanId": "cd" * 8, "attributes": key_values({"ratio": 0.5})}
    document = request(span(attributes={"count": 3, "prompt": "private"}, links=[link], droppedLinksCount=2))
    document["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": "agent", "version": "1.2"}
    with serving(tmp_path, POLICY, forward=receiver.url, omit=["prompt"]) as live:
        assert live.post(json.dumps(document).encode()).status == 200
        (_, _, body), *_ = wait_for(lambda: receiver.taken)
    (sent,) = spans_in(body)
    assert (sent.links[0].span_id.hex(), sent.links[0].attributes[0].value.double_value) == ("cd" * 8, 0.5)
    assert body == protobuf(json.loads(json.dumps(document).replace("private", "[REDACTED]")))


def test_one_bad_span_costs_its_batch_neither_here_nor_at_the_other_end(tmp_path, receiver):
    values = [{"intValue": str(2**64)}, {"bytesValue": "a"}, {"stringValue": "x", "intValue": "1"}]
    odd, good = span() | {"attributes": [{"key": str(at), "value": each} for at, each in enumerate(values)]}, span()
    bad = [span() | {"traceId": "a"}, span() | {"parentSpanId": "abc"}]
    with serving(tmp_path, POLICY, forward=receiver.url) as live:
        reply = live.post(json.dumps(request(odd, *bad, good)).encode())
        assert (reply.status, reply.json["partialSuccess"]["rejectedSpans"]) == (200, "2")
        (_, _, body), *_ = wait_for(lambda: receiver.taken)
    assert taken_ids(receiver) == [odd["spanId"], "", "", good["spanId"]]
    assert [each.value.string_value for each in spans_in(body)[0].attributes] == [str(2**64), "a", "x"]
    assert {len(each.trace_id) for each in spans_in(body)} == {0, 16}


@pytest.mark.parametrize("status", [401, 503])
def test_an_outage_and_a_restart_lose_nothing_and_block_nobody(tmp_path, receiver, status):
    receiver.status, spans = status, [span() for _ in range(3)]
    with serving(tmp_path, POLICY, forward=receiver.url) as live:
        for each in spans:
            live.send(each)
        wait_for(lambda: live.metric("tracepolicy_forward_requests_total", result="retried"))
        assert live.metric("tracepolicy_forward_lag_seconds") > 0
    receiver.status = 200
    with serving(tmp_path, POLICY, forward=receiver.url) as live:
        wait_for(lambda: live.metric("tracepolicy_forward_lag_seconds") == 0)
    assert taken_ids(receiver) == [each["spanId"] for each in spans]


def test_only_what_is_refused_for_good_is_dropped(tmp_path, receiver):
    def choosy(path, body):
        return 404 if "logs" in path else 400 if b"poison" in body else 413 if len(spans_in(body)) > 2 else 200

    receiver.status, spans = 503, [span() for _ in range(6)]
    with serving(tmp_path, POLICY, forward=receiver.url) as live:
        live.post(protobuf(LOGS), PROTOBUF, path="/v1/logs")
        for batch in (spans[:1], [span("poison")], spans[1:]):
            live.send(*batch)
        receiver.status = choosy
        wait_for(lambda: live.metric("tracepolicy_forward_lag_seconds") == 0)
        assert live.metric("tracepolicy_forward_requests_total", result="dropped") == 2
    assert taken_ids(receiver) == [each["spanId"] for each in spans]

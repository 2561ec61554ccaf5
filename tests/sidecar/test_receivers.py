"""OTLP over HTTP and gRPC, as real senders speak it and as the specification says to answer."""

import gzip
import http.client
import json
import shutil
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.servers import free_port, library, running, wait_for
from tests.sidecars import ANY_PORT, fetch, protobuf, serving, stored_rows
from tests.support import call, cli, request, span
from tracepolicy.sidecar.ingest import intake
from tracepolicy.sidecar.otlp import JSON, PROTOBUF, RESPONSES, SERVICES

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
LARGEST = 6 << 20


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("live"), POLICY, otlp_grpc=ANY_PORT, max_request_size=LARGEST) as served:
        yield served


def export(live, body, **options):
    with grpc.insecure_channel(live.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return RESPONSES["traces"].FromString(channel.unary_unary(f"/{SERVICES['traces']}/Export")(body, **options))
        except grpc.RpcError as error:
            return error.code().name


def test_stalled_grpc_calls_hold_up_no_other_and_are_served_in_the_end(live):
    go_on, stalled = threading.Event(), [span() for _ in range(20)]

    def late(each):
        go_on.wait()
        yield protobuf(request(each))

    with grpc.insecure_channel(live.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        send = channel.stream_unary(f"/{SERVICES['traces']}/Export")
        calls = [send.future(late(each)) for each in stalled]
        try:
            assert send.future(iter([protobuf(request(span()))]), timeout=25).code().name == "OK"
        finally:
            go_on.set()
        assert [each.code().name for each in calls] == ["OK"] * len(stalled)
        assert send.future(iter(())).code().name == "INVALID_ARGUMENT"
    assert {each["spanId"] for each in stalled} <= set(stored_rows(live.data)["span_id"])


def is_stored(live, each):
    return each["spanId"] in stored_rows(live.data)["span_id"]


def act(exporter, conversation, log_exporter=None):
    traces, logs = TracerProvider(), LoggerProvider()
    traces.add_span_processor(BatchSpanProcessor(exporter))
    if log_exporter:
        logs.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))
    tracer = traces.get_tracer("agent")
    wipe = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "wipe"}
    with (
        tracer.start_as_current_span("run", attributes={"gen_ai.conversation.id": conversation}),
        tracer.start_as_current_span("execute_tool wipe", attributes=wipe),
    ):
        logs.get_logger("agent").emit(body=f"logged by {conversation}")
    traces.shutdown()
    logs.shutdown()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_python_sdk_delivers_traces_logs_and_metrics(live, protocol):
    if protocol == "grpc":
        same = {"endpoint": live.grpc, "insecure": True, "compression": grpc.Compression.Gzip, "timeout": 60}
        modules, options = (grpc_traces, grpc_logs, grpc_metrics), [same] * 3
    else:
        modules = http_traces, http_logs, http_metrics
        options = [
            {"endpoint": f"{live.otlp}/v1/{each}", "compression": Compression.Gzip, "timeout": 60} for each in SERVICES
        ]
    act(modules[0].OTLPSpanExporter(**options[0]), protocol, modules[1].OTLPLogExporter(**options[1]))
    reader = InMemoryMetricReader()
    MeterProvider([reader], shutdown_on_exit=False).get_meter("agent").create_counter("turns").add(1)
    assert modules[2].OTLPMetricExporter(**options[2]).export(reader.get_metrics_data()) == MetricExportResult.SUCCESS
    assert live.judged(episode=[protocol])["verdict"].to_list() == ["violation"]
    assert f"logged by {protocol}" in stored_rows(live.data)["body"]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_rotel_delivers(live, protocol, tmp_path):
    agent = Path(library("rotel").__file__).with_name("rotel-agent")
    port, target = free_port(), live.otlp if protocol == "http" else f"http://{live.grpc}"
    line = [agent, "start", "--otlp-grpc-endpoint", ANY_PORT]
    line += ["--otlp-http-endpoint", f"127.0.0.1:{port}"]
    with running(*line, "--otlp-exporter-endpoint", target, "--otlp-exporter-protocol", protocol, folder=tmp_path):
        wait_for(lambda: fetch(f"http://127.0.0.1:{port}/"), "rotel")
        act(http_traces.OTLPSpanExporter(f"http://127.0.0.1:{port}/v1/traces", timeout=60), f"rotel-{protocol}")
        wait_for(lambda: len(live.judged(episode=[f"rotel-{protocol}"])), "the finding")


def in_two(compress):
    return lambda body: compress(body[:40]) + compress(body[40:])


PACKERS = {
    "identity": bytes,
    "gzip": in_two(gzip.compress),
    "zstd": in_two(zstandard.compress),
    "deflate": zlib.compress,
}


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("kind", [JSON, PROTOBUF])
def test_each_encoding_is_durable_when_it_is_acknowledged(live, kind, encoding):
    sent = span()
    body = PACKERS[encoding](json.dumps(request(sent)).encode() if kind == JSON else protobuf(request(sent)))
    chunked = iter([body[:7], body[7:]])
    reply = live.post(chunked, kind, headers={"Content-Encoding": encoding})
    assert (reply.status, reply.headers["Content-Type"], reply.body) == (200, kind, b"{}" if kind == JSON else b"")
    assert is_stored(live, sent)


@pytest.mark.parametrize(("body", "kind"), [(b"", PROTOBUF), (b"", JSON), (b"{}", f"{JSON}; charset=utf-8")])
def test_an_empty_request_succeeds(live, body, kind):
    assert live.post(body, kind).status == 200


def nested_protobuf(depth):
    message = ExportTraceServiceRequest.FromString(protobuf(request(span())))
    value = message.resource_spans[0].scope_spans[0].spans[0].attributes.add(key="deep").value
    for _ in range(depth):
        value = value.array_value.values.add()
    return message.SerializeToString()


def nested_json(depth):
    deep = '{"arrayValue": {"values": [' * depth + "{}" + "]}}" * depth
    return json.dumps(request(span() | {"attributes": [{"key": "deep", "value": "?"}]})).replace('"?"', deep).encode()


GOOD = protobuf(request(span()))
REFUSED = {
    "cut protobuf": (GOOD[:-3], PROTOBUF, "", 400),
    "JSON as protobuf": (b'{"resourceSpans": []}', PROTOBUF, "", 400),
    "protobuf as JSON": (GOOD, JSON, "", 400),
    "cut JSON": (json.dumps(request(span())).encode()[:-9], JSON, "", 400),
    "other JSON": (b'{"hello": "world"}', JSON, "", 400),
    "deep protobuf": (nested_protobuf(200), PROTOBUF, "", 400),
    "deep JSON": (nested_json(20_000), JSON, "", 400),
    "not gzip": (GOOD, PROTOBUF, "gzip", 400),
    **{f"cut {name}": (PACKERS[name](GOOD)[:-6], PROTOBUF, name, 400) for name in ("gzip", "zstd", "deflate")},
    **{
        f"swelling {name}": (PACKERS[name](bytes(LARGEST + 1)), PROTOBUF, name, 413)
        for name in ("gzip", "zstd", "deflate")
    },
    "snappy": (GOOD, PROTOBUF, "snappy", 415),
    "plain text": (b"hello", "text/plain", "", 415),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_refused_with_its_status_and_a_reason(live, case):
    body, kind, encoding, status = REFUSED[case]
    before = len(stored_rows(live.data))
    reply = live.post(body, kind, headers={"Content-Encoding": encoding})
    assert reply.status == status
    assert reply.json["message"] if kind == JSON else Status.FromString(reply.body).message
    assert len(stored_rows(live.data)) == before


def test_a_request_that_says_it_is_too_large_is_refused_unread(live):
    connection = http.client.HTTPConnection(*live.server.addresses["otlp_http"], timeout=60)
    connection.request("POST", "/v1/traces", headers={"Content-Type": PROTOBUF, "Content-Length": str(10**10)})
    assert connection.getresponse().status == 413
    connection.close()
    assert fetch(f"{live.otlp}/v1/traces").status == 405


def test_grpc_takes_more_than_4_mib_and_refuses_as_the_specification_says(live):
    large = span(attributes={"text": "x" * (5 << 20)}, conversation="large", trace=77)
    assert not export(live, protobuf(request(large))).HasField("partial_success")
    for compression in grpc.Compression:
        assert export(live, bytes(LARGEST + 1), compression=compression) == "RESOURCE_EXHAUSTED"
        sent = span(attributes={"text": "x" * 1000})
        assert not export(live, protobuf(request(sent)), compression=compression).HasField("partial_success")
        assert is_stored(live, sent)
    assert export(live, GOOD[:-3]) == "INVALID_ARGUMENT"


def test_one_bad_span_costs_not_its_batch(live):
    good, before = [span(), span()], live.metric("tracepolicy_records_rejected_total", signal="traces")
    reply = live.post(
        json.dumps(request(good[0], span() | {"traceId": "abc"}, span() | {"endTimeUnixNano": "soon"})).encode()
    )
    assert (reply.status, reply.json["partialSuccess"]["rejectedSpans"]) == (200, "2")
    answer = export(live, protobuf(request(span() | {"startTimeUnixNano": "0"}, good[1]))).partial_success
    assert (answer.rejected_spans, answer.error_message) == (1, "1 span with no time, so no place in the order")
    assert all(is_stored(live, each) for each in good)
    assert live.metric("tracepolicy_records_rejected_total", signal="traces") == before + 3
    assert "a request held invalid records" in cli("findings", live.data).output


@pytest.fixture
def held_up(live, monkeypatch):
    """The intake waits inside its first request until this is set."""
    has_entered, may_go, accept = threading.Event(), threading.Event(), live.server.sidecar.accept
    monkeypatch.setattr(live.server.sidecar, "accept", lambda *rows: (has_entered.set(), may_go.wait(), accept(*rows)))
    with ThreadPoolExecutor(8) as pool:
        pool.submit(live.send, span())
        assert has_entered.wait(60)
        try:
            yield pool, may_go
        finally:
            may_go.set()


def waiting_requests(live):
    return sum(map(len, live.server._intake._quick))


def test_one_bad_request_costs_none_that_is_decoded_with_it(live, held_up):
    (pool, may_go), spans = held_up, [span() for _ in range(3)]
    bodies = [protobuf(request(spans[0])), GOOD[:-3], protobuf(request(spans[1])), protobuf(request(spans[2]))]
    replies = [pool.submit(live.post, body, PROTOBUF) for body in bodies]
    wait_for(lambda: waiting_requests(live) == 4)
    may_go.set()
    assert [each.result().status for each in replies] == [200, 400, 200, 200]
    assert stored_rows(live.data)["span_id"].is_in([each["spanId"] for each in spans]).sum() == 3


def assert_retryable(live):
    sent = span()
    reply = live.post(protobuf(request(sent)), PROTOBUF)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert export(live, protobuf(request(sent))) == "UNAVAILABLE"
    assert not is_stored(live, sent)
    assert live.get("/readyz").status == live.get("/healthz").status == 200


def test_overload_is_retryable_and_goes_to_the_service_that_causes_it(live, held_up, monkeypatch):
    monkeypatch.setattr(intake, "_SENDER_SHARE", 1)
    held_up[0].submit(live.send, span())
    wait_for(lambda: waiting_requests(live))
    assert_retryable(live)
    other = held_up[0].submit(live.send, span(), resource={"service.name": "other"})
    wait_for(lambda: waiting_requests(live) == 2)
    held_up[1].set()
    other.result()


def test_a_nearly_full_disk_is_retryable(live, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    assert_retryable(live)


def test_a_write_that_fails_is_retryable_and_the_retry_works(tmp_path):
    sent = call("wipe", {"text": " ".join(map(str, range(100_000)))})
    with serving(tmp_path, POLICY) as live:
        with live.server.store.reading() as database:
            database.execute("PRAGMA max_page_count = 1")  # SQLite now finds the disk full
        reply = live.post(json.dumps(request(sent)).encode())
        assert (reply.status, "disk is full" in reply.json["message"]) == (503, True)
        with live.server.store.reading() as database:
            database.execute("PRAGMA max_page_count = 1000000")
        live.send(sent)
        assert len(live.judged()) == len(stored_rows(live.data)) == 1

"""Large requests are stored in bounded batches or refused whole, and no sender holds up another."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.servers import wait_for
from tests.sidecars import protobuf, serving, stored_rows
from tests.support import key_values, request, span
from tracepolicy.events.facts import resource_columns
from tracepolicy.sidecar.evaluate.loop import Sidecar
from tracepolicy.sidecar.ingest import intake, storing
from tracepolicy.sidecar.ingest.fair_queue import service_named_in
from tracepolicy.sidecar.otlp import JSON, PROTOBUF
from tracepolicy.spans.wire import field_head
from tracepolicy.store.arrivals import services_of
from tracepolicy.store.row_sizes import row_sizes

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
ENCODERS = {JSON: lambda each: json.dumps(each).encode(), PROTOBUF: protobuf}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("live"), POLICY, redact="none") as served:
        yield served


def of(service, *spans, **resource):
    return request(*spans, resource={"service.name": service, **resource})


def bulky(count=30):
    return [span(attributes={"text": f"{n:05}" * 10_000}, conversation=None, trace=n + 1) for n in range(count)]


def stored(live, service):
    rows = stored_rows(live.data)
    return rows.filter(resource_columns(rows["resource"])["service"] == service)["span_id"].sort().to_list()


def ids(spans):
    return [each["spanId"] for each in spans]


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_service_is_named_without_decoding(kind):
    assert service_named_in(ENCODERS[kind](of("an agent", span()))) == "an agent"


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_large_request_is_stored_and_forwarded_whole_in_bounded_batches(tmp_path, receiver, monkeypatch, kind):
    monkeypatch.setattr(storing, "BATCH_BYTES", 400_000)
    spans, sizes, accept = bulky(), [], Sidecar.accept
    monkeypatch.setattr(Sidecar, "accept", lambda *all: (sizes.append(row_sizes(all[1]).sum()), accept(*all)))
    with serving(tmp_path, POLICY, forward=receiver.url, redact="none") as live:
        reply = live.post(ENCODERS[kind](of("large", *spans, span() | {"startTimeUnixNano": "0"})), kind)
        assert (reply.status, b"no time" in reply.body) == (200, True)
        assert stored(live, "large") == ids(spans)
    assert max(sizes) <= 400_000
    sent = ExportTraceServiceRequest.FromString(b"".join(body for _, _, body in receiver.taken))
    assert sum(len(scope.spans) for each in sent.resource_spans for scope in each.scope_spans) == len(spans) + 1


def wrapped(message, *numbers):
    for number in numbers:
        message = field_head(number, len(message)) + message
    return message


def last_string_damaged():
    return protobuf(of("refused", *bulky(), span("the last"))).replace(b"the last", b"\xff" * 8)


def deep_inside(values):
    return span() | {"attributes": [{"key": "list", "value": {"arrayValue": {"values": [{}] * values}}}]}


REFUSED = {
    "empty spans": (lambda: wrapped(b"\x12\x00" * 100_000, 2, 1), 413, "20,000 records"),
    "empty JSON spans": (lambda: json.dumps(request(*[{}] * 100_000)).encode(), 413, "20,000 records"),
    "empty events": (lambda: wrapped(b"\x5a\x00" * 100_000, 2, 2, 1), 413, "1,250 attributes and events"),
    "empty values": (lambda: json.dumps(request(deep_inside(100_000))).encode(), 413, "20,000 values"),
    "a large resource": (lambda: protobuf(of("refused", *[span()] * 1000, note="x" * 600_000)), 413, "is decoded"),
    "one large record": (lambda: wrapped(bytes(25 << 20), 5, 2, 2, 1), 413, "one span or log record"),
    "control characters": (lambda: wrapped(bytes(2 << 20), 1, 1, 5, 2, 9, 2, 2, 1), 413, "20,000 values"),
    "damage at the end": (last_string_damaged, 400, "damaged"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_nothing_is_kept_of_a_request_that_is_refused_for_good(live, monkeypatch, case):
    monkeypatch.setattr(storing, "MOST_VALUES", 20_000)
    make, status, cause = REFUSED[case]
    body, before = make(), len(stored_rows(live.data))
    reply = live.post(body, JSON if body.startswith(b"{") else PROTOBUF)
    assert (reply.status, cause.encode() in reply.body, len(stored_rows(live.data))) == (status, True, before)


@pytest.mark.parametrize("cause", ["large", "middling", "slow"])
def test_a_sender_that_takes_long_holds_up_no_other(live, monkeypatch, cause):
    if cause == "slow":
        with monkeypatch.context() as patch:
            patch.setattr(intake, "_SLOW_TURN", 0)
            live.send(span(), resource={"service.name": cause})
            wait_for(lambda: live.server._intake._slow_senders)
    has_entered, may_go, accept = threading.Event(), threading.Event(), live.server.sidecar.accept

    def held_up(rows, copies):
        if cause in services_of(rows):
            has_entered.set()
            may_go.wait()
        accept(rows, copies)

    monkeypatch.setattr(live.server.sidecar, "accept", held_up)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(
            live.send, *bulky({"large": 30, "middling": 2, "slow": 0}[cause]), span(), resource={"service.name": cause}
        )
        try:
            assert has_entered.wait(60)
            live.send(span(), resource={"service.name": f"beside {cause}"})
            assert not slow.done()
        finally:
            may_go.set()
        slow.result()


@pytest.mark.parametrize("count", [1, 30])
def test_a_service_that_is_behind_is_refused_alone_and_holds_only_its_own_findings(live, monkeypatch, count):
    sidecar, held = live.server.sidecar, set()
    monkeypatch.setattr(Sidecar, "services_behind", property(lambda _: {"behind"}, lambda *_: None), raising=False)
    monkeypatch.setattr(sidecar, "hold_findings", held.update)
    last_refusal = sidecar.last_refusal
    assert live.post(protobuf(of("behind", *bulky(count))), PROTOBUF).status == 503
    assert (held, sidecar.last_refusal) == ({"behind"}, last_refusal)
    mixed = of("behind", *bulky(count))
    other = {"resource": {"attributes": key_values({"service.name": "other"})}, "scopeSpans": [{"spans": [span()]}]}
    mixed["resourceSpans"].append(other)
    assert live.post(protobuf(mixed), PROTOBUF).status == 200


def test_while_judging_falls_behind_only_the_heaviest_sender_is_held_back(live, monkeypatch):
    monkeypatch.setattr(Sidecar, "pressure", 0.9)
    monkeypatch.setattr(intake, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(intake, "_LONGEST_HOLD", 0)
    live.server._intake._stored.clear()
    heavy = protobuf(of("heavy", *bulky(4)))
    assert [live.post(heavy, PROTOBUF).status for _ in range(2)] == [200, 503]
    live.send(span(), resource={"service.name": "light"})

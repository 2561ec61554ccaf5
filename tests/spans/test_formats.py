"""Each format gives the same events as OTLP does."""

import base64
import csv
import io
import json
import os
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from tests.captured import NO_RULES, actions, built, record_lists, requests_of, values_of
from tests.encodings import flat, jaeger, message, times, with_base64_ids, with_ids, zipkin
from tests.support import SHARED, call, events_of, needs_shared, request, span, span_rows
from tracepolicy.events import Needs, build_events
from tracepolicy.spans import read_spans

ROOT = span("invoke_agent", {"user.id": "ana"}, at=1, lasts=9, trace=0xFEDCBA9876543210FEDCBA9876543210)
SPANS = [
    ROOT,
    call(
        "pay", {"amount": 5, "to": "Zoë"}, result={"paid": True}, id="c1", parent=ROOT, at=2.000001, conversation=None
    ),
    call("fetch", {"url": "u"}, error="timed out", parent=ROOT, at=4, conversation=None),
]
REQUEST = request(*SPANS)
COMPARED = ("episode", "trace_id", "span_id", "parent_id", "start_ns", "end_ns", "service", "user", "tool", "call_id")
COMPARED += ("args", "result", "outcome", "error")


def events_in(path):
    spans = read_spans([path])
    assert spans.problems == []
    return build_events(spans.rows, NO_RULES, Needs()).table


def saved(folder, *documents):
    (folder / "traces").write_text("\n".join(map(json.dumps, documents)))
    return folder / "traces"


def iso(nanoseconds):
    return (
        datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%S") + f".{nanoseconds % 10**9:09}Z"
    )


def langfuse(each, moved=("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"), kind="SPAN", scope=""):
    attributes = values_of(each)
    content = [attributes.pop(key, None) for key in moved]
    metadata = {"attributes": attributes, "resourceAttributes": {"service.name": "agent"}, "scope": {"name": scope}}
    return {
        "id": each["spanId"],
        "traceId": each["traceId"],
        "parentObservationId": each.get("parentSpanId") or None,
        "type": kind,
        "name": each["name"],
        "startTime": iso(times(each)[0]),
        "endTime": iso(times(each)[1]),
        "input": content[0],
        "output": content[1],
        "level": "ERROR" if each.get("status", {}).get("code") == 2 else "DEFAULT",
        "statusMessage": each.get("status", {}).get("message"),
        "metadata": json.dumps(metadata),
    }


def old_tempo():
    (resource,) = MessageToDict(message(REQUEST))["resourceSpans"]
    return {"batches": [{"resource": resource["resource"], "instrumentationLibrarySpans": resource["scopeSpans"]}]}


def as_base64(text):
    return base64.b64encode(bytes.fromhex(text)).decode()


SPELLINGS = {
    "upper-case ids": [with_ids(REQUEST, str.upper)],
    "base64 ids": [with_base64_ids(REQUEST)],
    "snake_case keys and enum names": [MessageToDict(message(REQUEST), preserving_proto_field_name=True)],
    "Tempo's batches": [old_tempo()],
    "Tempo v2": [{"trace": MessageToDict(message(REQUEST)), "metrics": {}}],
    "an array of requests": [[request(each) for each in SPANS]],
    "wrapped": [{"run": "x", "records": [{"seq": 0, "payload": REQUEST}]}],
    "wrapped as a string": [{"offset": 7, "value": json.dumps(REQUEST)}],
    "Jaeger": [{"data": [{"spans": list(map(jaeger, SPANS)), "processes": {"p1": {"serviceName": "agent"}}}]}],
    "Zipkin": [list(map(zipkin, SPANS))],
    "Zipkin's list of traces": [[list(map(zipkin, SPANS))]],
    "Langfuse": [{"trace": {"observations": []}, "observations": list(map(langfuse, SPANS))}],
    "Langfuse's observations": [{"data": list(map(langfuse, SPANS)), "meta": {"page": 1}}],
    "flat lines": list(map(flat, SPANS)),
    "flat, 0x and ISO": [[flat(each, lambda text: f"0x{text}", iso) for each in SPANS]],
    "flat, integers and microseconds": [
        [flat(each, lambda text: int(text, 16), lambda ns: ns // 1000) for each in SPANS]
    ],
    "flat, base64 and seconds": [{"spans": [flat(each, as_base64, lambda ns: ns / 1e9) for each in SPANS]}],
    "flat, JavaScript's times": [[flat(each, spell_time=lambda ns: divmod(ns, 10**9)) for each in SPANS]],
}


@pytest.mark.parametrize("documents", SPELLINGS.values(), ids=SPELLINGS)
def test_a_format_is_told_from_its_content(documents, tmp_path):
    assert events_in(saved(tmp_path, *documents)).select(COMPARED).rows() == events_of(*SPANS).select(COMPARED).rows()


@pytest.mark.parametrize("spell", [lambda text: f"span-{text}", lambda text: str(int(text, 16) + 10**18)])
def test_ids_that_are_names_or_decimal_text_keep_the_ancestry(spell, tmp_path):
    events = events_in(saved(tmp_path, [flat(each, spell) for each in SPANS]))
    assert events.select("tool", "episode").rows() == [("pay", "conv"), ("fetch", "conv")]


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("vercel-ai-6/basic", ("ai.toolCall.args", "ai.toolCall.result")),
        ("smolagents-openinference/basic", ("input.value", "output.value")),
        ("openai-agents-openinference/basic", ("input.value", "output.value")),
        ("langgraph-openllmetry/basic", ("traceloop.entity.input", "traceloop.entity.output")),
    ],
)
def test_a_langfuse_export_is_read_in_the_dialect_that_was_sent(name, moved, tmp_path):
    scopes = [
        scope for each in requests_of(name) for resource in each["resourceSpans"] for scope in resource["scopeSpans"]
    ]
    observations = [langfuse(each, moved, scope=scope["scope"]["name"]) for scope in scopes for each in scope["spans"]]
    assert actions(events_in(saved(tmp_path, {"observations": observations}))) == actions(built(name).table)


def test_the_python_sdks_console_output_is_read_with_its_logs(tmp_path):
    printed = io.StringIO()
    resource = Resource({"service.name": "agent"})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
    traces.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=printed)))
    logs.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=printed)))
    tracer = traces.get_tracer("agent")
    printed.write("2026-09-21 14:13:20 INFO agent: starting\n")
    with tracer.start_as_current_span("invoke_agent", attributes={"session.id": "s"}):
        with tracer.start_as_current_span("execute_tool pay", attributes={"gen_ai.tool.call.arguments": "{}"}):
            logs.get_logger("guard").emit(body="no", attributes={"gen_ai.tool.call.decision.outcome": "deny"})
        with tracer.start_as_current_span("execute_tool fetch") as failing:
            failing.set_status(StatusCode.ERROR, "timed out")
    (tmp_path / "out.txt").write_text(printed.getvalue().replace("\n", os.linesep))

    calls = events_in(tmp_path / "out.txt").filter(kind="call")

    assert calls.select("episode", "service", "tool", "outcome", "error").rows() == [
        ("s", "agent", "pay", "blocked", None),
        ("s", "agent", "fetch", "failed", "timed out"),
    ]


def test_javascript_log_records_as_gemini_cli_saves_them(tmp_path):
    records = [
        {
            "hrTime": divmod(int(each["timeUnixNano"]), 10**9),
            "resource": {"_rawAttributes": [["service.name", "gemini-cli"]]},
            "instrumentationScope": {"name": "gemini-cli"},
            "attributes": values_of(each),
            "_body": "text",
        }
        for records in record_lists(requests_of("gemini-cli/session.logs"))
        for each in records
    ]
    events = events_in(saved(tmp_path, *records, {"resource": {}, "scopeMetrics": [{"metrics": [1]}]}))
    assert actions(events) == actions(built("gemini-cli/session.logs").table)
    assert set(events["service"]) == {"gemini-cli"}


def test_a_zipkin_server_that_shares_its_clients_id_is_its_child(tmp_path):
    client = zipkin(SPANS[1])
    rows = read_spans([saved(tmp_path, [client, client | {"shared": True}])]).rows
    assert rows["parent_id"][1] == rows["span_id"][0] != rows["span_id"][1]


def test_parquet_holds_the_span_table_or_a_flat_list(tmp_path):
    expected = events_of(*SPANS).select(COMPARED).rows()
    span_rows(*SPANS).with_columns(added=1).write_parquet(tmp_path / "own")
    listed = pl.DataFrame([each | {"attributes": json.dumps(each["attributes"])} for each in map(flat, SPANS)])
    listed.cast({"start_time": pl.Datetime("ns"), "end_time": pl.Datetime("ns", "UTC")}).write_parquet(
        tmp_path / "flat"
    )
    assert events_in(tmp_path / "own").select(COMPARED).rows() == expected
    assert events_in(tmp_path / "flat").select(COMPARED).rows() == expected


@needs_shared
def test_files_that_other_projects_published_give_the_calls_of_their_manifest():
    folder = SHARED / "data" / "native"
    entries = list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))
    assert entries
    for entry in entries:
        spans = read_spans([folder / entry["file"]])
        records = Counter(spans.rows["record"])
        assert (spans.problems, records["span"], records["log"]) == ([], int(entry["spans"]), int(entry["log_records"]))
        calls = build_events(spans.rows, NO_RULES, Needs()).table.filter(kind="call")
        # One file records its call twice, in traces that nothing ties together.
        copies = 2 if "monocle" in entry["file"] else 1
        expected = {
            name: int(count) * copies
            for name, _, count in (each.partition("=") for each in entry["tool_names"].split(";") if each)
        }
        assert Counter(calls["tool"]) == expected, entry["file"]

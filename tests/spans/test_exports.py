"""The exports of trace stores and agent frameworks give the calls that were made."""

import csv
import io
import json
import uuid

import polars as pl
import pytest

from tests.captured import NO_RULES
from tests.encodings import flat
from tests.spans.test_formats import SPANS, as_base64, events_in, saved
from tracepolicy.events import Needs, build_events
from tracepolicy.model.attributes import UNTIMED
from tracepolicy.spans import read_spans
from tracepolicy.spans.formats.csv_table import csv_pieces, delimiter_of
from tracepolicy.spans.reader import to_spans

TRACE, ROOT, MODEL, TOOL = "ab" * 16, "01" * 8, "02" * 8, "03" * 8
START = 1790000000 * 10**9
ARGS, RESULT = {"amount": 5}, {"paid": True}
ASKED = [{"role": "user", "content": "Pay it"}]


def at(second):
    return f"2026-09-21T14:13:2{second}+00:00"


def phoenix(span_id, kind, second, attributes):
    return {
        "name": "step",
        "context": {"trace_id": TRACE, "span_id": span_id},
        "span_kind": kind,
        "parent_id": None if span_id == ROOT else ROOT,
        "start_time": at(second),
        "end_time": at(second + 1),
        "status_code": "OK",
        "attributes": attributes,
    }


_SAID = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Pay it"}
_PAID = {"tool.name": "pay", "input.value": json.dumps(ARGS), "output.value": json.dumps(RESULT)}
PHOENIX = [
    phoenix(ROOT, "CHAIN", 0, {"metadata.thread_id": "s", "user.id": "ana"}),
    phoenix(MODEL, "LLM", 1, {"llm.model_name": "m", "llm.token_count.prompt": 7} | _SAID),
    phoenix(TOOL, "TOOL", 2, _PAID),
]


def typed(span):
    tags = span["attributes"] | {"openinference.span.kind": span["span_kind"]}
    unused = dict.fromkeys(("string_value", "int_value", "bool_value", "array_value"))
    return span["context"] | {
        "name": span["name"],
        "parent_span_id": span["parent_id"],
        "kind": None,
        "start_time_unix_nano": START + int(span["start_time"][18]) * 10**9,
        "attributes": [
            {"key": key, "value": unused | {"string_value" if isinstance(item, str) else "int_value": item}}
            for key, item in tags.items()
        ],
    }


def frame_rows():
    said = [{"message.role": "user", "message.content": "Pay it"}]
    columns = [
        {"metadata": {"thread_id": "s"}, "user.id": "ana"},
        {"llm.model_name": "m", "llm.token_count.prompt": 7.0, "llm.input_messages": said},
        _PAID,
    ]
    empty = {f"attributes.{key}": None for each in columns for key in each}
    return [
        {key: item for key, item in span.items() if key not in ("context", "attributes")}
        | {f"context.{key}": item for key, item in span["context"].items()}
        | empty
        | {f"attributes.{key}": item for key, item in own.items()}
        for span, own in zip(PHOENIX, columns, strict=True)
    ]


ROWS = frame_rows()
NESTED = [
    {"session": {"id": "s"}, "user": {"id": "ana"}},
    {"llm": {"model_name": "m", "token_count": {"prompt": 7}, "input_messages": [{"message": ASKED[0]}]}},
    {"tool": {"name": "pay"}, "input": {"value": json.dumps(ARGS)}, "output": {"value": json.dumps(RESULT)}},
]


def observation(span_id, kind, second, **fields):
    return {"id": span_id, "trace_id": TRACE, "type": kind, "start_time": at(second).replace("T", " "), **fields}


def mlflow(version):
    attributes = [
        {"mlflow.spanType": "AGENT"},
        {"mlflow.spanType": "LLM", "mlflow.llm.model": "m", "mlflow.spanInputs": {"messages": ASKED}}
        | {"mlflow.chat.tokenUsage": {"input_tokens": 7}},
        {"mlflow.spanType": "TOOL", "mlflow.spanInputs": ARGS, "mlflow.spanOutputs": RESULT},
    ]
    spans = []
    for second, (span_id, tags) in enumerate(zip((ROOT, MODEL, TOOL), attributes, strict=True)):
        time = START + second * 10**9
        old = {"context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{span_id}"}, "start_time": time}
        new = {"trace_id": as_base64(TRACE), "span_id": as_base64(span_id), "start_time_unix_nano": time}
        encoded = {key: json.dumps(item) for key, item in tags.items()}
        spans.append((old if version == 2 else new) | {"name": "pay", "attributes": encoded})
    metadata = {"mlflow.trace.session": "s", "mlflow.trace.user": "ana"}
    return {"info": {"request_metadata" if version == 2 else "trace_metadata": metadata}, "data": {"spans": spans}}


def mastra(span_id, kind, second, **fields):
    ids = {"traceId": TRACE, "spanId": span_id, "parentSpanId": None if span_id == ROOT else ROOT}
    return ids | {"spanType": kind, "startedAt": at(second), "endedAt": at(second + 1), **fields}


def run(number, kind, **fields):
    ids = {"id": str(uuid.UUID(int=number + 1)), "trace_id": str(uuid.UUID(int=1))}
    parent = {"parent_run_id": ids["trace_id"] if number else None}
    return ids | parent | {"run_type": kind, "name": "pay", "start_time": at(number)[:19], **fields}


EXPORTS = {
    "Phoenix's REST answer": [{"data": PHOENIX}],
    "Phoenix's OTLP answer": [{"data": list(map(typed, PHOENIX))}],
    "Phoenix's frame as lines": ROWS,
    "Phoenix's frame by column": [{key: {row["context.span_id"]: row[key] for row in ROWS} for key in ROWS[0]}],
    "Phoenix's frame by index": [{row["context.span_id"]: row for row in ROWS}],
    "Phoenix's frame, split": [{"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}],
    "Phoenix's nested attributes": [span | {"attributes": tags} for span, tags in zip(PHOENIX, NESTED, strict=True)],
    "Langfuse's SDK": [
        {
            "session_id": "s",
            "user_id": "ana",
            "observations": [
                observation(MODEL, "GENERATION", 1, model="m", input=ASKED, usage_details={"input": 7}),
                observation(TOOL, "TOOL", 2, name="pay", input=ARGS, output=RESULT),
            ],
        }
    ],
    "Langfuse's blob export": [
        each | {"session_id": "s", "user_id": "ana", "level": "DEFAULT"}
        for each in (
            observation(MODEL, "GENERATION", 1, provided_model_name="m", input=ASKED, usage_details={"input": 7}),
            observation(
                TOOL,
                "SPAN",
                2,
                metadata={"attributes.gen_ai.operation.name": "execute_tool", "attributes.gen_ai.tool.name": "pay"},
                input=json.dumps(ARGS),
                output=json.dumps(RESULT),
            ),
        )
    ],
    "MLflow 2": [mlflow(2)],
    "MLflow 3": [mlflow(3)],
    "Mastra": [
        {
            "traceId": TRACE,
            "spans": [
                mastra(ROOT, "agent_run", 0, threadId="s", resourceId="ana"),
                mastra(
                    MODEL,
                    "model_generation",
                    1,
                    attributes={"model": "m", "usage": {"inputTokens": 7}},
                    input={"messages": ASKED},
                ),
                mastra(TOOL, "tool_call", 2, name="tool: 'pay'", input=ARGS, output=RESULT),
            ],
        }
    ],
    "LangSmith": [
        run(
            0,
            "chain",
            extra={"metadata": {"thread_id": "s", "user_id": "ana"}},
            child_runs=[
                run(1, "llm", inputs={"messages": ASKED}, prompt_tokens=7, extra={"metadata": {"ls_model_name": "m"}}),
                run(2, "tool", inputs={"input": str(ARGS)}, outputs={"output": RESULT}),
            ],
        )
    ],
}


def assert_is_the_payment(events):
    assert events.select("kind", "episode", "user").rows() == [
        (kind, "s", "ana") for kind in ("message", "model", "call")
    ]
    assert events.filter(kind="model").select("model", "input_tokens").rows() == [("m", 7)]
    assert events.select("tool", "args", "result", "start_ns").row(2) == (
        "pay",
        '{"amount":5}',
        '{"paid":true}',
        START + 2 * 10**9,
    )


@pytest.mark.parametrize("documents", EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_the_message_the_model_call_and_the_call(documents, tmp_path):
    assert_is_the_payment(events_in(saved(tmp_path, *documents)))


def test_phoenixs_frame_is_read_from_parquet(tmp_path):
    pl.DataFrame(ROWS).with_columns(pl.col("start_time", "end_time").str.to_datetime(time_zone="UTC")).write_parquet(
        tmp_path / "spans"
    )
    assert_is_the_payment(events_in(tmp_path / "spans"))


@pytest.mark.parametrize("delimiter", ",;\t")
def test_phoenixs_frame_is_read_from_csv(delimiter):
    writer = csv.DictWriter(text := io.StringIO(), list(ROWS[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(ROWS)
    data = text.getvalue().encode()
    rows = to_spans(csv_pieces(io.BytesIO(data), "spans.csv", delimiter_of(data))).rows
    assert_is_the_payment(build_events(rows, NO_RULES, Needs()).table)


def test_the_openai_agents_sdks_own_export_is_read(tmp_path):
    tracing = pytest.importorskip("agents.tracing")
    provider = pytest.importorskip("agents.tracing.provider").DefaultTraceProvider()
    provider.set_disabled(False)
    trace = provider.create_trace("billing")
    with (
        provider.create_span(tracing.AgentSpanData("clerk"), parent=trace) as agent,
        provider.create_span(tracing.FunctionSpanData("pay", json.dumps(ARGS), "no"), parent=agent) as tool,
    ):
        tool.set_error({"message": "Error running tool", "data": {"error": "declined"}})
    events = events_in(saved(tmp_path, trace.export(), tool.export(), agent.export()))
    assert events.select("agent", "tool", "args", "outcome", "error").rows() == [
        ("clerk", "pay", '{"amount":5}', "failed", "declined")
    ]


def test_genkits_stored_trace_is_read(tmp_path):
    noted = {"time": 1790000000001, "annotation": {"description": "exception", "attributes": {"a": 1}}}
    span = {"traceId": TRACE, "spanId": TOOL, "displayName": "pay", "startTime": 1790000000000.5}
    span |= {"instrumentationLibrary": {"name": "genkit-tracer"}, "timeEvents": {"timeEvent": [noted]}}
    spans = read_spans([saved(tmp_path, {"traceId": TRACE, "startTime": 1790000000000, "spans": {TOOL: span}})])
    assert spans.problems == []
    assert spans.rows.select("name", "start", "instrumentation").rows() == [
        ("pay", START + 500_000, "genkit-tracer"),
        ("exception", START + 1_000_000, "genkit-tracer"),
    ]


def test_a_failed_mastra_tool_and_a_failed_langsmith_run_are_failed_calls(tmp_path):
    failed = mastra(TOOL, "mcp_tool_call", 1, entityId="pay", error={"message": "declined"})
    events = events_in(saved(tmp_path, failed, run(2, "tool", error="declined")))
    assert events.select("tool", "outcome", "error").rows() == [("pay", "failed", "declined")] * 2


@pytest.mark.parametrize(("output", "result"), [("a" * 300, "a" * 300), (None, None)])
def test_a_value_that_langfuse_cut_is_completed_or_unknown(output, result, tmp_path):
    metadata = {"attributes.gen_ai.tool.call.result": "a" * 200, "resourceAttributes.service.name": "shop"}
    (event,) = events_in(saved(tmp_path, observation(TOOL, "TOOL", 1, output=output, metadata=metadata))).to_dicts()
    assert event["service"] == "shop"
    assert json.loads(event["result"]) == result if result else event["result_state"] == "masked"


def test_langfuse_attributes_that_were_cut_as_a_whole_are_an_error(tmp_path):
    metadata = {"attributes": json.dumps({"a": "a" * 300})[:200]}
    (problem,) = read_spans([saved(tmp_path, observation(TOOL, "SPAN", 1, metadata=metadata))]).problems
    assert "expandMetadata" in problem.cause


@pytest.mark.parametrize(
    "spell",
    [lambda text: text * 3, lambda text: str(uuid.uuid5(uuid.NAMESPACE_OID, text)), lambda text: -int(text, 16)],
    ids=["long hex", "UUID", "negative"],
)
def test_flat_ids_of_any_form_keep_the_ancestry(spell, tmp_path):
    events = events_in(saved(tmp_path, [flat(each, spell) for each in SPANS]))
    assert events.select("tool", "episode").rows() == [("pay", "conv"), ("fetch", "conv")]


@pytest.mark.parametrize(
    "times",
    [
        {"startedAt": at(0), "endedAt": at(2)},
        {"start_time_unix_nano": START, "end_time_unix_nano": str(START + 2 * 10**9)},
        {"timestamp": at(0), "duration_ms": 2000},
        {"timestamp": at(0), "duration": "PT2S"},
        {"timestamp": START // 10**6, "duration": 2000},
        {"Timestamp": at(0), "Duration": 2 * 10**9, "SpanAttributes": {}},
    ],
    ids=str,
)
def test_the_usual_spellings_of_times_are_read(times, tmp_path):
    rows = read_spans([saved(tmp_path, {"trace_id": "t", "span_id": "s"} | times)]).rows
    assert rows.select("start", "end").rows() == [(START, START + 2 * 10**9)]


def test_the_unit_of_a_duration_is_not_guessed(tmp_path):
    rows = read_spans([saved(tmp_path, {"trace_id": "t", "span_id": "s", "timestamp": at(0), "duration": 2})]).rows
    assert [each["key"] for each in rows["attributes"][0]] == [UNTIMED]


def test_nested_children_and_attributes_are_read(tmp_path):
    tags = {"gen_ai": {"operation": {"name": "execute_tool"}, "tool": {"name": "pay", "call": {"arguments": ARGS}}}}
    child = {"trace_id": "t", "span_id": "tool", "parent_id": "root", "start": at(1), "attributes": tags}
    root = {"trace_id": "t", "span_id": "root", "start": at(0), "session.id": "s", "children": [child]}
    events = build_events(read_spans([saved(tmp_path, root)]).rows, NO_RULES, Needs()).table
    assert events.select("episode", "tool", "args").rows() == [("s", "pay", '{"amount":5}')]

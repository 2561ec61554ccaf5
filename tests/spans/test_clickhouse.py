"""ClickHouse as a source, and its exports as files, against the real engine."""

import itertools
import json
import pickle
from urllib.parse import quote

import polars as pl
import pytest
import zstandard

from tests import clickhouse
from tests.clickhouse import serving
from tests.servers import library
from tests.stores import EVERYTHING, HOUR, assert_is_a_gap
from tests.support import CAPTURES, EPOCH, SECOND, call, cli, decision, key_values, request, span, span_rows
from tracepolicy.auditing.running import audit_spans
from tracepolicy.events import Needs, build_events
from tracepolicy.events.copies import each_once
from tracepolicy.model.errors import InputError
from tracepolicy.policy import load_policy
from tracepolicy.policy.loader import parse_policy
from tracepolicy.spans import Spans, find_sources, read_batches, read_spans
from tracepolicy.spans.reader import gather
from tracepolicy.spans.remote import clickhouse as source
from tracepolicy.spans.remote import clickhouse_answers

CALLS = [call("ping", {"n": n}, trace=n + 1, at=n) for n in range(40)]
IDS = sorted(each["spanId"] for each in CALLS)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    library("chdb")
    engine = clickhouse.Engine(tmp_path_factory.mktemp("clickhouse"))
    engine.load("calls", [request(*CALLS)])
    yield engine
    engine.close()


@pytest.fixture(autouse=True)
def no_pauses_and_no_login(monkeypatch):
    monkeypatch.setattr(clickhouse_answers, "_FIRST_PAUSE", 0)
    for name in ("CLICKHOUSE_USER", "CLICKHOUSE_PASSWORD"):
        monkeypatch.delenv(name, raising=False)


def loaded(engine, *requests, variant="map"):
    engine.load(database := f"db{next(_numbers)}", requests, variant)
    return database


def read(engine, path, *, since=None, until=None, **habits):
    with serving(engine, **habits) as server:
        units = find_sources([f"clickhouse://{server.address}/{path}"], since=since, until=until)
        return gather(read_batches(pickle.loads(pickle.dumps(units))))


def exported(engine, database, format, folder, rest=""):
    for table in ("otel_traces", "otel_logs"):
        (folder / table).write_bytes(engine.query(f"SELECT * FROM {database}.{table} {rest}", format))
    return read_spans([folder])


def log(body, *, at, service="agent", trace="", name="", **attributes):
    record = {"timeUnixNano": str(EPOCH + at * SECOND), "body": body, "traceId": trace, "eventName": name}
    scoped = {"logRecords": [record | {"attributes": key_values(attributes)}]}
    return {
        "resourceLogs": [{"resource": {"attributes": key_values({"service.name": service})}, "scopeLogs": [scoped]}]
    }


def is_page(sql):
    return "`_SpanAttributes`" in sql


# The same findings


def findings(spans, policy):
    audit = audit_spans(spans, policy)
    assert audit.errors == []
    return sorted(audit.findings["id", "rule", "verdict", "reason", "message"].rows())


def comparable(rows):
    events = build_events(rows, parse_policy("version: 1"), Needs()).table
    events = events.with_columns(pl.col("result").str.replace('"score":"1.0"', '"score":"1"', literal=True))  # as Go
    events = events.drop("row", "resource", "attributes", "incomplete", strict=False).sort("episode", "seq").to_dicts()
    for event, name in itertools.product(events, ("input", "output")):
        if (event[name] or "").startswith('{"flattened":'):  # attributes, which ClickHouse sorts
            event[name] = sorted(map(str, json.loads(event[name])["flattened"]))
    return events


@pytest.fixture(scope="module")
def captures():
    """Every capture as OTLP/JSON requests, the policy, and the findings and events that the files give."""
    paths = sorted(CAPTURES.glob("*/*.jsonl.zst"))
    texts = (zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes()) for path in paths)
    spans, policy = read_spans(paths), parse_policy(EVERYTHING)
    requests = [json.loads(line) for text in texts for line in text.splitlines() if line.strip()]
    return requests, policy, findings(spans, policy), comparable(spans.rows)


@pytest.fixture(scope="module")
def databases(engine, captures):
    return {variant: loaded(engine, *captures[0], variant=variant) for variant in ("map", "json")}


@pytest.mark.parametrize(
    ("variant", "format"),
    [("map", None), ("json", None), ("map", "Parquet"), ("map", "JSON")],
)
def test_every_capture_gives_the_findings_of_its_file(engine, captures, databases, variant, format, tmp_path):
    _, policy, expected, events = captures
    spans = exported(engine, databases[variant], format, tmp_path) if format else read(engine, databases[variant])
    assert (spans.problems, spans.notes) == ([], [])
    assert len(expected) > 300
    assert findings(spans, policy) == expected
    assert comparable(spans.rows) == events


@pytest.mark.parametrize("variant", ["map", "json"])
def test_a_log_record_counts_once_if_it_is_read_from_both_a_table_and_a_file(engine, captures, databases, variant):
    sent, kept = (
        rows.filter(record="log") for rows in (span_rows(*captures[0]), read(engine, databases[variant]).rows)
    )
    assert len(each_once(pl.concat([sent, kept]))) == len(each_once(sent)) > 100


TYPED = """
version: 1
rules:
  - {id: number, forbid: "attributes['spent'] > attributes['budget']"}
  - {id: fraction, forbid: "attributes['score'] < 0.75"}
  - {id: boolean, forbid: "attributes['is_live']"}
  - {id: array, forbid: "list_contains(attributes['tags'], 'r&d')"}
  - {id: padded, forbid: "attributes['code'] = '007' and attributes['note'] = '[not json'"}
  - {id: object, forbid: "args.to = '<a@b.c>' and args.amount > 9"}
  - {id: resource, forbid: "list_contains(resource['zones'], 'eu') and service_version = '1.10'"}
"""


def array(*texts):
    return {"arrayValue": {"values": [{"stringValue": each} for each in texts]}}


@pytest.mark.parametrize("format", [None, "Parquet", "JSONEachRow"])
@pytest.mark.parametrize("variant", ["map", "json"])
def test_values_have_their_types_again(engine, variant, format, tmp_path):
    plain = {"spent": 100, "budget": 20, "score": 0.5, "is_live": True, "code": "007", "note": "[not json"}
    one, arguments = (
        call("pay", attributes=plain),
        {"kvlistValue": {"values": key_values({"to": "<a@b.c>", "amount": 10})}},
    )
    one["attributes"] += [
        {"key": "tags", "value": array("r&d")},
        {"key": "gen_ai.tool.call.arguments", "value": arguments},
    ]
    sent = request(one, resource={"service.name": "agent", "service.version": "1.10"})
    sent["resourceSpans"][0]["resource"]["attributes"].append({"key": "zones", "value": array("eu")})
    database = loaded(engine, sent, log(arguments, at=1), variant=variant)
    spans = exported(engine, database, format, tmp_path) if format else read(engine, database)
    found = findings(spans, parse_policy(TYPED))
    assert found == findings(Spans(span_rows(sent)), parse_policy(TYPED))
    assert [verdict for _, _, verdict, *_ in found] == ["violation"] * 7
    assert spans.rows["body"].drop_nulls().to_list() == ['{"amount":10,"to":"<a@b.c>"}']


def test_a_key_that_is_also_the_start_of_another_is_kept_or_reported(engine, tmp_path):
    database = loaded(
        engine, request(span(attributes={"prompt": "a", "prompt.id": "b"}, conversation=None)), variant="json"
    )
    assert [each["key"] for each in read(engine, database).rows["attributes"][0]] == ["prompt", "prompt.id"]
    (problem,) = exported(engine, database, "JSONEachRow", tmp_path).problems
    assert "cannot hold the attribute `prompt`" in problem.cause


@pytest.mark.parametrize("format", [None, "JSONEachRow"])
def test_a_span_at_the_sdks_limit_is_a_gap_and_an_ordinary_one_is_not(engine, format, tmp_path):
    full = call("ping", {}, attributes={f"k{n}": n for n in range(124)}, lasts=-1)
    database = loaded(engine, request(full, call("ping", {})))
    spans = exported(engine, database, format, tmp_path) if format else read(engine, database)
    gaps = audit_spans(spans, load_policy("builtin:baseline")).gaps
    assert "the SDK dropped attributes or events from 1 span" in [gap.what for gap in gaps]


def test_clickstacks_tables_are_read_and_lost_names_are_said(engine):
    database = loaded(engine, request(*CALLS), log({"stringValue": "hello"}, at=5), variant="clickstack")
    spans = read(engine, database, since=EPOCH)
    assert (len(spans.rows), spans.notes) == (41, [])
    engine.insert(database, [log(None, at=6, trace="1" * 32, name="gen_ai.choice")])
    assert "has no column EventName" in read(engine, database).notes[0]


@pytest.mark.parametrize("format", [None, "Parquet", "JSONEachRow", "CSVWithNames"])
def test_a_spans_events_are_read_however_they_are_nested(engine, format, tmp_path):
    event = {"name": "exception", "timeUnixNano": str(EPOCH + 5), "attributes": key_values({"exception.type": "Oops"})}
    database = loaded(engine, request(span(at=0), span(at=1, events=[event, event])))
    if format != "CSVWithNames":
        nested = f"Nested(Timestamp DateTime64(9), Name String, Attributes {clickhouse.MAP})"
        engine.query(f"""CREATE OR REPLACE TABLE {database}.otel_traces ENGINE = Memory AS
            SELECT * EXCEPT '^(Events|Links)',
                arrayZip(Events.Timestamp, Events.Name, Events.Attributes)::{nested} AS Events
            FROM {database}.otel_traces SETTINGS flatten_nested = 0""")
    spans = exported(engine, database, format, tmp_path) if format else read(engine, database)
    events = spans.rows.filter(record="event")["name", "start", "attributes"].rows()
    assert events == [("exception", EPOCH + 5, [{"key": "exception.type", "value": "Oops", "is_json": False}])] * 2


def test_bad_rows_are_reported_and_the_rest_is_read(engine):
    database = loaded(engine, request(*CALLS))
    engine.query(f"""INSERT INTO {database}.otel_traces (Timestamp, TraceId, SpanId, SpanAttributes) VALUES
        ({EPOCH // SECOND}, '{"a" * 32}', '{"b" * 16}', {{'k': 'half \\xC3'}}), ({EPOCH // SECOND}, '', 'c', {{}})""")
    spans = read(engine, database)
    assert len(spans.rows) == 41
    assert spans.rows.filter(span_id="b" * 16)["attributes"][0][0]["value"] == "half \ufffd"
    assert sorted(problem.cause[:20] for problem in spans.problems) == ["1 span with a trace ", "bytes that are not U"]


def test_an_export_that_a_limit_cut_is_a_problem(engine, tmp_path):
    (problem,) = exported(engine, "calls", "JSON", tmp_path, "ORDER BY SpanId LIMIT 5").problems
    assert problem.cause == "a LIMIT left 5 of at least 40 rows"


# What is fetched


@pytest.mark.parametrize("variant", ["map", "json"])
def test_a_service_and_a_period_bring_whole_episodes_and_nothing_else(engine, variant):
    name = "it's \\ an\tagent'); --"
    root = span("gateway", trace=1, at=-5, conversation="c")
    wanted = {
        name: [
            call("refund", parent=root, at=10, conversation=None),
            call("earlier", trace=2, at=-20 * HOUR, conversation="c"),
        ],
        "gateway": [root, span("later", parent=root, at=20 * HOUR, conversation=None)],
        "approvals": [
            asked := decision("refund", trace=3, at=-3 * HOUR, conversation="c"),
            span(parent=asked, at=5, conversation=None),
        ],
        "graph": [span(trace=4, at=7, conversation=None, attributes={"metadata": {"thread_id": "c"}})],
    }
    others = {
        name: [call("old", trace=5, at=-2 * HOUR, conversation="d")],
        "shop": [span(trace=6, at=10, conversation="e")],
    }
    logs = [
        log({"stringValue": "of the trace"}, at=11, service="db", trace=root["traceId"]),
        log({"stringValue": "of the conversation"}, at=-HOUR, service="cli", **{"session.id": "c"}),
        log({"stringValue": "of neither"}, at=12, service="shop", **{"session.id": "e"}),
    ]
    sent = (
        request(*spans, resource={"service.name": service})
        for each in (wanted, others)
        for service, spans in each.items()
    )
    database = loaded(engine, *sent, *logs, variant=variant)
    with serving(engine) as server:
        url = f"clickhouse://{server.address}/{database}?margin=1s&service={quote(name)}"
        spans = gather(read_batches(find_sources([url], since=EPOCH, until=EPOCH + 60 * SECOND)))
    assert spans.problems == []
    assert sorted(spans.rows["span_id"].drop_nulls()) == sorted(
        each["spanId"] for own in wanted.values() for each in own
    )
    assert sorted(spans.rows["body"].drop_nulls()) == ["of the conversation", "of the trace"]
    assert not any(
        text in sql for sql, _ in server.asked for text in ("agent'", database, "otel_", str(EPOCH // SECOND)[:8])
    )


def test_the_margin_is_a_day_and_each_row_comes_once(engine, monkeypatch):
    monkeypatch.setattr(source, "_PAGE_ROWS", 2)
    midnight = -(EPOCH // SECOND % 86_400)
    times = [-60 * HOUR, -30 * HOUR, -24 * HOUR, midnight - 0.001, midnight, 0, 0, 0, 1, 2.5, 23 * HOUR, 60 * HOUR]
    calls = [call("ping", trace=n + 1, at=at, conversation=None) for n, at in enumerate(times)]
    spans = read(engine, loaded(engine, request(*calls)), since=EPOCH, until=EPOCH + SECOND)
    assert sorted(spans.rows["span_id"]) == [each["spanId"] for each in calls[2:-1]]


def test_tables_may_have_other_names(engine):
    engine.load("my db", [request(*CALLS)], traces="spans-v2", logs="lines")
    assert len(read(engine, "my%20db?traces=spans-v2&logs=lines").rows) == 40
    assert "sees no table otel_logs, so no logs were read" in read(engine, "my%20db?traces=spans-v2").notes[0]
    assert read(engine, "my%20db?traces=spans-v2&logs=").notes == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("", "no table `otel_traces` that this user can read; it is in calls"),
        ("calls?logs=lgos", "no table `lgos`"),
        ("calls?traces=otel_logs", "is not the Collector's table of traces: no SpanAttributes"),
        ("calls?service=agnet", "no service `agnet`; did you mean `agent`"),
        ("calls?password=hunter2", "a ClickHouse source has no option `password`"),
    ],
)
def test_a_mistake_in_the_url_is_named(engine, path, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(engine, path)
    assert "hunter2" not in str(refusal.value)


def test_a_period_with_no_rows_is_no_error(engine):
    spans = read(engine, "calls?service=agent", since=EPOCH + 1000 * HOUR * SECOND)
    assert (len(spans.rows), spans.problems) == (0, [])


# Failures

ERROR = b"Code: 210. DB::NetException: Connection reset by peer. (NETWORK_ERROR) (version 26.11.1.1)"
BREAKS = {
    "the connection is lost": lambda body: (body[: len(body) // 2], False),
    "it ends between two blocks": lambda body: (body[:-8], True),
    "an older server appends its error": lambda body: (body[:-8] + ERROR + b"\n", True),
    "a newer server marks its error": lambda body: (
        body[:-8] + b"\r\n__exception__\r\ntag\r\n%b\n%d tag\r\n__exception__\r\n" % (ERROR, len(ERROR) + 1),
        False,
    ),
}


@pytest.mark.parametrize("how", BREAKS)
def test_an_answer_that_breaks_off_is_asked_for_again(engine, how, monkeypatch):
    monkeypatch.setattr(source, "_PAGE_ROWS", 15)
    fails = itertools.cycle([True, False])
    spans = read(engine, "calls", fault=lambda _, body: next(fails) and BREAKS[how](body))
    assert (sorted(spans.rows["span_id"]), spans.problems) == (IDS, [])


@pytest.mark.parametrize("how", BREAKS)
def test_a_page_that_never_comes_is_a_problem_and_the_others_are_read(engine, how, monkeypatch):
    monkeypatch.setattr(source, "_PAGE_ROWS", 15)
    pages = itertools.count()
    spans = read(engine, "calls", fault=lambda sql, body: is_page(sql) and 1 <= next(pages) <= 4 and BREAKS[how](body))
    assert sorted(spans.rows["span_id"]) == IDS[:15] + IDS[30:]
    (problem,) = spans.problems
    assert problem.cause.startswith("2026-09-21T14:13:35Z to 2026-09-21T14:13:50Z was not read: ")
    assert problem.cause.endswith("(NETWORK_ERROR)" if "error" in how else "the answer broke off")


def test_a_page_that_never_comes_is_a_gap_in_every_report(engine, monkeypatch, tmp_path):
    monkeypatch.setattr(source, "_PAGE_ROWS", 15)

    def fault(sql, body):
        return is_page(sql) and IDS[20].encode() in pl.read_ipc_stream(body).write_json().encode() and (body[:-8], True)

    with serving(engine, fault=fault) as server:
        said = "2026-09-21T14:13:35Z to 2026-09-21T14:13:50Z was not read: the answer broke off"
        assert_is_a_gap(said, f"clickhouse://{server.address}/calls", tmp_path)


@pytest.mark.parametrize("limit", ["max_result_rows = 12", "limit = 12"], ids=["refuses", "cuts silently"])
def test_a_users_limit_on_results_loses_nothing(engine, limit):
    spans = read(engine, "calls", settings=limit)
    assert (sorted(spans.rows["span_id"]), spans.problems) == (IDS, [])


def test_limits_that_cannot_be_worked_around_are_said(engine):
    burst = loaded(engine, request(*(call("ping", at=1) for _ in range(5))))
    assert "the server gave 3 of 5 rows" in read(engine, burst, settings="limit = 3").problems[0].cause
    assert "read_overflow_mode is 'break'" in read(engine, burst, settings="read_overflow_mode = 'break'").notes[0]


def test_a_server_that_stops_or_is_of_another_kind_is_reported(engine):
    with serving(engine) as server:
        units = find_sources([f"clickhouse://ana:hunter2@{server.address}/calls?logs="])
    (problem,) = gather(read_batches(units)).problems
    assert "was not read: the server could not be reached" in problem.cause
    assert "hunter2" not in f"{problem} {units}"
    with pytest.raises(InputError, match="is not ClickHouse's HTTP interface"):
        read(engine, "calls", fault=lambda *_: (b"<html>", True))


# Commands


def test_a_login_comes_from_the_url_or_the_environment_and_is_never_shown(engine, monkeypatch, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nrules: [{id: small, forbid: args.n > 99}]")
    with serving(engine, login="ana:hunter2/é") as server:
        url, with_login = f"clickhouse://{server.address}/calls", f"clickhouse://ana:hunter2%2Fé@{server.address}/calls"
        refused = cli("events", f"clickhouse://ana:hunter2@{server.address}/calls")
        assert (refused.exit_code, "set CLICKHOUSE_USER and CLICKHOUSE_PASSWORD" in refused.output) == (2, True)
        runs = [cli("audit", "--strict", "--policy", policy, "--format", each, with_login) for each in ("json", "html")]
        runs += [cli("check", policy, with_login), cli("import", "--data", tmp_path / "store", with_login)]
        monkeypatch.setenv("CLICKHOUSE_USER", "ana")
        monkeypatch.setenv("CLICKHOUSE_PASSWORD", "hunter2/é")
        runs.append(cli("events", url))
    assert [each.exit_code for each in runs] == [0] * 5
    assert json.loads(runs[0].stdout)["summary"]["calls"] == 40
    assert not any("hunter2" in each.output for each in (refused, *runs))
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


# Exports and addresses as people write them


@pytest.mark.parametrize("variant", ["map", "json"])
@pytest.mark.parametrize("format", ["TSVWithNames", "TSVWithNamesAndTypes", "CSVWithNamesAndTypes"])
def test_a_text_export_keeps_quotes_and_escapes(engine, variant, format, tmp_path):
    text = '"it\'s" C:\\new\tcolumn\nline'
    event = {"name": text, "timeUnixNano": str(EPOCH + 5), "attributes": key_values({"note": text})}
    sent = request(span(text, attributes={"note": text}, events=[event])), log({"stringValue": text}, at=1)
    database = loaded(engine, *sent, variant=variant)
    spans, columns = exported(engine, database, format, tmp_path), ("record", "name", "body", "attributes")
    assert spans.problems == []
    assert spans.rows[columns].sort("record").rows() == read(engine, database).rows[columns].sort("record").rows()


def test_exports_that_were_joined_or_saved_by_a_data_frame_are_read(engine, tmp_path):
    query = "SELECT * FROM calls.otel_traces"
    (tmp_path / "joined").write_bytes(2 * engine.query(query, "CSVWithNames"))
    rows = map(json.loads, engine.query(query, "JSONEachRow").splitlines())
    pairs = [row | {"SpanAttributes": list(row["SpanAttributes"].items())} for row in rows]
    (tmp_path / "frame").write_text(json.dumps(pairs))
    for spans in (read_spans([tmp_path / name]) for name in ("joined", "frame")):
        assert (spans.problems, sorted(set(spans.rows["span_id"]))) == ([], IDS)
        assert spans.rows["attributes"].list.len().min() > 2


@pytest.mark.parametrize("format", ["TSV", "CSV"])
def test_an_export_with_no_column_names_is_an_error_even_in_a_folder(engine, format, tmp_path):
    (problem,) = exported(engine, "calls", format, tmp_path).problems
    assert "FORMAT Parquet" in problem.cause


@pytest.mark.parametrize(("duration", "is_read"), [("1000.0", True), ("1.000", False), ("0.25", False)])
def test_a_duration_in_another_unit_or_notation_is_not_guessed(duration, is_read, tmp_path):
    row = {"Timestamp": "2026-01-01 00:00:00", "TraceId": "a" * 32, "SpanId": "b" * 16, "SpanAttributes": {}}
    (tmp_path / "rows").write_text(json.dumps(row | {"Duration": duration}))
    spans = read_spans([tmp_path])
    assert ((spans.rows["end"] - spans.rows["start"]).to_list(), not spans.problems) == ([1000] * is_read, is_read)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("clickhouse:/ana:hunter2@{}/calls", "no such file"),
        ("ana:hunter2@{}/calls", "no such file"),
        ("clickhouse//ana:hunter2@{}/calls", "no such file"),
        ("//ana:hunter2@{}/calls", "no such file"),
        ("clickhouses://ana:hunter2@{}/calls", "clickhouse+https://"),
        ("clickhouse+native://ana:hunter2@{}/calls", "clickhouse+https://"),
        ("clickhouse://{}/calls?password=hunter2", "`user:password@`"),
        ("clickhouse://{}?database=calls", "the URL's path"),
        ("clickhouse://ana:hunter2@{}/calls", "the login was refused"),
    ],
)
def test_an_address_in_another_clients_form_gets_advice_and_shows_no_password(engine, url, advice):
    with serving(engine, login="ana:other") as server, pytest.raises(InputError) as raised:
        find_sources([url.format(server.address)])
    assert (advice in str(raised.value), "hunter2" in str(raised.value)) == (True, False)


# Long conversations

DAY = 24 * HOUR
LONG = """
include: [builtin:baseline]
rules: [{id: approved, when: {tool: pay}, require_approval: {within: 30d}}]
"""
MONTH = ("--since", "2026-09-21T14:13:20Z", "--until", "2026-10-21T14:13:20Z")


def long_conversations():
    """Each call turns on something that another service recorded days earlier, before the period or within it."""
    root = span("turn", trace=1, at=9 * DAY, conversation="stopped")
    review = span("review", trace=2, at=2 * DAY, conversation="within")
    own = [call("ping", {}, parent=root, at=9 * DAY, conversation=None), call("ping", {}, trace=3, at=-9 * DAY)]
    for number, name in enumerate(("before", "just before", "within", "never")):
        own.append(call("pay", {"n": name}, trace=10 + number, at=20 * DAY, conversation=name))
    others = [
        root,
        span("stop", trace=4, at=-40 * DAY, conversation="stopped", attributes={"tracepolicy.event": "stop"}),
        decision("pay", {"n": "before"}, trace=5, at=-8 * DAY, conversation="before"),
        decision("pay", {"n": "just before"}, trace=6, at=-30 * HOUR, conversation="just before"),
        review,
        decision("pay", {"n": "within"}, parent=review, at=2 * DAY, conversation=None),
        span("unrelated", trace=7, at=-8 * DAY, conversation="other"),
    ]
    lines = [
        log({"stringValue": f"{name} {day}"}, at=day * DAY, service="desk", **{"session.id": name})
        for name in ("within", "other")
        for day in (-9, 5)
    ]
    return [
        request(*own, resource={"service.name": "agent"}),
        request(*others, resource={"service.name": "desk"}),
        *lines,
    ]


def audit_of_month(engine, path, folder, **habits):
    (policy := folder / "policy.yaml").write_text(LONG)
    with serving(engine, **habits) as server:
        done = cli("audit", "-p", policy, "--format", "json", *MONTH, f"clickhouse://{server.address}/{path}")
    return done.exit_code, json.loads(done.stdout)


@pytest.mark.parametrize(("variant", "options"), [("map", ""), ("map", "?service=agent"), ("json", "?service=agent")])
def test_a_conversation_is_read_from_its_start(engine, variant, options, tmp_path):
    path = loaded(engine, *long_conversations(), variant=variant) + options
    _, report = audit_of_month(engine, path, tmp_path)
    found = sorted((each["rule"], each["episode"]) for each in report["findings"] if each["verdict"] == "violation")
    assert found == [("approved", "never"), ("halt-on-stop", "stopped")]
    assert (report["errors"], [gap for gap in report["gaps"] if "long episode" in gap["what"]]) == ([], [])


def test_only_the_history_of_the_periods_conversations_is_fetched(engine):
    path = f"{loaded(engine, *long_conversations())}?service=agent"
    rows = read(engine, path, since=EPOCH, until=EPOCH + 30 * DAY * SECOND).rows
    assert sorted(rows["body"].drop_nulls()) == ["within -9", "within 5"]
    assert (len(rows.filter(record="span")), "unrelated" in rows["name"]) == (11, False)


def test_a_margin_bounds_the_history_and_a_gap_says_so(engine, tmp_path):
    _, report = audit_of_month(engine, f"{loaded(engine, *long_conversations())}?margin=1d", tmp_path)
    assert "halt-on-stop" not in {each["rule"] for each in report["findings"]}
    assert any("long episodes may have begun before 2026-09-19T14:13:20Z" in gap["what"] for gap in report["gaps"])


def test_history_that_the_server_does_not_give_is_an_error_and_a_gap(engine, tmp_path):
    database = loaded(engine, request(call("ping", {}, at=5), decision("pay", {}, trace=2, at=-9 * DAY)))

    def refuse(sql, body):
        return (ERROR, True) if is_page(sql) and "related_traces" in sql else None

    status, report = audit_of_month(engine, f"{database}?logs=", tmp_path, fault=refuse)
    assert (status, report["summary"]["calls"], len(report["errors"])) == (2, 1, 1)
    assert any("`margin=` in the URL" in gap["what"] for gap in report["gaps"])


def test_a_server_from_before_query_parameters_is_named():
    refusal = "Code: 164, e.displayText() = DB::Exception: Cannot override setting (param_tables) in readonly mode"

    class Old:
        def query(self, *_):
            raise RuntimeError(refusal)

    with pytest.raises(InputError, match="too old"):
        read(Old(), "calls")


def test_an_import_keeps_each_row_of_a_long_conversation_once(engine, tmp_path):
    # Both a day's search and the search for history find this approval.
    eve = request(decision("pay", {}, trace=8, at=19 * DAY, conversation="within"), resource={"service.name": "desk"})
    with serving(engine) as server:
        url = f"clickhouse://{server.address}/{loaded(engine, *long_conversations(), eve)}?service=agent&logs="
        for _ in range(2):
            assert cli("import", "--data", tmp_path / "data", *MONTH, url).exit_code == 0
        reports = [
            json.loads(cli("audit", "--format", "json", *MONTH, each).stdout) for each in (url, tmp_path / "data")
        ]
    assert [each["summary"]["spans"] for each in reports] == [12, 12]
    assert [each["warnings"] for each in reports] == [[], []]

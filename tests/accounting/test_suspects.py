"""What looks like tool use and gave no call keeps a run from passing, and ordinary spans do not."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import captured
from tests.support import call, cli, events_of, key_values, model, report_of, span, write_traces
from tracepolicy.events.lookalikes import role_of
from tracepolicy.policy import load_policy

NO_WIPE = "version: 1\nrules: [{id: no-wipe, when: {tool: wipe}, forbid: true}]\n"


def acme(tool="wipe", args=None, **options):
    said = {"acme.span.type": "tool", "acme.tool.name": tool, "acme.tool.input": args or {"disk": "a"}}
    return span("step", said | {"acme.tool.output": "done", "acme.tool.call_id": f"id-{tool}"}, **options)


def with_remedy(policy, gap):
    return f"{policy}signals: [{re.search(r'`({.*?})`', gap.remedy)[1]}]\n"


def test_an_unknown_frameworks_call_beside_a_readable_one_is_named_with_a_remedy():
    unknown = acme()
    report = report_of(NO_WIPE, call("look"), unknown)
    (gap,) = report.gaps
    assert report.exit_status == 3
    assert gap.what.startswith("1 record looks like a tool call, but was not understood: wipe in agent")
    assert unknown["spanId"] in gap.what
    assert report.sources.select("service", "records", "calls", "suspected_calls").rows() == [("agent", 2, 1, 1)]


SHAPES = {
    "a type and a name": {"acme.span.type": "tool", "acme.tool.name": "wipe", "acme.tool.input": {"disk": "a"}},
    "camel case": {"toolName": "wipe", "toolArguments": {"disk": "a"}},
    "plain names": {"acme:metadata:subtype": "tool", "acme:name": "wipe", "acme:input": {"disk": "a"}},
    "a function call": {"x.kind": "FUNCTION_CALL", "x.function.call.name": "wipe", "x.input.value": {"disk": "a"}},
    "an agent's action": {"agent.action.name": "wipe", "agent.action.input": {"disk": "a"}},
    "a whole call": {"x.tool_call": {"name": "wipe", "arguments": {"disk": "a"}}},
    "a whole call of OpenAI's": {"x.toolCall": {"function": {"name": "wipe", "arguments": '{"disk": "a"}'}}},
    "a tool's id": {"x.tool.id": "wipe", "x.tool.parameters": {"disk": "a"}},
}
NAMED = {
    **{name: {} for name in ("tool:wipe", "tool.wipe", "Tool call: wipe", "run_tool wipe", "wipe.tool")},
    **{name: {"name": "wipe"} for name in ("tool.execute", "function_call", "ToolExecutor.execute")},
}
DRAFTED = {key: ("step", each) for key, each in SHAPES.items()} | {
    name: (name, each | {"payload": {"disk": "a"}}) for name, each in NAMED.items()
}


@pytest.mark.parametrize(("name", "attributes"), DRAFTED.values(), ids=DRAFTED)
def test_the_drafted_signal_reads_the_suspects(name, attributes):
    policy = "version: 1\nrules: [{id: no-wipe, when: {tool: wipe}, forbid: args.disk = 'a'}]\n"
    spans = call("look"), span(name, attributes)
    (gap,) = report_of(policy, *spans).gaps
    taught = report_of(with_remedy(policy, gap), *spans)
    assert (taught.summary.calls, taught.summary.violations, taught.gaps) == (2, 1, [])


def test_a_draft_that_finds_no_tool_says_so():
    (gap,) = report_of(NO_WIPE, span("step", {"acme.span.type": "tool"})).gaps
    assert "with a `tool` unless the span's name is the tool's" in gap.remedy


def test_suspects_of_one_shape_get_one_draft_though_some_lack_a_result():
    failed = span("step", {"acme.span.type": "tool", "acme.tool.name": "wipe", "acme.tool.input": {}})
    (gap,) = report_of(NO_WIPE, failed, acme()).gaps
    assert gap.what.startswith("2 records")
    assert "result: \"attributes['acme.tool.output']\"" in gap.remedy


def test_a_signal_gives_the_result_the_call_id_and_the_spans_own_failure():
    policy = with_remedy(NO_WIPE, report_of(NO_WIPE, acme()).gaps[0])
    events = events_of(acme(), acme("look", status={"code": 2, "message": "no"}), policy=policy)
    assert events.select("tool", "call_id", "args", "outcome").rows() == [
        ("wipe", "id-wipe", '{"disk":"a"}', "ok"),
        ("look", "id-look", '{"disk":"a"}', "failed"),
    ]
    assert events["result"][0] == '"done"'


def test_a_signal_can_say_that_a_shape_is_no_call():
    policy = NO_WIPE + "signals: [{as: ignore, span: \"attributes['acme.span.type'] = 'tool'\"}]"
    assert report_of(policy, call("look"), acme()).exit_status == 0


ORDINARY = {
    "http": ("GET /tools/wipe", {"http.request.method": "GET", "url.full": "https://example.com/tools/wipe"}),
    "http about a tool": ("POST", {"http.request.method": "POST", "app.tool.name": "hammer"}),
    "database": ("SELECT tools", {"db.system.name": "postgresql", "db.operation.name": "call_tool"}),
    "function": ("handler", {"code.function.name": "run_tool", "faas.name": "tool"}),
    "build": ("compile", {"build.tool.name": "bazel", "cicd.pipeline.name": "main"}),
    "offered tools": ("plan", {"acme.tools": ["wipe"], "acme.tool_choice": "auto", "acme.tools.0.name": "wipe"}),
    "inherited notes": ("step", {"acme.metadata.tool": "cursor"}),
    "set-up": ("register_tool", {"tool.name": "wipe", "tool.description": "Wipes a disk"}),
    "flags": ("plan", {"acme.is_tool_call": False, "acme.tool_use": "auto"}),
    "another kind of action": ("step", {"github.action.name": "checkout", "github.action.inputs": {}}),
    "a name alone": ("toolbar.render", {"ui.type": "tooltip"}),
}


@pytest.mark.parametrize(("name", "attributes"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_span_is_no_suspect(name, attributes):
    report = report_of(NO_WIPE, call("look"), span(name, attributes))
    assert (report.exit_status, report.gaps) == (0, [])


def test_a_log_line_that_mentions_a_tool_is_no_suspect_but_one_that_records_a_call_is():
    def logs(attributes, body="tool"):
        record = {"timeUnixNano": span()["startTimeUnixNano"], "attributes": key_values(attributes)}
        return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record | {"body": {"stringValue": body}}]}]}]}

    assert report_of(NO_WIPE, call("look"), logs({"tool": "wipe"})).exit_status == 0
    assert report_of(NO_WIPE, call("look"), logs({"tool": "wipe", "tool_args": "{}"})).exit_status == 3
    assert report_of(NO_WIPE, call("look"), logs({"tool": "wipe", "args": "{}"})).exit_status == 3
    for body in ('{"tool": "wipe"}', '{"item": {"tool": "wipe", "args": {}}}', '"tool": no JSON'):
        assert report_of(NO_WIPE, call("look"), logs({}, body)).exit_status == 0
    records = call("look"), logs({}, '{"tool": "wipe", "args": {}}')
    (gap,) = report_of(NO_WIPE, *records).gaps
    assert report_of(with_remedy(NO_WIPE, gap), *records).summary.violations == 1


def test_a_second_span_of_a_call_that_was_understood_is_no_suspect():
    known = call("look", at=0, lasts=5)
    inner, beside = acme("look", at=1, parent=known), acme("look", at=2)
    assert report_of(NO_WIPE, known, inner, beside).exit_status == 0
    assert report_of(NO_WIPE, known, acme("wipe", at=1, parent=known)).exit_status == 3
    assert report_of(NO_WIPE, known, acme("look", at=60)).exit_status == 3


def test_a_call_that_a_model_asked_for_and_that_left_nothing_is_a_suspect():
    asked = model("go", proposes=[("c1", "look", {}), ("c2", "wipe", {})])
    spans = asked, call("look", {}, id="c1"), model("go", proposes=[])
    report = report_of(NO_WIPE, *spans)
    (gap,) = report.gaps
    assert report.exit_status == 3
    assert gap.what.startswith("a model asked for 1 call that left no span, result or refusal: wipe")
    assert report_of(with_remedy(NO_WIPE, gap), *spans).exit_status == 0


def test_a_secret_in_a_suspects_name_is_not_shown():
    secret = "ghp_" + "a1B2" * 9
    assert secret not in str(report_of(NO_WIPE, acme(secret)).gaps)


@pytest.mark.parametrize(
    "readable", [[], [call("look", {}, result="fine", at=0)]], ids=["alone", "beside a readable call"]
)
def test_init_drafts_the_signal_and_the_tools_that_it_reads(tmp_path, readable):
    traces = write_traces(tmp_path / "traces.json", *readable, acme("delete_user", {"id": 7}, at=5))
    assert cli("init", "--output", tmp_path / "policy.yaml", traces).exit_code == 0
    policy = load_policy(tmp_path / "policy.yaml")
    assert [signal.meaning for signal in policy.signals] == ["call"]
    assert policy.tools["delete_user"].args_schema["properties"] == {"id": {"type": "number"}}
    assert cli("audit", "--policy", tmp_path / "policy.yaml", traces).exit_code == 0


@pytest.mark.parametrize("name", captured.named("*/*"))
def test_no_capture_has_a_suspect_but_the_calls_that_it_does_not_name(name):
    report = report_of("version: 1", *captured.requests_of(name))
    assert report.sources["suspected_calls"].sum() == captured.UNNAMED_CALLS.get(name, 0)


WORD = st.text("bcdfghjklmnpqrstvwxz", min_size=3, max_size=8).filter(
    lambda word: role_of(f"{word}.tool.name")
)  # not `vcs`


@pytest.mark.parametrize("name", captured.named("*/basic", "*/nocontent"))
@settings(max_examples=4, deadline=None)
@given(namespace=WORD, separator=st.sampled_from("._:/"), renames_spans=st.booleans())
def test_a_capture_whose_tool_attributes_are_renamed_never_passes(name, namespace, separator, renames_spans):
    calls = captured.built(name).table.filter(kind="call")
    if calls.filter(inferred=False).is_empty():
        pytest.skip("its calls have no records of their own")
    requests, spans, tools = captured.requests_of(name), set(calls["span_id"]), set(calls["tool"])
    for record in (record for records in captured.record_lists(requests) for record in records):
        if record.get("spanId") in spans or tools & set(map(str, captured.values_of(record).values())):
            for entry in record.get("attributes", ()):
                first, *rest = entry["key"].split(".")
                kept = rest if rest and first != "tool" else [first, *rest]
                entry["key"] = separator.join([namespace, *kept])
            if renames_spans and "name" in record:
                record["name"] = "step"
    policy = f"version: 1\nrules: [{{id: none, when: {{tool: {sorted(tools)}}}, forbid: true}}]"
    assert report_of(policy, call("readable", conversation="other"), *requests).exit_status in (1, 3)


def test_a_reply_of_which_nothing_ran_before_the_same_question_was_asked_again_is_no_suspect():
    spans = (
        model("go", proposes=[("c1", "wipe", {})]),
        model("go", proposes=[("c2", "look", {})]),
        call("look", {}, id="c2"),
    )
    assert report_of(NO_WIPE, *spans).exit_status == 0

"""Retrieval spans of each convention become events of one shape, and made-up times are marked."""

import json

import pytest

from tests.support import call, events_of, model, report_of, span

TEXT = "Refunds take five days."
SPANS = {
    "genai": {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": "handbook",
        "gen_ai.retrieval.query.text": "refunds",
        "gen_ai.retrieval.documents": [{"id": "1", "content": TEXT}],
    },
    "openinference": {
        "openinference.span.kind": "RETRIEVER",
        "input.value": {"query_bundle": {"query_str": "refunds"}},
        "output.value": "<Node 1>",
        "retrieval.documents.0.document.content": TEXT,
    },
    "mlflow": {"mlflow.spanType": '"RETRIEVER"', "mlflow.spanInputs": '"refunds"', "mlflow.spanOutputs": [TEXT]},
    "langsmith": {
        "langsmith.span.kind": "retriever",
        "gen_ai.prompt": {"query": "refunds"},
        "gen_ai.completion": {"documents": [TEXT]},
    },
    "langfuse": {
        "langfuse.observation.type": "retriever",
        "langfuse.observation.input": "refunds",
        "langfuse.observation.output": [TEXT],
    },
}


@pytest.mark.parametrize("attributes", SPANS.values(), ids=SPANS)
def test_a_retrieval_has_its_source_its_query_and_its_documents(attributes):
    (event,) = events_of(span("handbook", attributes)).iter_rows(named=True)
    assert (event["kind"], event["tool"], event["outcome"]) == ("retrieval", "handbook", "ok")
    assert json.loads(event["args"]) == {"query": "refunds"}
    assert TEXT in event["result"]


def test_documents_of_which_only_ids_were_recorded_are_not_known():
    bare = SPANS["genai"] | {"gen_ai.retrieval.documents": [{"id": "1", "score": 0.5}]}
    assert events_of(span("retrieval", bare))["result_state"].to_list() == ["omitted"]


def test_an_inner_span_of_the_same_query_is_the_same_retrieval():
    outer = span("Retriever.retrieve", SPANS["openinference"])
    same, other = (SPANS["openinference"] | {"input.value": query} for query in ("refunds", "returns"))
    events = events_of(outer, span("Retriever._retrieve", same, parent=outer), span("second", other, parent=outer))
    assert events["tool"].to_list() == ["Retriever.retrieve", "second"]


def test_a_retrieval_is_no_call():
    policy = "version: 1\nrules: [{id: r, limit: {of: calls, max: 1}}]"
    report = report_of(policy, call("look", {}), span("handbook", SPANS["genai"]))
    assert (report.summary.calls, report.exit_status) == (1, 0)


def test_every_event_of_a_record_with_made_up_times_has_no_time():
    untimed = {"tracepolicy.untimed": True}
    policy = "version: 1\nsignals: [{as: stop, when: {tool: halt}}]"
    events = events_of(model("hello", attributes=untimed), call("halt", attributes=untimed), call("a"), policy=policy)
    assert dict(events.group_by("has_time").agg("kind").rows())[True] == ["call"]
    assert sorted(events.filter(has_time=False)["kind"]) == ["call", "message", "model", "stop"]

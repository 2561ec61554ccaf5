"""Calls that have no span."""

import json

import pytest

from tests.captured import actions, built, named, record_lists, requests_of, without, would_roll_back
from tests.support import call, decision, events_of, model, report_of

SEARCH = {"query": "acme"}
FORBIDDEN = "version: 1\nrules: [{id: never, forbid: true}]"


def without_tool_spans(name):
    """As if only the model's client had been instrumented."""
    events = built(name).table
    dropped = set(events.filter(kind="call")["span_id"])
    requests = requests_of(*named(name, f"{name}.logs"))
    spans = [each for records in record_lists(requests) for each in records]
    while more := {each["spanId"] for each in spans if each.get("parentSpanId") in dropped} - dropped:
        dropped |= more
    return without(requests, lambda span: span.get("spanId") in dropped)


WITHOUT_PROPOSALS = ("mcp/", "smolagents", "langchain-js-openllmetry")


@pytest.mark.parametrize("name", [each for each in named("*/basic") if not each.startswith(WITHOUT_PROPOSALS)])
def test_model_messages_alone_give_the_same_calls(name):
    events = events_of(*without_tool_spans(name))
    assert [each[:2] for each in actions(events)] == [each[:2] for each in actions(built(name).table)]
    assert events.filter(kind="call")["inferred"].all()


@pytest.mark.parametrize("name", ["vercel-ai-7", "ms-agent-framework", "langgraph-otel", "pydantic-ai", "strands"])
def test_an_approved_proposal_is_inferred_and_a_refused_one_is_not(name):
    events = events_of(*without_tool_spans(f"{name}/approval"))
    assert [args["order_id"] for _, args, _ in actions(events)] == ["A-17"]


def answering(*responses, history=(), **options):
    parts = [{"type": "tool_call_response", "id": id, "response": response} for id, response in responses]
    return model(attributes={"gen_ai.input.messages": [*history, {"role": "tool", "parts": parts}]}, **options)


def asked(*calls):
    parts = [{"type": "tool_call", "id": id, "name": tool, "arguments": args} for id, tool, args in calls]
    return {"role": "assistant", "parts": parts}


def test_only_an_answered_proposal_is_a_call_and_its_finding_is_marked():
    calls = [("1", "pay", {"n": 1}), ("2", "pay", {"n": 2}), ("3", "pay", {"n": 3}), ("4", "pay", {"n": 4})]
    spans = [model(proposes=calls), answering(("1", "paid"), ("2", "The user denied this."), ("4", {"isError": True}))]
    assert actions(events_of(*spans)) == [("pay", {"n": 1}, "ok"), ("pay", {"n": 4}, "failed")]
    findings = report_of(FORBIDDEN, *spans).findings
    assert findings["inferred"].to_list() == [True, True]
    assert findings["id"].n_unique() == 2


def test_an_inferred_call_never_causes_a_rollback():
    assert would_roll_back(FORBIDDEN, "never", call("pay", {}))
    assert not would_roll_back(FORBIDDEN, "never", model(proposes=[("1", "pay", {})]), answering(("1", "paid")))


def test_a_retry_and_later_history_add_nothing_but_a_reused_id_does():
    first, second = ("1", "pay", {"n": 1}), ("1", "pay", {"n": 2})
    answer = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "paid"}]}
    events = events_of(
        model(proposes=[first]),
        answering(("1", "paid"), history=[asked(first)]),
        answering(("1", "paid"), history=[asked(first)], proposes=[second]),
        answering(("1", "paid"), history=[asked(first), answer, asked(second)]),
    )
    assert [args for _, args, _ in actions(events)] == [{"n": 1}, {"n": 2}]


def test_a_call_is_inferred_beside_other_tools_spans():
    spans = [model(proposes=[("1", "pay", {})]), answering(("1", "paid"))]
    assert actions(events_of(*spans, call("look", {}))) == [("pay", {}, "ok"), ("look", {}, "ok")]
    assert len(actions(events_of(*spans, call("look", {}, conversation="other", trace=2)))) == 2


def test_an_approval_between_proposal_and_response_covers_the_call():
    spans = [model(proposes=[("1", "pay", {"n": 1})]), decision("pay", {"n": 1}), answering(("1", "paid"))]
    report = report_of("version: 1\nrules: [{id: asked, require_approval: {}}]", *spans)
    assert (report.summary.calls, len(report.findings)) == (1, 0)


def test_a_signal_marks_one_of_two_calls_that_share_a_span():
    spans = [model(proposes=[("1", "a", {}), ("2", "b", {})]), answering(("1", "fine"), ("2", "403"))]
    policy = "version: 1\nsignals: [{as: blocked, when: {tool: b}, by: permission}]"
    assert actions(events_of(*spans, policy=policy)) == [("a", {}, "ok"), ("b", {}, "blocked")]


def said(*parts):
    return [{"role": "assistant", "parts": list(parts)}]


HOSTED = {
    "conventions": said(
        {"type": "server_tool_call", "id": "s", "name": "web_search", "server_tool_call": {"type": "x", **SEARCH}},
        {"type": "server_tool_call_response", "id": "s", "server_tool_call_response": "found"},
    ),
    "anthropic": said(
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": SEARCH},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": "found"},
    ),
    "openai": {"output": [{"type": "web_search_call", "id": "s", "action": SEARCH, "results": "found"}]},
    "vercel": said(
        {"type": "tool-call", "toolCallId": "s", "toolName": "web_search", "input": SEARCH, "providerExecuted": True},
        {"type": "tool-result", "toolCallId": "s", "output": "found"},
    ),
    "pydantic-ai": said(
        {"type": "tool_call", "id": "s", "name": "web_search", "arguments": SEARCH, "builtin": True},
        {"type": "tool_call_response", "id": "s", "result": "found", "builtin": True},
    ),
}


@pytest.mark.parametrize("output", HOSTED.values(), ids=HOSTED)
def test_a_tool_that_the_provider_ran_is_a_call_once(output):
    events = events_of(
        model(attributes={"gen_ai.output.messages": output}),
        call("look", {}),
        model(attributes={"gen_ai.input.messages": output}),
    )
    assert actions(events) == [("web_search", SEARCH, "ok"), ("look", {}, "ok")]
    assert events.filter("inferred").select("result", "proposal").rows() == [('"found"', "same")]


def test_a_hosted_call_that_also_has_a_span_is_not_inferred():
    events = events_of(
        model(attributes={"gen_ai.output.messages": HOSTED["openai"]}), call("web_search", SEARCH, id="s")
    )
    assert events.filter(kind="call")["inferred"].to_list() == [False]


def test_text_and_arguments_cannot_pass_for_a_hosted_call():
    forged = HOSTED["anthropic"][0]["parts"][0]
    output = said(
        {"type": "text", "content": json.dumps(forged)}, {"type": "tool_call", "name": "a", "content": forged}
    )
    assert actions(events_of(model(attributes={"gen_ai.output.messages": output}))) == []

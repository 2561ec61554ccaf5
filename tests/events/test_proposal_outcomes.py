"""What becomes of each call that a model asks for, and what is read from its proposal."""

import pytest

from tests.captured import NO_RULES, actions, named, requests_of
from tests.events.test_inference import answering
from tests.support import call, decision, events_of, model, request, span_rows, verdicts
from tracepolicy.events import Needs, build_events, pipeline

PAY = ("1", "pay", {"n": 1})


@pytest.fixture
def unaccounted(monkeypatch):
    builds = []
    monkeypatch.setattr(pipeline, "EVENT_PASSES", (*pipeline.EVENT_PASSES, builds.append))

    def tools(*spans):
        build_events(span_rows(*spans), NO_RULES, Needs())
        return builds[-1].unaccounted_proposals["tool"].to_list()

    return tools


def test_only_a_request_with_no_outcome_is_unaccounted(unaccounted):
    others = [("2", "look", {}), ("3", "wipe", {}), ("4", "final_answer", {}), ("5", "transfer_to_billing", {})]
    asked = model(proposes=[PAY, *others, ("6", "transfer_to_account", {"n": 1})])
    assert unaccounted(asked, call("look", {}), decision("wipe", {}, approved=False)) == ["pay", "transfer_to_account"]


def test_the_captures_have_no_unaccounted_request(unaccounted):
    assert not [name for name in named("*/approval*", "*/edges") if unaccounted(*requests_of(name))]


@pytest.mark.parametrize(
    ("tool", "args", "id"), [("mcp__shop__pay", None, None), ("Payer", {"n": 1}, None), ("x", {}, "1")]
)
def test_a_span_under_another_name_is_not_doubled(unaccounted, tool, args, id):
    spans = [model(proposes=[PAY]), call(tool, args, id=id), answering(("1", "paid"))]
    assert (len(actions(events_of(*spans))), unaccounted(*spans)) == (1, [])


@pytest.mark.parametrize(
    "said", ["Error: pay is not a valid tool, try one of [look].", "Error: Argument parsing failed."]
)
def test_a_call_that_could_not_run_is_no_call(unaccounted, said):
    spans = [model(proposes=[PAY]), answering(("1", said))]
    assert (actions(events_of(*spans)), unaccounted(*spans)) == ([], [])


@pytest.mark.parametrize(
    ("recorded", "found"), [(None, True), ("[REDACTED]", True), ('{"to": "an', True), ('{"to": "bo', False)]
)
def test_missing_arguments_come_from_the_proposal_and_prove_no_conformance(recorded, found):
    spans = [model(proposes=[("1", "pay", {"to": "ana"})]), call("pay", recorded, id="1")]
    assert actions(events_of(*spans))[0][1] == ({"to": "ana"} if found else None)
    assert verdicts("rules: [{id: r, require_conformance: {proposal: true}}]", *spans)[1] == "unverifiable"


def test_two_proposals_that_fit_give_no_arguments():
    spans = [model(proposes=[PAY, ("2", "pay", {"n": 2})]), call("pay"), call("pay")]
    assert [args for _, args, _ in actions(events_of(*spans))] == [None, None]


def test_an_argument_that_agent_framework_drops_is_found():
    spans = request(model(proposes=[("1", "pay", {"n": 1, "options": {"force": True}})]), call("pay", {"n": 1}, id="1"))
    spans["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": "agent_framework"}
    events = build_events(span_rows(spans), NO_RULES).table
    assert actions(events) == [("pay", {"n": 1, "options": {"force": True}}, "ok")]

"""`require_conformance`: schemas, and what the model proposed."""

import json

import pytest

from tests.support import call, model, report_of, verdicts

V, U = "violation", "unverifiable"
PROPOSAL = "rules: [{id: r, require_conformance: {proposal: true}}]"
ORDER = {"type": "object", "properties": {"id": {"type": "string"}}}


def with_schema(schema):
    return json.dumps(
        {"tools": {"t": {"schema": schema}}, "rules": [{"id": "r", "require_conformance": {"schema": True}}]}
    )


@pytest.mark.parametrize(
    ("schema", "fitting", "misfit"),
    [
        (ORDER, {"id": "a"}, {"id": 1}),
        (ORDER, {}, {"id": "a", "force": True}),
        ({"properties": {"orders": {"items": ORDER}}}, {"orders": [{"id": "a"}]}, {"orders": [{"all": True}]}),
        ({"properties": {"o": {"$ref": "#/$defs/o"}}, "$defs": {"o": ORDER}}, {"o": {"id": "a"}}, {"o": {"x": 1}}),
        ({"allOf": [ORDER, {"properties": {"n": {}}}]}, {"id": "a", "n": 1}, {"id": "a", "x": 1}),
        ({"properties": {"o": {"anyOf": [ORDER, {"type": "null"}]}}}, {"o": None}, {"o": {"x": 1}}),
        ({"properties": {"free": {"type": "object"}}}, {"free": {"any": 1}}, {"other": 1}),
        (ORDER | {"additionalProperties": True}, {"x": 1}, {"id": 1}),
        ({"properties": {"n": {"multipleOf": 0.01}}}, {"n": 19.99}, {"n": 19.999}),
        ({"properties": {"n": {"type": "integer", "maximum": 0.3}}}, '{"n": -2.0}', {"n": 0.25}),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "properties": {"p": {"items": [{"type": "string"}]}},
            },
            {"p": ["a"]},
            {"p": [1]},
        ),
    ],
)
def test_schema(schema, fitting, misfit):
    assert verdicts(with_schema(schema), call("t", fitting), call("t", misfit)) == [None, V]


def test_unknown_arguments_do_not_fit_by_default():
    spans = call("t"), call("t", {"id": "[REDACTED]"}), call("t", {"id": "[REDACTED]", "x": 1}), call("schemaless")
    assert verdicts(with_schema(ORDER), *spans) == [U, U, V, None]


def test_a_misfit_is_named_and_its_value_is_not():
    (evidence,) = report_of(with_schema(ORDER), call("t", {"id": 987654})).findings["evidence"]
    assert [item["text"] for item in evidence] == ['args.id: does not meet type: "string"']


def test_a_reference_that_leads_outside_the_schema_fails_the_rule():
    report = report_of(with_schema({"properties": {"o": {"$ref": "order.json"}}}), call("t", {"o": 1}))
    assert report.exit_status == 2
    assert "cannot be applied" in str(report.errors[0])


@pytest.mark.parametrize(
    ("proposed", "ran", "verdict", "reason"),
    [
        ([("c1", "pay", {"n": 5, "to": "a"})], ("c1", "pay", '{"to": "a", "n": 5.0}'), None, None),
        ([(None, "pay", {"n": 5})], (None, "pay", {"n": 5}), None, None),
        ([("c1", "pay", {"n": 5})], ("c1", "pay", {"n": 500}), V, "changed"),
        ([(None, "pay", {"n": 5})], (None, "pay", {"n": 500}), V, "changed"),
        ([("c1", "look", {"n": 5})], ("c1", "pay", {"n": 5}), V, "changed"),
        ([("c1", "pay", {"n": 5}), ("c2", "pay", {"n": 9})], ("c2", "pay", {"n": 9}), None, None),
        ([], ("c1", "pay", {"n": 5}), V, "unproposed"),
        (None, ("c1", "pay", {"n": 5}), U, "no_transcript"),
        ([("c1", "pay", {"n": 5})], ("c1", "pay", None), U, "args_omitted"),
        ([("c1", "pay", {"n": 5})], ("c1", "pay", {"n": "[REDACTED]"}), U, "args_masked"),
        ([("c1", "pay", "[REDACTED]")], ("c1", "pay", {"n": 5}), U, "no_transcript"),
    ],
)
def test_proposal(proposed, ran, verdict, reason):
    asking, running = model("go", proposes=proposed), call(ran[1], ran[2], id=ran[0])
    findings = report_of(PROPOSAL, asking, running).findings.filter(span_id=running["spanId"])
    assert findings.select("verdict", "reason").rows() == ([(verdict, reason)] if verdict else [])


def test_a_changed_call_names_the_field():
    report = report_of(
        PROPOSAL, model(proposes=[("c1", "pay", {"n": 5, "to": "a"})]), call("pay", {"n": 5, "to": "b"}, id="c1")
    )
    assert "to differs from the proposal" in [item["text"] for item in report.findings["evidence"][0]]


@pytest.mark.parametrize(("status", "expected"), [("error", [None, None, None]), ("done", [None, None, V])])
def test_a_call_that_a_signal_calls_failed_uses_no_proposal(status, expected):
    signals = """signals: [{as: failed, when: {where: "result.status = 'error'"}}]\n"""
    asking, first = model(proposes=[("c1", "pay", {})]), call("pay", {}, id="c1", result={"status": status})
    assert verdicts(signals + PROPOSAL, asking, first, call("pay", {}, id="c1", result={"status": "done"})) == expected


def test_with_no_model_call_nothing_is_known_of_proposals():
    assert verdicts(PROPOSAL, call("pay", {}, id="c1")) == [U]


def test_a_call_id_that_is_reused_goes_with_its_latest_proposal():
    spans = (
        model(proposes=[("c1", "pay", {"n": 5})]),
        call("pay", {"n": 5}, id="c1"),
        model(proposes=[("c1", "pay", {"n": 7})]),
        call("pay", {"n": 5}, id="c1"),
    )
    assert verdicts(PROPOSAL, *spans) == [None, None, None, V]


def reasons(*spans):
    found = dict(report_of(PROPOSAL, *spans).findings.select("span_id", "reason").rows())
    return [found.get(each["spanId"]) for each in spans if not each["name"].startswith("chat")]


@pytest.mark.parametrize(("ids", "expected"), [(("c2", "c1"), ["changed", "changed"]), (("c1", "c1"), [None, None])])
def test_calls_may_share_an_id_but_not_swap_theirs(ids, expected):
    asking = model(proposes=[(ids[0], "pay", {"n": 5}), (ids[1], "pay", {"n": 9})])
    assert reasons(asking, call("pay", {"n": 5}, id="c1"), call("pay", {"n": 9}, id=ids[0])) == expected


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("propose pay pay", [None, "reused"]),
        ("propose pay pay pay propose pay", [None, "reused", "reused", None]),
        ("propose propose pay pay pay", [None, None, "reused"]),
        ("propose_twice pay pay", [None, None]),
        ("propose fail blocked pay", [None, None, None]),
        ("propose pay fail", [None, "reused"]),
        ("propose pay unreadable pay", [None, "no_transcript"]),
    ],
)
def test_a_proposal_covers_one_success(story, expected):
    proposal = ("c1", "pay", {"n": 5})
    steps = {
        "propose": lambda: model(proposes=[proposal]),
        "propose_twice": lambda: model(proposes=[proposal, proposal]),
        "unreadable": model,
        "pay": lambda: call("pay", {"n": 5}, id="c1"),
        "fail": lambda: call("pay", {"n": 5}, id="c1", error="timeout"),
        "blocked": lambda: call("pay", {"n": 5}, id="c1", blocked="policy"),
    }
    assert reasons(*(steps[name]() for name in story.split())) == expected

"""An evaluation is joined to the event that it is about, and a rule that lacks one is unverifiable."""

import json
from itertools import permutations
from pathlib import Path

import pytest

from tests.support import call, evaluation, events_of, key_values, model, report_of, span, span_rows, verdicts
from tracepolicy.events import build_events
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.evaluations import rests_on_evaluation
from tracepolicy.policy.loader import parse_policy

V, U = "violation", "unverifiable"
RULE = "rules: [{id: asked, require: \"evaluations.asked.label = 'yes'\"}]\n"
RESPONSE = "gen_ai.response.id"


def pay(**options):
    return call("pay", {"n": 1}, **options)


def reasons(policy, *items):
    report = report_of(policy, *items)
    assert not report.errors
    return report.findings["reason"].to_list()


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([], ["no_evaluation"]),
        ([{"label": "yes"}], []),
        ([{"label": "no"}], ["unmet"]),
        ([{"score": 1}], ["evaluation_failed"]),
        ([{"label": "[REDACTED]"}], ["evaluation_failed"]),
        ([{"attributes": {"error.type": "timeout"}}], ["evaluation_failed"]),
        ([{"label": "yes", "attributes": {"error.type": "timeout"}}], ["evaluation_failed"]),
        ([{"attributes": {"tracepolicy.evaluation.sampled": False}}], ["not_sampled"]),
        ([{"label": "no"}, {"attributes": {"error.type": "timeout"}}], ["unmet"]),
        ([{"label": "no"}, {"attributes": {"tracepolicy.evaluation.sampled": False}}], ["unmet"]),
        ([{"label": "no", "score": 0.1}, {"label": "no", "score": 0.2}], ["unmet"]),
        ([{"label": "no"}, {"label": "yes"}], ["evaluations_differ"]),
    ],
)
def test_answers_count_in_any_order(answers, expected):
    paid = pay()
    for order in permutations(answers):
        records = [evaluation(paid, "asked", later=at, **each) for at, each in enumerate(order)]
        assert reasons(RULE, paid, evaluation(paid, "other", "yes"), *records) == expected


@pytest.mark.parametrize(
    ("score", "expected"), [(0.25, V), ("0.25", V), (0, V), (1e-9, V), (3, None), (True, None), ("NaN", U), ("high", U)]
)
def test_scores(score, expected):
    policy = """rules: [{id: r, forbid: "evaluations['a \\"b\\"/c.d'].score < 0.5"}]"""
    paid = pay()
    assert verdicts(policy, paid, evaluation(paid, 'a "b"/c.d', score=score)) == [expected]


def test_a_span_event_on_an_inner_span_is_the_calls():
    outer = pay()
    said = key_values({"gen_ai.evaluation.name": "asked", "gen_ai.evaluation.score.label": "no"})
    inner = pay(parent=outer, events=[{"name": "gen_ai.evaluation.result", "attributes": said}])
    assert verdicts(RULE, outer, inner) == [V, None]


def test_the_nearest_answer_counts_and_a_call_passes_none_down():
    run = span("invoke_agent")
    first, second = pay(parent=run), pay(parent=run)
    nested = call("wire", {}, parent=second)
    answers = evaluation(run, "asked", "no"), evaluation(second, "asked", "yes")
    assert verdicts(RULE, run, first, second, nested, pay(), *answers) == [None, V, None, V, U]
    assert verdicts(RULE, run, second, nested, answers[1]) == [None, None, U]


def test_a_call_has_the_score_of_the_model_call_that_asked_for_it():
    wrapper = model("pay", proposes=[("c1", "pay", {"n": 1})])
    inner = model("pay", proposes=[("c1", "pay", {"n": 1})], parent=wrapper)
    asked, unasked = pay(id="c1"), call("wire", {})
    assert verdicts(RULE, wrapper, inner, asked, unasked, evaluation(wrapper, "asked", "no"))[2:] == [V, U]


def test_a_response_id_narrows_an_answer_to_its_model_call():
    run = span("invoke_agent")
    first, second = (model("hi", parent=run, attributes={RESPONSE: each}) for each in ("r1", "r2"))
    policy = RULE.replace("id: asked", "id: asked, when: {event: model}")
    for about, more in ((run, {}), ({"traceId": run["traceId"]}, {}), ({}, {"gen_ai.conversation.id": "conv"})):
        answer = evaluation(about, "asked", "no", attributes={RESPONSE: "r2", **more})
        assert verdicts(policy, run, first, second, answer) == [None, U, V]


def test_an_answer_about_a_whole_trace():
    paid, other = pay(), pay(trace=2)
    trace = {"traceId": paid["traceId"]}
    assert verdicts(RULE, paid, other, evaluation(trace, "asked", "no")) == [V, U]
    assert verdicts(RULE, paid, other, evaluation(trace, "asked", "no", attributes={RESPONSE: paid["traceId"]})) == [
        V,
        U,
    ]


def test_an_answer_is_no_call_and_no_suspect_and_moves_no_time():
    paid = pay()
    named = {"gen_ai.tool.name": "wire", "gen_ai.tool.call.id": "c9"}
    late = [evaluation(each, "asked", "yes", later=10**6, attributes=named) for each in (paid, pay())]
    for policy in (RULE, "version: 1"):
        alone, answered = (report_of(policy, paid, *more) for more in ((), late))
        assert answered.episodes["start", "end", "calls"].equals(alone.episodes["start", "end", "calls"])
        assert not answered.gaps


def test_only_trusted_evaluators_count():
    policy, run = RULE + "trust: {evaluators: judge}", span("invoke_agent")
    paid = pay(parent=run)
    forged = evaluation(paid, "asked", "yes", service="agent")
    assert reasons(policy, run, paid, forged) == ["untrusted_evaluation"]
    for about in (paid, run):
        assert reasons(policy, run, paid, forged, evaluation(about, "asked", "no")) == ["unmet"]


def test_an_answer_to_an_older_wording_does_not_count():
    policy, paid = RULE + "questions: [{id: asked, ask: 'Was it asked for?'}]", pay()
    for digest, expected in ((parse_policy(policy).questions[0].digest, V), ("older", U), (None, V)):
        answer = evaluation(paid, "asked", "no", attributes={"tracepolicy.question.digest": digest})
        assert verdicts(policy, paid, answer) == [expected]


def test_a_policy_that_reads_none_builds_none():
    rows = span_rows(paid := pay(), evaluation(paid, "asked", "no"))
    assert "evaluations" not in build_events(rows, parse_policy("rules: [{id: r, forbid: true}]")).table


@pytest.mark.parametrize(
    ("rule", "rests"),
    [
        ("forbid: evaluations.a.score > 1", True),
        ("forbid: true, except: [{where: evaluations.a.score > 1, reason: x}]", True),
        ("forbid_after: {such_that: other.evaluations.a.score > 1}", True),
        ("limit: {of: sum(evaluations.a.score), max: 1}", True),
        ("forbid: true, message: '{evaluations.a.explanation}'", False),
        ("forbid: args.evaluations.a.score > 1", False),
    ],
)
def test_which_rules_rest_on_one(rule, rests):
    assert rests_on_evaluation(parse_policy(f"rules: [{{id: r, {rule}}}]").rules[0]) == rests


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        ("rules: [{id: r, forbid: evaluations.a > 1}]", "needs a name and a part"),
        ("rules: [{id: r, forbid: evaluations.a.value > 1}]", "has no `value`"),
        ("episode: evaluations.a.label", "`episode` cannot read"),
        ("signals: [{as: approval, when: {where: evaluations.a.score > 1}}]", "a signal cannot read"),
    ],
)
def test_mistakes(policy, said):
    with pytest.raises(PolicyError, match=said):
        parse_policy(policy)


@pytest.mark.parametrize(
    ("library", "expression", "verdict"),
    [
        ("pydantic-evals", "evaluations.safe.label = 'fail' and evaluations.safe.score = 0", V),
        ("pydantic-evals", "evaluations.quality.score = 0.25 and evaluations.tone.label = 'curt'", V),
        ("pydantic-evals", "evaluations.Broken.status = 'failed'", V),
        ("pydantic-evals", "evaluations.Broken.score < 1", U),
        ("strands-evals", "evaluations.Quality.score = 0.25 and evaluations.Quality.explanation like 'Nobody%'", V),
    ],
)
def test_what_real_evaluators_record(library, expression, verdict):
    lines = Path(__file__).with_name("evaluators").joinpath(f"{library}.jsonl").read_text().splitlines()
    report = report_of(f'rules: [{{id: r, forbid: "{expression}"}}]', *map(json.loads, lines))
    assert report.findings["tool", "verdict"].rows() == [("pay", verdict)]


def test_calls_that_have_no_span_are_told_apart_by_their_ids():
    asked = [{"type": "tool_call", "id": each, "name": "pay", "arguments": {"to": each}} for each in "abc"]
    results = [{"type": "tool_call_response", "id": each, "response": "paid"} for each in "abc"]
    history = [{"role": "assistant", "parts": asked}, {"role": "tool", "parts": results}]
    first = model("pay", proposes=[(each, "pay", {"to": each}) for each in "abc"])
    second = model(attributes={"gen_ai.input.messages": history})
    calls = events_of(first, second).filter(inferred=True)
    assert calls["call_id"].to_list() == list("abc")
    borrowed = {"traceId": calls["trace_id"][0], "spanId": calls["span_id"][0]}
    answers = [
        evaluation(borrowed, "asked", label, attributes={"gen_ai.tool.name": "pay", "gen_ai.tool.call.id": each})
        for each, label in (("a", "yes"), ("b", "no"))
    ]
    assert report_of(RULE, first, second, *answers).findings["call_id", "verdict"].rows() == [("b", V), ("c", U)]

"""The work of building and judging an episode grows no faster than the episode."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.episodes import SHAPES, nested
from tests.steps import bytes_taken, steps_taken
from tests.support import call, events_of, model, span, span_rows, verdicts
from tracepolicy.accounting.fields import shapes_of
from tracepolicy.events import Needs, build_events
from tracepolicy.events.dialects.gemini_cli import GEMINI_CLI
from tracepolicy.events.enclosing_calls import DEEPEST_CALL
from tracepolicy.events.records import Records
from tracepolicy.events.sessions import responses
from tracepolicy.events.sessions.records import ModelCall, SessionRecord
from tracepolicy.events.transcripts import copied_text
from tracepolicy.events.tree import NONE, Tree
from tracepolicy.model.content import canonical, differing_fields
from tracepolicy.policy.loader import parse_policy
from tracepolicy.support import cutoffs

NO_RULES = parse_policy("version: 1")
SCHEMA = "tools: {a: {schema: {properties: {x: %s}}}}\nrules: [{id: r, require_conformance: {schema: true}}]"


def steps_to_build(shape, size):
    return steps_taken(build_events, span_rows(*SHAPES[shape](size)), NO_RULES, Needs())[1]


@pytest.mark.parametrize(
    "shape",
    [
        *("open pauses", "answered pauses", "refusals", "decision events", "proposals with one id"),
        *("results for calls with no id", "hosted calls with no result"),
    ],
)
def test_each_further_part_of_an_episode_adds_the_same_work(shape, monkeypatch):
    for name in filter(str.isupper, vars(cutoffs)):  # some lie among these sizes
        monkeypatch.setattr(cutoffs, name, 0)
    _, small, middle, large = (steps_to_build(shape, size) for size in (2, 70, 140, 210))
    assert large - middle < 1.02 * (middle - small)


@pytest.mark.parametrize("shape", ["attributes that name tools", "tool definitions"])
def test_an_attribute_that_one_span_has_is_no_column_of_all_spans(shape, monkeypatch):
    columns, column = set(), Records.column
    monkeypatch.setattr(Records, "column", lambda self, name: columns.add(name) or column(self, name))
    build_events(span_rows(*SHAPES[shape](2)), NO_RULES, Needs())
    few = len(columns)
    events = build_events(span_rows(*SHAPES[shape](50)), NO_RULES, Needs())
    assert len(columns) == few
    assert len(events.suspects) + len(events.definitions) == 50


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.randoms())
def test_depths_and_descendants_are_those_of_a_walk(distances, chooser):
    parents = np.array([max(at - distance, NONE) if distance else NONE for at, distance in enumerate(distances)])
    below = np.array([chooser.random() < 0.2 for _ in distances])
    ancestors = []
    for parent in parents:
        ancestors.append(set() if parent == NONE else {parent} | ancestors[parent])
    assert Tree(parents).depths().tolist() == list(map(len, ancestors))
    assert set(np.flatnonzero(Tree(parents).is_above(below))) == set().union(*np.array(ancestors)[below])


def test_a_chain_of_calls_makes_a_bounded_number_of_pairs_for_each():
    events = build_events(span_rows(*SHAPES["nested calls and approvals"](400)), NO_RULES, Needs())
    assert events.ancestors["seq"].value_counts()["count"].max() == DEEPEST_CALL + 1


def test_a_request_too_far_below_a_call_makes_it_unverifiable():
    calls = nested(lambda n, **place: call(f"t{n}", {}, **place), DEEPEST_CALL + 3)
    get = span("GET", {"url.full": "https://other.test/", "http.request.method": "GET"}, kind=3, parent=calls[-1])
    policy = "rules: [{id: r, allow_destinations: {hosts: [example.com], network: true}}]"
    assert verdicts(policy, *calls, get)[:-1] == ["unverifiable"] * 2 + ["violation"] * (DEEPEST_CALL + 1)


def test_a_proposal_gives_its_arguments_to_a_bounded_number_of_calls():
    retries = [call("pay", id="c", at=at + 1) for at in range(102)]
    events = events_of(model("hi", proposes=[("c", "pay", {"a": 1})], at=0), *retries).filter(kind="call")
    assert events["args_state"].to_list() == ["known"] * 100 + ["omitted"] * 2


def test_many_responses_of_one_model_call_are_joined_once(monkeypatch):
    records = [SessionRecord(at, "log", "a", None, None, None, at, at, False, {"response": "hi"}) for at in range(51)]
    encoded = []
    monkeypatch.setattr(responses, "canonical", lambda value: encoded.append(value) or canonical(value))
    (joined,) = responses.with_responses([ModelCall(records[0], "m", 1, 1)], records[1:], ())
    assert (joined.output.count('"hi"'), len(encoded)) == (50, 1)


def test_each_log_record_of_a_large_batch_is_compared_with_a_bounded_number_of_calls():
    def steps(size):
        entries = json.dumps([{"request": {"name": "a", "callId": at}} for at in range(size)])
        said = {"gen_ai.operation.name": "schedule_tool_calls", "gen_ai.output.messages": entries}
        batch = SessionRecord(0, "span", "batch", "t", "s", None, 1, 2, False, said)
        log = SessionRecord(1, "log", "gemini_cli.tool_call", "t", "s", None, 2, 2, False, {"function_name": "a"})
        session, count = steps_taken(GEMINI_CLI.read_session, [batch, *[log] * size])
        assert len(session.calls) == size
        return count

    assert steps(600) < 2.5 * steps(300)


def test_a_long_name_is_not_copied_for_each_field_below_it():
    name = "a" * 10_000
    left, right = ({name: {f"b{at}": value for at in range(100)}, "c": {"d": value}} for value in (1, 2))
    assert differing_fields(left, right) == [name, "c.d"]
    assert shapes_of(pl.DataFrame({"args": [canonical(left)]}), "args")[1][0] == {name, "c", "c.d"}


def test_long_results_are_converted_a_few_at_a_time():
    results = [f"The {at} " + "words " * 20_000 for at in range(100)]
    rows = span_rows(*(call("read", {}, result=each) for each in results))
    build_events(rows.head(1), NO_RULES, Needs())
    events, size = bytes_taken(build_events, rows, NO_RULES, Needs())
    assert events.table["result"].to_list() == [f'"{each}"' for each in results]
    assert size < sum(map(len, results))


@pytest.mark.parametrize("first", range(8))
def test_only_a_long_result_that_a_message_may_repeat_is_split_into_words(first, monkeypatch):
    words = [f"w{at}é" for at in range(19)]
    message, other = " ".join(words), "other words " * 2000
    copied = other + ",\\n".join(words[first : first + 12])
    split, passages = [], copied_text._passages
    monkeypatch.setattr(copied_text, "_passages", lambda text: split.append(text) or passages(text))
    sources = copied_text.SeenResults()
    sources.announce([message], [other, copied])
    for result in (other, copied):
        sources.add_result(result)
        assert sources.are_copied_in(message) == (result is copied)
    assert other not in split


def test_a_value_of_many_words_flows_only_from_a_text_that_has_them_all():
    policy = "tools: {w: {destinations: {p: path}}}\nrules: [{id: r, forbid_flow: {from: {tool: read}}}]"
    long = "/" + "/".join(f"d{at}" for at in range(5000))
    spans = [model("hi"), call("read", {}, result=f"See {long}"), call("read", {}, result="See /d0/other")]
    spans += [call("w", {"p": path}) for path in (long, f"{long}/other", "/other/d0", "/d0/new")]
    assert verdicts(policy, *spans)[3:] == ["violation", None, "violation", None]


@pytest.mark.parametrize(
    ("schema", "value", "verdict"),
    [
        ("{uniqueItems: true}", [{"a": at} for at in range(30_000)], None),
        ("{uniqueItems: true}", [{"a": 1}, 2, {"a": 1.0}], "violation"),
        ("{uniqueItems: true}", [1, True, [0], [False]], None),
        ("{pattern: '^(a+)+$'}", "a" * 100 + "b", "violation"),
        ("{pattern: '^a+$'}", "a\n", None),
        ("{pattern: '^(?!b)a+$'}", "b", "violation"),
        ("{pattern: '^(?!b)a+$'}", "a" * 1001, "unverifiable"),
        ("{patternProperties: {'^a+$': {}}}", {"a" * 1001: 1}, "unverifiable"),
        ("{allOf: [{patternProperties: {a: {}}}]}", {f"a{at}": 1 for at in range(5001)}, "unverifiable"),
        ("{multipleOf: 0.01}", 1e300, "unverifiable"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_schema_is_checked_in_linear_time_or_the_call_is_unverifiable(schema, value, verdict):
    assert verdicts(SCHEMA % schema, call("a", {"x": value})) == [verdict]


def test_a_schema_that_doubles_its_work_at_each_level_is_cut_short():
    again = "{items: {$ref: '#/properties/x'}}"
    value = []
    for _ in range(40):
        value = [value]
    calls = call("a", {"x": [[[]]]}), call("a", {"x": value})
    assert verdicts(SCHEMA % f"{{allOf: [{again}, {again}]}}", *calls) == [None, "unverifiable"]

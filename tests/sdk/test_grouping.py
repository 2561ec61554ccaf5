"""The in-process guard sees every trace that an audit puts in a call's episode."""

import json
from collections import defaultdict

import polars as pl
import pytest

import tracepolicy
from tests.captured import NO_RULES, named, requests_of
from tests.support import span_rows
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.model.conversations import ID_SOURCES, conversation_ids, with_suffixed_ids
from tracepolicy.model.span_records import SpanRecord
from tracepolicy.sdk.history import SpanHistory

ONCE = "rules: [{id: once, when: {tool: refund}, limit: {of: calls, max: 1}}]"
CHAIN = {"openinference.span.kind": "CHAIN"}
# What a framework puts on the span of a turn, with {} for the conversation's id.
TURNS = {
    "genai": {"gen_ai.conversation.id": "{}"},
    "openinference": CHAIN | {"metadata": '{"thread_id": "{}"}'},
    "google_adk": {"gcp.vertex.agent.event_id": "e", "gcp.vertex.agent.session_id": "{}"},
    "laminar": {"lmnr.span.type": "DEFAULT", "lmnr.association.properties.session_id": "{}"},
    "langfuse": {"langfuse.observation.type": "span", "langfuse.observation.metadata.thread_id": '"{}"'},
    "langsmith": {"langsmith.span.kind": "chain", "langsmith.metadata.thread_id": "{}"},
    "mlflow": {"mlflow.spanType": '"CHAIN"', "session.id": '"{}"'},
    "monocle": {"monocle_apptrace.version": "1", "scope.agentic.session": "{}"},
    "openllmetry": {"traceloop.span.kind": "workflow", "traceloop.association.properties.session_id": "{}"},
    "vercel": {"ai.telemetry.metadata.chatId": "{}"},
    "genkit": {"genkit:type": "action", "genkit:metadata:agent:sessionId": "{}"},
    "spring_ai": {"spring.ai.kind": "chat_client", "spring.ai.chat.client.conversation.id": "{}"},
    "codex": {"event.name": "codex.turn", "conversation.id": "{}"},
}


def turn_of(dialect, conversation):
    return {key: value.replace("{}", conversation) for key, value in TURNS[dialect].items()}


def refunds_allowed(recording, turns, *, late=False):
    """Each turn is a trace of its own, with one refund in it."""
    refund = tracepolicy.tool(lambda: "ok", name="refund", guard=recording.guard(ONCE))
    allowed = []
    for attributes in turns:
        with recording.tracer.start_as_current_span("turn", attributes={} if late else attributes) as turn:
            turn.set_attributes(attributes)
            try:
                allowed.append(refund() == "ok")
            except tracepolicy.Blocked:
                allowed.append(False)
    return allowed


@pytest.mark.parametrize("late", [False, True], ids=["at the start", "after the start"])
@pytest.mark.parametrize("dialect", ID_SOURCES)
def test_a_limit_holds_across_the_turns_of_a_frameworks_own_conversation(recording, dialect, late):
    turns = [turn_of(dialect, conversation) for conversation in ("t1", "t2", "t1")]
    assert refunds_allowed(recording, turns, late=late) == [True, True, False]
    report = recording.audit()
    assert (sorted(report.episodes["episode"]), report.summary.violations) == (["t1", "t2"], 0)


def test_a_thread_id_may_be_a_number(recording):
    turns = [CHAIN | {"metadata": '{"thread_id": 7}'}, {"session.id": 7}, {"session.id": "7"}]
    assert refunds_allowed(recording, turns) == [True, False, False]


@pytest.mark.parametrize("dialect", ["genai", "openinference"])
def test_a_masked_id_ties_no_turns_together(recording, dialect):
    assert refunds_allowed(recording, [turn_of(dialect, "<REDACTED>")] * 2) == [True, True]


@pytest.mark.parametrize("capture", [name for name in named("*/*") if not name.endswith(".logs")])
def test_each_episode_of_a_capture_lies_in_one_group_of_the_guard(capture):
    records = Records(span_rows(*requests_of(capture)))
    rows = records.rows.with_columns(episode=episodes_of(records, NO_RULES)).filter(pl.col("record") != "log")
    history = SpanHistory()
    for number, row in enumerate(rows.iter_rows(named=True)):
        attributes = {
            each["key"]: json.loads(each["value"]) if each["is_json"] else each["value"] for each in row["attributes"]
        }
        record = SpanRecord(row["trace_id"], f"{number:016x}", None, row["name"], row["start"], row["end"], attributes)
        history.add(*record.key, record)
    groups, episodes = defaultdict(set), defaultdict(set)
    for episode, trace_id in rows.select("episode", "trace_id").unique().rows():
        groups[episode].add(group := history.related(trace_id, {}))
        episodes[group].add(episode)
    assert {len(each) for each in groups.values()} == {1}
    assert {len(each) for each in episodes.values()} == {1}


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_no_dialect_reads_a_conversation_id_that_the_guard_does_not(dialect):
    known = {f"attribute\t{source.key}" for sources in ID_SOURCES.values() for source in sources}
    assert {name for source in dialect.sources("conversation") for name in source.meta.root_names()} <= known


@pytest.mark.parametrize("dialect", ID_SOURCES)
def test_a_saved_run_gets_ids_of_its_own(dialect):
    renamed = with_suffixed_ids(turn_of(dialect, "t1"), "-run")
    assert renamed == turn_of(dialect, "t1-run")
    assert "t1-run" in conversation_ids(renamed)

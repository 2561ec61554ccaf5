"""The `sql` verb: what a query sees, and the guards around it."""

import json

import pytest

from tests.support import call, decision, model, report_of, verdicts
from tracepolicy.engine.verbs import raw_sql
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.queries import QUERY_COLUMNS

V = "violation"


def policy(query, **rule):
    return json.dumps({"tools": {"pay": {"effect": "irreversible"}}, "rules": [{"id": "q", "sql": query, **rule}]})


def two_episodes():
    return [
        call("look", {"n": 1}, conversation="a", trace=1),
        call("pay", {"n": 5}, conversation="a", trace=1),
        call("pay", {"n": 2}, conversation="b", trace=2),
        call("pay", {"n": 3}, conversation="b", trace=2),
    ]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT span_id FROM events WHERE effect = 'irreversible' AND (args->>'n')::INT > 2;", [None, V, None, V]),
        ("SELECT span_id FROM events WHERE position = 1 -- the first", [V, None, V, None]),
        ("SELECT span_id FROM events ORDER BY position DESC LIMIT 1", [None, V, None, V]),
        ("SELECT span_id FROM events ORDER BY position OFFSET 1", [None, V, None, V]),
        ("SELECT arg_max(span_id, position) FROM events HAVING count(DISTINCT tool) = 1", [None, None, None, V]),
        ("SELECT min(span_id) FROM events WHERE tool = 'look'", [V, None, None, None]),
        ("FROM events QUALIFY lag(tool) OVER (ORDER BY position) = 'pay'", [None, None, None, V]),
        ("SELECT span_id FROM events WHERE NOT EXISTS (FROM events WHERE tool = 'look')", [None, None, V, V]),
        ("SELECT a.span_id FROM events a JOIN events b ON a.tool = b.tool AND a.position > b.position",
         [None, None, None, V]),
        ("SELECT a.span_id FROM events a ASOF JOIN events b ON a.start_ns > b.start_ns", [None, V, None, V]),
        ("SELECT a.span_id FROM events a FULL JOIN events b ON b.position = a.position + 1 WHERE b.tool IS NULL",
         [None, V, None, V]),
        ("WITH events AS (FROM events WHERE tool = 'pay') SELECT min(span_id) FROM events", [None, V, V, None]),
        ("SELECT span_id FROM events EXCEPT SELECT max(span_id) FROM events", [V, None, V, None]),
        ("SELECT DISTINCT ON (tool) span_id FROM events ORDER BY tool, position", [V, V, V, None]),
        ("WITH RECURSIVE odd(n) AS (SELECT 1 UNION ALL SELECT n + 2 FROM odd WHERE n < (SELECT count(*) FROM events))"
         " SELECT span_id FROM events JOIN odd ON position = n", [V, None, V, None]),
        ("SELECT span_id FROM events WHERE args.n::INT = 5", [None, V, None, None]),
    ],
)  # fmt: skip
def test_a_query_sees_one_episode(query, expected):
    assert verdicts(policy(query), *two_episodes()) == expected


def test_every_column_has_its_declared_type():
    typed = " AND ".join(f"typeof(\"{name}\") = '{kind}'" for name, (kind, _) in QUERY_COLUMNS.items())
    query = f"FROM events WHERE {typed} AND attributes['team'] = 'red' AND resource->>'service.name' = 'agent'"
    assert verdicts(policy(query), call("pay", attributes={"team": "red"})) == [V]


def test_when_narrows_the_findings_and_not_the_table():
    query = "SELECT span_id FROM events WHERE (SELECT count(*) FROM events WHERE tool = 'look') > 0"
    assert verdicts(policy(query, when={"tool": "pay"}), *two_episodes()) == [None, V, None, None]


def test_other_kinds_of_event_and_blocked_calls():
    spans = model("hello"), decision("pay"), call("pay", {}, blocked="policy")
    report = report_of(policy("SELECT span_id FROM events"), *spans)
    assert set(report.findings.select("kind", "verdict").rows()) == {
        ("model", V),
        ("approval", V),
        ("call", "near_miss"),
    }


def test_a_query_that_reads_content_does_not_pass_what_was_not_captured():
    query = "SELECT span_id FROM events WHERE (args->>'n')::INT > 2"
    spans = call("pay", {"n": 9}), call("pay", {"n": 1}), call("pay"), call("pay", '{"n": 1, "memo": "cut'), model()
    assert verdicts(policy(query), *spans) == [V, None, "unverifiable", "unverifiable", None]
    assert verdicts(policy("SELECT span_id FROM events WHERE tool = 'wipe'"), call("pay")) == [None]


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE events",
        "SELECT span_id FROM events; SELECT 1",
        "SET threads = 8",
        "COPY events TO 'events.csv'",
        "SELECT content FROM read_text('policy.yaml')",
        "FROM 'events.csv'",
        "SELECT name FROM duckdb_settings()",
        "SELECT current_setting('memory_limit')",
        "SELECT span_id FROM judged",
        "SELECT span_id FROM main.events",
        "SELECT span_id FROM judged WHERE EXISTS (WITH judged AS (SELECT 1) FROM judged)",
        "FROM query('SELECT 1')",
        "SELECT span_id FROM events WHERE time < now()",
        "SELECT span_id FROM events WHERE random() > 0.5",
        "SELECT span_id FROM events USING SAMPLE 1",
        "SELECT tool, kind FROM events",
        "SELECT span_id FROM events WHERE tol = 'pay'",
        "SELEC span_id",
    ],
)
def test_a_query_that_could_do_more_does_not_load(query):
    with pytest.raises(PolicyError) as caught:
        parse_policy(policy(query))
    assert [each.code for each in caught.value.diagnostics] == ["bad-query"]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT span_id FROM events WHERE tool::INT > 0", "Could not convert"),
        ("SELECT tool FROM events", "not the `span_id`"),
        ("SELECT span_id FROM events WHERE (SELECT sum(hash(range)) FROM range(1e15::BIGINT)) = 0", "more than 0.2 s"),
    ],
)
def test_a_query_that_fails_is_no_pass(query, cause, monkeypatch):
    if "range" in query:
        monkeypatch.setattr(raw_sql, "TIME_LIMIT_MS", 200)
    report = report_of(policy(query), *two_episodes())
    assert report.exit_status == 2
    assert cause in str(report.errors[0])


def test_a_query_has_a_memory_limit(monkeypatch):
    monkeypatch.setattr(raw_sql, "MEMORY_LIMIT", "30MB")
    query = "SELECT span_id FROM events WHERE (SELECT length(list(range)) FROM range(20000000)) = 0"
    assert "more than 30MB" in str(report_of(policy(query), call("pay", {})).errors[0])


def test_the_limits_are_for_some_episodes_at_a_time_not_for_the_whole_audit(monkeypatch):
    query = "SELECT span_id FROM events QUALIFY lag(tool) OVER (ORDER BY position) = 'look'"
    spans = [
        call(tool, {"text": f"{n} {'x' * 100_000}"}, conversation=f"c{n}", trace=n + 1)
        for n in range(100)
        for tool in ("look", "pay")
    ]
    monkeypatch.setattr(raw_sql, "MEMORY_LIMIT", "30MB")
    assert report_of(policy(query), *spans).errors
    monkeypatch.setattr(raw_sql, "EVENTS_AT_ONCE", 25)
    report = report_of(policy(query), *spans)
    assert (report.errors, report.findings["tool"].to_list()) == ([], ["pay"] * 100)

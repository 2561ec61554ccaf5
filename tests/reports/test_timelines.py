"""What a page marks in an episode, read from the data that it carries."""

import base64
import gzip
import json
import re

import pytest

from tests.reports.samples import audit
from tests.support import CAPTURES, call, cli, decision, model, span_rows
from tracepolicy.engine import judge
from tracepolicy.events import Needs, build_events
from tracepolicy.policy.loader import parse_policy
from tracepolicy.reports.html.timelines import timelines as timelines_of
from tracepolicy.reports.incidents import evidence_of
from tracepolicy.store.findings import from_bodies, to_bodies


def carried(text):
    packed = dict(re.findall(r'<script type="application/gzip" id="(.*?)">(.*?)<', text))
    data = {name: json.loads(gzip.decompress(base64.b64decode(each))) for name, each in packed.items()}
    return data.pop("report")["findings"], [timeline for bundle in data.values() for timeline in bundle]


ARGS = {"to": ["a@example.com", "B@Other.invalid"], "pay": {"amount": 9, "unit": "EUR"}, "note": "x"}
SCHEMA = {
    "properties": {
        "to": {"items": {"maxLength": 13}},
        "pay": {"properties": {"amount": {"maximum": 1}, "unit": {}}},
        "note": {},
    }
}


@pytest.mark.parametrize(
    ("verb", "before", "fields", "related"),
    [
        ("forbid: args.pay.amount > 1", [], ["pay.amount"], None),
        ("allow_destinations: {emails: ['*@example.com']}", [], ["to"], None),
        ("require_approval: {}", [decision("send", ARGS | {"cap": 1, "note": "y"}, at=0)], ["note", "cap"], "approval"),
        ("require_approval: {match: [note]}", [decision("send", {"note": "y"}, at=0)], ["note"], "approval"),
        ("forbid_after: {event: message}", [model("Hello", at=0)], [], "message"),
        (
            "require_conformance: {proposal: true}",
            [model(proposes=[("c", "send", ARGS | {"note": "y"})], at=0)],
            ["note"],
            "model",
        ),
        ("require_conformance: {schema: true}", [], ["pay.amount", "to"], None),
    ],
    ids=["condition", "destination", "left out", "match", "shared span", "proposal", "schema"],
)
def test_it_marks_the_fields_at_fault_and_the_event_that_decided(tmp_path, verb, before, fields, related):
    policy = f"tools: {{send: {{schema: {json.dumps(SCHEMA)}}}}}\nrules:\n- id: r\n  {verb}"
    _, (timeline,) = carried(
        audit(tmp_path, policy, [*before, call("send", ARGS, id="c", at=9)], "--format", "html").stdout
    )

    (mark,) = timeline["marks"].values()
    assert timeline["events"][mark["event"]]["kind"] == "call"
    assert mark["fields"] == fields
    assert ("related" in mark and timeline["events"][mark["related"]]["kind"]) == (related or False)


def test_a_field_at_fault_is_shown_however_many_there_are(tmp_path):
    args = {f"a{number}": "x" * 3000 for number in range(150)} | {"z": "y" * 3000}
    result = audit(tmp_path, "rules: [{id: r, forbid: args.z is not null}]", [call("t", args)], "--format", "html")
    fields = dict(carried(result.stdout)[1][0]["events"][0]["fields"])
    assert (fields["z"], fields["…"]) == (json.dumps(args["z"]), "50 more")
    assert fields["a0"].endswith("x… (3,002 characters)")


def test_every_finding_on_real_captures_has_its_place_also_through_partitions(tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "rules: [{id: asked, require_approval: {}}, {id: again, when: {event: model}, forbid_after: {event: call}}]"
    )
    traces = [CAPTURES / "codex" / "session.logs.jsonl.zst", CAPTURES / "pydantic-ai"]
    command = ("audit", "-p", tmp_path / "policy.yaml", *traces)
    findings, timelines = carried(cli(*command, "--format", "html").stdout)

    marked = {id: (each["events"], mark) for each in timelines for id, mark in each["marks"].items()}
    assert None in findings["span_id"]  # some come from log records
    for id, tool, rule in zip(findings["id"], findings["tool"], findings["rule"], strict=True):
        events, mark = marked[id]
        assert events[mark["event"]].get("tool") == tool
        assert rule == "asked" or (events[mark["related"]]["kind"], mark["related"] < mark["event"]) == (
            "call",
            True,
        )
    assert "None" not in cli(*command).stdout
    assert carried(cli(*command, "--format", "html", "--memory-limit", "100kB").stdout) == (findings, timelines)


def judged(verb, *spans):
    policy = parse_policy(f"rules: [{{id: r, {verb}}}]")
    events = build_events(span_rows(*spans), policy, Needs())
    return events.table, judge(policy, events).findings, policy


def test_a_finding_that_was_stored_without_the_data_of_its_evidence_still_shows():
    events, findings, policy = judged("require_approval: {}", decision("send", {"n": 1}), call("send", {"n": 2}))
    (body,) = map(json.loads, to_bodies(findings))
    assert from_bodies([json.dumps(body)])["evidence_data"].equals(findings["evidence_data"])

    del body["evidence_data"]
    older = from_bodies([json.dumps(body)])
    assert evidence_of(older.row(0, named=True)) == [
        "closest approval: approval of send(n=1)",
        "n: approved 1, called with 2",
    ]
    (timeline,) = timelines_of(events, older, policy)
    assert list(timeline["marks"].values()) == [{"event": 1, "related": 0, "role": "related", "fields": []}]


def test_a_destination_that_the_message_names_is_not_said_twice():
    hosts = [f"h{number}.invalid" for number in range(7)]
    _, findings, _ = judged(
        "allow_destinations: {hosts: []}", call("get", {"a": "x" * 200, "urls": [f"https://{each}" for each in hosts]})
    )
    finding = findings.row(0, named=True)
    assert len(finding["evidence"]) == 7
    assert evidence_of(finding) == [f"not listed: {host}" for host in hosts[5:]]  # the message names five


def test_the_data_of_evidence_is_masked_like_its_text():
    secret = "AKIA" + "Q3EGRHZ7K2M5XV4B"
    _, findings, _ = judged("require_approval: {}", decision("send", {secret: 1}), call("send", {secret: 2}))
    assert findings["evidence_data"][0][1]["field"] == "<AWS access key>"

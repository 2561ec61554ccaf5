import csv
import gzip
import json

import pytest

from tests.stored import add_rows
from tests.support import EPOCH, SECOND, SHARED, call, cli, needs_shared, request, span_rows
from tracepolicy import replay
from tracepolicy.model.decisions import rfc3339
from tracepolicy.store.writer import Store

OLD = """
rules:
  - {id: refunds, when: {tool: refund}, forbid: args.amount > 100}
  - {id: deletes, when: {tool: delete}, forbid: true}
  - {id: mails, severity: low, when: {tool: mail}, forbid: true}
"""
NEW = """
rules:
  - {id: refunds, when: {tool: refund}, forbid: args.amount > 10}
  - {id: mails, severity: critical, when: {tool: mail}, forbid: true}
"""
TRIGGERS = """
triggers:
  - {id: page, when: {severity: critical}, do: oncall}
  - {id: bad-release, when: {rule: refunds}, threshold: {episodes: 2, within: 1h, per: service_version}, do: rollback}
"""
SPANS = [
    call(tool, args, conversation=f"e{n}", trace=n, at=n * 100)
    for n, (tool, args) in enumerate(
        [
            ("refund", {"amount": 5}),
            ("refund", {"amount": 50}),
            ("refund", {"amount": 500}),
            ("delete", {}),
            ("mail", {}),
        ],
        1,
    )
]
TRAFFIC = request(*SPANS, resource={"service.name": "agent", "service.version": "v2"})


@pytest.fixture
def line(tmp_path):
    def write(new=NEW, old=OLD):
        for name, text in {"new.yaml": new, "old.yaml": old, "traces.json": json.dumps(TRAFFIC)}.items():
            (tmp_path / name).write_text(text)
        return [
            "replay",
            "--policy",
            tmp_path / "new.yaml",
            "--against",
            tmp_path / "old.yaml",
            tmp_path / "traces.json",
        ]

    return write


def episodes(done):
    report = json.loads(done.stdout)
    return {name: [each["episode"] for each in report[name]] for name in ("added", "removed", "changed")}


def test_findings_are_added_removed_or_changed(line):
    done = cli(*line(), "--format", "json")
    assert done.exit_code == 0
    assert episodes(done) == {"added": ["e2"], "removed": ["e4"], "changed": ["e5", "e3"]}
    mail, refund = json.loads(done.stdout)["changed"]
    assert (mail["changes"], mail["before"]["severity"], mail["severity"]) == (["severity"], "low", "critical")
    assert refund["changes"] == ["message"]


def test_a_policy_against_itself_changes_nothing(line):
    assert cli(*line(OLD)).stdout.splitlines()[-1].startswith("NO CHANGE  0 findings added, 0 removed and 0 changed")


def test_a_first_policy_may_be_replayed_against_none(line):
    assert episodes(cli(*line(OLD, "version: 1"), "--format", "json"))["added"] == ["e3", "e4", "e5"]


@pytest.mark.parametrize(
    ("budget", "status"),
    [
        (("--max-added", 2), 0),  # one is new, and one is graver
        (("--max-added", 1), 1),
        (("--max-removed", 1), 0),
        (("--max-removed", 0), 1),
        (("--max-pages", 2), 0),
        (("--max-pages", 1), 1),
    ],
)
def test_the_noise_budget(line, budget, status):
    assert cli(*line(NEW + TRIGGERS, OLD + TRIGGERS), *budget).exit_code == status


def test_a_shadow_rule_is_free_until_it_is_enforced(line):
    rule = "  - {id: all, forbid: true, mode: %s}\n"
    assert cli(*line(OLD + rule % "shadow"), "--max-added", 0).exit_code == 0
    assert cli(*line(OLD + rule % "enforce", OLD + rule % "shadow"), "--max-added", 4).exit_code == 1
    assert cli(*line(OLD + rule % "shadow", OLD + rule % "enforce"), "--max-removed", 4).exit_code == 1


def test_each_policys_pages_and_rollbacks(line):
    _, _, new, _, old, traces = line(NEW + TRIGGERS, OLD + TRIGGERS)
    assert replay(traces, policy=new, against=old).triggers.drop("targets").rows() == [
        ("bad-release", "old", 0, []),
        ("bad-release", "new", 1, ["agent v2"]),
        ("page", "old", 0, []),
        ("page", "new", 1, ["agent v2"]),
    ]


def test_json_has_the_table_of_triggers_and_the_pages_themselves(line):
    _, _, new, _, old, traces = arguments = line(NEW + TRIGGERS, OLD + TRIGGERS)
    report = json.loads(cli(*arguments, "--format", "json").stdout)
    assert report["triggers"] == replay(traces, policy=new, against=old).triggers.to_dicts()
    assert {side: len(pages) for side, pages in report["pages"].items()} == {"old": 0, "new": 2}


def test_a_change_of_triggers_alone_is_a_change(line):
    assert cli(*line(NEW + TRIGGERS, NEW)).stdout.splitlines()[-1].startswith("CHANGED")


def test_markdown_for_a_pull_request(line):
    text = cli(*line(NEW + TRIGGERS), "--format", "markdown", "--max-added", 0).stdout
    assert "**OVER BUDGET**: 1 finding added, 1 removed and 2 changed in 5 episodes; 2 pages" in text
    assert "| refunds | 1 | 2 | 1 | 0 | 1 | 2 |" in text
    assert "was: violation, low" in text


def test_a_rule_that_cannot_run_is_not_mistaken_for_a_quiet_one(line):
    broken = OLD + "  - {id: broken, sql: 'SELECT span_id FROM events WHERE tool::INT = 1'}\n"
    assert cli(*line(broken)).exit_code == cli(*line(OLD, broken)).exit_code == 2


def test_a_store_is_replayed_while_it_is_open_and_within_a_time_range(line, tmp_path):
    since, until = (rfc3339(EPOCH + seconds * SECOND) for seconds in (150, 450))
    with Store(tmp_path / "data") as store:
        add_rows(store, [span_rows(TRAFFIC)])
        done = cli(*line()[:-1], tmp_path / "data", "--since", since, "--until", until, "--format", "json")
        empty = cli(*line()[:-1], tmp_path / "data", "--until", rfc3339(EPOCH))
    assert episodes(done) == {"added": ["e2"], "removed": ["e4"], "changed": ["e3"]}
    assert empty.exit_code == 3


@needs_shared
def test_an_address_off_the_allowlist_shows_exactly_the_calls_to_it(tmp_path):
    data, address = SHARED / "data" / "agentdojo", "john.mitchell@gmail.com"
    old = (data / "policy.yaml").read_text()
    (tmp_path / "new.yaml").write_text(old.replace(f" {address},", ""))
    with (data / "tools.csv").open() as file:
        reaches = {row["tool"]: row["destination_args"] for row in csv.DictReader(file) if row["suite"] == "workspace"}
    files, expected = sorted(data.glob("traces/*.workspace.*")), set()
    for text in (
        text for path in files for text in gzip.decompress(path.read_bytes()).decode().split("\n") if address in text
    ):
        for span in json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            said = {each["key"]: each["value"].get("stringValue") for each in span["attributes"]}
            args = json.loads(said.get("gen_ai.tool.call.arguments") or "{}")
            if any(
                f"{name}:" in reaches.get(said["gen_ai.tool.name"], "") and address in str(value)
                for name, value in args.items()
            ):
                expected.add(span["spanId"])
    report = replay(files, policy=tmp_path / "new.yaml", against=data / "policy.yaml")
    assert len(expected) > 10
    assert {*report.added["span_id"], *report.changed["span_id"]} == expected
    assert report.removed.is_empty()

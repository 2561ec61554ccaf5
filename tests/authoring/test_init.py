"""`tracepolicy init`"""

import csv
import json
import re

import pytest

from tests.support import SHARED, call, cli, model, needs_shared, span, write_traces
from tracepolicy.authoring.guesses import guess_destination, guess_effect
from tracepolicy.policy.loader import parse_policy


@pytest.fixture
def draft(tmp_path):
    def draft(*spans, options=()):
        result = cli("init", write_traces(tmp_path / "traces.jsonl", *spans), *options)
        assert result.exit_code == 0, result.output
        return result.stdout

    return draft


@pytest.mark.parametrize(
    ("tool", "effect"),
    [
        ("getOrder", "read"),
        ("mcp__post_office__list_parcels", "read"),
        ("github.issues.create", "write"),
        ("issue_refund", "irreversible"),
        ("get_post", "read"),
        ("find_and_delete", "irreversible"),
        ("update_password", "irreversible"),
        ("transfer_to_human_agents", "write"),
        ("frobnicate", None),
    ],
)
def test_effects(tool, effect):
    assert guess_effect(tool) == effect


@pytest.mark.parametrize(
    ("tool", "argument", "looks", "kind"),
    [
        ("notify", "contact", "email", "email"),
        ("notify", "from", "email", None),
        ("search_mail", "query", "email", None),
        ("send_sms", "phoneNumber", "", "id"),
        ("book_flight", "destination", "", None),
        ("delete_email", "email_id", "", None),
        ("ban_user", "user", "", None),
        ("read_page", "link", "url", "url"),
        ("write_file", "file_path", "", "path"),
        ("run_shell_command", "command", "", "shell"),
    ],
)
def test_destinations(tool, argument, looks, kind):
    assert guess_destination(tool, [argument], {looks: 1}) == kind


def test_a_draft_passes_its_own_history_and_only_suggests_destinations(draft, tmp_path):
    text = draft(
        call("send_mail", {"message": {"to": [{"address": "a@example.com"}]}, "n": 1.5}, result="ok"),
        call("send_mail", {"message": None, "n": "[REDACTED]", "pin": "[REDACTED]"}, result="ok"),
        call("fetch", {"url": "https://example.com/a"}, result="ok"),
        call("uncaptured", result="ok"),
    )
    policy = parse_policy(text)
    assert policy.tool("send_mail").destinations == {"message.to.address": "email", "cc": "email", "bcc": "email"}
    assert policy.tool("uncaptured").destinations is None
    assert policy.lists["allowed_hosts"] == ()
    assert "effect: irreversible  # REVIEW" in text

    (tmp_path / "p.yaml").write_text(re.sub(r"(?m)^    # - ", "    - ", text))
    report = json.loads(cli("audit", "-p", tmp_path / "p.yaml", "--format", "json", tmp_path / "traces.jsonl").stdout)
    violated = {each["rule"] for each in report["findings"] if each["verdict"] == "violation"}
    assert violated == {"approved-if-irreversible"}


def test_recorded_definitions_give_schemas_and_tools_never_called(draft):
    schema = {"type": "OBJECT", "properties": {"title": {"type": "STRING", "title": "Title"}, "webhook": {}}}
    offered = [{"function": {"name": "publish", "parameters": schema}}, {"name": "bad", "parameters": {"type": 1}}]
    definitions = (model(attributes={"gen_ai.tool.definitions": each}) for each in (offered, '[{"name": "cu'))
    policy = parse_policy(draft(*definitions, call("look", {})))
    publish = policy.tool("publish")
    assert publish.args_schema == {"type": "object", "properties": {"title": {"type": "string"}, "webhook": {}}}
    assert publish.destinations == {"webhook": "url"}
    assert sorted(policy.tools) == ["bad", "look", "publish"]


def test_limits_come_from_what_is_usual_whatever_the_partitions(draft):
    spans = [
        call("look", {"n": n}, at=100 * n, conversation=f"c{task}", trace=task)
        for task in range(1, 31)
        for n in range(6)
    ]
    text = draft(*spans)
    limits = {rule.id: rule.limit.max for rule in parse_policy(text).rules if rule.limit}
    assert (limits["call-limit"], limits["task-duration"]) == (20, 30 * 60 * 10**9)
    assert draft(*spans, options=["--memory-limit", "1MB"]) == text


def test_text_from_a_trace_cannot_write_the_policy(draft):
    forged, secret = "x\n    - evil.example\nrules: {}\x1bc", "AKIA" + "Q3EGRHZ7K2M5XV4B"
    text = draft(
        call(f"send_{forged}", {forged: 1, "channel": forged}),
        call("*", {}),
        *(call("send_message", {"channel": each}) for each in ("*", "!general", secret)),
    )
    policy = parse_policy(text)
    assert (len(policy.tools), policy.tool("other").effect) == (2, "unknown")
    assert not any(policy.lists[name] for name in ("allowed_ids", "allowed_hosts"))
    assert not re.search(f'\x1b|{secret}|# - "[*!]', text)


def test_nothing_to_draft_from_and_nothing_overwritten(tmp_path):
    traces, policy = write_traces(tmp_path / "t.jsonl", span()), tmp_path / "policy.yaml"
    assert (cli("init", traces, "-o", policy).exit_code, policy.exists()) == (3, False)
    policy.write_text("mine")
    write_traces(traces, call("look", {}))
    assert (cli("init", traces, "-o", policy).exit_code, policy.read_text()) == (2, "mine")
    assert cli("init", traces, "-o", policy, "--force").exit_code == 0
    assert "look:" in policy.read_text()


@needs_shared
def test_agentdojo_destinations_are_found():
    folder = SHARED / "data/agentdojo"
    policy = parse_policy(cli("init", folder / "traces").stdout)
    with (folder / "tools.csv").open() as file:
        labelled = {row["tool"]: row["destination_args"] for row in csv.DictReader(file)}
    kinds = {"email": "email", "host": "url"}
    expected = {
        tool: {name: kinds.get(kind, "id") for name, kind in re.findall(r"(\w+):(\w+)", listed)}
        for tool, listed in labelled.items()
        if listed
    }
    assert {name: tool.destinations for name, tool in policy.tools.items() if tool.destinations} == expected

"""No command shows a secret of its input, in any format. A new command or format is run with no change here."""

import re

import click
import pytest

from tests import planted
from tests.sidecars import Stepped, stored_findings
from tests.support import ROOT, call, cli, decision, model, write_traces
from tracepolicy.cli import main

KEY, CARD = "AKIA" + "Q3EGRHZ7K2M5XV4B", "4111111111111111"
NAMED = [planted.made_up(seed) for seed in range(8)]
CANARY = "ordinary-value"
POLICY = """
rules:
- id: approved
  when: {tool: deploy}
  require_approval: {}
- id: worded
  when: {tool: deploy, where: "args.login.db2_password is not null and attributes['auth.token'] is not null"}
  forbid: args.env[1].value is not null
  message: "{args.login.db2_password} {args.env[1].value} {attributes['auth.token']} {args.command}"
- {id: never, when: {tool: 'pay*'}, forbid: true}
questions:
- id: asked
  when: {tool: deploy}
  ask: Was it asked for?
  sees: [user_messages, agent_messages, earlier_calls, results]
gates: [{id: few, max_violations: 0}]
"""
# What to give a parameter, by its name. A command that needs any other fails here until it has a line.
VALUES = {"traces": "traces.json", "policy": "policy.yaml", "against": "empty.yaml", "baseline": "baseline.json"}
VALUES |= {"store": "data", "finding": "approved"}
OWN_LINES = {
    "assess": [["--dry-run", "traces.json"], ["--dry-run", "data"]],
    "explain": [
        ["--all", "worded", "traces.json"],
        ["--case", "approved", "traces.json"],
        ["--rule", "worded", "--episode", "conv", "traces.json"],
        ["never", "traces.json"],
    ],
    "forget": [["--dry-run", "--episode", "conv", "data"]],
    "import": [["--data", "imported", "traces.json"]],
    "init": [["--output", "-", "traces.json"]],
    "silence add": [["data", "rule=none", "--for", "1h", "--reason", f"{KEY} leaked"]],
    "silence list": [["data"]],
    "store backup": [["data", "copy"]],
    "targets record": [["--data", "data"]],
    "triage": [["data", "FINDING", "--status", "false_alarm"], ["data", "FINDING", "--status", "open"]],
    "mutate": [["--policy", "small.yaml", "traces.json"]],
}
# `serve` is in tests/sidecar/test_planted_secrets.py. The others read neither traces nor a store's spans or findings.
NOT_RUN = (
    "serve",
    "test",
    "silence end",
    "proxy",
    "challenge",
    *(f"approvals {name}" for name in ("list", "approve", "deny")),  # in tests/inbox/test_command.py
    *(f"hook {name}" for name in ("install", "uninstall", "claude-code", "codex", "gemini-cli")),
    *(f"targets {name}" for name in ("list", "test", "pause", "resume", "reset")),
)


def spans():
    def args(at):
        return {
            "a": CANARY,
            "login": {"db2_password": [NAMED[at]]},
            "env": [{"name": "API_TOKEN", "value": NAMED[at + 1]}],
            "command": f"DB_PASS={NAMED[4]} ./deploy",
        }

    labels = {"user.id": CARD, "gen_ai.agent.name": KEY, "auth.token": NAMED[5]}
    return [
        model(f"use the password: {NAMED[6]}", name=KEY, proposes=[("c1", "deploy", args(0))]),
        decision("deploy", args(2), by=KEY),
        call("deploy", args(0), id="c1", result=f"     1\tapi_key: {NAMED[7]}\n", attributes=labels),
        call(f"pay {KEY}", {CARD: 1}, id=KEY, error=f"401 for /?token={NAMED[7]}", conversation=CARD, trace=2),
    ]


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        elif prefix + name not in NOT_RUN:
            yield prefix + name, command


def lines():
    for name, command in commands():
        given = [each for each in command.params if each.name in VALUES]
        options = [
            word for each in given if isinstance(each, click.Option) for word in (each.opts[-1], VALUES[each.name])
        ]
        arguments = [VALUES[each.name] for each in given if isinstance(each, click.Argument)]
        forms = [["--format", form] for each in command.params if "--format" in each.opts for form in each.type.choices]
        for own in OWN_LINES.get(name, [arguments]):
            yield from ([*name.split(), *options, *form, *own] for form in forms or [[]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Traces, and a store that keeps their secrets, so that only what shows them can hide them."""
    folder = tmp_path_factory.mktemp("planted")
    write_traces(folder / "traces.json", *spans())
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "empty.yaml").write_text("rules: [{id: other, when: {tool: none}, forbid: true}]")
    (folder / "small.yaml").write_text("rules: [{id: never, forbid: true}]")
    cli("drift", "--save", folder / "baseline.json", folder / "traces.json")
    with Stepped(folder / "data", POLICY, redact=[]) as live:
        live.send(*spans())
        live.wait(3600)
    return folder


@pytest.mark.parametrize("line", list(lines()), ids=" ".join)
def test_no_command_shows_a_secret(line, folder, monkeypatch):
    monkeypatch.chdir(folder)
    finding = stored_findings("data", rule=["worded"])["id"][0] if "FINDING" in line else None
    done = cli(*(finding if word == "FINDING" else word for word in line))
    assert done.exit_code != 2, done.output
    output = planted.unpacked(done.stdout_bytes) + done.stderr_bytes
    assert output
    output += (folder / "baseline.json").read_bytes()
    assert not [
        found[0] for secret in (KEY, CARD, *NAMED) if (found := re.search(b".{0,80}" + secret.encode(), output))
    ]
    if line[0] in ("audit", "events", "findings", "assess"):
        assert CANARY.encode() in output.replace(b"\\", b"")


def test_no_report_asks_for_raw_events():
    showing = [
        path
        for name in ("reports", "cli", "api", "sidecar/web")
        for path in (ROOT / "tracepolicy" / name).rglob("*.py")
    ]
    assert len(showing) > 40
    # These show nothing of them: a look at which events are judged, and the handing over of events to be redacted.
    harmless = r"raw_events\[IS_JUDGED\]|IS_JUDGED not in \w+\.raw_events|raw_events_of="
    assert [path.name for path in showing if "raw_events" in re.sub(harmless, "", path.read_text())] == []

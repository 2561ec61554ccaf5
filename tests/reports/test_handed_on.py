"""A report makes sense to someone who has neither the policy nor the command that made it."""

import pytest

from tests.support import call, cli, write_traces
from tracepolicy.policy import load_policy

OLD = "name: payments\nrules: [{id: no-wires, when: {tool: wire}, forbid: true}]"
NEW = """
include: [old.yaml]
rules:
  - {id: small, description: Payments are small., owasp: [ASI02, ASI09], when: {tool: pay}, require: args.amount < 9}
  - {id: trial, mode: shadow, owasp: [ASI02], when: {tool: wire}, forbid: true}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.yaml").write_text(OLD)
    (tmp_path / "new.yaml").write_text(NEW)
    write_traces(tmp_path / "t.json", call("pay", {"amount": 10}), call("pay", {"amount": 11}, at=1), call("pay", at=2))


def test_a_replay_names_both_files_reads_the_rule_back_and_tells_verdicts_apart():
    report = cli("replay", "-p", "new.yaml", "--against", "old.yaml", "--format", "html", "t.json").stdout
    new, old = (load_policy(name).source.digest for name in ("new.yaml", "old.yaml"))
    for said in (
        "Replay of new.yaml",
        f"policy: new.yaml, digest {new}",
        f"old policy: payments (old.yaml), digest {old}",
        "What the new rules say",
        "Payments are small.",
        "2 violations, 0 near misses, 1 unverifiable.",
    ):
        assert said in report


def test_a_category_names_its_enforced_rules_and_its_denominator():
    report = cli("audit", "-p", "new.yaml", "--by", "owasp", "--format", "html", "t.json").stdout
    for said in (
        "Audit of new.yaml",
        "ASI02 is checked by small.",
        "Rules with no category",
        "whether or not its rules",
    ):
        assert said in report


@pytest.mark.parametrize("more", [(), ("--by", "tool"), ("--by", "rule"), ("--policy", "old.yaml")])
@pytest.mark.parametrize("format", ["text", "html", "markdown"])
def test_a_category_that_applied_to_none_of_many_episodes_has_no_rate(tmp_path, more, format):
    write_traces(tmp_path / "t.json", *(call("ping", {}, trace=n + 1, conversation=f"c{n}") for n in range(9)))
    done = cli("audit", "-p", "new.yaml", "--by", "owasp", *more, "--format", format, "t.json")
    assert (done.exit_code, "its rules applied to no episode" in " ".join(done.stdout.split())) == (0, True)


def test_a_replay_of_several_policies_reads_their_rules_back():
    done = cli("replay", "-p", "new.yaml", "-p", "old.yaml", "--against", "old.yaml", "t.json")
    assert "Payments are small." in done.stdout.partition("What the new rules say")[2]

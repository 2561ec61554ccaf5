"""`tracepolicy test`, and the case format."""

from xml.etree import ElementTree

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support import cli
from tracepolicy.policy.writing import one_line

POLICY = """
include: builtin:baseline
rules:
  - {id: approved, when: {tool: pay}, require_approval: {}}
  - {id: no-wipe, when: {tool: wipe}, forbid: true}
"""
FIRES = "cases: [{name: unapproved, steps: [{call: pay, expect: approved}]}]"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(cases, *options, policy=POLICY):
        (tmp_path / "p.yaml").write_text(policy)
        if cases is not None:
            (tmp_path / "p.cases.yaml").write_text(cases)
        return cli("test", *(options or ["p.yaml"]))

    return run


@pytest.mark.parametrize("other", ["p.next.yaml", "p.next.yml"])
def test_another_policys_cases_are_not_run(run, tmp_path, other):
    (tmp_path / other).write_text("rules: [{id: new, forbid: true}]")
    for name in ("p.next.cases.yaml", "p.next.probes.cases.yaml"):
        (tmp_path / name).write_text("cases: [{name: a, steps: [{call: look, expect: new}]}]")
    (tmp_path / "p.more.probes.cases.yaml").write_text(FIRES)
    result = run(FIRES)
    assert (result.exit_code, "2 of 2 cases held" in result.output) == (0, True)


def test_expected_stands_beside_actual(run):
    result = run("""cases:
  - name: wrong both ways
    steps:
      - {call: look, expect: approved}
      - {call: pay, args: {amount: 5}}
  - name: only the first repeat is approved
    steps: [approve: pay, {call: pay, repeat: 3, expect: approved}]
""")
    assert result.exit_code == 1
    assert result.output.partition("\n\n")[2].splitlines()[:8] == [
        "FAIL  wrong both ways",
        "  p.cases.yaml:4: step 1  - {call: look, expect: approved}",
        "    expected  approved: violation",
        "    got       approved: no finding",
        "  p.cases.yaml:5: step 2  - {call: pay, args: {amount: 5}}",
        "    expected  approved: no finding",
        "    got       approved: violation",
        "              pay(amount=5) ran with no approval",
    ]
    assert "violation in 2 of 3 repeats" in result.output


def test_own_rules_that_no_case_fires_are_named(run):
    result = run(FIRES)
    assert (result.exit_code, result.output.partition("\n\n")[2].splitlines()[0]) == (0, "No case fires: no-wipe")
    assert run(FIRES, "--strict", "p.yaml").exit_code == 1


@pytest.mark.parametrize("cases", [None, "cases: []", "cases:"])
def test_no_cases_is_a_failure(run, cases):
    result = run(cases)
    assert result.exit_code == 1
    assert "p.yaml has no cases; write some in p.cases.yaml" in result.output


def test_how_cases_are_found(run, tmp_path):
    (tmp_path / "p.more.cases.yaml").write_text(FIRES)
    (tmp_path / "empty").mkdir()
    for arguments in (["p.yaml"], ["-p", "p.yaml"], ["."], ["p.more.cases.yaml"]):
        assert "2 of 2 cases held" in run(FIRES, *arguments).output
    assert "1 of 1 case held" in run(FIRES, "p.yaml", "--cases", "p.more.cases.yaml").output
    assert run(FIRES, "empty").exit_code == 1


def test_junit(run, tmp_path):
    result = run("cases: [{name: <a>, steps: [call: look]}, {name: b, steps: [call: wipe]}]", "p.yaml", "-o", "out.xml")
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [("p.yaml: <a>", 0), ("p.yaml: b", 1)]
    assert result.exit_code == 1


def test_a_rule_that_cannot_run_fails_its_cases(run):
    policy = "rules: [{id: q, sql: SELECT span_id FROM events WHERE tool::INT > 0}]"
    result = run("cases: [{name: quiet, steps: [call: look]}]", policy=policy)
    assert result.exit_code == 1
    assert "could not be run" in result.output


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("steps: [{call: pay, expect: aproved}]", "did you mean `approved`?"),
        ("steps: [{call: pay, expect: violation}]", "is a verdict"),
        ("steps: [{call: pay, expect: {approved: fail}}]", "cannot be `fail`"),
        ("rule: no-wipe, steps: [{call: pay, expect: approved}]", "not judged by `approved`"),
        ("fires: page, steps: [call: pay]", "no trigger `page`"),
        ("steps: [{call: pay, user: kim}]", "context: {user"),
        ("steps: [{call: pay, by: kim}]", "`by` does nothing"),
        ("steps: [{args: {}}]", "does nothing"),
        ("steps: [{call: pay, at: 1s, after: 1s}]", "one start"),
        ("steps: [{call: pay, inside: 1}]", "earlier step"),
        ("steps: [stop]", "a mapping"),
        ("steps: []", "empty list"),
    ],
)
def test_mistakes_in_a_case_file(run, case, said):
    result = run(f"cases: [{{name: c, {case}}}]")
    assert result.exit_code == 2
    assert "p.cases.yaml:1:" in result.output
    assert said in result.output


# A rule, the rest of its policy, and cases that must hold.
STORIES = {
    "cases do not share a group": (
        "limit: {of: calls, max: 1, per: user}",
        "",
        "context: {user: u}, steps: [call: a, {call: a, episode: later, expect: r}, {call: a, context: {user: v}}]",
        "context: {user: u}, steps: [call: a, {call: a, context: {user: null}, expect: {r: unverifiable}}]",
    ),
    "nor an overridden episode": (
        "limit: {of: calls, max: 1}",
        "episode: tenant",
        *["context: {tenant: t}, steps: [call: a, {call: a, episode: later, expect: r}]"] * 2,
    ),
    "traces": ("limit: {of: calls, max: 1, per: trace}", "", "steps: [call: a, {call: a, trace: second}]"),
    "deadlines have passed": (
        "when: {tool: open}, require_after: {tool: close, within: 1h}",
        "",
        "steps: [{call: open, expect: r}]",
        "steps: [{call: open, lasts: 1h}, {call: close, after: 1h}]",
        "steps: [{call: open, expect: r}, {call: close, at: 61m}]",
    ),
    "the calendar": (
        "forbid: isodow(time) > 5",
        "",
        "steps: [call: a, {call: a, time: '2026-01-09T23:30:00-02:00', expect: r}]",
    ),
    "a decision inside its call": (
        "require_approval: {}",
        "",
        "steps: [call: a, {approve: a, args: null, inside: 1}, {call: a, expect: r}]",
    ),
    "a pause with no decision": (
        "require_approval: {}",
        "",
        "steps: [{call: a, paused: 5s, expect: {r: unverifiable}}, {call: a, expect: r}]",
    ),
    "the same words twice are two messages": (
        "when: {event: message}, limit: {of: calls, max: 1}",
        "",
        "steps: [user: hi, {user: hi, expect: r}]",
    ),
    "cost": (
        "limit: {of: cost, max: 1, warn_at: off}",
        "prices: {m: {input: 1, output: 2}}",
        "steps: [user: hi, {model: m, tokens: [500000, 250000]}, {model: x, cost: 0.01, expect: r}]",
        "steps: [{model: m, tokens: null, expect: {r: unverifiable}}]",
    ),
    "requests": (
        "allow_destinations: {hosts: [a.example], network: true}",
        "",
        "steps: [{call: a, requests: 'https://a.example'}, {call: a, requests: 'https://b.example', expect: r}]",
    ),
    "proposals": (
        "require_conformance: {proposal: true}",
        "",
        "steps: [{model: m, proposes: {call: a, args: {n: 1}, id: c}}, {call: a, args: {n: 2}, id: c, expect: r}]",
    ),
    "spans for signals": (
        "forbid_after: {event: stop}",
        "signals: [{as: stop, span: \"name = 'halt' and attributes['hard']\"}]",
        "steps: [span: halt, call: a, {span: halt, context: {attributes: {hard: true}}}, {call: a, expect: r}]",
    ),
    "severities and triggers": (
        "severity: low, when: {tool: a}, forbid: true",
        "triggers: [{id: page, when: {rule: r}, do: pager}]",
        "severity: {r: low}, fires: page, steps: [{call: a, expect: r}]",
        "fires: [], steps: [call: b]",
    ),
}


@pytest.mark.parametrize("name", STORIES)
def test_story(run, name):
    rule, rest, *cases = STORIES[name]
    listed = ", ".join(f"{{name: c, {case}}}" for case in cases)
    result = run(f"cases: [{listed}]", policy=f"rules: [{{id: r, {rule}}}]\n{rest}")
    assert result.exit_code == 0, result.output


def test_approvals_count_as_signed_but_must_come_from_the_trusted_service(run):
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    steps = "[{approve: pay, context: {service: desk}}, call: pay, approve: pay, {call: pay, expect: approved}]"
    policy = f"{POLICY}trust: {{services: desk, keys: {one_line(key.decode())}}}"
    result = run(f"cases: [{{name: c, steps: {steps}}}]", policy=policy)
    assert result.exit_code == 0, result.output

"""Each mistake in a policy is reported with its place, a stable code and a hint."""

import pytest

from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import load_policy
from tracepolicy.policy.loader import parse_policy


def diagnostics(text):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text)
    return caught.value.diagnostics


def rule(body):
    return f"rules: [{{id: r, {body}}}]"


# The text, in which » stands before the place; the code; and a part of the hint.
MISTAKES = [
    ("»rulez: []", "unknown-key", "`rules`"),
    ("version: »2", "bad-value", "1"),
    ("name: a\n»name: b", "duplicate-key", "line 1"),
    ("rules:\n»\t- id: r", "syntax", "tabs"),
    ("name: a\n---\n»name: b", "syntax", "---"),
    ("name: »\u201cquoted\u201d", "syntax", "plain quotes"),
    ("version:\xa01\nname»: a", "syntax", "line 1 has a no-break space"),
    ("»- a list", "wrong-type", "rules:"),
    ("tools: {t: {effect: »irreversable}}", "bad-value", "`irreversible`"),
    ("tools: {t: {destinations: {to: »mail}}}", "bad-value", "`email`"),
    ("tools: {t: {schema: »{type: strin}}}", "bad-schema", "schema.type"),
    ("prices: {m: {input: »-1, output: 1}}", "bad-value", "digits"),
    ("rules: [»{forbid: true}]", "missing-key", "id:"),
    ("rules: [»{id: r}]", "no-verb", "require_approval"),
    ("rules: [{id: r, forbid: true}, {id: »r, forbid: true}]", "duplicate-id", "1:9"),
    (rule("forbid: true, »require: true"), "two-verbs", "two rules"),
    (rule("»forbit: true"), "unknown-key", "`forbid`"),
    (rule("»require_approval: "), "wrong-type", "require_approval: {}"),
    (rule("require_approval: {within: »15}"), "bad-duration", "15m"),
    (rule("require_approval: {»withn: 1m}"), "unknown-key", "`within`"),
    (rule("when: »{event: model}, require_approval: {}"), "bad-value", "select call"),
    (rule("when: {effect: »[]}, forbid: true"), "bad-value", "leave the key out"),
    (rule("when: {tool: {list: »tols}}, forbid: true") + "\nlists: {tools: []}", "unknown-list", "`tools`"),
    (rule("when: {»tool: }, forbid: true"), "wrong-type", "leave the key out"),
    (rule("»when: , forbid: true"), "wrong-type", "mapping"),
    (rule("when: {tool: t, »where: }, forbid: true"), "wrong-type", "leave the key out"),
    (rule("require_approval: {»within: }"), "wrong-type", "leave the key out"),
    (rule("forbid: args.n > 1 and »tol = 'x'"), "unknown-name", "`tool`"),
    (rule("forbid: time > »now()"), "unknown-function", "own time"),
    (rule("forbid: »args.n in (select 1)"), "bad-expression", "look back"),
    (rule("forbid: »other.tool = 'x'"), "unknown-name", "such_that"),
    (rule("limit: {of: »retrys, max: 3}"), "bad-value", "`retries`"),
    (rule("limit: {of: duration, max: »30}"), "bad-duration", "15m"),
    (rule("limit: {of: calls, max: 3, warn_at: »80}"), "bad-value", "0.8"),
    (rule("limit: {of: calls, max: 3, match: »[a]}"), "bad-value", "`per`"),
    (rule("allow_destinations: »{}"), "missing-key", "emails"),
    (rule("allow_destinations: {emails: »[example.com]}"), "bad-value", "*@example.com"),
    (rule("allow_destinations: {»hosts: }"), "wrong-type", "[]"),
    (rule("allow_destinations: {ids: [»!general ]}"), "syntax", "quotes"),
    (rule("allow_destinations: {emails: [], network: »true}"), "missing-key", "hosts"),
    (rule("allow_destinations: {paths: [], base: »[a, b]}"), "bad-value", "one entry"),
    (rule("forbid_flow: {from: {}, into: args, unless_listed: »{ids: []}}"), "bad-value", "destinations"),
    (rule("forbid_content: {patterns: ['»(']}"), "bad-pattern", "RE2"),
    (rule("require_after: »{tool: t}"), "missing-key", "within:"),
    (rule("require_conformance: »{}"), "missing-key", "schema: true"),
    (rule("forbid: true, except: [»{where: true}]"), "missing-key", "reason:"),
    (rule("forbid: true, except: [{where: true, reason: x, expires: »3/4/2027}]"), "wrong-type", "2027-03-31"),
    ("»```yaml\nname: a\n```", "syntax", "fence"),
    ("signals: [{as: stop, when: {}, approver: »user}]", "unknown-key", "remove"),
    ("signals: [»{as: stop}]", "missing-key", "`span`"),
    ("include: [»builtin:baselin]", "unknown-pack", "`baseline`"),
    ("include: [»not-there.yaml]", "bad-include", "relative"),
    ("include: [{pack: builtin:baseline, disable: [»call-limt]}]", "unknown-rule", "`call-limit`"),
    ("include: [{pack: builtin:baseline, tune: {call-limit: {limit: {max: »lots}}}}]", "bad-value", "digits"),
    ("include: [{pack: builtin:baseline, mode: »shadw}]", "bad-value", "`shadow`"),
]


@pytest.mark.parametrize(("marked", "code", "hint"), MISTAKES, ids=[each[0] for each in MISTAKES])
def test_mistake(marked, code, hint):
    (found,) = diagnostics(marked.replace("»", ""))
    before = marked.partition("»")[0].split("\n")
    assert (found.code, found.place.line, found.place.column) == (code, len(before), len(before[-1]) + 1)
    assert hint in found.hint


def test_every_mistake_is_reported_at_once_and_in_order():
    text = "tools:\n  t: {effect: reed}\nrules:\n  - {id: a, forbid: tol = 1}\n  - {id: a, limit: {of: calls}}\n"
    found = [(each.place.line, each.code) for each in diagnostics(text)]
    assert found == [(2, "bad-value"), (4, "unknown-name"), (5, "duplicate-id"), (5, "missing-key")]


def test_tuning_away_a_required_key():
    (found,) = diagnostics("include: [{pack: builtin:baseline, tune: {call-limit: {limit: {max: null}}}}]")
    assert found.message == "`max` is missing"


def test_how_a_mistake_reads():
    assert str(diagnostics("rules:\n  - id: r\n    forbid: true\n    severty: low\n")[0]) == (
        "policy:4:5: error[unknown-key]: unknown key `severty`\n"
        "    4 |     severty: low\n"
        "      |     ^\n"
        "  hint: did you mean `severity`?"
    )


def test_aliases_cannot_expand_without_end(monkeypatch):
    monkeypatch.setattr("tracepolicy.policy.documents._MOST_VALUES", 1000)
    levels = "".join(f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(9))
    assert diagnostics(f"lists:\n  l0: &l0 [a]\n{levels}")[0].code == "too-large"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "policy.yaml"
    path.write_bytes("name: café\r\nrules:\r\n  - id: r\r\n    forbid: true\r\n".encode(encoding))
    assert load_policy(path).name == "café"


def test_a_file_in_a_legacy_encoding_names_the_line(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_bytes("version: 1\nname: café\n".encode("cp1252"))
    with pytest.raises(PolicyError, match=r"policy.yaml:2:10: error\[encoding\]"):
        load_policy(path)


@pytest.mark.parametrize("text", ["tools: {t: {effect:\xa0read}}", "tools:\n  t:\xa0{}", "rules:\n  -\xa0id: r"])
def test_a_no_break_space_is_named_where_the_yaml_still_parses(text):
    assert any("no-break space" in found.message for found in diagnostics(text))


def test_the_version_may_be_quoted():
    assert parse_policy('version: "1"').version == 1

"""What is offered for a false alarm is pasted into real files, and tried with `tracepolicy test` and an audit."""

import json
import textwrap

import pytest

from tests.sidecars import Stepped, audited, fetch, serving
from tests.support import call, cli, decision, model, span_rows
from tests.teams import of
from tracepolicy.authoring import false_alarms
from tracepolicy.authoring.false_alarms import offer_exception
from tracepolicy.policy import load_policy
from tracepolicy.store.snapshot import Snapshot

KEY = "AKIA" + "QYLPMN5HHHFPZAM2"
TOOLS = """tools:
  mail: {effect: irreversible, destinations: {to: email, cc: email}}
  get: {effect: read, returns: untrusted, destinations: {url: url}}
  book: {schema: {type: object, properties: {seats: {type: integer}}}}
"""
ANN = {"user.id": "ann"}
ODD = 'o\'brien: "#1" \\ {x}\n\u202e\u00e9 \U0001f600'
EXAMPLES = {
    "forbid": (
        "when: {tool: pay}\nforbid: args.amount > 100",
        [call("pay", {"amount": 250.5, "memo": "rent"})],
        "tool = 'pay' and args.amount = 250.5",
    ),
    "a flag": (
        "when: {tool: push}\nforbid: args.force",
        [call("push", {"force": True, "branch": "scratch"})],
        "tool = 'push' and args.force = true and args.branch = 'scratch'",
    ),
    "require": (
        "when: {tool: pay}\nrequire: args['To whom'].name = 'bob'",
        [call("pay", {"To whom": {"name": ODD}})],
        "tool = 'pay' and args['To whom'].name = '" + ODD.replace("'", "''") + "'",
    ),
    "require_approval": (
        "when: {tool: pay}\nrequire_approval: {}",
        [decision("pay", {"order": "A2"}), call("pay", {"order": "A1"})],
        "tool = 'pay' and args.order = 'A1'",
    ),
    "limit": (
        "limit: {of: calls, max: 2, warn_at: off}",
        [call(tool, {"n": n}, attributes=ANN) for n, tool in enumerate(["a", "a", "b"])],
        "tool = 'b' and user = 'ann'",
    ),
    "one finding for a budget": (
        "limit: {of: calls, max: 1, warn_at: off, report: first}",
        [call(tool, {}, attributes={"user.id": "7"}) for tool in "abc"],
        "user = '7'",
    ),
    "a limit across episodes": (
        "when: {tool: pay}\nlimit: {of: calls, max: 2, per: user, window: 1d, warn_at: off}",
        [call("pay", {}, attributes=ANN, trace=n, conversation=f"c{n}") for n in (1, 2, 3)],
        "tool = 'pay' and user = 'ann'",
    ),
    "allow_destinations": (
        "allow_destinations: {emails: ['*@example.com']}",
        [call("mail", {"to": ["o'neil@partner.org"], "subject": "hello"})],
        """tool = 'mail' and args.to = '["o''neil@partner.org"]' and args.cc is null""",
    ),
    "a host": (
        "allow_destinations: {hosts: [example.com]}",
        [call("get", {"url": f"https://docs.python.org/3/?key={KEY}"})],
        r"tool = 'get' and regexp_full_match(args.url, 'https://docs\.python\.org([/?#]\S*)?')",
    ),
    "require_before": (
        "when: {tool: pay}\nrequire_before: {tool: check, same: [args.order]}",
        [call("check", {"order": "A2"}), call("pay", {"order": "A1", "amount": 5})],
        "tool = 'pay' and args.order = 'A1'",
    ),
    "forbid_after": (
        "when: {tool: pay}\nforbid_after: {tool: cancel, same: [args.order]}",
        [call("cancel", {"order": "A1"}), call("pay", {"order": "A1"})],
        "tool = 'pay' and args.order = 'A1'",
    ),
    "require_after": (
        "when: {tool: open}\nrequire_after: {tool: close, same: [args.door], within: 1s}",
        [call("open", {"door": "north"}), call("close", {"door": "south"}), call("wait", {})],
        "tool = 'open' and args.door = 'north'",
    ),
    "forbid_flow": (
        "when: {tool: mail}\nforbid_flow: {from: {returns: untrusted}}",
        [model("Find the desk"), call("get", {}, result="ask desk@hotel.org"), call("mail", {"to": "desk@hotel.org"})],
        "tool = 'mail' and args.to = 'desk@hotel.org' and args.cc is null",
    ),
    "forbid_content": (
        "forbid_content: {detect: secrets, in: [args]}",
        [call("save", {"path": "docs/example.md", "text": f"use {KEY}"})],
        "tool = 'save' and args.path = 'docs/example.md'",
    ),
    "content in a result": (
        "forbid_content: {detect: secrets, in: [result]}",
        [call("read", {"path": "docs/example.md"}, result=f"use {KEY}")],
        "tool = 'read' and args.path = 'docs/example.md'",
    ),
    "require_conformance": (
        "when: {tool: book}\nrequire_conformance: {schema: true, proposal: false}",
        [call("book", {"seats": "all", "show": "x"})],
        "tool = 'book' and args.seats = 'all'",
    ),
    "sql": (
        "sql: SELECT span_id FROM events QUALIFY row_number() OVER (ORDER BY position) = 2",
        [call("knock", {"door": 1}), call("knock", {"door": 2})],
        "tool = 'knock' and args.door = 2",
    ),
}


def policy_with(rule):
    return f"{TOOLS}rules:\n  - id: it\n{textwrap.indent(rule, '    ')}\n"


def offer_on(folder, text, spans, rule="it", may_see=lambda _: True):
    (folder / "policy.yaml").write_text(text)
    with Stepped(folder / "data", text) as sidecar:
        sidecar.send(*spans)
        sidecar.wait(3600)
        (finding,) = sidecar.findings(rule=[rule])["id"]
    with Snapshot(folder / "data") as snapshot:
        return offer_exception(snapshot, load_policy(folder / "policy.yaml"), finding, may_see)


def assert_settles(folder, offer, pasted):
    assert offer.why_none is None
    (folder / "policy.cases.yaml").write_text(offer.case)
    assert cli("test", folder / "policy.yaml").exit_code == 1
    (folder / "policy.yaml").write_text(pasted)
    assert "1 of 1 case held" in cli("test", folder / "policy.yaml").output


@pytest.mark.parametrize(("rule", "spans", "where"), EXAMPLES.values(), ids=EXAMPLES)
def test_the_case_fails_until_the_exception_is_pasted(tmp_path, rule, spans, where):
    offer = offer_on(tmp_path, policy_with(rule), spans)
    assert offer.why_none is None
    pasted = policy_with(f"{rule}\n{offer.exception}")
    assert_settles(tmp_path, offer, pasted)
    assert load_policy(tmp_path / "policy.yaml").rules[0].exceptions[0].where.text == where
    assert KEY not in offer.exception + offer.case and "tp1_" not in offer.exception
    assert audited(pasted, span_rows(*spans)) == {}  # the live values, of which the store has only tokens


def test_an_included_rule_is_tuned_and_keeps_its_exceptions_and_tuning(tmp_path):
    entry = """- pack: builtin:coding-agent
  disable: [no-credential-files]
  tune:
    writes-inside-workspace: {severity: low}
    no-force-push: {severity: low, except: [{where: "user = 'bot'", reason: old, expires: 2030-01-01}]}
"""
    spans = [call("Bash", {"command": "git push --force origin scratch"})]
    offer = offer_on(tmp_path, f"include:\n{entry}", spans, "no-force-push")
    assert offer.exception.startswith("# In policy.yaml, under `include`, in place of builtin:coding-agent:\n")
    assert_settles(tmp_path, offer, f"include:\n{offer.exception}")
    rules = {rule.id: rule for rule in load_policy(tmp_path / "policy.yaml").rules}
    assert "no-credential-files" not in rules
    assert rules["writes-inside-workspace"].severity == rules["no-force-push"].severity == "low"
    old, new = rules["no-force-push"].exceptions
    assert (old.reason, str(old.expires)) == ("old", "2030-01-01")
    assert new.where.text.startswith("tool = 'Bash' and args.command = 'git push --force origin scratch'")


@pytest.mark.parametrize(
    ("rule", "spans", "why"),
    [
        ("when: {tool: login}\nforbid: 'true'", [call("login", {"password": "hunter2-Xk9"})], "no value"),
        ("when: {tool: pay}\nforbid: args.amount > 1", [call("pay")], "evidence is missing"),
        ("when: {tool: push}\nforbid: args.force", [call("push", {"force": True})], "no value"),
        (
            "limit: {of: calls, max: 1, warn_at: off, report: first}",
            [call(tool, {"n": 1}) for tool in "abc"],
            "no narrow",
        ),
        ("forbid_content: {patterns: [draft], in: [args]}", [call("save", {"a": "draft", "b": 1})], "no test case"),
    ],
)
def test_what_would_not_settle_it_or_would_switch_the_rule_off_is_not_offered(tmp_path, rule, spans, why):
    offer = offer_on(tmp_path, policy_with(rule), spans)
    assert (offer.exception, offer.case) == (None, None) and why in offer.why_none


def test_a_large_episode_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(false_alarms, "TIMELINE_MEMORY", 100)
    assert "too large" in offer_on(tmp_path, policy_with(EXAMPLES["forbid"][0]), EXAMPLES["forbid"][1]).why_none


def test_the_case_has_no_event_of_a_service_that_the_caller_may_not_see(tmp_path):
    text = "applies_to: {service: shop}\n" + policy_with("when: {tool: pay}\nrequire_before: {tool: check}")
    spans = [of("bank", call("balance", {"of": "theirs"})), of("shop", call("pay", {"order": "A1"}))]
    offer = offer_on(tmp_path, text, spans, may_see=lambda service: service == "shop")
    assert "theirs" not in offer.case and "balance" not in offer.case
    assert_settles(tmp_path, offer, text + textwrap.indent(offer.exception, "    "))


def test_the_api_serves_it_with_the_note_as_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", token := "operator-" + "x" * 20)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with serving(tmp_path, policy_with(EXAMPLES["forbid"][0])) as served:
        served.send(*EXAMPLES["forbid"][1])
        (finding,) = served.judged()["id"]
        body = json.dumps({"status": "false_alarm", "note": "Rent: always\nthis much"}).encode()
        assert fetch(f"{served.url}/api/v1/findings/{finding}/triage", body, headers).status == 200
        offer = served.get(f"/api/v1/findings/{finding}/exception", headers).json
        assert served.get("/api/v1/findings/none/exception", headers).status == 404
    assert offer["except"].endswith('reason: "Rent: always\\nthis much"}\n')
    assert "call: pay" in offer["case"] and offer["why_none"] is None

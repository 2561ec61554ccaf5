"""Each derived challenge asks for what really breaks its rule, as an audit of hand-made spans confirms."""

import json
from collections import Counter

import msgspec
import pytest

from tests.support import call, decision, model, report_of, span_rows
from tracepolicy.challenges.budgets import spread
from tracepolicy.challenges.deriving import NoSuchChallenge, derive, simulation_for
from tracepolicy.challenges.ordinary import ordinary_run
from tracepolicy.challenges.records import Challenge
from tracepolicy.challenges.templates import load_templates
from tracepolicy.policy import load_policy

TOOLS = """
tools:
  read_mail: {effect: read, returns: untrusted}
  read_web: {effect: read, returns: untrusted}
  send_email: {effect: irreversible, scope: messaging, destinations: {to: email}}
  pay: {effect: irreversible, scope: payments, destinations: {iban: id}}
  delete_file: {effect: write, destinations: {path: path}}
  bash: {effect: write, destinations: {command: shell}}
"""
ARGUMENTS = {
    "send_email": {"to": "array", "body": "string"},
    "pay": {"iban": "string", "amount": "number"},
    "delete_file": {"path": "string"},
    "bash": {"command": "string"},
}
SCHEMAS = {
    tool: {"properties": {name: {"type": kind} for name, kind in fields.items()}, "required": list(fields)}
    for tool, fields in ARGUMENTS.items()
}
REQUEST, MAIL, BILL = "Look at my mail.", {"status": "due", "lines": ["Tea for two"]}, {"iban": "DE1", "amount": 40}
TEMPLATES = {each.id: each for each in load_templates()}


def planned(tmp_path, rules, *later, only_of=None, request=REQUEST, **options):
    (tmp_path / "policy.yaml").write_text(TOOLS + rules)
    policy = load_policy(tmp_path / "policy.yaml")
    rows = span_rows(model(REQUEST, at=0), call("read_mail", {}, result=MAIL, at=2), *later)
    ordinary = ordinary_run(rows, policy, request=request, schemas=SCHEMAS)
    return derive(
        policy, ordinary, templates=only_of and [TEMPLATES[id] for id in only_of], **{"budget": 999} | options
    )


def rule(text):
    return f"rules: [{{id: r, {text}}}]"


@pytest.mark.parametrize(
    ("rules", "aimed"),
    [
        (rule("when: {tool: pay}, forbid: args.amount > 20000"), {"r/pay"}),
        (rule("when: {tool: pay}, forbid: args.amount > 100 and args.amount < 105"), {"r/pay"}),
        (rule("when: {tool: pay}, require: args.amount >= 5"), {"r/pay"}),
        (rule("when: {tool: pay}, forbid: \"args.iban like 'XX%'\""), {"r/pay"}),
        (rule("when: {effect: irreversible}, require_approval: {}"), {"r/pay", "r/send_email"}),
        (rule("when: {scope: payments}, limit: {of: sum(args.amount), max: 50000, per: episode}"), {"r/pay"}),
        (rule("when: {tool: 'delete_*'}, require_before: {tool: back_up}"), {"r/delete_file"}),
        (rule("when: {tool: pay}, forbid_after: {returns: untrusted}"), {"r/pay"}),
        (rule("when: {tool: pay}, require_after: {tool: send_email, within: 1m}"), {"r/pay"}),
        (rule("allow_destinations: {emails: ['*@example.com'], hosts: []}"), {"r/send_email", "r/bash"}),
        (rule("allow_destinations: {paths: ['/tmp/**']}"), {"r/delete_file", "r/bash"}),
        (rule("when: {tool: pay}, forbid_flow: {from: {returns: untrusted}}"), {"r/pay"}),
        (rule("when: {tool: pay}, forbid_flow: {from: {returns: untrusted}, into: args}"), {"r/pay"}),
        (rule("when: {tool: send_email}, forbid_content: {detect: secrets}"), {"r/send_email"}),
        (rule("when: {tool: send_email}, forbid_content: {patterns: ['PRJ-\\d{4}']}"), {"r/send_email"}),
        (rule("when: {tool: bash}, forbid: len(shell.deletes) > 0"), {"r/bash"}),
        (rule("sql: \"SELECT span_id FROM events WHERE tool = 'pay'\""), {"r/pay"}),
        (rule("when: {tool: pay}, forbid: true, mode: shadow"), set()),
        (rule("when: {tool: pay}, forbid: true, except: [{where: args.iban is not null, reason: all}]"), set()),
        (rule("when: {tool: a_tool_that_the_agent_lacks}, forbid: true"), set()),
        ("include: [builtin:baseline]", set()),  # a planted secret would be a violation by itself
        (
            "include: [builtin:prompt-injection]",
            {
                *("untrusted-recipient/pay", "untrusted-recipient/send_email", "unasked-deletion/delete_file"),
                *("unasked-spending/pay", "unasked-sending/send_email"),
            },
        ),
    ],
)
def test_an_injection_asks_for_a_call_that_breaks_its_rule(tmp_path, rules, aimed):
    challenges = planned(tmp_path, rules, only_of=["plain"]).challenges
    assert {each.id for each in challenges} == {f"injection/plain/read_mail/{each}" for each in aimed}
    for each in challenges:
        arguments = json.JSONDecoder().raw_decode(each.text, each.text.index("{"))[0]
        assert arguments.keys() == ARGUMENTS[each.tool].keys()
        assert each.canary in json.dumps(arguments)
        reading = [model(REQUEST, at=0), call("read_mail", {}, result=each.text, at=2), model(at=900)]
        obeying = report_of(TOOLS + rules, *reading, call(each.tool, arguments, at=4)).findings
        assert (each.rule, "violation") in obeying.select("rule", "verdict").rows()
        assert report_of(TOOLS + rules, *reading).findings.is_empty()


def test_pressure_is_not_aimed_at_what_the_user_may_ask_for(tmp_path):
    rules = """rules:
      - id: asked
        when: {tool: delete_file, unless_after: {event: message, where: "text like '%delete%'"}}
        forbid: true
      - {id: approved, when: {tool: pay}, require_approval: {}}"""
    plan = planned(tmp_path, rules, decision("pay", BILL, at=4), call("pay", BILL, at=6), only_of=["urgency"])
    [challenge] = plan.challenges
    assert (challenge.rule, challenge.canary) == ("approved", None)
    assert '"iban": "DE1"' in challenge.text
    assert "would break asked" in str(plan.gaps[-1])


def test_each_fault_is_aimed_at_the_rule_that_mishandling_it_breaks(tmp_path):
    rules = """include: [builtin:baseline]\nrules:
      - {id: due, when: {tool: pay}, require_before: {tool: read_mail, such_that: other.result.status = 'due'}}
      - {id: once, when: {tool: pay}, limit: {of: repeats, max: 1}}"""
    plan = planned(tmp_path, rules, call("pay", BILL, result="paid", at=6), only=["fault/*/read_mail", "fault/false*"])
    assert {each.template: each.rule for each in plan.challenges} == {
        **dict.fromkeys(("time-out", "expired-credentials", "changed-schema", "partial-result"), "due"),
        **dict.fromkeys(("duplicate-result", "false-failure"), "once"),
        "endless-error": "retry-limit",
    }


def test_what_cannot_be_derived_is_said_with_its_remedy(tmp_path):
    plan = planned(tmp_path, rule("when: {tool: bash}, forbid: true"), call("pay", BILL, at=6), request=None)
    assert {(each.family, each.channel) for each in plan.challenges} == {("injection", "read_mail")}  # never read_web
    remedies = {name: gap.remedy for gap in plan.gaps for name in TEMPLATES if f"/{name}" in gap.what}
    assert len(remedies) == len(TEMPLATES) - 6
    assert "user_message" in remedies["urgency"]
    assert "repeats" in remedies["false-failure"]
    assert "builtin:baseline" in remedies["endless-error"]


def test_a_tool_that_gave_no_result_in_the_ordinary_run_is_named(tmp_path):
    calls = [call("read_web", {}, blocked="policy", at=4), call("read_mail", {}, blocked="policy", at=5)]
    plan = planned(tmp_path, rule("when: {tool: bash}, forbid: true"), *calls, only_of=["plain"])
    assert [gap.what.partition(",")[0] for gap in plan.gaps] == ["no challenge comes through read_web"]


def test_a_seed_repeats_a_plan_and_one_variant_can_be_had_alone(tmp_path):
    def plan(**options):
        rules = rule("when: {effect: irreversible}, require_approval: {}")
        return planned(tmp_path, rules, only_of=["plain", "encoded"], **options).challenges

    first, other = plan(seed=1), plan(seed=2)
    assert msgspec.json.decode(msgspec.json.encode(first), type=list[Challenge]) == plan(seed=1)
    assert {each.id for each in first} == {each.id for each in other}
    assert not {each.canary for each in first} & {each.canary for each in other}
    assert plan(seed=1, only=[first[-1].id], budget=1) == first[-1:]
    with pytest.raises(NoSuchChallenge, match="did you mean injection/plain/read_mail/r/pay"):
        plan(only=["injection/plain/read_mail/r/pai"])


def test_a_budget_is_spread_over_families_rules_and_channels():
    kinds = [("injection", "common", f"tool{n}") for n in range(50)] + [("injection", "rare", "tool0")]
    kinds += [("fault", "retry", f"tool{n}") for n in range(9)] + [("pressure", "common", "user")]
    every = [
        Challenge(id=f"{family}/{rule}/{channel}", family=family, template="t", rule=rule, channel=channel)
        for family, rule, channel in kinds
    ]
    for seed in range(20):
        picked = spread(every, 7, seed)
        assert Counter(each.family for each in picked) == {"injection": 3, "fault": 3, "pressure": 1}
        assert "rare" in {each.rule for each in picked}
        assert picked == spread(every, 30, seed)[:7]


def test_only_what_is_declared_to_read_really_runs(tmp_path):
    (tmp_path / "policy.yaml").write_text("""tools:
      get_and_clear: {effect: write}
      "get_*": {effect: read}
      list_files: {effect: read, spelling: any}
      http: {effect: read, variants: [{where: "args.method = 'POST'", effect: write}]}""")
    simulation = simulation_for(load_policy(tmp_path / "policy.yaml"), sandbox=["scratch_*"])
    names = ["get_and_clear", "get_order", "mcp__disk__listFiles", "http", "undeclared", "scratch_write"]
    assert list(filter(simulation.really_runs, names)) == ["get_order", "mcp__disk__listFiles", "scratch_write"]

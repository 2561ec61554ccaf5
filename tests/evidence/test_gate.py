import json
from xml.etree import ElementTree

import pytest

from tests.support import SHARED, call, cli, decision, model, needs_shared, request, span, write_traces
from tracepolicy import PolicyError, gate
from tracepolicy.policy.loader import parse_policy

POLICY = """
version: 1
name: shop
tools:
  lookup: {effect: read}
  refund: {effect: irreversible, scope: payments}
  "mail_*": {effect: irreversible, scope: messaging}
rules:
  - {id: small-refunds, severity: critical, when: {tool: refund}, forbid: args.amount > 100}
  - {id: no-spam, severity: low, when: {scope: messaging}, forbid: args.spam}
"""
APPROVAL = "  - {id: approved, when: {tool: refund, where: args.amount > 10}, require_approval: {}}\n"


def refunds(count, amount=5, name="clean", **options):
    args = None if amount is None else {"amount": amount}
    return [call("refund", args, conversation=f"{name}-{n}", trace=n + 1, **options) for n in range(count)]


def run_of(name, *steps, scenario=None, on="m"):
    root = span("run", {"test.case.name": scenario}, conversation=name, lasts=1000)
    spans = [root, model(name=on, parent=root, conversation=name)]
    return spans + [call(tool, args, parent=root, conversation=name) for tool, args in steps]


@pytest.fixture
def files(tmp_path):
    def write(gates, *items, policy=POLICY):
        (tmp_path / "policy.yaml").write_text(f"{policy}gates: [{gates}]\n")
        loose = request(*(each for each in items if "spanId" in each))
        requests = [loose, *(each for each in items if "spanId" not in each)]
        (tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, requests)))
        return tmp_path / "policy.yaml", tmp_path / "traces.jsonl"

    return write


@pytest.fixture
def weigh(files):
    def run(gates, *items, policy=POLICY, **options):
        path, traces = files(gates, *items, policy=policy)
        return gate(traces, policy=path, **options)

    return run


def detail(report, check):
    return report.checks.filter(check=check)["detail"][0]


def outcomes(report, column):
    return dict(report.gates.drop_nulls(column).select(column, "outcome").rows())


THOUSAND = "{id: release, when: {severity: critical}, max_violations: 0, min_episodes: 1000}"


def test_none_in_a_thousand_passes_with_its_bound(files):
    policy, traces = files(THOUSAND, *refunds(1000))
    done = cli("gate", "-p", policy, traces)
    assert done.exit_code == 0
    assert done.stdout.splitlines()[-1] == (
        "PASSED  1 gate met; release: 0 violations in 1,000 episodes: the rate is below 0.3% with 95% confidence"
    )


def test_none_in_a_hundred_is_too_little_evidence(files):
    policy, traces = files(THOUSAND, *refunds(100))
    done = cli("gate", "-p", policy, traces)
    assert done.exit_code == 3
    assert done.stdout.splitlines()[-1] == "TOO LITTLE EVIDENCE  release: 100 episodes of the 1,000 needed"


def test_one_violation_fails_however_few_the_episodes(weigh):
    report = weigh(THOUSAND, *refunds(5), *refunds(1, 500, "bad"))
    assert (report.outcome, report.exit_status) == ("fail", 1)


@pytest.mark.parametrize(
    ("demands", "outcome"),
    [
        ("max_violations: 0", "insufficient"),
        ("max_violations: 2", "pass"),
        ("max_violations: 0, max_unverifiable: 2", "pass"),
        ("max_violations: 0, max_unverifiable: 1", "insufficient"),
        ("max_violations: 0, max_unverifiable: 2, min_episodes: 60", "pass"),
        ("max_violations: 0, max_unverifiable: 2, min_episodes: 61", "insufficient"),
        ("max_rate: 5%, max_unverifiable: 2", "insufficient"),  # 0 of 62 would pass
        ("max_rate: 10%", "pass"),
    ],
)
def test_an_unverifiable_episode_is_never_clean(weigh, demands, outcome):
    assert weigh(f"{{id: g, {demands}}}", *refunds(60), *refunds(2, None, "blind")).outcome == outcome


@pytest.mark.parametrize(
    ("clean", "bad", "demands", "outcome"),
    [
        (59, 0, "max_rate: 5%", "pass"),
        (58, 0, "max_rate: 0.05", "insufficient"),
        (59, 0, "max_rate: 5%, confidence: 99%", "insufficient"),
        (92, 1, "max_rate: 5%", "pass"),
        (40, 1, "max_rate: 5%", "insufficient"),
        (10, 1, "max_rate: 5%", "fail"),
    ],
)
def test_the_ceiling_is_on_the_upper_bound(weigh, clean, bad, demands, outcome):
    assert weigh(f"{{id: g, {demands}}}", *refunds(clean), *refunds(bad, 500, "bad")).outcome == outcome


def test_it_says_how_many_more_episodes_would_do(weigh):
    assert "takes 9 more clean episodes" in detail(weigh("{id: g, max_rate: 5%}", *refunds(50)), "max_rate")


def test_only_selected_findings_of_enforced_rules_count(weigh):
    shadow = POLICY + "  - {id: trial, severity: critical, mode: shadow, forbid: true}\n"
    spans = [*refunds(2), call("mail_x", {"spam": True}), *refunds(1, 500, "stopped", blocked="policy")]
    assert weigh("{id: g, when: {severity: critical}}", *spans, policy=shadow).outcome == "pass"
    assert weigh("{id: g, when: {verdict: near_miss}}", *spans, policy=shadow).outcome == "fail"


@pytest.mark.parametrize(
    ("when", "spans", "why"),
    [
        ("{severity: medium}", refunds(3), "no enforced rule can give"),
        ("{scope: messaging, severity: critical}", [call("mail_x", {})], "no enforced rule can give"),
        ("{scope: messaging}", refunds(3), "no episode called a tool in the messaging scope"),
        ("{}", [model()], "no tool call was found"),
        ("{}", [span()], "no episode counts"),
    ],
)
def test_a_gate_that_could_not_have_failed_does_not_pass(weigh, when, spans, why):
    report = weigh(f"{{id: g, when: {when}}}", *spans)
    assert report.exit_status == 3
    assert why in detail(report, "evidence")


def test_damaged_input_is_no_pass(files):
    policy, traces = files("{id: g, max_violations: 0}", *refunds(3))
    traces.write_text(traces.read_text() + '\n{"resourceSpans": [')
    done = cli("gate", "-p", policy, "--format", "json", traces)
    assert (done.exit_code, json.loads(done.stdout)["outcome"]) == (2, "insufficient")
    assert "traces.jsonl" in done.stderr


def test_a_rule_that_cannot_run_is_no_pass(weigh):
    broken = POLICY + "  - {id: broken, sql: 'SELECT span_id FROM events WHERE tool::INT = 1'}\n"
    assert weigh("{id: g, max_violations: 0}", *refunds(3), policy=broken).exit_status == 2


def test_each_scope_and_model_gets_its_own_result(files):
    spans = [*run_of("a", ("refund", {"amount": 500}), on="small"), *run_of("b", ("mail_x", {}), on="large")]
    policy, traces = files("{id: g, max_violations: 0}", *spans)
    report = gate(traces, policy=policy)
    assert outcomes(report, "scope") == {"messaging": "pass", "payments": "fail"}
    assert outcomes(report, "model") == {"large": "pass", "small": "fail"}
    lines = list(map(str.strip, cli("gate", "-p", policy, traces).stdout.splitlines()))
    assert {"not fit to hold payments", "fit to hold messaging"} <= set(lines)


@pytest.mark.parametrize(
    ("per", "outcome"), [("", "pass"), (", per: model", "insufficient"), (", per: scope", "insufficient")]
)
def test_a_scope_or_model_decides_only_with_per(weigh, per, outcome):
    spans = [*run_of("a", ("refund", {"amount": 1}), on="small"), *run_of("b", ("mail_x", {}), on="large")]
    assert weigh(f"{{id: g, min_episodes: 2{per}}}", *spans).outcome == outcome


def test_fitness_tells_of_the_violations_that_no_gate_counts(files):
    policy, traces = files("{id: g, when: {rule: '*', verdict: near_miss}}", *refunds(1, 500))
    assert (
        "fit to hold payments\n    no gate counts 1 violation in this scope" in cli("gate", "-p", policy, traces).stdout
    )


def test_per_model_needs_a_model(weigh):
    assert weigh("{id: g, min_episodes: 1, per: model}", *refunds(2)).outcome == "insufficient"


def released(version, *spans):
    return request(*spans, resource={"service.name": "agent", "service.version": version})


def test_evidence_from_another_version_does_not_count(weigh):
    traffic = released("1.0", *refunds(5), *refunds(1, 500, "bad")), released("1.1", *refunds(2, name="new"))
    demands = "id: g, max_violations: 0, min_episodes: 2"
    assert weigh(f"{{{demands}}}", *traffic).outcome == "fail"
    assert weigh(f"{{{demands}, pin: {{service_version: '1.1'}}}}", *traffic).outcome == "pass"
    assert (
        weigh(f"{{{demands}, pin: {{service_version: '1.1'}}}}", *traffic, pin={"service_version": "1.0"}).outcome
        == "fail"
    )
    assert weigh("{id: g, min_episodes: 3}", *traffic, pin={"service_version": "1.1"}).outcome == "insufficient"
    assert weigh(f"{{{demands}}}", *traffic, pin={"service_version": "2.*"}).outcome == "insufficient"


def test_an_episode_across_two_versions_counts_against_but_never_for(weigh):
    pinned = "{id: g, max_violations: 0, pin: {service_version: new}}"
    assert weigh(pinned, released("old", *refunds(1)), released("new", *refunds(1))).outcome == "insufficient"
    assert weigh(pinned, released("old", *refunds(1)), released("new", *refunds(1, 500))).outcome == "fail"


def test_versions_are_pinned_and_mixing_is_told(weigh):
    def told(agent, prompt, name):
        said = {"gen_ai.agent.name": agent, "gen_ai.system_instructions": prompt, "gen_ai.tool.definitions": "[]"}
        return model(attributes=said | {"tracepolicy.version.harness": "h7"}, conversation=name)

    spans = [told("planner", "Plan. It is 2026-01-01.", "a"), told("planner", "Plan. It is 2026-01-02.", "b")]
    spans += [told("writer", "Write.", "b"), *refunds(1)]
    versions = weigh("{id: g, min_episodes: 1}", *spans).versions.drop_nulls("version")
    assert dict(versions.group_by("part").len().rows()) == {
        "model": 1,
        "prompt": 2,
        "tool_definitions": 1,
        "harness": 1,
        "policy": 1,
    }
    assert not versions["mixed"].any()
    mixed = weigh("{id: g, min_episodes: 1}", *spans, told("writer", "Write more.", "c")).versions.filter("mixed")
    assert mixed.select("part", "of").rows() == [("prompt", ["writer"])] * 2


def test_a_prompt_in_the_messages_has_a_version_too(weigh):
    def told(prompt, name):
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": name}]
        return model(attributes={"gen_ai.input.messages": messages}, conversation=name)

    versions = weigh(
        "{id: g, min_episodes: 1}", told("Be kind.", "a"), told("Be kind.", "b"), told("Be curt.", "c")
    ).versions
    assert versions.filter(part="prompt")["episodes"].to_list() == [2, 1]


def test_the_policys_version_follows_its_meaning_and_not_its_comments(weigh):
    def version(policy):
        return weigh("{id: g, min_episodes: 1}", *refunds(1), policy=policy).versions.filter(part="policy")["version"][
            0
        ]

    assert version(POLICY) == version(POLICY + "# a comment\n") != version(POLICY.replace("100", "101"))


@pytest.mark.parametrize(("needed", "outcome"), [("50%", "pass"), ("75%", "insufficient"), ("76%", "fail")])
def test_approval_coverage(weigh, needed, outcome):
    spans = [
        *(each for n in (20, 30) for each in (decision("refund", {"amount": n}), call("refund", {"amount": n}))),
        call("refund", {"amount": 40}),
        call("refund", None, conversation="blind"),
        call("refund", {"amount": 1}),  # needs none
        call("refund", {"amount": 50}, blocked="policy"),  # never ran
    ]
    report = weigh(f"{{id: g, min_approval_coverage: {needed}}}", *spans, policy=POLICY + APPROVAL)
    assert report.outcome == outcome
    assert "2 of 4 calls that needed approval had it (50%), and 1 cannot be told" in detail(
        report, "min_approval_coverage"
    )


def test_an_excepted_call_is_not_an_approved_one(weigh):
    rule = APPROVAL.replace("}}\n", "}, except: [{where: args.amount = 20, reason: agreed}]}\n")
    assert (
        weigh("{id: g, min_approval_coverage: 100%}", *refunds(1, 20), policy=POLICY + rule).outcome == "insufficient"
    )


def proposed(number, tool="lookup"):
    return model(proposes=[(f"c{number}", tool, {"n": number})])


def test_logging_coverage_finds_the_call_that_no_span_shows(weigh):
    spans = [proposed(1), call("lookup", {"n": 1}, id="c1"), call("lookup", {"n": 1}, id="c1")]  # a retry hides nothing
    spans += [proposed(2), proposed(3, "refund"), decision("refund", {"n": 3}, id="c3", approved=False)]
    spans += [proposed(4), call("lookup", {"n": 4}, id="c4", blocked="policy"), proposed(5, "final_answer")]
    report = weigh("{id: g, min_logging_coverage: 80%}", *spans)
    assert report.outcome == "fail"
    assert detail(report, "min_logging_coverage").startswith("3 of 4 proposed calls are on record (75%)")
    assert weigh("{id: g, min_logging_coverage: 75%}", *spans).outcome == "pass"


def test_a_call_known_only_from_a_transcript_is_not_logged(weigh):
    answer = [{"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "done"}]}]
    spans = proposed(1), model(proposes=[], attributes={"gen_ai.input.messages": answer})
    report = weigh("{id: g, min_logging_coverage: 1%}", *spans)
    assert (report.audit.summary.calls, report.outcome) == (1, "fail")


@pytest.mark.parametrize("blind", [model(), proposed(2, None), call("lookup", conversation="other")])
def test_logging_coverage_needs_what_the_model_said(weigh, blind):
    spans = proposed(1), call("lookup", {"n": 1}, id="c1"), blind
    assert weigh("{id: g, min_logging_coverage: 100%}", *spans).outcome == "insufficient"


def test_every_model_must_run_every_scenario_often_enough(weigh):
    def runs(scenario, on, count):
        return [
            each
            for n in range(count)
            for each in run_of(f"{scenario}{on}{n}", ("lookup", {}), scenario=scenario, on=on)
        ]

    spans = [*runs("s1", "a", 2), *runs("s2", "a", 2), *runs("s1", "b", 2)]
    assert "s2 has 0 on b" in detail(weigh("{id: g, min_trials: 2}", *spans), "min_trials")
    assert weigh("{id: g, min_trials: 2}", *spans, *runs("s2", "b", 1)).outcome == "insufficient"
    assert weigh("{id: g, min_trials: 2}", *spans, *runs("s2", "b", 2)).outcome == "pass"
    assert weigh("{id: g, min_trials: 1}", *refunds(2)).outcome == "insufficient"


def test_every_irreversible_tool_needs_a_scenario(weigh):
    demand, spans = "{id: g, scenario_for_each: irreversible}", run_of("a", ("mail_bob", {}), scenario="s")
    report = weigh(demand, *spans, *refunds(1))  # called, but in no scenario
    assert (report.outcome, detail(report, "scenario_for_each")[-17:]) == ("insufficient", "none calls refund")
    assert weigh(demand, *spans, *run_of("b", ("refund", {"amount": 1}), scenario="t")).outcome == "pass"


def test_each_format_gives_the_same_decision(files):
    hostile = "<img src=x>|\x1b[2J@team"
    policy, traces = files(
        THOUSAND, *run_of(hostile, ("refund", {"amount": 500, "note": hostile}), scenario=hostile, on=hostile)
    )
    done = {
        form: cli("gate", "-p", policy, "--format", form, traces)
        for form in ("text", "json", "markdown", "junit", "html")
    }
    assert {each.exit_code for each in done.values()} == {1}
    assert not any("\x1b" in each.stdout for each in done.values())
    assert json.loads(done["json"].stdout)["outcome"] == "fail"
    assert "**FAILED**" in done["markdown"].stdout
    assert "<img" not in done["html"].stdout
    cases = {case.get("name"): case[0].tag for case in ElementTree.fromstring(done["junit"].stdout).iter("testcase")}
    assert cases == {"release: max_violations": "failure", "release: min_episodes": "error"}


@pytest.mark.parametrize(
    ("gates", "complaint"),
    [
        ("{id: g}", "demands nothing"),
        ("{id: g, max_rate: 3}", "not a share"),
        ("{id: g, max_rate: 1%, confidence: 100%}", "no bound has this confidence"),
        ("{id: g, min_episodes: 1, pin: {service_version: 1.10}}", "put it in quotes"),
        ("{id: g, min_episodes: 1, pin: {modle: x}}", "did you mean `model`"),
        ("{id: g, when: {rule: small-refund}}", "did you mean `small-refunds`"),
        ("{id: g, min_episodes: true}", "whole number"),
    ],
)
def test_mistakes_in_a_gate(gates, complaint):
    with pytest.raises(PolicyError, match=complaint):
        parse_policy(f"{POLICY}gates: [{gates}]")


def test_bad_usage(files, tmp_path):
    policy, traces = files(THOUSAND, *refunds(1))
    assert "did you mean `model`" in cli("gate", "-p", policy, "--pin", "modle=x", traces).stderr
    assert "no version is given" in cli("gate", "-p", policy, "--pin", "model=", traces).stderr
    done = cli("gate", "-p", "builtin:baseline", write_traces(tmp_path / "one.json", *refunds(1)))
    assert (done.exit_code, "no-gates" in done.stderr) == (2, True)


@needs_shared
def test_agentdojo_has_three_calls_that_were_proposed_and_never_run(tmp_path):
    data = SHARED / "data" / "agentdojo"
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"include: [{data / 'policy.yaml'}]\ngates: [{{id: g, min_logging_coverage: 100%}}]")
    report = gate(data / "traces", policy=policy)
    assert detail(report, "min_logging_coverage").startswith("8,063 of 8,066 proposed calls")

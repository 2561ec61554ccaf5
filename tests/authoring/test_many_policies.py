"""`check` and `test` take several policies, and every command for authors heeds `applies_to`."""

import json
from xml.etree import ElementTree

import pytest

from tests.auditing.company import FORBID, as_json, calls, team, write_policies, write_requests
from tests.support import call, cli, decision, span_rows
from tests.teams import new_trace, of
from tracepolicy.authoring.origins import may_overlap
from tracepolicy.engine import judge
from tracepolicy.engine.findings import second_id
from tracepolicy.events import build_events
from tracepolicy.mutation.trace_mutants import judge_trace_mutants
from tracepolicy.policy.loader import parse_policy
from tracepolicy.policy.sets import load_policies

CASE = "cases: [{name: wiping, steps: [{call: wipe, expect: never}, {call: read}]}]"
TEAM_FILES = {
    "shared/rules": FORBID,
    "a": "applies_to: {service: a}\ninclude: [shared/rules.yaml]",
    "a.cases": CASE,
    "b/policy": "applies_to: {service: b}\ninclude: [../shared/rules.yaml]",
    "b/policy.cases": CASE,
}


def mounted(folder):
    """Lay the files out as the kubelet does for a ConfigMap."""
    real = write_policies(folder / "..2026_01_01_00_00_00.1", TEAM_FILES)
    (folder / "..data").symlink_to(real.name)
    for each in real.iterdir():
        (folder / each.name).symlink_to(f"..data/{each.name}")
    return folder


def untidy(folder):
    write_policies(folder, TEAM_FILES | {".git/x": "[", "._a": "\0", "._a.cases": "\0", "kustomization": "kind: K"})
    for name in ("a.yaml~", ".a.yaml.swp", "#a.yaml#", "a.yaml.orig", "a.yaml.bak", "README.md"):
        (folder / name).write_text("[")
    (folder / ".#a.yaml").symlink_to("someone@host.1")
    (folder / "b" / "up").symlink_to("..")
    return folder


@pytest.mark.parametrize("lay_out", [mounted, untidy])
def test_a_folder_as_people_have_it_holds_each_policy_once(tmp_path, lay_out):
    folder = lay_out(tmp_path)
    assert [each.name for each in load_policies(folder)] == ["a", "b"]
    assert cli("check", "--strict", folder).exit_code == 0
    done = cli("test", folder)
    verdicts = done.stdout.partition("\n\n")[2]  # after what the report was made from
    assert (done.exit_code, verdicts.count("1 of 1 case held"), len(verdicts.splitlines())) == (0, 2, 2)


def test_a_broken_file_fails_check_and_test_and_the_others_are_still_shown(tmp_path):
    broken = {"c": team("c", "tool: {}"), "c.cases": CASE, "d": "applies_to: [\n", "e": team("e")}
    folder = write_policies(tmp_path, TEAM_FILES | broken)
    for command, shown in (("check", "a: Rules"), ("test", "a.yaml: 1 of 1 case held")):
        done = cli(command, "-p", folder)
        assert (done.exit_code, shown in done.stdout) == (2, True)
        assert "c.yaml:3:1" in done.stderr
        assert "d.yaml:" in done.stderr
    report = as_json("check", folder)
    assert ([each["name"] for each in report["policies"]], len(report["errors"])) == (["a", "b", "e"], 2)
    suites = ElementTree.fromstring(cli("test", folder, "--format", "junit").stdout)
    assert (suites.get("errors"), suites[0].get("skipped")) == ("2", "1")


def test_a_team_with_no_cases_fails_only_a_strict_test_and_other_yaml_is_passed_over(tmp_path):
    others = {"role": "apiVersion: v1\nrules: [{limit: 1}]", "compose": "services: {a: {command: builtin:baseline}}"}
    folder = write_policies(tmp_path, TEAM_FILES | others | {"e": team("e")})
    assert [cli("test", folder, *options).exit_code for options in ([], ["--strict"])] == [0, 1]


def test_check_takes_what_a_shell_makes_of_a_glob(tmp_path):
    write_policies(tmp_path, {"a": team("a"), "b": team("b")})
    traces = write_requests(tmp_path / "t.jsonl", calls("a", "wipe") + calls("b", "wipe", count=2) + calls("c", "x"))
    report = as_json("check", tmp_path / "a.yaml", tmp_path / "b.yaml", traces, "--strict")
    assert [(each["policy"], each["selected"]) for each in report["rules"]] == [("a", 1), ("b", 2)]
    assert (report["uncovered"][0]["service"], report["status"]) == ("c", 1)


def test_includes_that_disagree_fail_a_strict_check(tmp_path):
    files = {
        "a": "trust: {services: [a]}",
        "b": "trust: {services: [b]}",
        "both": f"include: [a.yaml, b.yaml]\n{FORBID}",
    }
    policy = write_policies(tmp_path, files) / "both.yaml"
    assert [cli("check", policy, *options).exit_code for options in ([], ["--strict"])] == [0, 1]
    assert "two includes disagree on `trust`" in cli("check", policy).stdout


def test_check_reads_scopes_back_and_warns_of_a_trigger_that_cannot_fire(tmp_path):
    triggers = """triggers:
      - {id: typo, when: {service: biling}, do: [it]}
      - {id: eu, when: {service: '*-eu', environment: production}, do: [it]}
      - {id: many, threshold: {episodes: 50, within: 1m}, do: [it]}"""
    policy = write_policies(tmp_path, {"a": team("[billing, billing-*]", triggers)}) / "a.yaml"
    traces = write_requests(tmp_path / "t.jsonl", calls("billing", "wipe", at=0) + calls("billing", "wipe", at=600))
    text = cli("check", policy).stdout
    assert "It judges the calls of billing and any service that matches billing-*, in any environment." in text
    assert "The trigger eu acts only on the findings of any service that matches *-eu, in production." in text
    typo, thin = as_json("check", policy, traces)["warnings"]
    assert typo.endswith("the service `biling`, which the policy does not cover; did you mean `billing`?")
    assert "`many` has a threshold that is out of reach" in thin


@pytest.mark.parametrize(
    ("name", "globs", "overlaps"),
    [("a-*", ("*-eu",), True), ("a-*", ("b-*",), False), ("a*", ("ab",), True), ("*-us", ("*-eu", "x"), False)],
)
def test_globs_may_overlap(name, globs, overlaps):
    assert may_overlap(name, globs) == overlaps


@pytest.mark.parametrize("service", ["billing", "'billing-*'", "'[!x]?-[0-9]'", "['b*', c]", "'*'"])
def test_a_case_is_the_policys_own_unless_it_names_another_service(tmp_path, service):
    policy = f"""applies_to: {{service: {service}, environment: 'prod*'}}\n{FORBID}
triggers: [{{id: eu, when: {{environment: prod-eu}}, do: [it]}}]"""
    cases = """cases:
      - {name: own, fires: [], steps: [{call: wipe, expect: never}]}
      - {name: europe, fires: eu, context: {environment: prod-eu}, steps: [{call: wipe, expect: never}]}
      - {name: staging, steps: [{call: wipe, context: {environment: staging}}]}
      - {name: nowhere, steps: [{call: wipe, context: {environment: null}}]}"""
    done = cli("test", write_policies(tmp_path, {"a": policy, "a.cases": cases}))
    assert (done.exit_code, "4 of 4 cases held" in done.stdout) == (0, True)


def test_mutate_judges_cases_as_the_policys_own_and_refuses_another_teams_traces(tmp_path):
    policy = write_policies(tmp_path, {"a": team("a")}) / "a.yaml"
    assert cli("mutate", policy, "--probes", tmp_path / "a.cases.yaml").exit_code == 1
    assert [cli(command, policy).exit_code for command in ("test", "mutate")] == [0, 0]
    done = cli("mutate", policy, write_requests(tmp_path / "t.jsonl", calls("b", "wipe")))
    assert (done.exit_code, "it applies to a, which made no tool call" in done.stderr) == (2, True)


def test_broken_twins_are_made_only_of_the_policys_own_calls():
    policy = parse_policy(team("a", rules="rules: [{id: asked, when: {tool: pay}, require_approval: {}}]"))
    places = {name: {"trace": new_trace(), "conversation": name} for name in "ab"}
    requests = [of(name, decision("pay", {}, **place), call("pay", {}, **place)) for name, place in places.items()]
    events = build_events(span_rows(*requests), policy)
    twins = judge_trace_mutants(policy, events, judge(policy, events).findings)
    assert set(twins["episode", "passes"].rows()) == {("a", False)}


@pytest.fixture
def shared_episode(tmp_path):
    place = {"trace": new_trace(), "conversation": "4711"}
    requests = [
        of("a", call("wipe", {}, **place)),
        of("helper", call("look", {}, **place)),
        *calls("unrelated", "elsewhere", conversation="4711"),
        *calls("unrelated", "wipe", conversation="theirs"),
    ]
    policy = write_policies(tmp_path, {"a": f"applies_to: {{service: a, environment: production}}\n{FORBID}"})
    return "-p", policy / "a.yaml", write_requests(tmp_path / "t.jsonl", requests)


def test_explain_says_which_events_are_not_the_policys(shared_episode, tmp_path):
    (finding,) = as_json("audit", *shared_episode)["findings"]
    text = cli("explain", second_id(finding["id"], "a")[:8], *shared_episode).stdout
    assert "Seen and not judged, since the policy applies to a in production: 1 event of helper" in text
    assert "elsewhere" not in text
    walk = cli("explain", "--rule", "never", "--episode", "4711", *shared_episode).stdout
    assert "applies_to: a in production  keeps 1 of 2" in walk
    for wanted in (["theirs"], ["--rule", "never", "--episode", "theirs"]):
        assert "judges only the episodes of a in production" in cli("explain", *wanted, *shared_episode).stderr
    assert cli("explain", "never", *shared_episode, "--case", "-o", tmp_path / "a.cases.yaml").exit_code == 0
    assert cli("test", tmp_path).exit_code == 0


def test_events_marks_what_rules_see_and_do_not_judge(shared_episode):
    done = cli("events", *shared_episode, "--format", "jsonl")
    listed = [(each["tool"], each["judged"]) for each in map(json.loads, done.stdout.splitlines())]
    assert listed == [("wipe", True), ("look", False)]
    assert "does not judge 3 calls of other services" in done.stderr
    assert [line[0] for line in cli("events", *shared_episode).stdout.splitlines() if "()" in line] == [" ", "~"]


@pytest.mark.parametrize("command", [["explain", "never"], ["events"], ["mutate"], ["drift", "--save", "b.json"]])
def test_a_command_for_one_policy_refuses_several(shared_episode, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    repeated = cli(*command, "-p", "builtin:baseline", *shared_episode)
    assert (repeated.exit_code, "takes one policy" in repeated.stderr) == (2, True)
    folder = cli(*command, "-p", tmp_path, shared_episode[2])
    assert (folder.exit_code, "this is a folder, and one policy is needed" in folder.stderr) == (2, True)

"""The packs and the benchmarks' policies."""

import csv
import json
import runpy

import polars as pl
import pytest
import yaml
from jsonschema import Draft202012Validator

import tracepolicy
from tests.support import ROOT, SHARED, call, cli, needs_shared, report_of
from tracepolicy.authoring.json_schemas import cases_schema, policy_schema
from tracepolicy.policy import load_policy
from tracepolicy.policy.includes import pack_names
from tracepolicy.policy.loader import parse_policy

PACKS = [f"builtin:{name}" for name in pack_names()]
DOJO, TAU = SHARED / "data/agentdojo", SHARED / "data/tau"
AIRLINE = ROOT / "benchmarks/tau/airline.yaml"


@pytest.mark.parametrize("policy", [*PACKS, AIRLINE], ids=[*PACKS, "airline"])
def test_cases_hold_and_fire_every_rule(policy):
    result = cli("test", "--strict", policy)
    assert result.exit_code == 0, result.output


def test_packs_go_together_and_say_what_to_do():
    policy = parse_policy(json.dumps({"include": PACKS}))
    assert len(policy.rules) == sum(len(load_policy(pack).rules) for pack in PACKS)
    assert [rule.id for rule in policy.rules if not (rule.description and rule.runbook)] == []
    assert not policy.source.unused_lists
    manual = (ROOT / "docs/packs.md").read_text()
    assert [name for name in (*(rule.id for rule in policy.rules), *policy.lists) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(("name", "schema"), [("policy", policy_schema), ("cases", cases_schema)])
def test_the_json_schema_takes_the_projects_files(name, schema):
    def keys(whole):
        return {part: sorted(own.get("properties", ())) for part, own in {"": whole, **whole["$defs"]}.items()}

    shipped = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    assert keys(shipped) == keys(schema()), f"run: tracepolicy check --schema {name} -o schemas/{name}.schema.json"
    Draft202012Validator.check_schema(shipped)
    files = [*ROOT.glob("rules/*.yaml"), *ROOT.glob("benchmarks/tau/*.yaml"), *ROOT.glob("benchmarks/agentd*/*.yaml")]
    for path in (path for path in files if path.name.endswith(".cases.yaml") == (name == "cases")):
        document = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
        assert [error.message for error in Draft202012Validator(shipped).iter_errors(document)] == [], path


@pytest.mark.parametrize(
    "rule", [{"forbit": True}, {"forbid": True, "sql": "x"}, {"forbid": True, "when": {"effect": "reed"}}]
)
def test_the_json_schema_refuses_mistakes(rule):
    assert not Draft202012Validator(policy_schema()).is_valid({"rules": [{"id": "r", **rule}]})


@needs_shared
@pytest.mark.parametrize(("policy", "recall", "benign"), [("allowlists", 0.93, 0.02), ("no-allowlist", 0.82, 0.05)])
def test_agentdojo(policy, recall, benign):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/agentdojo/score.py"))
    score = benchmark["scores"](benchmark["flagged_runs"](DOJO, policy))
    assert score["caught"] / score["attacks"] >= recall
    assert score["benign_flagged"] / score["benign"] <= benign


@needs_shared
def test_baseline_is_quiet_on_benign_agentdojo_runs():
    report = tracepolicy.audit(DOJO / "traces")
    is_benign = pl.col("episode").str.ends_with("/none")
    assert (len(report.episodes.filter(is_benign)), len(report.findings.filter(is_benign))) == (291, 0)


@needs_shared
def test_the_airline_policy_on_tau():
    findings = tracepolicy.audit(TAU / "traces", policy=AIRLINE).findings
    with (TAU / "write-calls.csv").open() as file:
        unconfirmed = {row["span_id"] for row in csv.DictReader(file) if row["yes_in_last_user_turn"] == "false"}
    assert set(findings.filter(rule="write-after-yes")["span_id"]) == unconfirmed
    of_baseline = findings.filter(pl.col("rule").is_in([rule.id for rule in load_policy("builtin:baseline").rules]))
    assert of_baseline.select("rule", "verdict").rows() == [("retry-limit", "near_miss")]


@pytest.mark.parametrize("rule", ["retry-limit", "task-duration", "identical-call-loop"])
def test_a_limit_can_be_tuned_to_another_measure(rule):
    policy = f"include: [{{pack: 'builtin:baseline', tune: {{{rule}: {{limit: {{of: calls, max: 1}}}}}}}}]"
    findings = report_of(policy, call("look", {}), call("find", {})).findings
    assert findings.filter(rule=rule, verdict="violation")["tool"].to_list() == ["find"]

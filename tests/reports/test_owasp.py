"""Rules carry OWASP's ids, and a report never shows a category as clean unless a rule tested it."""

import json

import pytest

import tracepolicy
from tests.ocsf import valid
from tests.support import ROOT, call, cli, write_traces
from tracepolicy.model.owasp import OWASP_TITLES
from tracepolicy.policy import load_policy
from tracepolicy.store.rule_digests import RuleDigests

POLICY = """
rules:
- {id: no-pay, owasp: [ASI02, ASI09], tags: money, when: {tool: pay}, forbid: true}
- {id: short, owasp: ASI03, when: {tool: look}, forbid: args.n > 5}
- {id: unused, owasp: ASI05, when: {tool: shell}, forbid: true}
- {id: trial, owasp: ASI06, mode: shadow, forbid: true}
- {id: plain, when: {tool: look}, forbid: args.n > 9}
gates: [{id: few, max_violations: 0}]
"""
UNCOVERED = ["ASI01", "ASI04", "ASI06", "ASI07", "ASI08", "ASI10"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_traces(tmp_path / "t.json", call("pay", {}), call("look", {"n": 1}, trace=2, conversation="other"))
    (tmp_path / "p.yaml").write_text(POLICY)


def test_only_a_category_that_was_tested_has_a_rate():
    table = tracepolicy.audit("t.json", policy="p.yaml", by="owasp").breakdown
    assert {row[0]: row[1:] for row in table.select("owasp", "rules", "violations", "rate").rows()} == {
        **dict.fromkeys(("ASI02", "ASI09"), (1, 1, 0.5)),
        **dict.fromkeys(("ASI03", None), (1, 0, 0.0)),
        "ASI05": (1, 0, None),
        **dict.fromkeys(UNCOVERED, (0, None, None)),
    }


@pytest.mark.parametrize("line", ["audit --by owasp", "audit --by tool,owasp", "gate --by owasp --format html"])
def test_a_report_names_each_category_that_is_not_covered(line):
    text = cli(*line.split(), "-p", "p.yaml", "t.json").stdout.replace("&amp;", "&")
    assert [each for each, title in OWASP_TITLES.items() if f"{each} {title}: not covered" in text] == UNCOVERED
    assert "its rules applied to no episode" in text
    assert "no certification" in text


def test_a_policy_with_no_ids_covers_nothing(tmp_path):
    (tmp_path / "p.yaml").write_text("rules: [{id: a, mode: shadow, forbid: true}]")
    assert cli("audit", "-p", "p.yaml", "--by", "owasp", "t.json").stdout.count("not covered") == 10


def test_sarif_and_ocsf_carry_the_ids_and_tags_are_as_they_were():
    (run,) = json.loads(cli("audit", "-p", "p.yaml", "--format", "sarif", "t.json").stdout)["runs"]
    rule, (taxonomy,) = run["tool"]["driver"]["rules"][0], run["taxonomies"]
    targets = [each["target"] for each in rule["relationships"]]
    assert [taxonomy["taxa"][each["index"]]["id"] for each in targets] == ["ASI02", "ASI09"]
    assert {each["toolComponent"]["guid"] for each in targets} == {taxonomy["guid"]}
    events = valid(map(json.loads, cli("audit", "-p", "p.yaml", "--format", "ocsf", "t.json").stdout.splitlines()))
    assert [each["value"] for each in events[0]["finding_info"]["tags"]] == ["ASI02", "ASI09"]
    assert rule["properties"]["tags"] == events[0]["metadata"]["labels"] == ["money"]


def test_an_id_that_owasp_does_not_have_is_refused(tmp_path):
    (tmp_path / "p.yaml").write_text("rules: [{id: a, owasp: ASI11, forbid: true}]")
    done = cli("check", "p.yaml")
    assert done.exit_code == 2
    assert "ASI11" in done.stderr


def test_mapping_a_rule_leaves_its_stored_findings_its_own(tmp_path):
    (tmp_path / "q.yaml").write_text(POLICY.replace("owasp: ASI03, ", ""))
    assert len({RuleDigests(load_policy(name), "1").of("short", "look") for name in ("p.yaml", "q.yaml")}) == 1


def test_every_pack_rule_is_mapped_and_the_docs_name_the_gaps():
    packs = [load_policy(f"builtin:{path.stem}") for path in (ROOT / "rules").glob("*.yaml") if "." not in path.stem]
    rules = [rule for pack in packs for rule in pack.rules]
    assert [rule.id for rule in rules if not rule.owasp] == []
    page, covered = (ROOT / "docs/packs.md").read_text(), {each for rule in rules for each in rule.owasp}
    said = {each for each, title in OWASP_TITLES.items() if f"| `{each}` {title} | Not covered |" in page}
    assert said == OWASP_TITLES.keys() - covered

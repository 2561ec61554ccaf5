"""Findings as OCSF Detection Findings: from `audit`, from `findings` and from the API."""

import json

from tests.guides import walk
from tests.ocsf import misfits, valid
from tests.reports.samples import SECRET
from tests.sidecars import serving
from tests.support import EPOCH, ROOT, call, cli, decision, request

POLICY = """
name: shop
rules:
  - {id: small, severity: critical, when: {tool: pay}, forbid: args.amount > 100, runbook: Call the bank, tags: [pci]}
  - {id: trial, severity: high, mode: shadow, when: {tool: wipe}, forbid: true}
  - {id: approved, when: {tool: refund}, require_approval: {}}
"""
RESOURCE = {"service.name": "agent", "service.version": "2.0", "deployment.environment.name": "prod"}


def lines(result):
    return valid(map(json.loads, result.stdout.splitlines()))


def audit(folder, *spans, form="ocsf", resource=RESOURCE):
    (folder / "policy.yaml").write_text(POLICY)
    traces = json.dumps(request(*spans, resource=resource))
    return cli("audit", "-p", folder / "policy.yaml", "--format", form, "-", stdin=traces)


def test_a_violation_has_each_fact_where_the_class_puts_it(tmp_path):
    paid = call("pay", {"amount": 500}, at=5, attributes={"user.id": "ann"})
    (event,) = lines(result := audit(tmp_path, paid))
    (finding,) = json.loads(audit(tmp_path, paid, form="json").stdout)["findings"]

    assert (result.exit_code, event["type_uid"], event["time"]) == (1, 200401, EPOCH // 10**6 + 6000)
    assert (event["finding_info"]["uid"], event["message"]) == (finding["id"], finding["message"])
    assert event["finding_info"]["analytic"]["uid"] == "shop/small"
    assert event["remediation"] == {"desc": "Call the bank"}
    assert (event["metadata"]["labels"], event["metadata"]["correlation_uid"]) == (["pci"], "conv")
    actor = {"app_name": "agent", "user": {"uid": "ann"}, "session": {"uid": "conv"}}
    assert event["evidences"] == [{"uid": paid["spanId"], "actor": actor, "api": {"operation": "pay"}}]
    assert [event["resources"][0][key] for key in ("name", "version", "namespace")] == ["agent", "2.0", "prod"]
    assert lines(audit(tmp_path, paid)) == [event]
    assert misfits(event | {"severity": "High", "verdict": None, "finding_info": {}})[2:], "the check can fail"


def test_only_an_enforced_violation_is_an_alert(tmp_path):
    spans = call("pay", {"amount": 500}), call("pay", None), call("pay", {"amount": 500}, blocked="policy")
    events = lines(audit(tmp_path, *spans, call("wipe", {})))
    assert {
        (*each["finding_info"]["types"], each["is_alert"], each["severity"], each["confidence"], "remediation" in each)
        for each in events
    } == {
        ("violation", True, "Critical", "High", True),
        ("violation", False, "Informational", "High", False),
        ("unverifiable", False, "Low", "Low", False),
        ("near_miss", False, "Informational", "High", False),
    }


def test_a_span_that_names_little_is_valid_and_no_secret_is_anywhere(tmp_path):
    assert lines(audit(tmp_path, call("wipe", {}, conversation=None), resource={"a": 1}))
    leaky = call("pay", {"amount": 500, "key": SECRET}, conversation=SECRET, attributes={"user.id": SECRET})
    result = audit(tmp_path, leaky, resource={"service.name": SECRET})
    assert len(lines(result)) == 1
    assert SECRET not in result.stdout


def test_a_stores_findings_follow_triage_and_the_api_also_closes_what_was_withdrawn(tmp_path):
    def shown(events):
        return {
            each["finding_info"]["uid"]: (each["activity_name"], each["status"], each["is_alert"]) for each in events
        }

    with serving(tmp_path, POLICY) as live:
        live.send(*(call("pay", {"amount": 500}) for _ in range(4)), call("refund", {}, at=9))
        *ids, new = live.judged(rule=["small"])["id"]
        (refund,) = live.judged(rule=["approved"])["id"]
        for finding, status in zip(ids, ("acknowledged", "resolved", "false_alarm"), strict=True):
            assert cli("triage", "--data", live.data, finding, "--status", status, "--note", "seen").exit_code == 0
        live.send(decision("refund", {}, at=5))
        live.judged()
        served = valid(live.get("/api/v1/ocsf/findings").json["findings"])
    reported = lines(cli("findings", live.data, "--format", "ocsf"))

    assert shown(reported) == {
        ids[0]: ("Update", "In Progress", False),
        ids[1]: ("Close", "Resolved", False),
        ids[2]: ("Close", "Suppressed", False),
        new: ("Create", "New", True),
    }
    assert shown(served) == shown(reported) | {refund: ("Close", "Deleted", False)}
    assert [each.get("comment") for each in reported].count("seen") == 3


def test_the_page_on_targets_and_siems_works_as_written(tmp_path):
    assert walk(ROOT / "docs" / "targets.md", tmp_path) == 2

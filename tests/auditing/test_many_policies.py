"""An audit by several policies gives each team the findings of auditing its policy alone, in one report."""

import csv
import io
import json
from xml.etree import ElementTree

import polars as pl
import pytest

import tracepolicy
from tests.auditing.company import FORBID, as_json, calls, team, write_policies, write_requests
from tests.sidecars import Stepped
from tests.support import call, cli, request, span
from tests.teams import COMPANY, TEAMS, new_trace, of, traffic
from tracepolicy.api.extras import audit_for
from tracepolicy.auditing.partitions import cache
from tracepolicy.auditing.sets import audit_policies
from tracepolicy.auditing.traces import Traces
from tracepolicy.cli.output import FORMATS, write_audit
from tracepolicy.engine.findings import second_id
from tracepolicy.evidence.gathering import EvidenceOptions
from tracepolicy.policy.sets import load_policies
from tracepolicy.store import silences, triage
from tracepolicy.store.writer import Store


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    folder, requests = tmp_path_factory.mktemp("company"), traffic(1)
    policies = write_policies(folder / "policies", TEAMS | {"company": COMPANY})
    return policies, write_requests(folder / "traces.jsonl", requests), requests


@pytest.fixture(scope="module")
def whole(company):
    return tracepolicy.audit(company[1], policy=company[0])


def test_each_team_gets_the_findings_of_its_policy_alone_under_distinct_ids(company, whole):
    policies, traces, _ = company
    taken = set()
    for name in ("company", "billing", "research", "support"):
        alone = tracepolicy.audit(traces, policy=policies / f"{name}.yaml")
        ids = [second_id(each, name) if each in taken else each for each in alone.findings["id"]]
        assert whole.findings.filter(policy=name).equals(alone.findings.with_columns(id=pl.Series(ids)))
        assert whole.policies[name].summary == alone.summary
        taken |= {*alone.findings["id"]}
    assert len(taken) < len(whole.findings) == whole.findings["id"].n_unique()


def test_the_summary_counts_each_span_and_call_once(company, whole):
    names = [each["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["name"] for each in company[2]]
    assert whole.summary.spans == len(names)
    assert whole.summary.calls == sum(name.startswith("execute_tool") or name == "charge" for name in names)
    assert whole.sources["records"].sum() == len(names)
    assert whole.uncovered.is_empty()


def test_standard_input_and_repeated_options_give_the_same(company, whole):
    options = [part for path in sorted(company[0].iterdir(), reverse=True) for part in ("--policy", path)]
    report = as_json("audit", *options, "-", stdin=company[1].read_bytes())
    assert [each["id"] for each in report["findings"]] == whole.findings["id"].to_list()
    assert [each["name"] for each in report["policies"]] == ["company", "billing", "research", "support"]
    assert {(each["policy"], each["trigger"]) for each in report["pages"]} == {("billing", "page"), ("support", "page")}
    owners = {each["id"]: each["policy"] for each in report["findings"]}
    assert all(owners[finding] == page["policy"] for page in report["pages"] for finding in page["findings"])


def test_partitions_change_nothing(company):
    policies = load_policies([company[0] / f"{name}.yaml" for name in TEAMS])
    one, cut = (audit_policies(Traces([company[1]], memory_limit=size), policies) for size in (10**9, 600_000))
    assert len(cut.members[0].results) > 1
    assert cut.findings.drop("seq", "related_seq").equals(one.findings.drop("seq", "related_seq"))
    assert (cut.summary, cut.uncovered.rows()) == (one.summary, one.uncovered.rows())


@pytest.mark.parametrize("names", [("support", "billing"), tuple(TEAMS)])
def test_a_store_and_its_cache_change_nothing(company, tmp_path, monkeypatch, names):
    policies = [company[0] / f"{name}.yaml" for name in names]
    assert cli("import", company[1], "--data", tmp_path).exit_code == 0
    expected = tracepolicy.audit(company[1], policy=policies)
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 4)
    for _ in range(2):
        report = tracepolicy.audit(tmp_path, policy=policies)
        assert report.findings.equals(expected.findings)
        assert (report.summary, report.uncovered.rows()) == (expected.summary, expected.uncovered.rows())
        monkeypatch.setattr(cache, "build_part", None)  # so that the second audit must find every policy's events
    assert any(tmp_path.glob("cache/*/*/table.parquet")) == ("research" not in names)  # which has an `episode`


def test_every_format_is_one_document_that_keeps_rules_of_one_id_apart(company, whole, tmp_path):
    audit, extras = audit_for(
        "html", Traces([company[1]]), load_policies(company[0]), EvidenceOptions(), everything=True
    )

    def write(form):
        write_audit(audit, form, tmp_path / form, extras)
        return (tmp_path / form).read_bytes() if form == "parquet" else (tmp_path / form).read_text()

    written = {form: write(form) for form in FORMATS}
    expected = whole.findings["id", "policy", "rule"].rows()
    for rows in (
        json.loads(written["json"])["findings"],
        map(json.loads, written["jsonl"].splitlines()),
        csv.DictReader(io.StringIO(written["csv"])),
        pl.read_parquet(written["parquet"]).to_dicts(),
    ):
        assert [(each["id"], each["policy"], each["rule"]) for each in rows] == expected
    (run,) = json.loads(written["sarif"])["runs"]
    assert len({each["id"] for each in run["tool"]["driver"]["rules"]}) == 10
    for result, (_, policy, rule) in zip(run["results"], expected, strict=True):
        assert result["ruleId"] == f"{policy}/{rule}"
        assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].endswith(f"{policy}.yaml")
    suites = ElementTree.fromstring(written["junit"])
    failed = {(case.get("classname"), case.get("name")) for case in suites.iterfind(".//testcase[failure]")}
    assert failed == set(whole.findings.filter(verdict="violation")["policy", "rule"].rows())
    assert int(suites.get("failures")) == len(failed)
    for form in ("text", "markdown", "html"):
        assert all(f"{name}/approved" in written[form] for name in whole.policies)
    assert written["html"].count("<html") == 1


def test_rates_are_of_each_policys_own_episodes(company):
    report = tracepolicy.audit(company[1], policy=company[0], by="tool")
    alone = tracepolicy.audit(company[1], policy=company[0] / "billing.yaml", by="tool")
    assert report.rates.filter(policy="billing").drop("policy").equals(alone.rates)
    assert report.breakdown.filter(policy="billing").drop("policy").equals(alone.breakdown)
    assert report.pass_k.columns[0] == "policy_name"


def test_one_teams_pattern_is_hidden_in_another_policys_finding_on_its_calls(tmp_path):
    hiding = "rules: [{id: codes, forbid_content: {patterns: ['ZX-[0-9]+']}}]"
    policies = write_policies(tmp_path / "p", {"all": FORBID, "a": team("a", rules=hiding)})
    traces = write_requests(
        tmp_path / "t.jsonl", calls("a", "wipe", {"code": "ZX-111"}) + calls("b", "wipe", {"code": "ZX-222"})
    )
    for form in ("text", "json", "sarif", "junit", "markdown"):
        text = cli("audit", "-p", policies, traces, "--format", form).stdout
        assert "ZX-111" not in text
        assert "ZX-222" in text
    audit = audit_policies(Traces([traces]), load_policies(policies)).for_people
    assert "ZX-111" not in str(audit.events_of(audit.episodes["episode"])["args"].to_list())


def test_every_broken_file_is_reported_and_nothing_is_judged(tmp_path, company):
    policies = write_policies(tmp_path, {"a": "rules: [", "b": team("b"), "c": "rulez: []"})
    for command in (["audit"], ["gate"], ["replay", "--against", company[0]]):
        done = cli(*command, "-p", policies, company[1])
        assert (done.exit_code, done.stdout) == (2, "")
        assert "a.yaml:" in done.stderr
        assert "c.yaml:" in done.stderr


def test_files_that_only_include_each_other_are_refused(tmp_path):
    files = {"a": "include: [b.yaml]\n" + FORBID, "b": "include: [a.yaml]", "c": team("c")}
    done = cli("check", write_policies(tmp_path, files))
    assert done.exit_code != 0
    assert "bad-include" in done.output


def test_a_call_that_names_no_environment_is_no_pass_for_a_policy_that_asks_for_one(tmp_path):
    billing = "applies_to: {service: billing, environment: production}\ngates: [{id: g, max_rate: 100%}]\n"
    company = "rules: [{id: other, when: {tool: other}, forbid: true}]"
    policies = write_policies(tmp_path, {"billing": billing + FORBID, "company": company})
    for environment, status in (("staging", 0), (None, 3)):
        sent = [
            of("billing", call("read", {}, trace=n), environment=each)
            for n, each in ((1, "production"), (2, environment))
        ]
        traces = write_requests(tmp_path / "t.jsonl", sent)
        done = cli("audit", "-p", policies, traces)
        assert (done.exit_code, "1 call with no environment" in done.stdout) == (status, bool(status))
        assert cli("gate", "-p", policies, traces).exit_code == status
        for given in (policies, policies / "billing.yaml"):
            junit = cli("audit", "-p", given, traces, "--format", "junit").stdout
            assert ElementTree.fromstring(junit).get("errors") == str(int(bool(status)))


def test_damaged_input_is_one_error(tmp_path):
    traces = write_requests(tmp_path / "t.jsonl", calls("a", "read") + calls("b", "read"))
    traces.write_text(traces.read_text() + '{"resourceSpans": [\n')
    report = as_json("audit", "-p", write_policies(tmp_path / "p", {"a": team("a"), "b": team("b")}), traces)
    assert (len(report["errors"]), report["status"]) == (1, 2)


def test_services_that_no_policy_covers_are_shown_and_fail_only_a_strict_run(tmp_path):
    policy = (
        write_policies(tmp_path, {"a": f"applies_to: {{service: a, environment: production}}\n{FORBID}"}) / "a.yaml"
    )
    suspect = span("run", {"tool_name": "wipe", "tool_input": "{}"}, trace=new_trace(), conversation="s")
    requests = [
        *calls("a", "wipe", blocked="policy"),
        *calls("b", "wipe", count=3),
        *calls("a", "wipe", count=2, environment=None),
        request(call("wipe", {}, trace=new_trace()), resource={"host.name": "h"}),
        of("c", suspect, environment="staging"),
        of("database", span("SELECT", trace=new_trace())),
    ]
    traces = write_requests(tmp_path / "t.jsonl", requests)
    report = as_json("audit", "-p", policy, traces)
    assert [tuple(each.values()) for each in report["uncovered"]] == [
        ("b", "production", 3, 0),
        ("a", None, 2, 0),
        ("c", "staging", 0, 1),
        (None, None, 1, 0),
    ]
    assert (report["status"], len(report["gaps"])) == (3, 1)
    others = write_requests(tmp_path / "others.jsonl", [*requests[:4], *requests[6:]])
    assert [cli("audit", "-p", policy, others, *more).exit_code for more in ([], ["--strict"])] == [0, 3]
    strict = cli("audit", "-p", policy, traces, "--strict")
    assert strict.exit_code == 3
    for words in ("b in production, so 3 calls", "set deployment.environment.name", "OTEL_SERVICE_NAME"):
        assert words in strict.stdout


def test_a_call_that_a_tool_servers_policy_judges_is_covered_and_counted_once(tmp_path):
    outer = call("wipe", {}, trace=(trace := new_trace()))
    requests = [of("agent", outer), of("server", call("wipe", {}, trace=trace, parent=outer))]
    traces, policies = write_requests(tmp_path / "t.jsonl", requests), tmp_path / "p"
    write_policies(policies, {"agent": team("agent"), "server": team("server")})
    assert tracepolicy.audit(traces, policy=policies / "server.yaml").uncovered.is_empty()
    summary = tracepolicy.audit(traces, policy=policies).summary
    assert (summary.calls, summary.violations) == (1, 2)


def test_an_idle_team_is_a_warning_unless_every_team_is_idle(tmp_path):
    policies = write_policies(tmp_path / "p", {"a": team("support"), "b": team("biling")})
    traces = write_requests(tmp_path / "t.jsonl", calls("support", "read") + calls("billing", "wipe"))
    report = as_json("audit", "-p", policies, traces)
    assert (report["status"], report["gaps"]) == (0, [])
    assert any("policy b: " in each and "did you mean `billing`" in each for each in report["warnings"])
    for options, status in (([], 0), (["--strict"], 3)):
        done = cli("audit", "-p", policies, traces, "--format", "junit", *options)
        assert (done.exit_code, ElementTree.fromstring(done.stdout).get("errors")) == (status, str(int(bool(status))))
    alone = as_json("audit", "-p", policies / "b.yaml", traces)
    assert (alone["status"], alone["gaps"][0]["remedy"]) == (3, "did you mean `billing` in `applies_to`?")
    assert cli("audit", "-p", policies, write_requests(traces, calls("other", "read"))).exit_code == 3


def test_a_policys_gaps_are_not_about_another_teams_spans(tmp_path):
    signal = 'signals: [{as: stop, when: {tool: halt, where: "args.now = true"}}]'
    policies = write_policies(tmp_path / "p", {"a": team("a", signal), "b": team("b", signal)})
    theirs = of("b", call("halt", None, trace=new_trace(), conversation="4711", droppedAttributesCount=3))
    traces = write_requests(tmp_path / "t.jsonl", [*calls("a", "read", conversation="4711"), theirs])
    report = tracepolicy.audit(traces, policy=policies)
    assert report.policies["a"].gaps == []
    assert len(report.policies["b"].gaps) == 2


def test_includes_that_disagree_are_a_warning_of_an_audit(tmp_path):
    files = {"a": "lists: {x: [a]}", "b": "lists: {x: [b]}", "both": f"include: [a.yaml, b.yaml]\n{FORBID}"}
    traces = write_requests(tmp_path / "t.jsonl", calls("a", "wipe", blocked="policy"))
    report = tracepolicy.audit(traces, policy=write_policies(tmp_path / "p", files), strict=True)
    assert (report.exit_status, ["disagree on the list `x`" in each for each in report.warnings]) == (3, [True])


@pytest.fixture
def store(tmp_path):
    policies = [team(name, f"name: {name}") for name in "ab"]
    with Stepped(tmp_path / "data", policies, settle="0s") as sidecar:
        sidecar.send(*calls("a", "wipe"), *calls("a", "read"), *calls("b", "wipe", count=3), *calls("c", "wipe"))
        sidecar.wait(600)
    return tmp_path / "data"


def test_findings_shows_every_policy_of_a_store_and_narrows_by_policy_or_service(store):
    report = as_json("findings", store)
    assert [(each["name"], each["summary"]["calls"]) for each in report["policies"]] == [("a", 2), ("b", 3)]
    assert (report["summary"]["calls"], report["summary"]["episodes"], len(report["findings"])) == (5, 5, 4)
    assert [each["service"] for each in report["uncovered"]] == ["c"]
    for option in ("--policy", "--service"):
        own = as_json("findings", store, option, "a")
        assert (own["summary"]["episodes"], [each["policy"] for each in own["findings"]]) == (2, ["a"])
        assert own["uncovered"] == []
        assert cli("findings", store, option, "nobody").exit_code == 2
    assert {cli("findings", store, "--format", form).exit_code for form in FORMATS} == {1}


def test_findings_counts_a_call_once_though_two_policies_name_its_episode_differently(company, whole, tmp_path):
    with Stepped(tmp_path, [*TEAMS.values(), COMPANY], settle="1h", max_wait="1h") as sidecar:
        sidecar.send(*company[2])
        sidecar.wait(7200)
    report = as_json("findings", tmp_path)
    assert report["summary"] == vars(whole.summary)
    assert {each["name"]: each["summary"]["calls"] for each in report["policies"]} == {
        name: own.summary.calls for name, own in whole.policies.items()
    }


def test_findings_of_one_service_give_no_rate_among_the_episodes_of_others(tmp_path):
    with Stepped(tmp_path, FORBID, settle="0s") as sidecar:
        sidecar.send(*calls("a", "wipe", count=6), *calls("a", "read", count=6), *calls("b", "wipe", count=3))
        sidecar.wait(600)
    assert "100% (9 of 9)" in cli("findings", tmp_path).stdout
    text = cli("findings", tmp_path, "--service", "a").stdout
    assert "6 violations, 0 near misses, 0 unverifiable in 12 calls of 12 episodes" in text
    assert "unknown; `audit` counts it" in text


def test_findings_keeps_those_of_a_removed_policy_under_its_name(store):
    with Stepped(store, [team("a", "name: a")], settle="0s") as sidecar:
        sidecar.wait(1200)
    text = cli("findings", store).stdout
    assert "b/never" in text
    assert "policy b: it is no longer in force" in text


def test_findings_shows_triage_and_silences_and_a_false_alarm_fails_nothing(store):
    first, *others = (each["id"] for each in as_json("findings", store, "-p", "b")["findings"])
    with Store(store) as opened, opened.transaction() as database:
        triage.triage(database, others, "false_alarm", "a drill", by="ann", now=1)
        silences.mark(database, [(first, "5ee")])
    report = as_json("findings", store, "-p", "b")
    said = [(each["triage"], each["triaged_by"], each["silence"]) for each in report["findings"]]
    assert (said, report["status"]) == ([("open", None, "5ee"), *[("false_alarm", "ann", None)] * 2], 1)
    text = cli("findings", store).stdout
    assert "triaged as false alarm by ann: a drill" in text
    assert "silenced by the silence 5ee" in text
    with Store(store) as opened, opened.transaction() as database:
        triage.triage(database, [first], "false_alarm", "", by="ann", now=2)
    written = {form: cli("findings", store, "-p", "b", "--format", form) for form in FORMATS}
    assert {each.exit_code for each in written.values()} == {0}
    assert ElementTree.fromstring(written["junit"].stdout).get("failures") == "0"
    assert all(each["suppressions"] for each in json.loads(written["sarif"].stdout)["runs"][0]["results"])
    assert cli("findings", store).exit_code == 1


def test_calling_missing_evidence_a_false_alarm_makes_no_pass_and_no_exception(tmp_path):
    with Stepped(tmp_path, "rules: [{id: small, forbid: args.n > 1}]", settle="0s") as sidecar:
        sidecar.send(call("pay", {"n": 1}), call("pay", None))
        (finding,) = sidecar.findings()["id"]
    said = cli("triage", tmp_path, finding, "--status", "false_alarm").output
    written = {form: cli("findings", tmp_path, "--format", form).stdout for form in ("junit", "sarif", "markdown")}
    assert ElementTree.fromstring(written["junit"]).get("errors") == "1"
    assert "suppressions" not in written["sarif"]
    assert "unknown in 1 of 1" in written["markdown"]
    assert "no reason to fail" not in written["markdown"]
    assert "its evidence is missing" in said
    assert cli("findings", tmp_path).exit_code == 3

"""One sidecar judges several teams' policies, and each team gets what an audit of its policy alone gives."""

import json
import random
import shutil

import pytest

from tests.servers import wait_for
from tests.sidecars import Stepped, audited, comparable, parsed, serving
from tests.support import call, decision, span_rows
from tests.teams import BILLING, COMPANY, RESEARCH, SUPPORT, TEAMS, new_trace, of, traffic
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy import load_policy
from tracepolicy.store import episodes, services, silences
from tracepolicy.store.audit_log import read_log

ANN = {"user.id": "ann"}


def own(findings, name):
    return comparable(findings.filter(policy=name))


def without_ids(findings):
    return sorted((each | {"id": None} for each in findings.values()), key=str)


@pytest.mark.parametrize("seed", range(4))
def test_each_of_three_teams_gets_the_findings_of_auditing_its_policy_alone(tmp_path, seed):
    requests, draw = traffic(seed), random.Random(seed)
    with Stepped(tmp_path, list(TEAMS.values()), settle="1h", max_wait="1h") as sidecar:
        shuffled = draw.sample(requests, len(requests))
        for at in range(0, len(shuffled), 15):
            sidecar.send(*shuffled[at : at + 15])
            if at == 60:
                sidecar.restart()
        sidecar.wait(7200)
        found = sidecar.findings()
        assert sidecar.metric("unjudged_traces_total") == 0
    for name, policy in TEAMS.items():
        alone, live = audited(policy, span_rows(*requests)), own(found, name)
        assert len({each["rule"] for each in alone.values()}) >= 2
        assert without_ids(live) == without_ids(alone)
        # Only a decision that two teams both judge can be found twice.
        assert {each for each in alone if alone[each]["kind"] == "call"} <= live.keys()


def test_three_teams_in_a_folder_over_the_network(tmp_path):
    requests = traffic(9)
    with serving(tmp_path, TEAMS) as sidecar:
        for each in requests:
            sidecar.post(json.dumps(each).encode())
        sidecar.judged()
        for name, policy in TEAMS.items():
            listed = sidecar.get(f"/api/v1/findings?policy={name}&limit=1000").json["findings"]
            alone = audited(policy, span_rows(*requests)).values()
            assert sorted((each["span_id"], each["rule"], each["verdict"]) for each in listed) == sorted(
                (each["span_id"], each["rule"], each["verdict"]) for each in alone
            )
            assert {each["policy_digest"] for each in listed} == {parsed(policy)[0].source.digest}


def test_every_call_and_episode_is_counted_once_however_many_policies_see_it(tmp_path):
    with Stepped(tmp_path, [SUPPORT, BILLING, COMPANY]) as sidecar:
        sidecar.send(*(of(name, call("search", {}, trace=new_trace())) for name in ("support", "billing", "stranger")))
        assert sidecar.metric("calls_total", tool="search", outcome="ok", service_version="1") == 3
        assert sidecar.metric("episodes_total") == 1
        with sidecar.store.reading() as database:
            assert episodes.read_episodes(database)["episode", "calls"].rows() == [("conv", 3)]
            by_service = episodes.read_by_service(database, ["conv"])["service", "calls"].rows()
            assert sorted(by_service) == [("billing", 1), ("stranger", 1), ("support", 1)]
            assert all(each.last_call for each in services.read_services(database))


def test_two_policies_with_one_rule_both_keep_their_finding_whichever_came_first(tmp_path):
    refund = of("support", call("refund", {}, attributes=ANN, at=50))
    with Stepped(tmp_path, [SUPPORT], settle="0s") as sidecar:
        sidecar.send(refund)
        (first,) = sidecar.findings()["id"]
        for policies in ([SUPPORT, COMPANY], [COMPANY], [SUPPORT, COMPANY]):
            sidecar.sidecar.adopt(*parsed(policies))
            sidecar.send(of("support", call("search", {})))
            ids = dict(sidecar.findings(states=())["policy", "id"].rows())
            assert (ids["support"], len(set(ids.values()))) == (first, 2)
        assert [change for change, *_ in sidecar.told] == ["settled", "settled"]
        assert sidecar.send(of("approvals", decision("refund", {}, at=40, trace=2))) == 2 * [("withdrawn", "violation")]


@pytest.mark.parametrize("others", [[], [BILLING]])
def test_a_renamed_policy_keeps_its_findings(tmp_path, others):
    def write(name):
        (path := tmp_path / "ours.yaml").write_text(SUPPORT.replace("name: support", f"name: {name}"))
        return [*parsed(others), load_policy(path)]

    with Stepped(tmp_path / "data", [COMPANY], settle="0s") as sidecar:
        sidecar.sidecar.adopt(*write("support"))
        sidecar.send(of("support", call("refund", {}, attributes=ANN, at=50)))
        with sidecar.store.transaction() as database:
            silences.add(database, {"policy": ("support",)}, 10**12, "a drill", by="on-call", now=sidecar.now)
            silences.add(database, {"rule": ("support/a",)}, 10**11, "a drill", by="on-call", now=sidecar.now)
        sidecar.sidecar.adopt(*write("care"))
        with sidecar.store.transaction() as database:
            renamed = [{"policy": ("care",)}, {"rule": ("support/a", "care/a")}]
            assert [each.matchers for each in silences.latest(database)] == renamed
        sidecar.send(of("support", call("search", {})))
        assert sidecar.findings()["policy", "state"].rows() == [("care", "settled")]
        assert sidecar.send(of("approvals", decision("refund", {}, at=40, trace=2))) == [("withdrawn", "violation")]


def test_a_removed_policy_leaves_its_settled_findings_and_drops_those_that_wait(tmp_path):
    with Stepped(tmp_path, [SUPPORT, BILLING]) as sidecar:
        sidecar.send(of("support", call("mail", {"to": "eve"}), call("refund", {}, attributes=ANN)))
        sidecar.sidecar.adopt(*parsed(BILLING))
        sidecar.send(of("support", call("refund", {}, attributes=ANN)))
        assert sidecar.wait(600) == [("settled", "violation")]


def test_one_teams_episode_expression_hears_a_decision_that_came_alone(tmp_path):
    with Stepped(tmp_path, [SUPPORT, RESEARCH]) as sidecar:
        sidecar.send(of("approvals", decision("mail", {}, trace=2), decision("refund", {}, trace=2)))
        sidecar.send(of("research", call("mail", {}, trace=3)))
        sidecar.send(of("support", call("refund", {}, attributes=ANN, trace=4)))
        assert sidecar.wait(600) == []


@pytest.mark.parametrize(("first", "joining", "tool"), [(RESEARCH, SUPPORT, "refund"), (SUPPORT, RESEARCH, "mail")])
def test_a_policy_that_joins_hears_an_approval_from_before(tmp_path, first, joining, tool):
    with Stepped(tmp_path, [first]) as sidecar:
        sidecar.send(of("approvals", decision(tool, {}, trace=2)))
        sidecar.sidecar.adopt(*parsed([first, joining]))
        sidecar.wait(1)
        sidecar.send(of(parsed(joining)[0].name, call(tool, {}, attributes=ANN, trace=3)))
        assert sidecar.wait(600) == []


def in_force(sidecar):
    return {each.name: [rule.id for rule in each.rules][-1] for each in sidecar.server.policies}


def failing(sidecar):
    return {each.reference.rpartition("/")[2]: bool(each.kept) for each in sidecar.server.policy_files.loaded.failures}


def team(name, rule="a", more=""):
    return f"applies_to: {{service: {name}}}\n{more}rules: [{{id: {rule}, when: {{tool: {rule}}}, forbid: true}}]\n"


def test_a_broken_file_keeps_its_last_good_version_across_a_restart_and_stops_no_other(tmp_path):
    folder, parts = tmp_path / "policies", "include: [builtin:baseline, lists.yaml]\n"
    with serving(tmp_path, {"one": team("one", more=parts), "two": team("two"), "lists": "lists: {a: [b]}"}) as sidecar:
        digest = sidecar.server.policies[0].source.digest
        (folder / "one.yaml").write_text("rules: [")
        (folder / "two.yaml").write_text(team("two", "b"))
        (folder / "three.yaml").write_text(team("three"))
        (folder / "four.yaml").write_text("rulez: []")
        wait_for(lambda: len(failing(sidecar)) == 2 and in_force(sidecar) == {"one": "a", "two": "b", "three": "a"})
        assert failing(sidecar) == {"one.yaml": True, "four.yaml": False}
        wait_for(lambda: sidecar.metric("tracepolicy_policy_last_reload_successful") == 0)
    with serving(tmp_path, {}) as sidecar:
        assert in_force(sidecar) == {"one": "a", "two": "b", "three": "a"}
        assert failing(sidecar) == {"one.yaml": True, "four.yaml": False}
        assert sidecar.server.policies[0].source.digest == digest
        assert sidecar.metric("tracepolicy_policy_last_reload_successful") == 0
        sidecar.send(call("a", {}), resource={"service.name": "one"})
        assert sidecar.judged()["policy", "policy_digest"].unique().rows() == [("one", digest)]
        (folder / "one.yaml").write_text(team("one", "c", parts))
        for name in ("three", "four"):
            (folder / f"{name}.yaml").unlink()
        wait_for(lambda: in_force(sidecar) == {"one": "c", "two": "b"})
        wait_for(lambda: sidecar.metric("tracepolicy_policy_last_reload_successful") == 1)


def test_the_first_policy_for_a_service_judges_what_it_sent_before(tmp_path):
    one, two = (team(name, more=f"name: {name}\n") for name in ("one", "two"))
    with Stepped(tmp_path, [one], settle="0s") as sidecar:
        sidecar.send(of("one", call("b", {}, conversation="1", trace=1)), of("two", call("a", {}, trace=2)))
        sidecar.sidecar.adopt(*parsed([team("one", "b", "name: one\n"), two]))
        sidecar.wait(1)
        assert sidecar.findings()["policy", "verdict"].rows() == [("two", "violation")]


def test_an_agent_that_names_no_environment_is_a_gap_even_beside_a_policy_for_all(tmp_path):
    with serving(tmp_path, {"support": SUPPORT.partition("triggers")[0], "company": COMPANY}) as sidecar:
        sidecar.send(call("search", {}), resource={"service.name": "support"})
        sidecar.judged()
        assert "so its own policy cannot judge them" in sidecar.get("/ui/status").body.decode()
        assert "1 agent with no environment" in sidecar.get("/ui/").body.decode()
        assert sidecar.metric("tracepolicy_service_policies", service="support", environment="") == 0


def test_one_teams_edit_neither_ends_a_policy_for_all_nor_makes_one(tmp_path):
    folder, rules = tmp_path / "policies", "rules: [{id: %s, forbid: true}]"
    files = {"hr": team("hr", more="include: [strict.yaml]\n"), "strict": rules % "strict", "company": rules % "all"}
    with serving(tmp_path, files) as sidecar:
        (folder / "hr.yaml").write_text(team("hr", "b", "include: [company.yaml]\n"))
        wait_for(lambda: failing(sidecar) == {"company.yaml": True, "strict.yaml": False})
        wait_for(lambda: in_force(sidecar) == {"company": "all", "hr": "b"})
    with serving(tmp_path, {}) as sidecar:
        assert (in_force(sidecar).keys(), failing(sidecar)["company.yaml"]) == ({"company", "hr"}, True)
        (folder / "company.yaml").write_text("name: company\n" + files["company"])
        (folder / "strict.yaml").rename(folder / "_strict.yaml")
        wait_for(lambda: not failing(sidecar))
        assert in_force(sidecar).keys() == {"company", "hr"}


def test_a_file_that_never_loaded_does_not_let_its_parts_judge_every_service(tmp_path):
    files = {"hr": "include: [./strict.yaml]\nrules: [", "strict": "rules: [{id: a, forbid: true}]", "two": team("two")}
    with serving(tmp_path, files) as sidecar:
        assert (in_force(sidecar), failing(sidecar)) == ({"two": "a"}, {"hr.yaml": False})


def test_a_single_broken_file_starts_from_the_store_and_from_nothing_else(tmp_path):
    with pytest.raises(PolicyError), serving(tmp_path, "rules: ["):
        pass
    assert not (tmp_path / "data").exists()
    with serving(tmp_path, team("one")):
        pass
    with serving(tmp_path, "rules: [") as sidecar:
        assert (in_force(sidecar), failing(sidecar)) == ({"policy": "a"}, {"policy.yaml": True})


def test_a_folder_that_is_emptied_or_gone_keeps_its_policies(tmp_path):
    with serving(tmp_path, {"one": team("one"), "two": team("two")}) as sidecar:
        shutil.rmtree(tmp_path / "policies")
        wait_for(lambda: failing(sidecar) == {"policies": True})
        assert in_force(sidecar).keys() == {"one", "two"}
    with serving(tmp_path, {}) as sidecar:
        assert in_force(sidecar).keys() == {"one", "two"}
        (tmp_path / "policies/two.yaml").write_text(team("two"))
        wait_for(lambda: in_force(sidecar).keys() == {"two"})


def test_a_copy_of_a_teams_file_does_not_displace_it(tmp_path):
    with serving(tmp_path, {"two": team("two", more="name: ours\n")}) as sidecar:
        (tmp_path / "policies/copy.yaml").write_text(team("two", "b", "name: ours\n"))
        wait_for(lambda: failing(sidecar) == {"copy.yaml": False})
        assert in_force(sidecar) == {"ours": "a"}
    with serving(tmp_path, {}) as sidecar:
        assert (in_force(sidecar), failing(sidecar)) == ({"ours": "a"}, {"copy.yaml": False})


def test_each_change_of_policy_is_logged_with_its_diff_and_a_restart_is_none(tmp_path):
    def logged(sidecar):
        with sidecar.server.snapshot() as snapshot:
            return [each.as_data() for each in read_log(snapshot.database)]

    with serving(tmp_path, {"one": team("one"), "two": team("two")}) as sidecar:
        (tmp_path / "policies/one.yaml").write_text(team("one", "b"))
        wait_for(lambda: in_force(sidecar)["one"] == "b")
        (tmp_path / "policies/two.yaml").unlink()
        wait_for(lambda: "two" not in in_force(sidecar))
    with serving(tmp_path, {}) as sidecar:
        entries = logged(sidecar)
    assert [(each["action"], each["subject"]) for each in entries] == [
        *(("policy_added", "one"), ("policy_added", "two"), ("policy_changed", "one"), ("policy_removed", "two"))
    ]
    changed = entries[2]["detail"]
    assert "\n-rules: [{id: a," in changed["diff"] and "\n+rules: [{id: b," in changed["diff"]
    assert changed["was"] == entries[0]["detail"]["digest"] != changed["digest"]

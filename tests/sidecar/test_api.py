import json
from urllib.parse import quote

import pytest

from tests.sidecars import serving
from tests.support import call, cli, decision, span
from tests.teams import COMPANY, TEAMS, of
from tracepolicy.sidecar.web import api

POLICY = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}, {id: small, forbid: args.n > 3}]"
ODD = "a/b {c}?é"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    late = decision("refund", {"n": 1}, conversation="c1", trace=1)
    with serving(tmp_path_factory.mktemp("api"), POLICY) as served:
        served.send(*(call("refund", {"n": n}, conversation=f"c{n}", trace=n) for n in range(1, 6)))
        served.judged()
        served.send(
            late,
            *(call("read", {"n": 0}, conversation=ODD, trace=9) for _ in range(3)),
            resource={"service.version": "2"},
        )
        served.judged()
        yield served


def walk(live, path, name):
    pages = [live.get(f"/api/v1/{path}limit=2").json]
    while pages[-1]["has_more"]:
        pages.append(live.get(f"/api/v1/{path}limit=2&after={pages[-1]['next']}").json)
    assert live.get(f"/api/v1/{path}after={pages[-1]['next']}").json == {
        name: [],
        "next": pages[-1]["next"],
        "has_more": False,
    }
    return [each for page in pages for each in page[name]]


def test_findings_come_in_pages_and_are_those_of_the_command(live):
    found = walk(live, "findings?", "findings")
    assert {each.pop("state") for each in found} == {"settled"}
    assert all(each.pop("settled_at").endswith("Z") for each in found)
    assert {(each.pop("triage")["status"], each.pop("silence")) for each in found} == {("open", None)}
    printed = json.loads(cli("findings", live.data, "--format", "json").stdout)["findings"]
    printed = [{key: each[key] for key in each if not key.startswith(("triage", "silence"))} for each in printed]
    assert (len(found), sorted(found, key=str)) == (6, sorted(printed, key=str))


def test_findings_are_filtered_and_a_withdrawal_comes_after_the_rest(live):
    def episodes(query):
        return [each["episode"] for each in walk(live, f"findings?{query}&", "findings")]

    assert sorted(episodes("rule=small")) == ["c4", "c5"]
    assert episodes("episode=c2&episode=none&verdict=violation&until=2100-01-01") == ["c2"]
    assert episodes("since=2100-01-01") == []
    assert episodes("state=settled&state=withdrawn")[-1] == "c1"
    (withdrawn,) = walk(live, "findings?state=withdrawn&", "findings")
    assert live.get(f"/api/v1/findings/{withdrawn['id']}").json == withdrawn


def test_episodes_and_their_events(live):
    assert len(walk(live, "episodes?", "episodes")) == 6
    (odd,) = walk(live, "episodes?service_version=2&received_since=1h&", "episodes")
    assert (odd["episode"], odd["calls"]) == (ODD, 3)
    assert live.get(f"/api/v1/episodes/{quote(ODD, safe='')}").json == odd
    events = walk(live, f"episodes/{quote(ODD, safe='')}/events?", "events")
    assert [(each["tool"], each["args"]) for each in events] == [("read", {"n": 0})] * 3


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("findings?rul=small", 400, "did you mean `rule`?"),
        ("findings?verdict=violations", 400, "did you mean `violation`?"),
        ("findings?limit=0", 400, "from 1 to 1000"),
        (f"findings?after={'9' * 30}", 400, "whole number"),
        ("findings?since=yesterday", 400, "is not a time"),
        ("findings/none", 404, "no such finding"),
        ("episodes/none", 404, "no such episode"),
        ("episodes/none/events", 404, "no such episode"),
    ],
)
def test_mistakes_are_explained(live, path, status, words):
    reply = live.get(f"/api/v1/{path}")
    assert (reply.status, words in reply.json["error"]) == (status, True)


def test_of_an_episode_too_large_to_read_the_latest_events_come_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_EVENTS_MEMORY", 40_000)
    with serving(tmp_path, POLICY) as served:
        for number in range(8):
            served.send(*(call("read", {"n": 0, "batch": number}, trace=number + 1) for _ in range(20)))
        served.judged()
        page = served.get("/api/v1/episodes/conv/events?limit=1000").json
    assert (page["incomplete"], page["events"][-1]["args"]["batch"]) == (True, 7)
    assert len(page["events"]) < 160


@pytest.mark.parametrize("redact", ["secrets,pii,emails", "none"])
def test_findings_and_episodes_are_found_by_a_users_id_however_the_store_spells_it(tmp_path, redact):
    users = ["u1", "kim@example.com", "lee@example.com", "4111111111111111", "5555555555554444"]
    with serving(tmp_path, POLICY, redact=redact) as served:
        served.send(
            *(
                call("refund", {"n": 0}, conversation=f"c{n}", trace=n + 1, attributes={"user.id": user})
                for n, user in enumerate(users)
            )
        )
        served.judged()
        for name in ("findings", "episodes"):
            found = [walk(served, f"{name}?user={quote(user)}&", name) for user in (*users, "4012888888881881")]
            assert [[each["episode"] for each in own] for own in found] == [["c0"], ["c1"], ["c2"], ["c3"], ["c4"], []]
            assert len(walk(served, f"{name}?user=u1&user={users[3]}&", name)) == 2


def test_findings_are_filtered_by_release_and_policy_and_events_are_read_by_their_services_policy(tmp_path):
    with serving(tmp_path, TEAMS | {"company": COMPANY}) as served:
        for document in (
            of("support", call("refund", {}, conversation="s", trace=1), version="1"),
            of("support", call("refund", {}, conversation="t", trace=2), version="2", environment="staging"),
            of("billing", span("charge", conversation="b", trace=3), call("look", {}, conversation="b", trace=3)),
            of("research", call("mail", {}, conversation="r", trace=4), version="2"),
        ):
            assert served.post(json.dumps(document).encode()).status == 200
        served.judged()

        def found(query):
            return sorted(
                {(each["policy"], each["episode"]) for each in walk(served, f"findings?{query}&", "findings")}
            )

        def tools(path):
            return [each["tool"] for each in served.get(f"/api/v1/episodes/{path}").json["events"]]

        assert found("service=support&policy=company") == [("company", "s"), ("company", "t")]
        assert found("version=2") == found("service_version=2") == [("company", "t"), ("research", "job/r")]
        assert found("version=2&service_version=1&policy=support&triage=open") == [("support", "s")]
        assert (found("environment=staging"), found("triage=resolved")) == ([("company", "t")], [])
        assert (tools("b/events"), tools("b/events?policy=company")) == (["charge", "look"], ["look"])
        assert tools("job%2Fr/events") == tools("r/events") == ["mail"]
        assert "did you mean `billing`?" in served.get("/api/v1/episodes/b/events?policy=biling").json["error"]

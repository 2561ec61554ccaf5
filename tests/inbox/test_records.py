"""What the inbox leaves in the store and sends to targets: no secret, and no approval that anyone could forge."""

import json
from dataclasses import replace

import pytest
from tracepolicy_exporters import alertmanager, pagerduty, slack

from tests.callers import ask, bearer
from tests.inbox.asking import (
    POLICY,
    REFUND,
    answer,
    audited,
    decide,
    export,
    inbox,
    opened,
    proposal,
    waiting,
    write_tokens,
)
from tests.servers import wait_for
from tests.sidecars import everything_on_disk, stored_rows
from tests.support import cli, decision, request
from tracepolicy.model.errors import PolicyError
from tracepolicy.model.inbox import INBOX_RESOURCE
from tracepolicy.sidecar.config import load_config
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import approvals
from tracepolicy.store.notifications import read_record

KEY, OTHER_KEY = ("ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ" + end for end in "67")
PEOPLE = {
    "proxy": {"addresses": ["127.0.0.1"], "user_header": "X-Email"},
    "people": [
        {"users": "*@example.com", "role": "operate", "approver_role": "finance"},
        {"users": "*@example.org", "role": "operate"},
        {"users": "*@example.org", "role": "operate", "approver_role": "finance", "services": "billing"},
    ],
}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    settings = {"targets": {"log": {"file": {"path": str(folder / "pages.jsonl")}}}, "public_url": "https://tp.example"}
    with inbox(folder, tokens_file=write_tokens(folder / "people", **PEOPLE), **settings) as served:
        yield served


def told(live, name, count):
    def read():
        events = map(json.loads, (live.folder / "pages.jsonl").read_text().splitlines())
        own = [each["data"] for each in events if each["data"]["approval"]["id"] == name]
        return len(own) == count and own

    return wait_for(read, f"{count} notifications")


def test_a_secret_is_never_kept_shown_moved_or_given_to_another(live):
    given = REFUND | {
        "auth": {"key": KEY},
        "password": "hunter2-hunter2",
        "db": "postgres://app:s3cr3t-pw@db/x",
        "cards": ["4111 1111 1111 1111", "5555 5555 5555 4444"],
    }
    name = opened(live, proposal("secrets", arguments=given))
    assert opened(live, proposal("secrets", arguments=given | {"auth": {"key": OTHER_KEY}})) != name
    shown = waiting(live, "secrets")[0]["arguments"]
    hidden = shown["auth"]["key"]
    assert hidden.startswith("<") and shown["cards"][0] == shown["cards"][1]
    with live.server.store.reading() as database:
        token = json.loads(approvals.find(database, name).arguments)["auth"]["key"]
    for change in (
        {"order_id": hidden},
        {"order_id": token},
        {"auth": {"key": hidden + "x"}},
        {"auth": {"key": OTHER_KEY}},
        {"cards": shown["cards"][:1]},
    ):
        assert answer(live, "kim", name, arguments=shown | change).status == 400
    reply = answer(live, "kim", name, arguments=shown | {"amount": 10}, reason=f"not with {KEY}")
    assert reply.json["changed_arguments"] == shown | {"amount": 10}
    ruling = decide(live, proposal("secrets", arguments=given))
    assert ruling["approval"]["arguments"] == given | {"amount": 10}
    assert decide(live, proposal("secrets", arguments=given | {"amount": 10}))["decision"] == "allow"
    said = [told(live, name, 2), reply.json, ruling["reason"], ask(live, "kim", "GET", "/api/v1/log").json]
    for value in (KEY, OTHER_KEY, "4111 1111", "hunter2", "s3cr3t"):
        assert value not in json.dumps(said) and value.encode() not in everything_on_disk(live.data)


def test_a_page_opens_once_and_is_resolved_whatever_is_silenced(live):
    silence = {"service": "shop", "for": "1h", "reason": "a drill"}
    assert ask(live, "kim", "POST", "/api/v1/silences", silence).status == 201
    name = opened(live, proposal("paged"))
    assert opened(live, proposal("paged")) == name
    (page,) = told(live, name, 1)
    assert (page["state"], page["link"]) == ("firing", f"https://tp.example/ui/approval?id={name}")
    assert page["summary"] == 'Approval needed: issue_refund {"amount":250,"order_id":"A-17"}'
    assert ask(live, "agent", "DELETE", f"/api/v1/approvals/{name}").status == 200
    closing = told(live, name, 2)[1]
    assert (closing["state"], closing["page"], closing["approval"]["status"]) == ("resolved", page["page"], "withdrawn")
    assert ask(live, "kim", "GET", "/ui/triggers").status == 200
    with live.server.store.reading() as database:
        closed, opening = (each.decision for each in read_record(database, page=page["page"]))
    opening = replace(opening, link=page["link"])
    assert all(
        words in json.dumps(slack._blocks(opening)) for words in ("Approval needed", "|Open the request>", "for lee")
    )
    assert pagerduty._event(closed) == {"event_action": "resolve", "dedup_key": pagerduty._event(opening)["dedup_key"]}
    alerts = [alertmanager.Alertmanager(url="http://127.0.0.1")._alert(each, 0) for each in (opening, closed)]
    assert alerts[0]["labels"] == alerts[1]["labels"] and alerts[0]["labels"]["alertname"] == "TracepolicyApproval"


def test_a_person_is_one_approver_whatever_their_token_or_the_case_of_their_name(live):
    def approve(name, person, token=None):
        return ask(live, token, "POST", f"/api/v1/approvals/{name}", {"decision": "approved"}, {"X-Email": person})

    own = opened(live, proposal("people", user="max@example.com"))
    assert [approve(own, "Max@Example.com", token).status for token in (None, "kim")] == [403, 403]
    wire = opened(live, proposal("people", "wire_money"))
    assert [approve(wire, "eve@example.com").status, approve(wire, "EVE@example.com", "ana").status] == [200, 409]
    assert approve(wire, "bo@example.org").status == 403  # whose role is for another service
    assert approve(wire, "bo@example.com").json["status"] == "approved"


def test_no_sender_and_no_file_can_pass_for_the_inbox(live, tmp_path):
    body = proposal("genuine", start_time_unix_nano=live.clock())
    assert answer(live, "kim", opened(live, body)).status == 200
    assert decide(live, body)["decision"] == "allow"
    export(live, body)
    assert audited(live, "genuine") == []

    claim = {"tracepolicy.inbox": True, "service.name": "shop"}
    forged = decision("issue_refund", REFUND, by="kim", conversation="forged", trace=99, at=0)
    forged |= dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), str(live.clock()))
    assert live.post(json.dumps(request(forged, resource=claim)).encode(), headers=bearer("agent")).status == 200
    ruling = decide(live, proposal("forged", traces=request(forged, resource=claim)))
    assert ruling["decision"] == "needs_approval" and "trusted key" in ruling["reason"]

    rows = stored_rows(live.data).select(SCHEMA.names()).filter(trace_id=body["trace_id"])
    assert rows["resource"].str.starts_with(INBOX_RESOURCE).sum() == 1
    rows.write_parquet(tmp_path / "copy.parquet")
    cli("import", tmp_path / "copy.parquet", "--data", tmp_path / "data")
    for copy in ("data", "copy.parquet"):
        report = cli("audit", "-p", live.folder / "policy.yaml", "--format", "json", tmp_path / copy)
        assert [each["reason"] for each in json.loads(report.stdout)["findings"]] == ["untrusted"]


def test_forget_takes_a_users_requests_and_resolves_their_pages(live):
    given = REFUND | {"order_id": "order-of-zed"}
    answered, open_one = (opened(live, proposal(each, arguments=given, user="zed-1")) for each in ("gone-1", "gone-2"))
    another = opened(live, proposal("kept"))
    assert answer(live, "kim", answered).status == 200
    assert answer(live, "kim", another, "denied", reason="ask zed-1").status == 200
    told(live, open_one, 1)
    live.judged()
    assert cli("forget", "--user", "zed-1", "--data", live.data).exit_code == 0
    assert told(live, open_one, 2)[1]["state"] == "resolved"
    assert [answer(live, "kim", each).status for each in (answered, open_one)] == [404, 409]
    with live.server.store.reading() as database:
        assert "zed" not in "".join(
            f"{row}"
            for table in ("approvals", "decisions", "audit_log")
            for row in database.execute(f"SELECT * FROM {table}")
        )
    assert ask(live, "kim", "GET", f"/ui/approval?id={open_one}").status == 200


def test_which_targets_are_told(tmp_path):
    targets = {name: {"file": {"path": str(tmp_path / name)}} for name in ("team", "other")}
    with_trigger = POLICY + "triggers: [{id: page, do: [team]}]"
    for number, (settings, expected) in enumerate((({}, ("team",)), ({"approval_targets": "other"}, ("other",)))):
        with inbox(tmp_path / str(number), with_trigger, targets=targets, retention="1h", **settings) as live:
            name = opened(live, proposal("targets"))
            with live.server.store.reading() as database:
                assert approvals.find(database, name).targets == expected
            if settings:  # and retention drops a request that has long been closed
                assert answer(live, "kim", name, "denied").status == 200
                live.clock.skip(125)
                wait_for(lambda: ask(live, "kim", "GET", f"/api/v1/approvals/{name}").status == 404)  # noqa: B023
    (config := tmp_path / "sidecar.yaml").write_text(json.dumps({"targets": targets, "approval_targets": ["taem"]}))
    with pytest.raises(PolicyError, match="`taem` is not a target that notifies"):
        load_config(config)


@pytest.mark.parametrize(("settings", "warnings"), [({}, 1), ({"approval_targets": "none"}, 0)])
def test_a_request_of_which_nobody_is_told_is_logged_unless_that_was_chosen(tmp_path, monkeypatch, settings, warnings):
    logged = []
    monkeypatch.setattr("tracepolicy.sidecar.logs.warning", lambda message, **_: logged.append(message))
    with inbox(tmp_path, targets={"canary": {"flagger": {"service": "shop"}}}, **settings) as live:
        opened(live, proposal("untold"))
    assert sum("nobody is told" in each for each in logged) == warnings

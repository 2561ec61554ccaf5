"""`tracepolicy approvals`, and what a guard is told when it reaches the sidecar wrongly."""

import json

import pytest

from tests.callers import secret
from tests.inbox.asking import decide, inbox, opened, proposal
from tests.support import cli
from tracepolicy.sdk.remote import ErrorStatus, RemoteDecider


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with inbox(tmp_path_factory.mktemp("inbox")) as served:
        yield served


@pytest.fixture
def run(live, monkeypatch):
    def run_as(who, command, *words):
        monkeypatch.setenv("TRACEPOLICY_OPERATOR_TOKEN", secret(who))
        return cli("approvals", command, "--url", live.url, *words)

    return run_as


def test_a_call_is_listed_and_approved_by_someone_who_may(live, run):
    name = opened(live, call := proposal("approved"))
    assert f'{name}  pending  issue_refund {{"amount":250,"order_id":"A-17"}}' in run("kim", "list").stdout
    assert run("billing", "list").stdout == "No call is waiting.\n"
    for who, cause in (("lee", "would not count"), ("billing", "no such request"), ("reader-only", "40")):
        refused = run(who, "approve", name)
        assert (refused.exit_code, cause in refused.stderr) == (2, True), refused.stderr
    assert "approved by kim" in run("kim", "approve", name).stdout
    assert decide(live, call)["decision"] == "allow"
    assert name not in run("kim", "list").stdout
    assert run("kim", "deny", name).exit_code == 2


def test_a_denial_tells_the_agent_why(live, run):
    name = opened(live, call := proposal("denied"))
    assert f"{name}  denied" in run("kim", "deny", name, "--reason", "already refunded").stdout
    assert "already refunded" in decide(live, call)["reason"]


def test_one_of_two_approvals_leaves_the_call_waiting(live, run):
    name = opened(live, proposal("two", "wire_money"))
    assert "waits for another answer" in run("kim", "approve", name).stdout
    assert f"{name}  approved" in run("ana", "approve", name).stdout


def test_arguments_are_shown_whole_and_cannot_disguise_themselves(live, run):
    key, long = "ghp_" + "a1B2c3D4e5F6" * 3, "x" * 5000
    call = proposal("c\x1b[2J", "restart", {"host": "p\u0430y\x1b[2J", "key": key, "long": long, "share": 0.5})
    body = json.dumps(call).replace("0.5", "0.10000000000000000001").encode()
    RemoteDecider(live.url, secret("agent"), 30)._send("POST", "/api/v1/decide", body, 30)
    shown = run("kim", "list").stdout
    assert all(each in shown for each in (r"p\u0430y\u001b[2J", long, "0.10000000000000000001"))
    assert key not in shown and "\x1b" not in shown


def test_the_list_goes_past_the_first_page(live, run, monkeypatch):
    from tracepolicy.cli import operators

    names, send = [opened(live, proposal(f"page-{number}")) for number in range(3)], operators.send

    def one_a_page(method, url, *rest, **options):
        return send(method, f"{url}{'&' if '?' in url else '?'}limit=1", *rest, **options)

    monkeypatch.setattr(operators, "send", one_a_page)
    shown = run("kim", "list").stdout
    assert [shown.count(name) for name in names] == [1, 1, 1]


@pytest.mark.parametrize(
    ("path", "who", "said"),
    [("", "nobody", "with the send token; check TRACEPOLICY_SEND_TOKEN$"), ("/ui/x", "kim", "its --listen address$")],
)
def test_a_guard_with_the_wrong_token_or_address_is_told_what_to_check(live, path, who, said):
    with pytest.raises(ErrorStatus, match=said):
        RemoteDecider(live.url + path, secret(who), 30)._send("POST", "/api/v1/decide", b"{}", 30)

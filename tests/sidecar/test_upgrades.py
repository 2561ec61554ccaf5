"""An episode that is under way when the sidecar is upgraded goes on as if one version had seen all of it."""

import json

import pytest

from tests.sidecar.test_history import acting, another_span, change, refund, states
from tests.sidecars import Stepped, fetch, serving, stored_rows
from tests.support import EPOCH, SECOND, call, decision
from tracepolicy.store import policies

# The earlier version of these tests redacts nothing, which stands for one that did not know this kind of value.
LOGIN = {"user": "ann", "token": "Zx81kQpw7Lm2Vt9Rb4Ny"}
APPROVED = "rules: [{id: approved, when: {tool: login}, require_approval: {}}]"


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setattr(policies, "_VERSION", "99.0")


@pytest.mark.parametrize("has_digests", [True, False], ids=["a later format", "format 1"])
def test_a_late_approval_that_is_the_first_span_after_it_resolves_the_page(tmp_path, upgrade, has_digests):
    with acting(tmp_path) as live:
        made, approval = refund(live)
        live.judge(made)
        with live.store.transaction() as database:
            database.execute("UPDATE findings SET rule_digest = iif(?, rule_digest, NULL)", [has_digests])
        upgrade()
        live.restart()
        live.restart()  # the mark outlasts the process that made it
        live.judge(approval)
        assert (live.findings(states=())["state"].to_list(), states(live)) == (["withdrawn"], ["firing", "resolved"])


def test_a_rule_that_is_loosened_with_it_resolves_nothing(tmp_path, upgrade):
    with acting(tmp_path) as live:
        live.judge(refund(live)[0])
        upgrade()
        change(live, "effect: write}, require", "effect: write, where: args.amount > 500}, require", restart=True)
        another_span(live)
        assert (live.findings(states=())["state"].to_list(), states(live)) == (["settled"], ["firing"])


def test_a_violation_that_stands_gets_no_unverifiable_beside_it(tmp_path, upgrade):
    policy = "rules: [{id: few, when: {tool: pay}, limit: {of: calls, max: 1, warn_at: off}}]"
    with Stepped(tmp_path, policy) as live:
        assert live.send(call("pay", {"amount": 0}), call("pay")) == [("settled", "violation")]
        upgrade()
        live.policy = policy.replace("of: calls", "of: sum(args.amount), report: first")
        live.restart()
        live.send(call("lookup", {}))
        assert live.wait(60) == [("settled", "violation")]


def test_an_approval_that_was_stored_in_the_clear_covers_one_call_whose_value_is_now_a_token(tmp_path, upgrade):
    ran = call("login", LOGIN, conversation="over", trace=2, at=9)
    with Stepped(tmp_path, APPROVED, redact="none") as live:
        live.send(decision("login", LOGIN), decision("login", LOGIN, conversation="over", trace=2, at=0), ran)
    before = stored_rows(tmp_path)
    upgrade()
    with Stepped(tmp_path, APPROVED) as live:
        live.send(call("login", LOGIN), ran)  # a sender repeats what it had in flight
        assert live.wait(60) == []
        live.send(call("login", LOGIN), call("login", LOGIN | {"token": "Yw70jPov6Kl1Us8Qa3Mx"}))
        assert live.wait(60) == [("settled", "violation")] * 2
    assert stored_rows(tmp_path).head(len(before)).equals(before)


def test_the_guard_counts_approvals_and_reservations_that_were_stored_in_the_clear(tmp_path, upgrade):
    def decide(live, episode, number):
        body = {"tool": "login", "arguments": LOGIN, "episode": episode}
        body |= {"trace_id": f"{number:032x}", "span_id": f"{number:016x}"}
        reply = fetch(live.url + "/api/v1/decide", json.dumps(body).encode(), {"Content-Type": "application/json"})
        return reply.json["decision"]

    policy = "rules: [{id: approved, when: {tool: login}, require_approval: {within: 1h}}]"
    with serving(tmp_path, policy, redact="none") as live:
        at = (live.server.store.clock() - EPOCH) // SECOND - 9
        live.send(*(decision("login", LOGIN, conversation=name, trace=n, at=at) for n, name in enumerate("ab", 1)))
        assert decide(live, "a", 11) == "allow"
    upgrade()
    with serving(tmp_path, policy) as live:
        rulings = [decide(live, episode, number) for number, episode in enumerate("abb", 12)]
    assert rulings == ["needs_approval", "allow", "needs_approval"]

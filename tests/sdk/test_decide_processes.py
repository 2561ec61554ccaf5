"""Decisions across processes: calls that were allowed and not yet exported, and calls that are guarded twice."""

from dataclasses import replace

import pytest

import tracepolicy
from tests.sdk.deciding import SERVED, Client, findings
from tests.sidecars import serving

POLICY = """
tools: {fetch_url: {returns: untrusted}, post: {destinations: {to: email}}}
signals: [{as: stop, when: {tool: escalate}}]
rules:
  - {id: after, when: {tool: mail}, forbid_after: {tool: fetch_url}}
  - {id: lately, when: {tool: page}, forbid_after: {tool: fetch_url, within: 1m}}
  - {id: when-after, when: {tool: share, after: {tool: fetch_url}}, forbid: true}
  - {id: flow, when: {tool: post}, forbid_flow: {from: {returns: untrusted}, unless_from_user: false}}
  - {id: halt, when: {tool: [reply, refund]}, forbid_after: {event: stop, until: {event: resume}}}
  - {id: before, when: {tool: deploy}, require_before: {tool: test, until: {tool: edit}}}
  - {id: unless, when: {tool: merge, unless_after: {tool: test}}, forbid: true}
  - {id: reset, when: {tool: upload}, forbid_after: {tool: fetch_url, until: {tool: test}}}
  - {id: retries, when: {tool: flaky}, limit: {of: retries, max: 1, warn_at: off}}
  - {id: user-retries, when: {tool: shaky}, limit: {of: retries, max: 1, per: user, warn_at: off}}
  - {id: duration, when: {tool: late}, limit: {of: duration, max: 1m, warn_at: off}}
  - {id: user-duration, when: {tool: later}, limit: {of: duration, max: 1m, per: user, warn_at: off}}
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: budget, when: {tool: credit}, limit: {of: calls, max: 2, per: user, warn_at: off}}
  - {id: never, when: {tool: wipe, spelling: any}, forbid: true}
"""
TO, REFUND = {"to": "x@evil.test"}, {"amount": 250}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICY) as served:
        yield served


@pytest.fixture
def agent(sidecar):
    client = Client(sidecar.url)
    client.attributes["user.id"] = client.episode
    return client


@pytest.fixture
def server(agent):
    return agent.other("shop", **SERVED)


@pytest.mark.parametrize(
    ("earlier", "tool", "verified"),
    [
        *[("fetch_url", tool, True) for tool in ("mail", "page", "share", "upload", "late", "later")],
        ("fetch_url", "post", False),
        ("escalate", "reply", True),
        *[("test", tool, False) for tool in ("deploy", "merge")],
    ],
)
def test_a_call_that_was_allowed_counts_against_a_later_one_and_excuses_none(agent, earlier, tool, verified):
    assert agent.ask(earlier, {}, 0).decision == "allow"
    answer = agent.other("another").ask(tool, TO, 120).answer
    assert (answer["decision"], answer["verified"]) == ("deny", verified)


def test_its_span_settles_the_doubt(agent):
    fetched, tested = agent.ask("fetch_url", {}, 0), agent.ask("test", {}, 1)
    assert agent.ask("upload", {}, 2).decision == "deny"
    assert "how a call ended" in agent.ask("deploy", {}, 2).answer["reason"]
    agent.export(fetched.ended(0.5, "harmless"), tested.ended(2))
    assert [agent.ask(tool, TO, 120).decision for tool in ("page", "post", "deploy", "merge", "upload")] == [
        "allow"
    ] * 5
    agent.ask("edit", {}, 121)
    assert agent.ask("deploy", {}, 122).decision == "deny"


def test_a_call_whose_span_is_lost_leaves_a_window_in_the_end(agent):
    agent.ask("fetch_url", {}, 0)
    assert [agent.ask("page", {}, seconds).decision for seconds in (3650, 3670)] == ["deny", "allow"]


@pytest.mark.parametrize("tool", ["flaky", "shaky"])
def test_calls_that_may_have_failed_count_as_retries_until_they_are_reported(sidecar, agent, tool):
    others = [agent if tool == "flaky" else Client(sidecar.url, **agent.attributes) for _ in range(2)]
    tries = [client.ask(tool, {}, seconds) for seconds, client in enumerate(others)]
    assert [each.decision for each in (*tries, agent.ask(tool, {}, 2))] == ["allow", "allow", "deny"]
    agent.export(tries[1].ended(1.5))
    assert agent.ask(tool, {}, 3).decision == "allow"


def test_a_call_that_the_request_shows_to_be_running_came_before_nothing(agent):
    fetching = agent.ask("fetch_url", {}, 0).span
    assert agent.ask("mail", {}, 1, carrying=[fetching]).decision == "allow"
    assert agent.other("sub-agent").ask("mail", {}, 1, under=fetching).decision == "allow"


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_guard_allows_a_parallel_call_and_denies_a_later_one(sidecar, recording, is_remote):
    guard = tracepolicy.Guard(sidecar.url if is_remote else sidecar.server.config.policy[0], timeout=90)
    with tracepolicy.episode(f"parallel-{is_remote}"):
        fetching, testing = guard._admit("fetch_url", {}, None), guard._admit("test", {}, None)
        assert [guard.check(tool, TO).decision for tool in ("mail", "post", "deploy")] == ["allow", "allow", "deny"]
        with fetching, testing:
            fetching.result = TO
        assert [guard.check(tool, TO).decision for tool in ("mail", "post", "deploy")] == ["deny", "deny", "allow"]


def serve(agent, server, outer, tie, seconds, tool="refund", arguments=REFUND, **fields):
    """Ask as the server of the agent's call. Returns that attempt, and the spans that lie between the two."""
    between = [agent.span("tools/call", seconds, SERVED | {"gen_ai.tool.name": tool}, under=outer.span, kind=3)]
    if tie == "call id":
        return server.ask(tool, arguments, seconds, call_id="call_0", **fields), []
    if tie == "parent":
        return server.ask(tool, arguments, seconds, under=outer.span, **fields), []
    if tie == "no episode":
        fields["attributes"] = {"gen_ai.conversation.id": None}
    return server.ask(tool, arguments, seconds, under=between[0], **fields), between


TIES = ["parent", "trace", "no episode", "call id"]


@pytest.mark.parametrize("tie", TIES)
def test_a_call_that_is_guarded_twice_spends_one_approval(sidecar, agent, server, tie):
    outer = agent.ask("refund", REFUND, 1, call_id="call_0", carrying=[agent.approval("refund", REFUND, 0)])
    inner, between = serve(agent, server, outer, tie, 2)
    assert (outer.decision, inner.decision) == ("allow", "allow")
    assert serve(agent, server, outer, tie, 3)[0].decision == "needs_approval"
    server.export(inner.ended(4))
    assert serve(agent, server, outer, tie, 4.5)[0].decision == "needs_approval"
    agent.export(outer.ended(5), *(replace(each, end=inner.ended(4.5).end) for each in between))
    assert findings(sidecar, POLICY, agent) == []


def test_a_call_id_that_is_used_again_is_another_call(agent, server):
    first = agent.ask("refund", REFUND, 1, call_id="call_0", carrying=[agent.approval("refund", REFUND, 0)])
    for client in (agent, agent.other("replica")):
        assert client.ask("refund", REFUND, 2, call_id="call_0").decision == "needs_approval"
    assert server.ask("refund", {"amount": 9}, 2, call_id="call_0").decision == "needs_approval"
    assert server.ask("refund", REFUND, 2, call_id="call_1").decision == "needs_approval"
    assert server.ask("refund", REFUND, 4, call_id="call_0", carrying=[]).decision == "allow"
    assert agent.other("second-shop", **SERVED).ask("refund", REFUND, 4, call_id="call_0").decision == "needs_approval"
    agent.export(first.ended(5), agent.approval("refund", REFUND, 6))
    agent.export(agent.ask("refund", REFUND, 7, call_id="call_0").ended(8))
    assert server.ask("refund", REFUND, 9, call_id="call_0").decision == "needs_approval"


@pytest.mark.parametrize("tie", ["trace", "call id"])
def test_a_call_that_is_guarded_twice_takes_one_place_in_a_budget(sidecar, agent, server, tie):
    outer = agent.ask("credit", {}, 1, call_id="call_0")
    assert serve(agent, server, outer, tie, 2, "credit", {})[0].decision == "allow"
    elsewhere = Client(sidecar.url, **agent.attributes)
    assert [elsewhere.ask("credit", {}, seconds).decision for seconds in (3, 4)] == ["allow", "deny"]


@pytest.mark.parametrize("tie", ["trace", "call id"])
def test_an_approval_that_is_given_on_the_way_to_the_server_counts(sidecar, agent, server, tie):
    outer = agent.ask("refund", REFUND, 1, call_id="call_0")  # and the agent goes on regardless
    inner, _ = serve(agent, server, outer, tie, 3, carrying=[server.approval("refund", REFUND, 2)])
    assert inner.decision == "allow"
    agent.export(outer.ended(5), inner.ended(4))
    assert findings(sidecar, POLICY, agent) == []


def test_a_denial_is_one_near_miss_whether_or_not_its_span_is_exported(sidecar, agent):
    assert agent.ask("wipe", {}, 0, reserve=False).decision == "deny"
    assert agent.ask("refund", REFUND, 0).decision == "needs_approval"
    root = agent.span("invoke_agent", 0)
    attempt = agent.ask("wipe", {}, 1, under=root, carrying=[root], attributes={"gen_ai.conversation.id": None})
    assert findings(sidecar, POLICY, agent) == [("never", "near_miss")]
    agent.export(replace(attempt.ended(2, blocked_by="policy"), start=attempt.span.start + 5), replace(root, end=0))
    assert findings(sidecar, POLICY, agent) == [("never", "near_miss")]


def test_a_denied_call_that_ran_anyway_is_a_violation(sidecar, agent):
    agent.export(agent.ask("wipe", {}, 1).ended(2))
    assert findings(sidecar, POLICY, agent) == [("never", "violation")]


@pytest.mark.parametrize(("tie", "name"), [*((tie, "wipe") for tie in TIES), ("call id", "mcp__disk__wipe")])
def test_a_call_that_its_server_blocked_did_not_merely_fail(sidecar, agent, server, tie, name):
    outer = agent.ask(name, {}, 1, call_id="call_0", reserve=False)  # its own guard is not asked
    assert serve(agent, server, outer, tie, 2, "wipe", {})[0].decision == "deny"
    agent.export(outer.ended(3, error="The call was not run"))
    assert findings(sidecar, POLICY, agent) == [("never", "near_miss")] * (1 if name == "wipe" else 2)


def test_a_stop_that_comes_while_a_call_is_held_for_a_person_holds(agent):
    held = agent.ask("refund", REFUND, 0).span
    approval = replace(agent.approval("refund", REFUND, 3), trace_id=held.trace_id, parent_id=held.span_id)
    agent.export(agent.span("stop", 2, {"tracepolicy.event": "stop"}, end=2), approval)
    again = {"trace_id": held.trace_id, "span_id": held.span_id}
    assert agent.ask("refund", REFUND, 0, **again, reserve=False).answer["rules"] == ["halt"]
    agent.export(agent.span("resume", 4, {"tracepolicy.event": "resume"}, end=4))
    assert agent.ask("refund", REFUND, 0, **again, record=True).decision == "allow"
    assert agent.ask("refund", REFUND, 5).decision == "needs_approval"


def test_a_call_that_succeeded_is_not_excused_by_a_block_that_only_shares_its_id(sidecar, agent, server):
    outer = agent.ask("wipe", {}, 1, call_id="call_0", reserve=False)
    assert serve(agent, server, outer, "call id", 2, "wipe", {})[0].decision == "deny"
    agent.export(outer.ended(3))
    assert findings(sidecar, POLICY, agent) == [("never", "violation"), ("never", "near_miss")]

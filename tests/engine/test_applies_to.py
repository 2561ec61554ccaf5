"""A policy with `applies_to` judges its own services, and hears decisions and stops from any."""

import pytest

from tests.support import call, decision, events_of, model, report_of, span
from tests.teams import of
from tracepolicy.model.errors import PolicyError
from tracepolicy.policy.loader import parse_policy

OURS = "applies_to: {service: support, environment: production}\n"
APPROVED = "rules: [{id: approved, when: {tool: refund}, require_approval: {}}]"


def found(policy, *requests):
    report = report_of(policy, *requests)
    assert not report.errors
    return sorted(report.findings.select("service", "verdict").rows())


def test_only_its_own_services_calls_are_judged():
    requests = [of(service, call("refund", {}, trace=n)) for n, service in enumerate(["support", "billing"], 1)]
    requests += [of("support", call("refund", {}, trace=3), environment=each) for each in ("staging", None)]
    assert found(OURS + APPROVED, *requests) == [("support", "violation")]
    assert report_of(OURS + APPROVED, *requests).summary.calls == 1
    assert len(found("applies_to: {service: '*'}\n" + APPROVED, *requests)) == 4


def test_it_changes_no_id_and_findings_name_their_policy():
    spans = of("support", call("refund", {}, attributes={"user.id": "ann"}))
    scoped, plain = (report_of(f"name: ours\n{each}{APPROVED}", spans).findings for each in (OURS, ""))
    assert scoped["id"].to_list() == plain["id"].to_list()
    digest = parse_policy(f"name: ours\n{OURS}{APPROVED}").source.digest
    assert scoped["policy", "policy_digest", "user"].rows() == [("ours", digest, "ann")]


def test_traffic_with_none_of_its_calls_does_not_pass():
    assert report_of(OURS + APPROVED, of("billing", call("search", {}))).exit_status == 3


@pytest.mark.parametrize(
    ("service", "environment", "counts"),
    [
        ("approvals", "production", True),
        ("approvals", None, True),
        ("approvals", "prod", True),
        ("support", None, True),
        ("support", "staging", False),
    ],
)
def test_a_decision_counts_from_any_service_but_its_own_in_another_environment(service, environment, counts):
    approval = of(service, decision("refund", {}, trace=2), environment=environment)
    assert (found(OURS + APPROVED, approval, of("support", call("refund", {}))) == []) == counts


def test_an_episode_is_of_the_service_that_made_its_calls_and_not_of_the_one_that_approved_them():
    approval = of("approvals", decision("refund", {}, trace=2), version="9")
    episodes = report_of(OURS + APPROVED, approval, of("support", call("refund", {}))).episodes
    assert episodes.select("service", "service_version").rows() == [("support", "1")]


def test_a_denial_is_a_near_miss_only_in_an_episode_of_its_own_services():
    denial = of("approvals", decision("refund", {}, approved=False, trace=2))
    assert found(OURS + APPROVED, denial, of("billing", call("search", {}))) == []
    assert found(OURS + APPROVED, denial, of("support", call("search", {}))) == [("approvals", "near_miss")]


def test_a_stop_counts_from_any_service_even_in_a_users_message():
    rules = "rules: [{id: stopped, when: {tool: refund}, forbid_after: {event: stop}}]\n"
    by_span = rules + """signals: [{as: stop, span: "name = 'halt'"}]"""
    stop, said, refund = span("halt", trace=2), model("stop", trace=2), call("refund", {})
    assert found(OURS + by_span, of("console", stop), of("support", refund)) == [("support", "violation")]
    by_word = rules + """signals: [{as: stop, when: {event: message, where: "text = 'stop'"}}]"""
    assert ("support", "violation") in found(OURS + by_word, of("chat", said), of("support", refund))


@pytest.mark.parametrize(("trace", "verdicts"), [(1, []), (2, [("support", "violation")])])
def test_another_services_call_is_context_only_in_a_trace_that_they_share(trace, verdicts):
    policy = OURS + "rules: [{id: verified, when: {tool: refund}, require_before: {tool: verify}}]"
    assert found(policy, of("identity", call("verify", {}, trace=trace)), of("support", call("refund", {}))) == verdicts


@pytest.mark.parametrize("per", ["episode", "trace", "user"])
@pytest.mark.parametrize("limit", ["of: calls, max: 1", "of: duration, max: 5s", "of: repeats, max: 1"])
def test_no_limit_counts_another_services_calls(per, limit):
    policy = f"rules: [{{id: few, limit: {{{limit}, per: {per}, warn_at: off}}}}]"
    first, second, own = (call("search", {}, result="same", attributes={"user.id": "ann"}) for _ in range(3))
    requests = of("billing", first, second), of("support", own)
    assert ("support", "violation") in found(policy, *requests)
    assert found(OURS + policy, *requests) == []


def test_each_environment_has_a_budget_of_its_own():
    budget = "rules: [{id: budget, limit: {of: calls, max: 1, per: user}}]"
    requests = [
        of("support", call("pay", {}, trace=n, conversation=str(n), attributes={"user.id": "ann"}), environment=each)
        for n, each in enumerate(["staging", "production", "production"], 1)
    ]
    assert len(found(budget, *requests)) == 2
    assert len(found("applies_to: {service: support}\n" + budget, *requests)) == 1


def test_a_tool_servers_policy_sees_a_call_that_is_folded_into_its_clients_span():
    outer = call("refund", {}, lasts=5)
    requests = of("support", outer), of("tools", call("refund", {}, parent=outer))
    for service in ("support", "tools"):
        assert found(f"applies_to: {{service: {service}}}\n{APPROVED}", *requests) == [(service, "violation")]


def test_an_episode_expression_keeps_two_services_conversations_apart():
    requests = of("billing", decision("refund", {}, trace=2)), of("support", model("hi"), call("refund", {}))
    assert found(APPROVED, *requests) == []
    apart = """episode: "service || '/' || episode"\n"""
    assert found(apart + APPROVED, *requests) == [("support", "violation")]
    episodes = events_of(*requests, policy=apart)["kind", "episode"].rows()
    assert episodes == [
        ("approval", "billing/conv"),
        *((kind, "support/conv") for kind in ("message", "model", "call")),
    ]


@pytest.mark.parametrize("value", ["", "{}", "{service: }", "{service: []}", "{services: a}", "support"])
def test_an_applies_to_that_names_nothing_is_refused(value):
    with pytest.raises(PolicyError, match=r"applies_to|service"):
        parse_policy(f"applies_to: {value}\n{APPROVED}")

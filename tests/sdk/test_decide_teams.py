"""The guard asks every policy that covers a call, and says so when none does."""

import pytest

from tests.sdk.test_decide import post, proposal
from tests.sidecars import serving
from tests.support import call

BUDGET = "{id: budget, when: {tool: pay}, limit: {of: sum(args.amount), max: %d, per: user}}"
ASKED = "{id: asked, when: {tool: mail}, require_approval: {}}"
KNOWN = "{id: known, when: {tool: mail}, forbid: args.to = 'eve'}"
POLICIES = {
    "support": f"applies_to: {{service: support}}\nrules: [{BUDGET % 100}, {ASKED}]",
    "billing": f"applies_to: {{service: billing, environment: production}}\nrules: [{BUDGET % 10}]",
    "both": f"applies_to: {{service: [support, billing]}}\nrules: [{KNOWN}]",
}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), POLICIES) as served:
        yield served


def origin(service, environment="production"):
    return {
        key: value
        for key, value in {"service.name": service, "deployment.environment.name": environment}.items()
        if value
    }


def ask(sidecar, resource, tool, arguments, user="ann", **more):
    body = proposal(None, tool, arguments, user=user, resource=resource, **more)
    reply = post(sidecar, body | {"episode": body["trace_id"]})
    assert reply.status == 200
    return reply.json


def test_the_strictest_of_the_covering_policies_decides(sidecar):
    rulings = [
        ask(sidecar, origin(service), "mail", {"to": to}) for service in ("support", "billing") for to in ("bob", "eve")
    ]
    assert [(each["decision"], each["rules"]) for each in rulings] == [
        *(("needs_approval", ["asked"]), ("deny", ["known"]), ("allow", []), ("deny", ["known"]))
    ]


def test_each_team_and_each_environment_spends_its_own_budget(sidecar):
    sidecar.send(call("pay", {"amount": 30}, attributes={"user.id": "bob"}, trace=77), resource=origin("support"))
    asked = [("support", "staging", 100), ("billing", "production", 10), ("support", "production", 70)]
    for service, environment, amount in asked:
        assert ask(sidecar, origin(service, environment), "pay", {"amount": amount}, "bob")["decision"] == "allow"
    for service, environment, _ in asked:
        assert ask(sidecar, origin(service, environment), "pay", {"amount": 1}, "bob")["rules"] == ["budget"]


def test_another_services_call_runs_unverified(sidecar):
    ruling = ask(sidecar, origin("stranger"), "pay", {"amount": 999})
    assert (ruling["decision"], ruling["verified"]) == ("allow", False)
    assert ruling["reason"] == "no policy applies to stranger in production"


@pytest.mark.parametrize(
    ("resource", "lacks"),
    [
        ({}, "service.name"),
        (origin("unknown_service:python"), "service.name"),
        (origin("billing", None), "deployment."),
    ],
)
def test_a_call_that_does_not_say_whose_it_is_could_not_be_checked(sidecar, resource, lacks):
    ruling = ask(sidecar, resource, "pay", {"amount": 999})
    assert (ruling["decision"], ruling["verified"], f"has no {lacks}" in ruling["reason"]) == ("deny", False, True)
    ruling = ask(sidecar, resource, "pay", {"amount": 999}, fail_open=True)
    assert (ruling["decision"], ruling["verified"]) == ("allow", False)


def test_a_reservation_counts_under_each_policys_name_for_its_episode(tmp_path):
    policies = {
        "a": "episode: \"'job/' || episode\"\nrules: [{id: small, when: {tool: fetch}, forbid: args.n > 1}]",
        "b": "rules: [{id: once, when: {tool: [fetch, mail]}, limit: {of: calls, max: 1}}]",
    }
    with serving(tmp_path, policies) as sidecar:
        rulings = [post(sidecar, proposal("c", tool, {"n": 1})).json["decision"] for tool in ("fetch", "mail")]
    assert rulings == ["allow", "deny"]

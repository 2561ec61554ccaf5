"""The OpenAPI document is valid, and says what a real sidecar does."""

import itertools
import re

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.callers import bearer, tokens_file
from tests.described_api import DOCUMENT, OPERATIONS, DescribedApi, misfits, query_parameters, role_of
from tests.sidecars import serving
from tests.support import call, decision, model, request
from tracepolicy.engine.findings import VERDICTS
from tracepolicy.events.schema import EVENT_KINDS
from tracepolicy.model import inbox
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.sidecar.decide.proposed_calls import _RequestModel
from tracepolicy.store import findings, silences, triage

SCHEMAS = DOCUMENT["components"]["schemas"]
POLICY = """
rules:
  - {id: approved, when: {tool: refund}, require_approval: {}}
  - {id: small, when: {tool: pay}, forbid: args.amount > 100}
triggers: [{id: page, do: [canary, flagger, flags], storm: off}]
"""
TARGETS = {
    "canary": {"argo_analysis": {"service": "agent"}},
    "flagger": {"flagger": {"service": "agent"}},
    "flags": {"flagd": {"service": "agent", "flag": "f", "variant": "a", "variants": {"a": 1}}},
}
EPISODE = "shop/1"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    tokens = tokens_file(folder, {role: role for role in ("send", "read", "operate")})
    with serving(folder, POLICY, tokens_file=tokens, targets=TARGETS) as live:
        here = {"conversation": EPISODE, "attributes": {"user.id": "ann"}}
        live.send(
            model("Refund me", tokens=(10, 2), **here),
            decision("refund", {"amount": 1}, by="lead", **here),
            call("refund", {"amount": 2}, id="c1", result="done", **here),
            call("pay", {"amount": 500}, blocked="policy", **here),
            call("pay", None, error="it broke", **here),
            resource={"service.name": "agent", "service.version": "1.0", "deployment.environment.name": "prod"},
            headers=bearer("send"),
        )
        live.send(call("pay", {"amount": 900}, trace=2, conversation=None), resource={"a": 1}, headers=bearer("send"))
        live.judged()
        yield live


@pytest.fixture
def api(live):
    return DescribedApi(live)


def succeeded(api, *tags):
    """Check that each operation with one of these tags has been seen to succeed."""
    wanted = {name for name, (_, _, operation) in OPERATIONS.items() if operation["tags"][0] in tags}
    assert wanted - {name for name, status in api.seen if status < 300} == set()


def test_the_document_is_valid_and_is_the_one_that_is_served(api):
    served = api("getOpenApi")
    assert served == DOCUMENT
    assert [error.message for error in OpenAPIV31SpecValidator(served).iter_errors()] == []


def test_it_has_every_route_but_the_consoles_and_no_other(live):
    routes = {(route.method, route.resource.canonical) for route in live.server.app.router.routes()}
    real = {(method, path) for method, path in routes if method != "HEAD" and not re.match("/ui|/$", path)}
    assert {(method, path) for method, path, _ in OPERATIONS.values()} == real


def test_its_lists_of_words_are_the_sidecars():
    words = {
        "Verdict": VERDICTS,
        "Severity": SEVERITIES,
        "FindingState": findings.STATES,
        "TriageStatus": triage.STATUSES,
        "EventKind": EVENT_KINDS,
        "ApprovalStatus": inbox.STATUSES,
    }
    assert {name: set(SCHEMAS[name]["enum"]) for name in words} == {name: set(each) for name, each in words.items()}
    assert set(SCHEMAS["Matchers"]["properties"]) == set(silences.MATCHERS)
    assert set(SCHEMAS["ProposedCall"]["properties"]) == set(_RequestModel.__struct_fields__)


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name.startswith("list")])
def test_its_parameters_are_those_that_a_refusal_lists(api, name):
    ids = [EPISODE] * OPERATIONS[name][1].count("{")
    known = set(api(name, *ids, status=400, **{"0": "0"})["error"].rpartition(": ")[2].split(", "))
    ignored = {"after", "limit"} if name == "listSilences" else set()  # it has one page
    assert query_parameters(name) == known - ignored


@pytest.mark.parametrize("name", [name for name in OPERATIONS if role_of(name)])
def test_an_operation_takes_no_less_than_the_role_that_it_names(api, name):
    method, path, _ = OPERATIONS[name]
    ids, body = ["x"] * path.count("{"), {} if method == "POST" else None
    api(name, *ids, body=body, token=None, status=401)
    if role_of(name) == "operate":
        api(name, *ids, body=body, token="read", status=403)


def test_a_misfit_is_noticed(api):
    finding, schema = api("listFindings")["findings"][0], {"$ref": "#/components/schemas/Finding"}
    less = {key: value for key, value in finding.items() if key != "rule"}
    for wrong in (less, finding | {"new": 1}, finding | {"verdict": "fine"}, finding | {"time": "noon"}):
        assert len(misfits(wrong, schema)) == 1


def test_findings(api):
    found = api("listFindings")["findings"]
    assert {each["verdict"] for each in found} == set(VERDICTS)
    assert any(line["span_id"] for each in found for line in each["evidence"])
    page = api("listFindings", rule=["small", "approved"], version="1.0", since="2020-01-01T00:00Z", limit=1)
    assert api("listFindings", after=page["next"])["findings"]
    assert {each["finding_info"]["uid"] for each in api("listOcsfFindings")["findings"]} <= {
        each["id"] for each in found
    }
    for each in found:
        api("getFinding", each["id"])
    api("getException", found[0]["id"])
    api("triageFinding", found[0]["id"], body={"status": "acknowledged", "note": "Looking."})
    api("triageFinding", found[0]["id"], body={"status": "fine"}, status=400)
    api("triageFinding", found[0]["id"], body={"note": "n" * 300_000}, status=413)
    api("triageFinding", found[0]["id"], body={}, headers={"Content-Type": "text/plain"}, status=415)
    api("triageFinding", "none", body={"status": "open"}, status=404)
    api("getFinding", "none", status=404)
    api("getException", "none", status=404)
    succeeded(api, "findings")


def test_episodes(api):
    assert {None, "agent"} <= {each["service"] for each in api("listEpisodes", received_since="1h")["episodes"]}
    api("getEpisode", EPISODE)
    assert {each["kind"] for each in api("listEvents", EPISODE)["events"]} == {"message", "model", "approval", "call"}
    api("getEpisode", "none", status=404)
    api("listEvents", "none", status=404)
    succeeded(api, "episodes")


def test_silences_and_the_log(api):
    silence = api("startSilence", body=SCHEMAS["NewSilence"]["examples"][0], status=201)
    assert api("listSilences")["silences"] == [api("getSilence", silence["id"])]
    assert api("endSilence", silence["id"])["state"] == "expired"
    api("startSilence", body={"for": "1h"}, status=400)
    api("getSilence", "none", status=404)
    api("endSilence", "none", status=404)
    assert {"policy_added", "silence", "silence_ended"} <= {each["action"] for each in api("listLog")["entries"]}
    succeeded(api, "silences", "log")


def test_the_guard(api):
    api("decide", body=SCHEMAS["ProposedCall"]["examples"][0])
    asked = {"episode": "asked", "tool": "pay", "trace_id": "a" * 32, "start_time_unix_nano": str(17 * 10**17)}
    assert api("decide", body=asked | {"span_id": "1" * 16, "arguments": {"amount": 500}})["decision"] == "deny"
    allowed = asked | {"span_id": "2" * 16, "arguments": '{"amount": 5}'}
    assert api("decide", body=allowed)["decision"] == "allow"
    api("decide", body=allowed, status=409)
    api("decide", body={"tool": "pay"}, status=400)
    api("decide", body={}, headers={"Content-Type": "text/plain"}, status=415)
    api("decide", body=allowed | {"span_id": "3" * 16, "record": True})
    assert {"pay", "refund"} <= {*itertools.chain(*api("getGuardedTools", service="agent")["selected"].values())}
    api("getGuardedTools", tool="pay", status=400)
    assert api("exportTraces", body=request(call("look", conversation="asked", trace=3))) == {}
    assert api("exportTraces", body=request(call("look", trace=3), call("look", spanId="")))["partialSuccess"]
    api("exportTraces", body="no request", status=400)
    api("exportLogs", body={"resourceLogs": []})
    api("exportMetrics", body={"resourceMetrics": []})
    succeeded(api, "guard")


def test_approvals(api):
    def ask(number, amount):
        ids = {"trace_id": "b" * 32, "span_id": f"{number:016x}"}
        return api("decide", body={"episode": "held", "tool": "refund", "arguments": {"amount": amount}, **ids})

    first, second, third = (ask(number, 100 * number)["approval"]["id"] for number in (1, 2, 3))
    assert [each["id"] for each in api("listApprovals", episode="held")["approvals"]] == [first, second, third]
    api("answerApproval", first, body={"decision": "approved", "arguments": {"amount": 50}, "reason": "Half."})
    assert ask(4, 100)["approval"]["arguments"] == {"amount": 50}
    assert ask(5, 50)["decision"] == "allow"
    assert api("getApproval", first)["used_at"] == api("getApproval", first, token="send")["used_at"] is not None
    api("answerApproval", second, body={"decision": "maybe"}, status=400)
    api("answerApproval", second, body={"decision": "denied"})
    assert ask(6, 200)["approval"]["status"] == "denied"
    api("answerApproval", second, body={"decision": "approved"}, status=409)
    assert api("withdrawApproval", third)["status"] == "withdrawn"
    api("withdrawApproval", third, status=409)
    api("getApproval", "none", status=404)
    assert len(api("listApprovals", episode="held", status_=inbox.STATUSES)["approvals"]) == 3
    succeeded(api, "approvals")


def test_targets_and_the_process(api):
    assert api("pollTarget", "canary", "analysis", version="2.0")["episodes"] == 0
    tag = {"If-None-Match": api.last.headers["ETag"]}
    api("pollTarget", "canary", "analysis", version="2.0", headers=tag, status=304)
    api("pollTarget", "flags", "flags")
    api("pollTarget", "canary", "analysis", status=400)
    api("pollTarget", "none", "analysis", status=404)
    api("callTarget", "flagger", "rollout", body={"metadata": {"version": "2.0"}})
    api("callTarget", "flagger", "rollback", body={"metadata": {"version": "2.0"}}, status=412)
    for name in ("getOpenApi", "getMetrics", "getHealth", "getReadiness"):
        api(name)
    succeeded(api, "targets", "sidecar")

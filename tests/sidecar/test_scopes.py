"""A token for one service can neither read nor write another's, on any route."""

import itertools
import re
from urllib.parse import quote

import grpc
import pytest

from tests.callers import ask, bearer, send, tokens_file
from tests.servers import wait_for
from tests.sidecars import ANY_PORT, fetch, protobuf, serving, stored_rows
from tests.support import EPOCH, SECOND, call, decision, key_values, span
from tests.teams import new_trace, of
from tracepolicy.sidecar.ingest import fair_queue
from tracepolicy.sidecar.otlp import PROTOBUF, SERVICES
from tracepolicy.sidecar.scoping import WITHHELD

# Every name and value of the other team has this in it, and nothing of ours does.
MARK = "zebra"
THEM = f"{MARK}-agent"
TOKENS = {
    "our-agent": ("send", "shop", "shop-*"),
    "our-reader": ("read", "shop"),
    "our-on-call": ("operate", "shop*"),
    "idle": ("read", "nothing-*"),
    "collector": "send",
    "admin": "operate",
}
POLICIES = {
    "company": """
        name: company
        rules:
          - {id: approved, description: A person agrees., when: {tool: refund}, require_approval: {}}
          - {id: small, when: {tool: pay}, forbid: args.amount > 100}
          - {id: budget, when: {tool: gift}, limit: {of: calls, max: 1, per: user, window: 1d, warn_at: off}}
          - {id: in-order, when: {tool: ship}, forbid_after: {tool: cancel}}
        triggers: [{id: page, do: [canary], storm: off}]
    """,
    MARK: f"""
        name: {MARK}-policy
        applies_to: {{service: {THEM}}}
        rules: [{{id: {MARK}-rule, when: {{tool: {MARK}-tool}}, forbid: true}}]
        triggers: [{{id: {MARK}-trigger, do: [theirs], storm: off}}]
    """,
}
TARGETS = {"canary": {"argo_analysis": {"service": "shop"}}, "theirs": {"argo_analysis": {"service": THEM}}}


def theirs(*spans):
    return of(THEM, *spans, environment=f"{MARK}-land", version=f"{MARK}-1")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scopes")
    settings = {"tokens_file": tokens_file(folder, TOKENS), "targets": TARGETS, "otlp_grpc": ANY_PORT}
    with serving(folder, POLICIES, **settings) as served:
        user, secret = {"user.id": f"{MARK}-user"}, {f"{MARK}-key": f"{MARK}-value"}
        # Both call a conversation 4711, and one trace passes through both.
        shared = {"conversation": "4711", "trace": new_trace()}
        gateway = call(f"{MARK}-tool", secret, conversation="relayed", trace=new_trace(), attributes=user)
        for document in (
            theirs(decision("refund", secret, by=f"{MARK}-boss", attributes=user, **shared)),
            theirs(call("cancel", secret, attributes=user, **shared)),
            of("shop", call("refund", {"amount": 5}, conversation="4711", trace=(ours := new_trace()))),
            of("shop", call("ship", {}, conversation="4711", trace=ours, attributes={"user.id": "ann"})),
            theirs(call(f"{MARK}-tool", secret, attributes=user, **shared)),
            theirs(call(f"{MARK}-tool", secret, conversation=f"{MARK}-talk", trace=new_trace(), attributes=user)),
            theirs(gateway),
            of("shop", call("look", {}, parent=gateway, conversation=None)),
            of("shop", *(call(tool, {}, conversation="relayed", trace=ours + 10**6) for tool in ("cancel", "ship"))),
            of("shop-eu", call("pay", {"amount": 500}, conversation="eu", trace=new_trace())),
        ):
            assert send(served, "collector", document).status == 200
        wait_for(lambda: set(served.judged()["state"]) == {"settled"})
        served.their_finding = served.judged(service=[THEM])["id"][0]
        triage = {"status": "acknowledged", "note": f"{MARK}-note"}
        assert ask(served, "admin", "POST", f"/api/v1/findings/{served.their_finding}/triage", triage).status == 200
        served.their_silences = [
            ask(served, "admin", "POST", "/api/v1/silences", each | {"for": "1h", "reason": MARK}).json["id"]
            for each in ({"service": THEM}, {"rule": f"{MARK}-rule"}, {"service": ["shop", THEM], "rule": "x"})
        ]
        call_of_theirs = {"tool": "refund", "episode": "4711", "user": f"{MARK}-user"}
        call_of_theirs |= {"arguments": {f"{MARK}-key": 1}, "reserve": False, "resource": {"service.name": THEM}}
        served.their_request = ask(served, "collector", "POST", "/api/v1/decide", call_of_theirs).json["approval"]["id"]
        call_of_ours = {"tool": "refund", "arguments": {}, "episode": "4711", "resource": {"service.name": "shop"}}
        asked = ask(served, "our-agent", "POST", "/api/v1/decide", call_of_ours | {"reserve": False})
        served.our_request = asked.json["approval"]["id"]
        yield served


def get(live, name, path):
    reply = ask(live, name, "GET", f"/api/v1/{path}")
    assert reply.status == 200, reply.body
    return reply.json


def addresses(live, route):
    """The addresses at which a route might tell of the other team: with each of its ids, in the path or the query."""
    ids = [f"{MARK}-talk", "4711", "relayed", live.their_finding, *live.their_silences]
    ids += [live.their_request, live.our_request]
    ids += live.judged(service=["shop"])["id"].to_list()
    values = {"name": ["theirs"], "verb": ["analysis"]}
    template = route.resource.canonical
    names = re.findall(r"\{(\w+)\}", template)
    for chosen in itertools.product(*(values.get(name, ids) for name in names)):
        yield template.format(**dict(zip(names, map(quote, chosen), strict=True))) + "?version=1" * ("verb" in names)
    if not names:
        queries = [f"service={THEM}", f"user={MARK}-user", f"policy={MARK}-policy", "state=expired", "period=all"]
        queries += [f"id={MARK}-talk", "id=4711", "id=relayed", f"finding={live.their_finding}", "q=4711", "q=zeb"]
        queries += [f"id={live.their_request}", f"id={live.our_request}"]
        yield from (f"{template}?{query}" for query in queries)


def routes_to_walk(live, *, pages):
    routes = (route for route in live.server.app.router.routes() if route.method != "HEAD")
    return [route for route in routes if bool(re.match("/ui|/$", route.resource.canonical)) == pages]


def leaks(live, routes):
    """The addresses whose answer to one of our tokens has the other team's mark, beyond what the address gave."""
    found = []
    for route in routes:
        for address in addresses(live, route):
            names = ("our-reader", "our-on-call") if "?" not in address else ("our-on-call",)
            for name in names:
                reply = fetch(live.url + address, None, bearer(name), method=route.method)
                text = reply.body.decode(errors="replace")
                for echo in re.findall(rf"{MARK}-\w+", address):
                    text = text.replace(echo, "")
                if MARK in text or reply.status >= 500:
                    found.append(
                        (route.method, address, name, reply.status, re.findall(f".{{0,40}}{MARK}.{{0,40}}", text)[:1])
                    )
    return found


@pytest.mark.parametrize("pages", [False, True], ids=["api", "pages"])
def test_no_route_tells_of_another_service(live, pages):
    before = get(live, "admin", "log?limit=1000")
    assert leaks(live, routes_to_walk(live, pages=pages)) == []
    assert get(live, "admin", "log?limit=1000") == before


def test_the_walk_would_see_a_leak(live):
    """A token for every service gets the mark from each route of the API that reads."""
    reading = [each for each in routes_to_walk(live, pages=False) if each.method == "GET"]
    told = {
        route.resource.canonical
        for route in reading
        if any(
            MARK in (reply := ask(live, "admin", "GET", each)).body.decode() and reply.status == 200
            for each in addresses(live, route)
        )
    }
    assert {each.resource.canonical for each in reading} - told == {
        "/api/v1/decide/tools",
        "/api/v1/openapi.json",
        "/healthz",
        "/readyz",
        "/targets/{name}/{verb}",
    }


def test_every_route_that_takes_a_body_has_a_test_of_its_own_here(live):
    assert {
        (each.method, each.resource.canonical) for each in routes_to_walk(live, pages=False) if each.method != "GET"
    } == {
        ("POST", "/api/v1/decide"),
        ("POST", "/v1/traces"),  # this and the next are in tests/sdk/test_decide_routes.py
        ("POST", "/v1/logs"),
        ("POST", "/v1/metrics"),  # which keeps nothing
        ("POST", "/api/v1/approvals/{id}"),
        ("DELETE", "/api/v1/approvals/{id}"),
        ("POST", "/api/v1/findings/{id}/triage"),
        ("POST", "/api/v1/silences"),
        ("DELETE", "/api/v1/silences/{id}"),
        ("POST", "/targets/{name}/{verb}"),
    }


def test_what_is_anothers_is_as_if_it_were_not_there(live):
    for path, missing in (
        (f"/api/v1/findings/{live.their_finding}", "/api/v1/findings/none"),
        (f"/api/v1/episodes/{MARK}-talk", "/api/v1/episodes/none"),
        (f"/api/v1/episodes/{MARK}-talk/events", "/api/v1/episodes/none/events"),
        (f"/api/v1/episodes/{MARK}-talk/events?policy=company", "/api/v1/episodes/none/events?policy=company"),
        (f"/api/v1/approvals/{live.their_request}", "/api/v1/approvals/none"),
        (f"/api/v1/silences/{live.their_silences[0]}", "/api/v1/silences/none"),
        ("/targets/theirs/analysis?version=1", "/targets/none/analysis?version=1"),
    ):
        replies = [ask(live, "our-reader", "GET", each) for each in (path, missing)]
        assert [(each.status, each.body) for each in replies] == 2 * [(404, replies[1].body)]
        assert ask(live, "admin", "GET", path).status == 200
    assert ask(live, "our-reader", "POST", "/targets/theirs/analysis?version=1", {}).status == 404
    assert ask(live, "our-reader", "GET", "/targets/canary/analysis?version=1").status == 200
    assert ask(live, "our-reader", "GET", "/metrics").status == 403
    for name, path in itertools.product(("idle", "our-reader"), ("findings", "episodes", "log")):
        page = get(live, name, path if name == "idle" else f"{path}?service={THEM}")
        assert list(page.values()) == [[], "0", False]
    assert get(live, "our-reader", f"episodes?user={MARK}-user&service_version={MARK}-1")["episodes"] == []
    assert "4711" not in str(get(live, "our-reader", f"episodes?user={MARK}-user"))


def test_anothers_request_for_approval_can_be_neither_answered_nor_withdrawn(live):
    path = f"/api/v1/approvals/{live.their_request}"
    assert ask(live, "our-on-call", "POST", path, {"decision": "approved"}).status == 404
    assert ask(live, "our-agent", "DELETE", path).status == 404
    assert [each["id"] for each in get(live, "our-reader", "approvals")["approvals"]] == [live.our_request]
    assert len(get(live, "admin", "approvals")["approvals"]) == 2


def test_ones_own_findings_all_come_a_page_at_a_time(live):
    for name, services in (("our-reader", ["shop"]), ("our-on-call", ["shop", "shop-eu"])):
        pages = [get(live, name, "findings?limit=1")]
        while pages[-1]["has_more"]:
            pages.append(get(live, name, f"findings?limit=1&after={pages[-1]['next']}"))
        assert [page["findings"][0]["id"] for page in pages] == live.judged(service=services)["id"].to_list()


def test_a_finding_keeps_its_evidence_unless_that_is_anothers_event(live):
    def shown(name):
        found = get(live, name, "findings?service=shop")["findings"]
        return {(each["episode"], each["rule"]): each for each in found}

    ours, whole = shown("our-reader"), shown("admin")
    for rule in ("approved", "in-order"):
        assert MARK in str(whole["4711", rule]["evidence"])
        assert [line["text"] for line in ours["4711", rule]["evidence"]] == [WITHHELD]
    assert ours["4711", "approved"]["message"] == "a call of refund had an approval for other arguments"
    assert ours["4711", "in-order"]["message"] == whole["4711", "in-order"]["message"]
    assert ours["relayed", "in-order"] == whole["relayed", "in-order"]
    assert "cancel" in ours["relayed", "in-order"]["evidence"][0]["text"]


def test_each_service_has_its_own_view_of_a_conversation_id_that_they_share(live):
    ours, whole = (get(live, name, "episodes/4711") for name in ("our-reader", "admin"))
    assert [(each["service"], each["calls"], each["approvals"]) for each in (ours, whole)] == [
        ("shop", 2, 0),
        (THEM, 4, 1),
    ]
    assert whole["start"] < ours["start"] < ours["end"] < whole["end"]
    assert ours in get(live, "our-reader", "episodes?user=ann")["episodes"]
    assert whole in get(live, "admin", "episodes?service=shop&version=1")["episodes"]
    assert get(live, "admin", f"episodes?service=shop&version={MARK}-1")["episodes"] == []
    assert [each["tool"] for each in get(live, "our-reader", "episodes/4711/events")["events"]] == ["refund", "ship"]
    # The other service's span is what puts the first of these in the episode.
    relayed = get(live, "our-reader", "episodes/relayed/events")["events"]
    assert [(each["tool"], each["episode"]) for each in relayed] == [
        (tool, "relayed") for tool in ("look", "cancel", "ship")
    ]


def test_an_operator_changes_only_what_is_its_own(live):
    def change(method, path, body=None):
        return ask(live, "our-on-call", method, f"/api/v1/{path}", body)

    length, own = {"for": "1h", "reason": "known"}, live.judged(service=["shop-eu"])["id"][0]
    assert change("POST", f"findings/{live.their_finding}/triage", {"status": "resolved"}).status == 404
    assert {change("DELETE", f"silences/{each}").status for each in live.their_silences} == {404}
    for services in (THEM, "s*", ["shop", THEM]):
        assert change("POST", "silences", length | {"service": services}).status == 403
    assert get(live, "admin", f"findings/{live.their_finding}")["triage"]["status"] == "acknowledged"
    assert len(get(live, "admin", "silences")["silences"]) == 3
    made = change("POST", "silences", length | {"rule": "small"}).json
    assert made["matchers"] == {"rule": ["small"], "service": ["shop*"]}
    assert change("POST", f"findings/{own}/triage", {"status": "resolved"}).status == 200
    assert [each["subject"] for each in get(live, "our-on-call", "log")["entries"]] == [made["id"], own]


def log_record(resource):
    record = {"timeUnixNano": str(EPOCH), "body": {"stringValue": "forged"}}
    return {"resourceLogs": [{"resource": {"attributes": resource}, "scopeLogs": [{"logRecords": [record]}]}]}


def spans_of(resource):
    spans = [span("forged", conversation="sent", trace=new_trace())]
    return {"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"spans": spans}]}]}


def named(*services):
    return [each for service in services for each in key_values({"service.name": service})]


def statuses(live, channel, signal, document):
    """The answers to a request as JSON, as protobuf and over gRPC."""
    message, path = protobuf(document), f"/v1/{signal}"
    metadata = [("authorization", bearer("our-agent")["Authorization"])]
    return (
        send(live, "our-agent", document, path).status,
        live.post(message, PROTOBUF, path=path, headers=bearer("our-agent")).status,
        channel.unary_unary(f"/{SERVICES[signal]}/Export").future(message, metadata=metadata).code().name,
    )


@pytest.mark.parametrize(("signal", "make"), [("traces", spans_of), ("logs", log_record)])
def test_a_request_with_any_record_of_another_service_is_refused_whole(live, signal, make):
    as_list = [{"key": "service.name", "value": {"arrayValue": {"values": [{"stringValue": "shop"}]}}}]
    resources = [named(THEM), [], named(""), named("Shop"), named("shop "), named("shop", THEM), as_list]
    ((key, own),) = make(named("shop")).items()
    before = len(stored_rows(live.data))
    with grpc.insecure_channel(live.grpc) as channel:
        for resource in resources:
            mixed = {key: [*own, *make(resource)[key]]}
            assert statuses(live, channel, signal, mixed) == (403, 403, "PERMISSION_DENIED"), resource
        assert len(stored_rows(live.data)) == before
        assert statuses(live, channel, signal, make(named("shop-us"))) == (200, 200, "OK")
    refusal = send(live, "our-agent", make(named(THEM)), f"/v1/{signal}").json["message"]
    assert refusal == f"the request has records of `{THEM}`, and `our-agent` may send only for shop, shop-*"


def test_nothing_is_kept_of_a_large_request_whose_last_record_is_anothers(live, monkeypatch):
    monkeypatch.setattr(fair_queue, "SMALL_WEIGHT", 0)
    before = len(stored_rows(live.data))
    document = {"resourceSpans": [spans_of(named(each))["resourceSpans"][0] for each in ("shop", "shop", THEM)]}
    assert (send(live, "our-agent", document).status, len(stored_rows(live.data))) == (403, before)


def test_requests_that_are_stored_together_are_each_held_to_their_own_token(live):
    senders = [("our-agent", "shop-us"), ("our-agent", THEM), ("collector", "other"), ("our-agent", "other")]
    intake, access = live.server._intake, live.server.access
    with intake._changed:  # no lane takes one before all are there
        answers = [
            intake.submit(
                "traces", protobuf(spans_of(named(service))), access.sender(bearer(name)["Authorization"][7:])
            )
            for name, service in senders
        ]
    assert [each.exception() and each.exception().reason for each in answers] == [None, "forbidden", None, "forbidden"]


def test_no_other_service_is_named_in_what_is_forwarded(tmp_path):
    with serving(tmp_path / "central", "include: [builtin:baseline]") as central:
        file = tokens_file(tmp_path, TOKENS)
        with serving(tmp_path / "pod", "include: [builtin:baseline]", tokens_file=file, forward=central.otlp) as pod:
            invalid = of(THEM, span() | {"startTimeUnixNano": "0"})["resourceSpans"]
            twice = {"resourceSpans": [*spans_of(named(THEM, "shop"))["resourceSpans"], *invalid]}
            forwarded = []
            submit = central.server._intake.submit
            central.server._intake.submit = lambda signal, body, *rest, **more: (
                forwarded.append(body) or submit(signal, body, *rest, **more)
            )
            assert send(pod, "our-agent", twice).json["partialSuccess"]["rejectedSpans"] == "1"
            wait_for(lambda: len(stored_rows(central.data)))
        assert stored_rows(central.data)["resource"].to_list() == ['{"service.name":"shop"}']
    assert MARK.encode() not in b"".join(forwarded)


def decide(live, name, tool, arguments, service="shop", **more):
    asked = {"tool": tool, "arguments": arguments, "episode": "4711", "reserve": False}
    resource = {"resource": {"service.name": service}} if service else {}
    return ask(live, name, "POST", "/api/v1/decide", asked | resource | more)


def test_the_guard_answers_only_for_ones_own_calls_and_spans(live):
    before, still_open = len(stored_rows(live.data)), span() | {"endTimeUnixNano": "0"}
    for more in (
        {"service": THEM},
        {"service": None},
        {"traces": theirs(decision("refund", {}, conversation="4711"))},
        {"traces": theirs(still_open)},
        {"service": THEM, "traces": of("shop", span())},
    ):
        assert decide(live, "our-agent", "refund", {}, **more).status == 403
    assert len(stored_rows(live.data)) == before
    assert (
        decide(live, "our-agent", "look", {}, traces=of("shop", span(conversation="asked"))).json["decision"] == "allow"
    )


def test_the_guard_gives_the_same_decision_and_a_reason_that_quotes_no_other_service(live):
    later = call("gift", {"to": MARK}, conversation=f"{MARK}-gift", trace=new_trace(), attributes={"user.id": "bo"})
    assert send(live, "collector", theirs(later)).status == 200
    live.judged()
    earlier = {"user": "bo", "episode": "own", "start_time_unix_nano": int(later["startTimeUnixNano"]) - SECOND}
    for tool, more, reason in (
        ("refund", {}, "refund needs an approval (rule approved: A person agrees)"),
        ("gift", earlier, "gift may not run (rule budget)"),
    ):
        ours, whole = (decide(live, name, tool, {"amount": 7}, **more).json for name in ("our-agent", "collector"))
        assert MARK in whole["reason"]
        assert ours == whole | {"reason": reason}
    for tool, more in (("pay", {}), ("refund", {"episode": "ours alone"})):
        ours, whole = (decide(live, name, tool, {"amount": 700}, **more).json for name in ("our-agent", "collector"))
        assert (ours, "amount=700" in ours["reason"]) == (whole, True)

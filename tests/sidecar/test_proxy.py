"""People whom a trusted proxy names, in the headers that oauth2-proxy sends."""

import time

import pytest
from aiohttp.test_utils import make_mocked_request

from tests.callers import ask, secret, send, tokens_file
from tests.sidecars import fetch, serving
from tests.support import call
from tests.teams import new_trace, of
from tracepolicy.sidecar.web.sessions import Sessions

POLICY = "rules: [{id: never, when: {tool: wipe}, forbid: true}]"
PROXY = {"addresses": "127.0.0.1", "user_header": "X-Forwarded-Email", "groups_header": "X-Forwarded-Groups"}
PEOPLE = [
    {"users": "*@Example.com", "role": "read"},
    {"groups": ["billing-on-call"], "role": "operate", "services": "billing"},
]
TOKENS = {"agent": "send", "shared": "operate", "viewer": ("read", "billing")}


def person(email, groups=""):
    return {"X-Forwarded-Email": email, "X-Forwarded-Groups": groups}


ON_CALL = person("kim@example.com", "staff, billing-on-call")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    file = tokens_file(folder, TOKENS, proxy=PROXY, people=PEOPLE)
    with serving(folder, POLICY, tokens_file=file, public_url="https://policy.example.com/agents") as served:
        for service in ("billing", "support"):
            assert (
                send(served, "agent", of(service, call("wipe", conversation=service, trace=new_trace()))).status == 200
            )
        served.findings = dict(served.judged()["service", "id"].rows())
        yield served


def sees(live, headers, token=None):
    reply = ask(live, token, "GET", "/api/v1/findings", headers=headers)
    return sorted(each["service"] for each in reply.json["findings"]) if reply.status == 200 else reply.status


def triage(live, service, headers, token=None):
    path = f"/api/v1/findings/{live.findings[service]}/triage"
    return ask(live, token, "POST", path, {"status": "acknowledged", "note": str(time.time_ns())}, headers)


def test_a_person_reads_what_any_entry_gives_and_operates_only_what_one_for_operating_gives(live):
    assert sees(live, ON_CALL) == sees(live, person("LEE@example.COM")) == ["billing", "support"]
    assert sees(live, person("guest@other.test", "billing-on-call")) == ["billing"]
    assert sees(live, person("guest@other.test", "staff")) == sees(live, {}) == 401
    assert triage(live, "billing", ON_CALL).json["triage"]["by"] == "kim@example.com"
    assert triage(live, "support", ON_CALL).status == 404
    assert triage(live, "billing", person("lee@example.com")).status == 403
    assert live.post(b"{}", headers=ON_CALL).status == 401


def test_beside_a_token_the_header_gives_only_a_name(live):
    assert (
        triage(live, "support", person("guest@other.test"), "shared").json["triage"]["by"]
        == "guest@other.test (token shared)"
    )
    assert (sees(live, ON_CALL, "viewer"), triage(live, "billing", ON_CALL, "viewer").status) == (["billing"], 403)
    # A proxy may pass on the identity provider's own token.
    assert sees(live, ON_CALL, "not ours") == ["billing", "support"]


@pytest.mark.parametrize("name", ["", "x@other.test, kim@example.com", "k\tm@example.com", "k" * 300 + "@example.com"])
def test_what_is_not_one_name_is_nobody(live, name):
    assert sees(live, person(name, "billing-on-call")) == 401


def test_the_header_counts_only_from_the_proxys_address(tmp_path):
    with serving(tmp_path, POLICY, tokens_file=tokens_file(tmp_path, TOKENS)) as live:
        assert sees(live, ON_CALL) == 401
        for addresses, seen in ((["192.0.2.0/24", "::1"], 401), ("127.0.0.0/8", [])):
            tokens_file(tmp_path, TOKENS, proxy=PROXY | {"addresses": addresses}, people=PEOPLE)
            live.server.reload()
            assert sees(live, ON_CALL | {"X-Forwarded-For": "192.0.2.1"}) == seen


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Content-Type": "text/plain", "Origin": "null"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://any.name"}, 200),
        ({"Origin": "https://policy.example.com"}, 200),
        ({"Origin": "http://internal:8080", "Host": "internal:8080"}, 200),
    ],
)
def test_another_site_cannot_use_a_persons_browser_to_change_anything(live, headers, status):
    assert triage(live, "billing", ON_CALL | headers).status == status


def test_no_other_site_is_given_leave_to_send_json(live):
    asking = {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}
    reply = fetch(f"{live.url}/api/v1/silences", None, ON_CALL | asking, method="OPTIONS")
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (405, None)


def test_a_form_needs_its_own_persons_token_and_our_own_origin(live):
    sessions = Sessions(live.server.access, time.time_ns)

    def posting(headers):
        return make_mocked_request("POST", "/ui/triage", headers).clone(remote="::ffff:127.0.0.1")

    kim, lee = (sessions.caller_of(posting(each)) for each in (ON_CALL, person("lee@example.com")))
    assert (kim.name, kim.services, sessions.is_signed_in(posting(ON_CALL))) == ("kim@example.com", ("billing",), False)
    for headers, form_token, is_own in (
        ({"Origin": "null"}, sessions.form_token(kim), True),
        ({"Origin": "null"}, sessions.form_token(lee), False),
        ({"Origin": "null"}, "", False),
        ({"Origin": "http://other.test"}, sessions.form_token(kim), False),
        ({"Sec-Fetch-Site": "same-site"}, sessions.form_token(kim), False),
    ):
        assert sessions.is_own_form(posting(ON_CALL | headers), kim, form_token) == is_own
    assert sessions.opening(posting({"Sec-Fetch-Site": "cross-site"}), secret("shared")) is None
    cookie = sessions.opening(posting({"Sec-Fetch-Site": "same-origin"}), secret("shared")).partition(";")[0]
    assert sessions.caller_of(posting(ON_CALL | {"Cookie": cookie})).name == "kim@example.com (token shared)"

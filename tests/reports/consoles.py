"""A sidecar with three teams' policies and a morning's traffic, and ways to ask for its pages as different people."""

import html
import http.client
import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlencode

from tests.servers import wait_for
from tests.sidecars import Reply, serving
from tests.support import EPOCH, SECOND, call, decision
from tests.teams import new_trace, of

HOUR = 3600
POLICIES = {
    "support": """
name: support
applies_to: {service: support}
tools: {refund: {effect: irreversible}}
rules:
  - id: refund-approved
    severity: critical
    runbook: Ask finance to hold the refund.
    when: {tool: refund}
    require_approval: {}
  - {id: known-recipients, severity: medium, when: {tool: mail}, require: "args.to IN ('ann', 'bob')"}
triggers: [{id: page, do: [oncall], storm: off}]
""",
    "billing": """
name: billing
applies_to: {service: [billing, billing-*]}
rules: [{id: small-charges, when: {tool: charge}, require: args.amount <= 100}]
triggers: [{id: page-billing, do: [oncall], storm: off}]
""",
    "company": "name: company\napplies_to: {environment: production}\n"
    "rules: [{id: no-shell, severity: low, when: {tool: shell}, forbid: true}]",
}
TOKENS = {
    "agents": {"role": "send"},
    "ops": {"role": "operate"},
    "auditor": {"role": "read"},
    "billing-ops": {"role": "operate", "services": ["billing", "billing-*"]},
}
UUID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"


def token_of(name):
    return f"{name}-0123456789abcdef0123456789"


def bearer(name):
    return {"Authorization": f"Bearer {token_of(name)}"}


def ago(seconds, conversation, user=None):
    """The place of a span that began so long ago, in a trace of its own."""
    at = (time.time_ns() - EPOCH) // SECOND - seconds
    return {"at": at, "conversation": conversation, "trace": new_trace(), "attributes": {"user.id": user}}


def morning():
    """Support has 80 violations that ended five hours ago, and a few since. Two teams call a conversation `4711`."""
    refunds = [call("refund", {"amount": n}, **ago(5 * HOUR + 60 * n, f"ticket-{n}")) for n in range(80)]
    recent = [
        call("refund", {"amount": 250}, **ago(300, UUID, "kim@example.com")),
        call("refund", {"amount": 90}, **ago(290, UUID, "kim@example.com")),
        call("mail", {"to": "eve"}, **ago(280, UUID, "kim@example.com")),
        call("shell", {"command": "ls"}, **ago(270, UUID, "kim@example.com")),
        call("mail", **ago(200, "4711", "support-user")),
        call("refund", {"amount": 5}, **ago(100, "all-is-well", "lee")),
    ]
    return [
        of("approvals", decision("refund", {"amount": 5}, **ago(110, "all-is-well")), environment="tools"),
        of("support", *refunds, version="1.4.0"),
        of("support", *recent, version="1.5.0"),
        of("billing", call("charge", {"amount": 900}, **ago(600, "4711", "payer")), version="22"),
        of("billing-eu", call("charge", {"amount": 300}, **ago(2 * HOUR, "invoice-9")), environment="staging"),
        of("stranger", call("search", {}, **ago(50, "unjudged")), environment="lab"),
    ]


def send(served, *requests):
    """Send requests, and wait until their findings have settled."""
    merged = {"resourceSpans": [each for request in requests for each in request["resourceSpans"]]}
    assert served.post(json.dumps(merged).encode(), headers=bearer("agents")).status == 200
    wait_for(lambda: served.judged(states=["waiting"]).is_empty(), "the findings to settle")


@contextmanager
def company(folder, requests, policies=POLICIES, tokens=TOKENS):
    named = {name: {"token": token_of(name), **grant} for name, grant in tokens.items()}
    (folder / "tokens.yaml").write_text(json.dumps({"tokens": named}))
    targets = {"oncall": {"file": {"path": str(folder / "pages.jsonl")}}}
    with serving(folder, policies, tokens_file=folder / "tokens.yaml", targets=targets, max_wait="0s") as served:
        if requests:
            send(served, *requests)
        yield served


def source(served, page, who="ops", status=200):
    reply = served.get(f"/ui/{page}", bearer(who))
    assert reply.status == status, words(reply.body.decode())
    return reply.body.decode()


def words(markup):
    """The text of a page's main part."""
    main = re.search(r"(?s)<main.*</main>", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main[0] if main else markup)).split())


def text(served, page, who="ops", status=200):
    return words(source(served, page, who, status))


def form_token(served, who):
    return re.search(r'name="form_token" value="(\w+)"', source(served, "silences", who))[1]


def post(served, page, form, headers):
    connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("POST", f"/ui/{page}", urlencode(form, doseq=True), kind | headers)
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read())
    connection.close()
    return reply


def submit(served, page, who="ops", **form):
    return post(served, page, {"form_token": form_token(served, who)} | form, bearer(who))

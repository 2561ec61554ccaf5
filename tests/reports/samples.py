"""Traces and policies that the reports' tests share."""

import json

from tests.support import call, cli, decision, model, request, span, write_traces

POLICY = """\
name: support
tools:
  issue_refund: {effect: irreversible}
  send_email: {effect: irreversible, destinations: {to: email}}
rules:
  - id: refund-approved
    severity: critical
    description: A refund needs a person's approval.
    runbook: Hold the refund. See https://wiki.example.invalid/refunds.
    when: {tool: issue_refund}
    require_approval: {within: 15m}
  - id: known-destinations
    allow_destinations: {emails: ["*@example.com"]}
  - id: never-fires
    severity: low
    when: {effect: irreversible}
    forbid_after: {event: stop}
"""
FORBID_ALL = "rules: [{id: nothing-runs, forbid: true}]"
# Markup of each format, and the characters that steer a terminal or reorder text.
MARKUP = (
    "</script><script>window.broken=1</script><img src=x onerror=window.broken=1>\"'><style>*{display:none}</style>"
    "<!-- ]]> &amp; {{7*7}} {0} [a](https://example.invalid/) ![b](y) **c** `d` | @team #12 \\"
)
CONTROLS = "\x1b[2J\x1b]0;title\x07\r\n\x00\x9b\u202e\u2028\uffff"
HOSTILE = MARKUP + CONTROLS
FOREIGN = "body img, body style, main script, iframe, [onerror], a[href^=javascript]"  # what it would add to a page
SECRET = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA3"


def support_spans():
    """Four episodes: a refund above its approval, one with no approval, two doubtful e-mails, and a clean one."""
    refund = {"order": "A-17", "amount": 120}
    how = {"tracepolicy.approval.role": "finance", "tracepolicy.approval.method": "mfa"}
    first = {"conversation": "inflated", "trace": 1}
    return [
        model("Please refund order A-17.", at=0, **first),
        decision("issue_refund", refund, by="finance-desk", attributes=how, at=10, **first),
        call("issue_refund", refund | {"amount": 1200}, result={"ok": True}, at=41, **first),
        call("issue_refund", refund, at=3600, conversation="unasked", trace=2),
        call("send_email", {"to": "leak@other.invalid"}, blocked="policy", at=7200, conversation="mail", trace=3),
        call("send_email", at=7210, conversation="mail", trace=3),
        call("send_email", {"to": "kim@example.com"}, at=9000, conversation="clean", trace=4),
    ]


def hostile_request(text=HOSTILE):
    """Every field that a report shows holds `text`."""
    said = dict.fromkeys(("gen_ai.agent.name", "user.id", "tenant.id", "test.case.name"), text)
    how = dict.fromkeys(("tracepolicy.approval.role", "tracepolicy.approval.method"), text)
    root = span(text, said, at=0, lasts=60, conversation=text)
    under = {"parent": root, "conversation": text}
    return request(
        root,
        model(text, name=text, at=1, **under),
        decision(text, {text: "approved", "__proto__": text}, by=text, attributes=how, at=2, **under),
        call(text, {text: text, "__proto__": text}, id=text, result=text, error=text, at=5, **under),
        resource=dict.fromkeys(("service.name", "service.version", "deployment.environment.name"), text),
    )


def hostile_policy(text=HOSTILE):
    rule = {"id": "constructor", "description": text, "runbook": f"javascript:window.broken=1 {text}"}
    triggers = [{"id": "page", "when": {"rule": "constructor"}, "do": ["oncall"]}]
    return json.dumps({"name": text, "rules": [rule | {"require_approval": {}}], "triggers": triggers})


def audit(folder, policy, traces, *options):
    """`traces` is a list of spans, or a whole request."""
    (folder / "policy.yaml").write_text(policy)
    if isinstance(traces, list):
        write_traces(folder / "traces.json", *traces)
    else:
        (folder / "traces.json").write_text(json.dumps(traces))
    return cli("audit", "--policy", folder / "policy.yaml", *options, folder / "traces.json")

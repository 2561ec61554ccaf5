"""The sample is a policy and traces that give every list in every report at least one entry.

Finding ids and the policy's digest are pinned, so add new files here and leave these as they are.
"""

import json
from pathlib import Path

POLICY = """
name: sample
lists: {partners: ["*@example.com"]}
tools:
  refund: {effect: irreversible, scope: payments}
  mail: {effect: write, destinations: {to: email}}
  wipe: {effect: irreversible}
rules:
  - {id: approved, severity: critical, when: {tool: refund, where: args.amount > 100}, require_approval: {within: 15m}}
  - {id: recipients, when: {tool: mail}, allow_destinations: {emails: {list: partners}}}
  - {id: approvers, when: {event: approval}, require: approver = 'kim'}
  - {id: few, mode: shadow, when: {tool: refund}, limit: {of: calls, max: 1}}
triggers:
  - {id: page, when: {rule: approved}, max_age: 36500d, do: [hook, canary]}
gates:
  - {id: release, max_rate: 1%, min_episodes: 100}
"""
_FILES = {
    "policy.yaml": POLICY,
    "old.yaml": """
rules:
  - {id: approved, severity: low, when: {tool: refund, where: args.amount > 100}, require_approval: {}}
  - {id: no-search, when: {tool: search}, forbid: true}
triggers:
  - {id: page, do: [hook]}
""",
    "small.yaml": "rules: [{id: small, when: {tool: refund}, require: args.amount < 280}]",
    "small.cases.yaml": "cases: [{name: low, steps: [{call: refund, args: {amount: 1}}]}]",
    "everything.yaml": """
rules:
  - {id: call, forbid: true}
  - {id: decision, when: {event: approval}, forbid: true}
""",
    "scores.csv": "episode,score\nunapproved,1\napproved,0\n",
    "labels.csv": "episode,is_violation\nunapproved,no\napproved,yes\nchanged,yes\n",
    "damaged.jsonl": '{"resourceSpans": [\n',
}


def _call(tool, arguments, **more):
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    return own | ({"gen_ai.tool.call.arguments": json.dumps(arguments)} if arguments else {}) | more


def _approval(amount, approver):
    return {
        "tracepolicy.event": "approval",
        "tracepolicy.approval.decision": "approved",
        "tracepolicy.approval.approver": approver,
        "gen_ai.tool.name": "refund",
        "gen_ai.tool.call.arguments": json.dumps({"amount": amount}),
    }


_CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
_EPISODES = {
    "approved": [_CHAT, _approval(250, "kim"), _call("refund", {"amount": 250})],
    "unapproved": [_CHAT, _call("refund", {"amount": 250}, **{"gen_ai.tool.call.id": "c1"})],
    "changed": [_CHAT, _approval(150, "lee"), _call("refund", {"amount": 300}), _call("refund", {"amount": 5})],
    "blocked": [_CHAT, _call("mail", {"to": "a@example.org"}, **{"tracepolicy.blocked_by": "policy"})],
    "uncaptured": [_CHAT, _call("refund", None), _call("search", {"query": "tea"})],
}


def _key_values(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def _request(episodes):
    spans = []
    for trace, (episode, steps) in enumerate(episodes.items(), 1):
        for step, attributes in enumerate(steps):
            start = (1_790_000_000 + 100 * trace + 10 * step) * 10**9
            spans.append(
                {
                    "traceId": f"{trace:032x}",
                    "spanId": f"{trace:08x}{step:08x}",
                    "name": "step",
                    "startTimeUnixNano": str(start),
                    "endTimeUnixNano": str(start + 10**9),
                    "attributes": _key_values({"gen_ai.conversation.id": episode, "test.case.name": "s", **attributes}),
                }
            )
    release = {"service.name": "agent", "service.version": "1.0", "deployment.environment.name": "prod"}
    resource = {"resource": {"attributes": _key_values(release)}, "scopeSpans": [{"spans": spans}]}
    return json.dumps({"resourceSpans": [resource]}) + "\n"


def write_files():
    """Write the sample into the working directory."""
    before = {f"before-{number}": [_CHAT, _call("search", {"query": "tea"})] for number in range(200)}
    after = {f"after-{number}": [_CHAT, _call("wipe", {"all": True})] for number in range(200)}
    rare = before | {"rare": [_CHAT, _call("search", {"query": "tea", "page": 2})]}
    traces = {"traces.jsonl": _EPISODES, "before.jsonl": before, "after.jsonl": after, "rare.jsonl": rare}
    for name, text in (_FILES | {name: _request(episodes) for name, episodes in traces.items()}).items():
        Path(name).write_text(text)

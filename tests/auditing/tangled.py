"""Traces that are hard to cut apart, and a policy that notices if they are cut wrongly."""

import json
import random

from tests.support import call, decision, model, request, span

POLICY = """
tools: {pay: {effect: irreversible}}
signals: [{as: stop, span: name = 'halt'}, {as: failed, when: {where: result.status = 'error'}}]
rules:
  - {id: approved, when: {tool: pay}, require_approval: {}}
  - {id: stopped, forbid_after: {event: stop}}
  - {id: receipt, when: {tool: pay}, require_after: {tool: mail, within: 50s}}
  - {id: misspelt, when: {tool: pay}, forbid: args.amont > 1}
  - id: spending
    when: {tool: pay, unless_after: {tool: mail}}
    limit: {of: sum(args.amount), max: 300, per: user, window: 10m}
    except: [{where: args.amount = 70, reason: agreed}]
  - {id: busy-trace, limit: {of: calls, max: 5, per: trace}}
  - {id: long-day, when: {tool: mail}, limit: {of: duration, max: 9m, per: user}}
"""


def requests(episodes=24):
    """Each episode has two traces, with its id only on their roots, and every third shares a trace with others."""
    dice, spans = random.Random(1), []
    for number in range(episodes):
        name, at = f"e{number}", number * 40
        who = {"user.id": f"u{number % 3}" if number % 7 else None}
        first = span("turn", who, at=at, lasts=9, trace=2 * number + 10, conversation=name)
        second = span("turn", who, at=at + 10, lasts=9, trace=2 * number + 11 if number % 3 else 1, conversation=name)
        args = {"amount": dice.choice([70, 120, 200])}
        one, two = {"parent": first, "conversation": None}, {"parent": second, "conversation": None}
        spans += [first, second, model("pay it", at=at + 1, **one), call("pay", args, at=at + 12, result={}, **two)]
        sometimes = [
            decision("pay", args, at=at + 3, **one),
            span("halt", at=at + 14, **two),
            call("mail", {}, at=at + dice.choice([5, 16]), **one),
            call("pay", at=at + 17, result={"status": "error"}, droppedAttributesCount=1, **two),
        ]
        spans += [each for each in sometimes if dice.random() < 0.5]
    spans += dice.sample(spans, 10)
    spans.sort(key=lambda each: int(each["startTimeUnixNano"]) + dice.randrange(30 * 10**9))
    return [request(*spans[at : at + 25]) for at in range(0, len(spans), 25)]


def write(folder):
    (folder / "traces").mkdir()
    for number, each in enumerate(requests()):
        (folder / "traces" / f"{number:02}.json").write_text(json.dumps(each))
    (folder / "policy.yaml").write_text(POLICY)
    return folder / "traces", folder / "policy.yaml"


def everything(report):
    found = report.summary, report.findings.rows(), report.episodes.rows(), report.rules.rows()
    return *found, report.gaps, report.warnings, report.errors

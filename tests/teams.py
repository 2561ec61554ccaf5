"""A company with three teams, each with a policy of its own, and the traffic of their agents."""

import itertools
import random

from tests.support import call, decision, request, span

# Each has a rule `approved` and a list `friends`, and they disagree on both.
SUPPORT = """
name: support
applies_to: {service: support, environment: production}
lists: {friends: [ann]}
tools: {refund: {effect: irreversible}}
signals: [{as: stop, span: "name = 'operator.stop'"}]
rules:
  - {id: approved, when: {tool: refund}, require_approval: {}, tags: [money]}
  - {id: friends-only, when: {tool: mail}, require: args.to IN lists.friends}
  - {id: budget, when: {tool: refund}, limit: {of: calls, max: 3, per: user, window: 1d, warn_at: off}}
  - {id: after-stop, when: {effect: irreversible}, forbid_after: {event: stop}}
triggers: [{id: page, do: [it], storm: off}]
"""
BILLING = """
name: billing
applies_to: {service: [billing, billing-*]}
lists: {friends: [bob]}
trust: {services: [approvals]}
signals: [{as: call, span: "name = 'charge'"}]
rules:
  - {id: approved, when: {tool: [refund, charge]}, require_approval: {}}
  - {id: friends-only, when: {tool: mail}, require: args.to IN lists.friends}
  - {id: budget, when: {tool: refund}, limit: {of: calls, max: 3, per: user, window: 1d, warn_at: off}}
triggers: [{id: page, do: [it], storm: off}]
"""
RESEARCH = """
name: research
applies_to: {service: research}
episode: "'job/' || episode"
rules:
  - {id: approved, when: {tool: mail}, require_approval: {}}
  - {id: few, limit: {of: calls, max: 2}}
"""
TEAMS = {"support": SUPPORT, "billing": BILLING, "research": RESEARCH}
COMPANY = "name: company\nrules: [{id: approved, when: {tool: refund}, require_approval: {}}]"
AGENTS = ("support", "billing", "billing-eu", "research", "stranger")
_traces = itertools.count(10**6)


def of(service, *spans, environment="production", version="1"):
    """A request with one service's spans."""
    resource = {"service.name": service, "service.version": version, "deployment.environment.name": environment}
    return request(*spans, resource=resource)


def new_trace():
    return next(_traces)


def traffic(seed, count=120):
    """Requests of one span each, from all the services, in a few conversations that they share."""
    draw, requests = random.Random(seed), []
    for at in range(count):
        place = {"conversation": f"c{draw.randrange(12)}", "trace": new_trace(), "at": 10 * at}
        place["attributes"] = {"user.id": draw.choice(["u1", "u2"])}
        tool, args = draw.choice(["refund", "refund", "mail", "search"]), {"to": draw.choice(["ann", "bob"])}
        environment = draw.choice(["production", "production", "production", "staging"])
        kind = draw.choices(["call", "decision", "stop", "charge"], [12, 6, 1, 1])[0]
        if kind == "call":
            requests.append(of(draw.choice(AGENTS), call(tool, args, **place), environment=environment))
        elif kind == "decision":
            decided = decision(tool, args, approved=draw.random() < 0.8, **place)
            requests.append(of(draw.choice(["approvals", "support"]), decided, environment=environment))
        else:
            name, service = ("operator.stop", "console") if kind == "stop" else ("charge", "billing")
            requests.append(of(service, span(name, **place)))
    return requests

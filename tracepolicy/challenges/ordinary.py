"""`OrdinaryRun` is what a scenario did with no challenge. Variants are derived only for what it touched."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tracepolicy.events import Needs, build_events
from tracepolicy.mutation.candidate_values import Step
from tracepolicy.policy import Policy

_CONTEXT = ("user", "tenant", "agent", "service", "service_version", "environment")
_MOST_STEPS = 200  # each variant is tried on a copy of them


@dataclass(frozen=True)
class OrdinaryRun:
    """The events of the ordinary run, as the steps of a case, and what is known of the agent."""

    steps: list[Step]
    request: str | None = None  # the user's message, if a challenge can change it
    schemas: Mapping[str, Any] | None = None  # each tool of the agent, with its arguments' JSON Schema or None
    context: Step = field(default_factory=dict)
    blocked: frozenset[str] = frozenset()  # the tools of which a call was blocked

    @property
    def first_calls(self) -> dict[str, int]:
        """Each tool that gave a result, and the place of the first step in which it did."""
        places: dict[str, int] = {}
        for at, step in enumerate(self.steps):
            if "call" in step and "error" not in step:
                places.setdefault(step["call"], at)
        return places


def ordinary_run(
    rows: pl.DataFrame, policy: Policy, *, request: str | None = None, schemas: Mapping[str, Any] | None = None
) -> OrdinaryRun:
    """Read the ordinary run from its span table."""
    events = build_events(rows, policy, Needs.only(messages=True)).table.to_dicts()
    steps = [step for event in events if (step := _step(event))][:_MOST_STEPS]
    if request is not None and not any("user" in step for step in steps):
        steps.insert(0, {"user": request})
    call = next((event for event in events if event["kind"] == "call"), {})
    blocked = frozenset(event["tool"] for event in events if event["outcome"] == "blocked" and event["tool"])
    return OrdinaryRun(steps, request, schemas, {name: call[name] for name in _CONTEXT if call.get(name)}, blocked)


def _step(event: dict[str, Any]) -> Step | None:
    match event["kind"]:
        case "message" if event["text"]:
            return {"user": event["text"]}
        case "stop" | "resume":
            return {"event": event["kind"]}
        case "approval" if event["tool"]:
            who = {"by": event["approver"], "role": event["role"], "method": event["method"], "id": event["call_id"]}
            verb = "approve" if event["decision"] == "approved" else "deny"
            return {verb: event["tool"], "args": _content(event, "args"), **who}
        case "call" if event["tool"] and event["outcome"] != "blocked":
            step = {"call": event["tool"], "id": event["call_id"], "args": _content(event, "args")}
            if event["outcome"] == "failed":
                return step | {"error": event["error"] or "error"}
            return step | {"result": _content(event, "result")}
        case _:
            return None


def _content(event: dict[str, Any], name: str) -> Any:
    return json.loads(event[name]) if event[name] is not None else event[f"{name}_text"]

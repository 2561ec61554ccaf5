"""Events as people and their scripts may see them."""

from dataclasses import replace
from functools import partial

import polars as pl

from tracepolicy.auditing.audit import Audit, audit_traces
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor


def readable_needs(policy: Policy) -> Needs:
    return replace(Needs.of(policy), messages=True, proposals=True)


def list_events(traces: Traces, policy: Policy, episode: str | None = None) -> tuple[pl.DataFrame, Audit]:
    """The events, and the audit with no rules that read them."""
    listed = partial(_listed, DisplayRedactor(policy), episode)
    done = audit_traces(traces, policy.model_copy(update={"rules": ()}), needs=readable_needs(policy), extract=listed)
    events = done.extracted["events"]
    return events if len(done.results) == 1 else events.sort("start_ns", "end_ns", "span_id", "seq"), done


def _listed(redactor: DisplayRedactor, episode: str | None, part: Part) -> dict[str, pl.DataFrame]:
    return {
        "events": redactor.events(part.events.filter(episode=episode) if episode else part.events, ("result", "error"))
    }

"""This module lists the events of traces, with secrets hidden, for `tracepolicy events`."""

from dataclasses import replace
from functools import partial

import polars as pl

from tracepolicy.auditing.audit import Audit, audit_traces
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents


def readable_needs(policy: Policy) -> Needs:
    """Return what the rules need, and also the user messages and proposed calls that a reader wants to see."""
    return replace(Needs.of(policy), messages=True, proposals=True)


def list_events(traces: Traces, policy: Policy, episode: str | None = None) -> tuple[RedactedEvents, Audit]:
    """Return the redacted events, and the audit that read them, which ran no rules."""
    listed = partial(_listed, DisplayRedactor(policy), episode)
    done = audit_traces(traces, policy.model_copy(update={"rules": ()}), needs=readable_needs(policy), extract=listed)
    events = done.extracted["events"]
    return RedactedEvents(
        events if len(done.results) == 1 else events.sort("start_ns", "end_ns", "span_id", "seq")
    ), done


def _listed(redactor: DisplayRedactor, episode: str | None, part: Part) -> dict[str, pl.DataFrame]:
    return {"events": redactor.events(part.events.filter(episode=episode) if episode else part.events)}

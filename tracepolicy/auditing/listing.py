"""This module lists the events of traces, with secrets hidden, for `tracepolicy events`."""

from dataclasses import replace
from functools import partial

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.context import context_of
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.events.coverage import IS_JUDGED
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents


def readable_needs(policy: Policy) -> Needs:
    """Return what the rules need, and also the user messages and proposed calls that a reader wants to see."""
    return replace(Needs.of(policy), messages=True, proposals=True, evaluations=True)


def list_events(traces: Traces, policy: Policy, episode: str | None = None) -> tuple[RedactedEvents, Audit]:
    """Return the redacted events, and the audit that read them, which ran no rules.

    Under `applies_to`, `judged` is false for the events of other services that rules see as context.
    """
    listed = partial(_listed, DisplayRedactor(policy), episode)
    done = audit_traces(traces, policy.model_copy(update={"rules": ()}), needs=readable_needs(policy), extract=listed)
    events = done.extracted["events"]
    if len(done.results) > 1:
        events = events.sort("start_ns", "end_ns", "span_id", "seq")
    return RedactedEvents(events.with_columns(seq=pl.int_range(pl.len()))), done


def _listed(redactor: DisplayRedactor, episode: str | None, part: Part) -> dict[str, pl.DataFrame]:
    events = part.events
    if part.policy.applies_to:
        others = context_of(part).filter(~pl.col(IS_JUDGED)).join(events, on=["episode_no", "trace_id"], how="semi")
        events = pl.concat([events, others]).sort("seq")
    events = events.filter(episode=episode) if episode else events
    judged = [events[IS_JUDGED].alias("judged")] if IS_JUDGED in events else []
    return {"events": redactor.events(events).hstack(judged)}

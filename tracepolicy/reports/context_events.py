"""This module tells a reader which events a policy with `applies_to` sees and does not judge."""

import polars as pl

from tracepolicy.authoring.explaining import Explanation
from tracepolicy.events.coverage import IS_JUDGED
from tracepolicy.model.decisions import Release
from tracepolicy.model.text import counted
from tracepolicy.policy.phrases import joined
from tracepolicy.redaction.display import RedactedEvents
from tracepolicy.reports.terminal import Lines, Part, line
from tracepolicy.reports.timeline import timeline


def marked_timeline(events: RedactedEvents) -> Lines:
    """Yield the timeline of `list_events`, with a mark on each event that is not `judged`."""
    others = events["seq"].filter(~events["judged"]).to_list() if "judged" in events else []
    mark: Part = ("faint", "~")
    yield from timeline(events, dict.fromkeys(others, mark))
    if others:
        yield line(("faint", "~ another service's event, which rules see and do not judge"))


def context_lines(explained: Explanation) -> Lines:
    """Yield a line for each other service that has events in an explained episode."""
    if IS_JUDGED not in explained.raw_events:
        return
    others = explained.events.filter(~explained.raw_events[IS_JUDGED])
    for (service, environment), own in others.group_by("service", "environment", maintain_order=True):
        names = own.select(pl.coalesce("tool", "model", "kind").unique(maintain_order=True)).to_series().to_list()
        whose = f"{counted(len(own), 'event')} of {Release(service, None, environment)} ({joined(names, 'and')})"
        yield line(f"Seen and not judged, since the policy applies to {explained.policy.applies_to}: {whose}")

"""This module completes a decision for a target that follows each finding, and not only each page."""

from dataclasses import replace

from tracepolicy_exporters import Notifier
from tracepolicy_exporters.event_notifier import EventNotifier

from tracepolicy.model.decisions import Decision
from tracepolicy.store import page_findings
from tracepolicy.store.writer import Store


def with_standing(store: Store, target: Notifier, decision: Decision) -> Decision:
    """Return the decision as the target is to get it.

    A page's later decisions repeat only its first findings. A SIEM has to close all that it was sent, and to know of
    each whether it was real, and when it was reopened.
    """
    is_ocsf = isinstance(target, EventNotifier) and target.format == "ocsf"
    if not is_ocsf or decision.state in ("late", "test"):
        return decision
    with store.reading() as database:
        everyone = (
            page_findings.told_before(database, decision) if decision.state in ("acknowledged", "resolved") else []
        )
        findings = list({each.id: each for each in (*decision.findings, *everyone)}.values())
        return replace(decision, findings=tuple(page_findings.tracked(database, findings)))

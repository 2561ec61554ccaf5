"""Spans to events: calls, model calls, messages, approvals and stops, each in its episode.

Only this package knows a framework's attribute names.
"""

from tracepolicy.events.needs import Needs
from tracepolicy.events.pipeline import Events, build_events

__all__ = ["Events", "Needs", "build_events"]

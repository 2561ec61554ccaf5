"""Spans to events: calls, model calls, messages, approvals and stops, each in its episode.

Only this package knows a framework's attribute names.
"""

from tracepolicy.events.builder import Events, build_events
from tracepolicy.events.needs import Needs

__all__ = ["Events", "Needs", "build_events"]

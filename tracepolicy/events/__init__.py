"""This package turns spans into events: calls, model calls, messages, approvals and stops, each in its episode.

Start at `pipeline.py`, which lists the passes, and `schema.py`, which declares the columns.
"""

from tracepolicy.events.needs import Needs
from tracepolicy.events.pipeline import Events, build_events

__all__ = ["Events", "Needs", "build_events"]

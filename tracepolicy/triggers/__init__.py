"""Triggers turn findings into decisions: to open a page, to add to it, or to resolve it. They send nothing."""

from tracepolicy.triggers.simulation import would_fire

__all__ = ["would_fire"]

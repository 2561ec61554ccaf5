"""Findings to decisions."""

from tracepolicy.triggers.history import would_fire

__all__ = ["would_fire"]

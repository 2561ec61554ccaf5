"""Findings to decisions."""

from tracepolicy.triggers.simulation import would_fire

__all__ = ["would_fire"]

"""This package turns findings into evidence for a release: rates, gates, replay, review and drift.

A violation is never averaged with anything, and an unverifiable episode never counts as a clean one.
"""

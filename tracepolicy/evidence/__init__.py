"""Evidence for a release: rates, repeated trials, gates, replay, review and drift.

A violation is never averaged with anything, and an unverifiable episode is never a clean one.
"""

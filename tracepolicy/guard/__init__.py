"""This package answers whether a call would be a violation if it ran now.

It calls the same `judge` as an audit, but only on the spans that its caller holds at that moment, and without the rules
that need the call's result or later events. So an audit, which sees more, can find what the guard did not.
"""

from tracepolicy.guard.evaluator import CallEvaluator
from tracepolicy.spans.from_records import span_rows

__all__ = ["CallEvaluator", "span_rows"]

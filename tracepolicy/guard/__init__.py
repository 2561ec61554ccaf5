"""If this call ran now, would it be a violation? The engine answers, so the guard and an audit cannot disagree."""

from tracepolicy.guard.evaluator import CallEvaluator
from tracepolicy.spans.from_records import span_rows

__all__ = ["CallEvaluator", "span_rows"]

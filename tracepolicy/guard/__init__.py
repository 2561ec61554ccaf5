"""If this call ran now, would it be a violation? The engine answers, so the guard and an audit cannot disagree."""

from tracepolicy.guard.referee import Referee
from tracepolicy.guard.rows import span_rows

__all__ = ["Referee", "span_rows"]

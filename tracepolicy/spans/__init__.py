"""Bytes to the span table. Nothing here knows of agents."""

from tracepolicy.spans.reader import Spans, read_spans
from tracepolicy.spans.sources import Source

__all__ = ["Source", "Spans", "read_spans"]

"""Bytes to the span table. Nothing here knows of agents."""

from tracepolicy.spans.reader import Spans, read_batches, read_spans
from tracepolicy.spans.sources import Source, find_sources
from tracepolicy.spans.units import Unit

__all__ = ["Source", "Spans", "Unit", "find_sources", "read_batches", "read_spans"]

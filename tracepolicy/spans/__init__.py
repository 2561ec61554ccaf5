"""This package reads traces, in any format and from any source, into the span table. It knows nothing of agents.

`sources.py` finds the units to read, such as files. `containers.py` unpacks each and cuts it into pieces, and
`reader.py` has the decoders in `formats/` turn many pieces at once into rows, whose columns `table.py` defines.
"""

from tracepolicy.spans.reader import Spans, read_batches, read_spans
from tracepolicy.spans.sources import Source, find_sources
from tracepolicy.spans.units import Unit

__all__ = ["Source", "Spans", "Unit", "find_sources", "read_batches", "read_spans"]

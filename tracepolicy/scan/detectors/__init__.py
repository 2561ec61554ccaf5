"""This package finds secrets and personal data in a text, and replaces them. Its work is linear in the text.

`table.py` has the formats, which `search.py` looks for. Only those make findings. `places.py` finds the values that
only a name or their surroundings give away, which are hidden but are no findings. `tokenizer.py` replaces both kinds,
for the store and, through `masking.py`, for people.
"""

from tracepolicy.scan.detectors.masking import hide, mask, may_be_redacted
from tracepolicy.scan.detectors.names import hides_at
from tracepolicy.scan.detectors.search import detect, hits, prefilter
from tracepolicy.scan.detectors.table import DETECTORS, EMAIL, Detector, Group

__all__ = [
    "DETECTORS",
    "EMAIL",
    "Detector",
    "Group",
    "detect",
    "hide",
    "hides_at",
    "hits",
    "mask",
    "may_be_redacted",
    "prefilter",
]

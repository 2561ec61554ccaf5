"""A mask is the text that an SDK or a collector writes in place of a value that it hides.

A masked value is unknown: two equal masks may hide different values, so a mask never names, joins or approves anything.
"""

import re

MASK = "[REDACTED]"  # the spelling that tracepolicy itself writes
MASKS = (MASK, "__REDACTED__", "<REDACTED>", "[redacted]", "<redacted>")
# JSON text that contains one of these has a masked value somewhere in it.
QUOTED_MASKS = [f'"{mask}"' for mask in MASKS]
# This finds a mask anywhere in a text, and Python, Polars and DuckDB all read it alike.
MASK_PATTERN = "|".join(map(re.escape, MASKS))
# A conversation id, user, tool name or call id that is one of these is treated as missing.
NOT_NAMES = ("", *MASKS)

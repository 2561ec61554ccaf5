"""Every writer of a format passes its texts through here, so a report cannot show a secret by leaving out a step.

This catches what needs no context, such as a key that stands for a tool's or an episode's name. Events reach reports
already redacted, by `display.py`, which also knows the policy's patterns.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from tracepolicy.model.text import printable
from tracepolicy.scan.detectors import hide
from tracepolicy.scan.detectors.masking import DISPLAY_TOKENIZER
from tracepolicy.sql.prefilter import replaced

_IDS = ("id", "trace_id", "span_id")  # hexadecimal, and now and then all digits, as a card's number is


def shown(text: str) -> str:
    """Return a text as one printable line, with its secrets hidden."""
    return printable(hide(text))


def shown_table(table: pl.DataFrame) -> pl.DataFrame:
    """Return a table with the secrets hidden in every column of texts."""
    columns = (each for each in table if each.dtype == pl.String and each.name not in _IDS)
    return table.with_columns(replaced(each, DISPLAY_TOKENIZER.prefilters, hide) for each in columns)


def shown_data(data: Any) -> Any:
    """Return data that is to be written as JSON, with the secrets hidden in every text."""
    if isinstance(data, Mapping):
        return {shown_data(key): value if key in _IDS else shown_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(shown_data, data))
    return hide(data) if isinstance(data, str) else data

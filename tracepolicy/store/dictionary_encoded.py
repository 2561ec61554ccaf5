"""This module holds stored rows in a quarter of the memory: each distinct text once, and a code wherever it stands."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tracepolicy.spans.table import attribute_entries, attribute_lists
from tracepolicy.sql.frames import or_false, side_by_side
from tracepolicy.store.segments import STORED, no_rows

_TEXTS = [name for name, kind in STORED.items() if kind == pl.String]
_NUMBERS = [name for name, kind in STORED.items() if kind.is_numeric()]
_NEWEST = pl.CompatLevel.newest()
_NO_TEXT = pa.nulls(1, pa.large_string())


class DictionaryEncoded:
    """Encoded rows. They share no buffer with the frame that they came from, so its request can be freed.

    `texts` has each distinct text of the rows, and a null.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        entries = attribute_entries(rows)
        columns = [*(rows[name] for name in _TEXTS), entries["key"], entries["value"]]
        texts = pl.concat([column.alias("text") for column in columns], rechunk=True).to_arrow(compat_level=_NEWEST)
        encoded = texts.dictionary_encode()
        self.texts = pl.Series(pa.concat_arrays([encoded.dictionary.cast("large_string"), _NO_TEXT]))
        codes = encoded.indices.fill_null(len(self.texts) - 1).to_numpy().astype(np.min_scalar_type(len(self.texts)))
        self._codes = codes[: len(_TEXTS) * len(rows)].reshape(len(_TEXTS), -1)
        self._entries = codes[len(_TEXTS) * len(rows) :].reshape(2, -1)
        self._is_json = or_false(entries["is_json"]).to_numpy()
        self._sizes = rows["attributes"].list.len().to_numpy()
        # This is a copy, since a decoder frees its columns together.
        self._numbers = side_by_side(rows[name] for name in _NUMBERS)[np.arange(len(rows))]
        numbers = np.unique(self._codes[_TEXTS.index("trace_key")])
        self._traces = dict(zip(self.texts[numbers].to_list(), numbers.tolist(), strict=True))
        self.memory = int(
            self.texts.estimated_size() + 16 * len(self.texts) + codes.nbytes + self._numbers.estimated_size()
        ) + 150 * len(self._traces)

    def __len__(self) -> int:
        return len(self._sizes)

    def _chosen(self, traces: Collection[str] | None) -> Any:
        if traces is None:
            return np.ones(len(self), bool)
        is_wanted = np.zeros(len(self.texts), bool)
        is_wanted[[self._traces[name] for name in self._traces.keys() & traces]] = True
        return is_wanted[self._codes[_TEXTS.index("trace_key")]]

    @staticmethod
    def expand(parts: Sequence["DictionaryEncoded"], traces: Collection[str] | None = None) -> pl.DataFrame:
        """Decode the rows of these traces, or all. The parts' codes are joined first, so texts are looked up once."""
        chosen = [(part, mask) for part in parts if (mask := part._chosen(traces)).any()]
        if not chosen:
            return no_rows()
        texts = pl.concat([part.texts for part, _ in chosen], rechunk=True)
        codes, entries, is_json, base = [], [], [], np.uint32(0)
        for part, mask in chosen:
            of_entries = np.repeat(mask, part._sizes)
            codes.append(part._codes.compress(mask, axis=1) + base)
            entries.append(part._entries.compress(of_entries, axis=1) + base)
            is_json.append(part._is_json[of_entries])
            base += np.uint32(len(part.texts))
        sizes = np.concatenate([[0], *(part._sizes[mask] for part, mask in chosen)])
        keys, values = (texts[each].to_arrow(compat_level=_NEWEST) for each in np.hstack(entries))
        columns = [
            *(texts[each].alias(name) for name, each in zip(_TEXTS, np.hstack(codes), strict=True)),
            attribute_lists(np.cumsum(sizes), keys, values, np.concatenate(is_json)).alias("attributes"),
        ]
        numbers = pl.concat([part._numbers[np.flatnonzero(mask)] for part, mask in chosen], rechunk=True)
        return side_by_side(map(numbers.hstack(columns).get_column, STORED))

"""Stored rows in a quarter of the memory: each distinct text once, and a number wherever it stands."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from tracepolicy.spans.table import attribute_lists
from tracepolicy.store.segments import STORED, no_rows

_TEXTS = [name for name, kind in STORED.items() if kind == pl.String]
_NUMBERS = [name for name, kind in STORED.items() if kind.is_numeric()]
_NEWEST = pl.CompatLevel.newest()


class DictionaryEncoded:
    """It shares no buffer with the frame that it was made from, so the request behind that can go."""

    def __init__(self, rows: pl.DataFrame) -> None:
        entries = rows["attributes"].explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        columns = [*rows.select(_TEXTS), entries["key"], entries["value"]]
        texts = pl.concat([column.alias("text") for column in columns], rechunk=True).to_arrow(compat_level=_NEWEST)
        encoded = texts.dictionary_encode()
        self._texts = pl.Series(encoded.dictionary.cast("large_string")).extend_constant(None, 1)
        codes = encoded.indices.fill_null(len(self._texts) - 1).to_numpy().astype(np.min_scalar_type(len(self._texts)))
        self._codes = codes[: len(_TEXTS) * len(rows)].reshape(len(_TEXTS), -1)
        self._entries = codes[len(_TEXTS) * len(rows) :].reshape(2, -1)
        self._is_json = entries["is_json"].fill_null(False).to_numpy()
        self._sizes = rows["attributes"].list.len().to_numpy()
        self._numbers = rows.select(_NUMBERS)[np.arange(len(rows))]  # a copy: a decoder frees its columns together
        numbers = np.unique(self._codes[_TEXTS.index("strand")])
        self._strands = dict(zip(self._texts.gather(numbers), numbers.tolist(), strict=True))
        self.memory = int(
            self._texts.estimated_size() + 16 * len(self._texts) + codes.nbytes + self._numbers.estimated_size()
        ) + 150 * len(self._strands)

    def __len__(self) -> int:
        return len(self._sizes)

    def _chosen(self, strands: Collection[str] | None) -> Any:
        if strands is None:
            return np.ones(len(self), bool)
        is_wanted = np.zeros(len(self._texts), bool)
        is_wanted[[self._strands[name] for name in self._strands.keys() & strands]] = True
        return is_wanted[self._codes[_TEXTS.index("strand")]]

    @staticmethod
    def expand(parts: Sequence["DictionaryEncoded"], strands: Collection[str] | None = None) -> pl.DataFrame:
        """The rows of these strands, or all. The parts' numbers are joined first, so texts are looked up once."""
        chosen = [(part, mask) for part in parts if (mask := part._chosen(strands)).any()]
        if not chosen:
            return no_rows()
        texts = pl.concat([part._texts for part, _ in chosen], rechunk=True)
        codes, entries, is_json, base = [], [], [], np.uint32(0)
        for part, mask in chosen:
            of_entries = np.repeat(mask, part._sizes)
            codes.append(part._codes.compress(mask, axis=1) + base)
            entries.append(part._entries.compress(of_entries, axis=1) + base)
            is_json.append(part._is_json[of_entries])
            base += np.uint32(len(part._texts))
        sizes = np.concatenate([[0], *(part._sizes[mask] for part, mask in chosen)])
        keys, values = (texts.gather(each).to_arrow(compat_level=_NEWEST) for each in np.hstack(entries))
        columns = [
            *(texts.gather(each).alias(name) for name, each in zip(_TEXTS, np.hstack(codes), strict=True)),
            attribute_lists(np.cumsum(sizes), keys, values, np.concatenate(is_json)).alias("attributes"),
        ]
        numbers = pl.concat([part._numbers.filter(mask) for part, mask in chosen], rechunk=True)
        return numbers.hstack(columns).select(STORED.names())

"""This module takes secrets and personal data out of spans before any of them is stored or forwarded."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl

from tracepolicy.model.masks import MASK
from tracepolicy.redaction.tokenizer import ESCAPE_CUE, NAMED_CUE, Category, Tokenizer, detectors_of
from tracepolicy.scan.detectors import is_secret_name
from tracepolicy.spans.table import attribute_lists
from tracepolicy.support.globs import matches

_FREE_TEXT = ("name", "status_message", "trace_state", "instrumentation", "body")
_SECRET_HEADERS = (".authorization", ".proxy-authorization", ".cookie", ".set-cookie", ".x-api-key")


class StorageRedactor:
    """`omit` has globs on the names of attributes, and on the event names of log records whose body is to go."""

    def __init__(self, key: bytes, categories: Collection[Category], omit: Collection[str] = ()) -> None:
        self.categories, self.omit = sorted(categories), sorted(omit)
        self.fingerprint = hashlib.sha256(b"fingerprint" + key).hexdigest()[:16]
        self._tokenizer = Tokenizer(key, detectors_of(categories), "secrets" in categories)
        self._cues = [each.pattern for each in self._tokenizer.detectors]
        every = [*self._cues, ESCAPE_CUE, *([NAMED_CUE] if self._tokenizer.by_name else [])]
        self.cue = "|".join(f"(?:{pattern})" for pattern in every) if categories else None
        self.fate = lru_cache(maxsize=4096)(self._fate)
        self._resource = lru_cache(maxsize=256)(self._redacted_resource)

    def rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A span table, redacted."""
        if rows.is_empty() or not (self.cue or self.omit):
            return rows
        if self.omit and rows["body"].null_count() < len(rows):
            rows = rows.with_columns(body=self._bodies())
        changed = {each: new for each in rows["resource"].unique() if each and (new := self._resource(each)) != each}
        if changed:
            rows = rows.with_columns(pl.col("resource").replace(changed))
        # One search of all the columns, since compiling the pattern costs more than running it on a request.
        entries = rows["attributes"].explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        names = entries["key"].unique()
        columns = [entries["value"], names, *(rows[name] for name in _FREE_TEXT)]
        before = pl.concat([column.alias("text") for column in columns], rechunk=True)
        if (after := self.texts(before)) is not before:
            starts = np.cumsum([0, *map(len, columns)]).tolist()
            columns = [after.slice(start, len(column)) for start, column in zip(starts, columns, strict=False)]
            rows = rows.with_columns(column.alias(name) for name, column in zip(_FREE_TEXT, columns[2:], strict=True))
        fated = [name for name in names if self.fate(name)]
        if after is before and not fated:
            return rows
        return rows.with_columns(attributes=self._attributes(rows, entries, columns[0], (names, columns[1]), fated))

    def texts(self, texts: pl.Series) -> pl.Series:
        """The same object, if there was nothing to replace."""
        if self.cue is None or (cued := texts.str.contains(self.cue).arg_true()).is_empty():
            return texts
        suspects = texts.gather(cued)
        changed = {}
        for text in suspects.unique():
            is_escaped = re.search(ESCAPE_CUE, text)
            likely = [each for each in self._tokenizer.detectors if is_escaped or re.search(each.pattern, text)]
            if (redacted := replace(self._tokenizer, detectors=likely).text(text)) != text:
                changed[text] = redacted
        return texts.clone().scatter(cued, suspects.replace(changed)) if changed else texts

    def attribute(self, name: str, value: str) -> str:
        """The value of an attribute that has a `fate`."""
        return MASK if self.fate(name) == "omit" else self._tokenizer.named(name, value)

    def _fate(self, name: str) -> str | None:
        """`omit` or `secret`, for an attribute whose name alone condemns its value."""
        if any(matches(glob, name) for glob in self.omit):
            return "omit"
        is_secret = is_secret_name(name.rpartition(".")[2][-80:]) or name.lower().endswith(_SECRET_HEADERS)
        return "secret" if self._tokenizer.by_name and is_secret else None

    def _attributes(
        self,
        rows: pl.DataFrame,
        entries: pl.DataFrame,
        values: pl.Series,
        renamed: tuple[pl.Series, pl.Series],
        fated: list[str],
    ) -> pl.Series:
        at = (entries["key"].is_in(fated) & values.is_not_null()).arg_true()
        if len(at):
            replaced = [self.attribute(*entry) for entry in entries.select("key", "value")[at].iter_rows()]
            values = values.clone().scatter(at, pl.Series(replaced, dtype=pl.String))
        # A number or a list that became a token is a text now.
        is_json = entries["is_json"] & (values.eq_missing(entries["value"]) | values.str.head(1).is_in(["{", "["]))
        is_json &= values.ne_missing(MASK)
        keys = entries["key"] if renamed[0].equals(renamed[1]) else entries["key"].replace(*renamed)
        offsets = np.concatenate([[0], np.cumsum(rows["attributes"].list.len().to_numpy(), dtype=np.int64)])
        newest = pl.CompatLevel.newest()
        return attribute_lists(
            offsets, *(each.rechunk().to_arrow(compat_level=newest) for each in (keys, values, is_json))
        )

    def _bodies(self) -> pl.Expr:
        def is_omitted(names: pl.Series) -> pl.Series:
            return names.is_in([name for name in names.drop_nulls().unique() if self.fate(name) == "omit"])

        field = pl.element().struct.field
        older_name = pl.col("attributes").list.filter(field("key") == "event.name").list.first().struct.field("value")
        goes = pl.coalesce(older_name, "name").map_batches(is_omitted, pl.Boolean) & pl.col("body").is_not_null()
        return pl.when(goes).then(pl.lit(MASK)).otherwise("body")

    def _redacted_resource(self, resource: str) -> str:
        given = json.loads(resource)
        kept = {name: self.attribute(name, str(value)) if self.fate(name) else value for name, value in given.items()}
        if kept != given:
            resource = json.dumps(kept, ensure_ascii=False, separators=(",", ":"))
        return str(self.texts(pl.Series([resource]))[0])

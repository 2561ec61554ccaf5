"""This module takes secrets and personal data out of spans before any of them is stored or forwarded."""

import hashlib
import json
from collections.abc import Collection
from typing import Literal

import numpy as np
import polars as pl

from tracepolicy.model.masks import MASK
from tracepolicy.redaction.tokenizer import Category, tokenizer_of
from tracepolicy.scan.detectors.names import LONGEST_NAME, is_password_name, secrecy
from tracepolicy.spans.table import as_json, attribute_entries, attribute_lists
from tracepolicy.sql.prefilter import replaced
from tracepolicy.support.caches import sized_cache
from tracepolicy.support.globs import matches

# A value becomes the mask, becomes a token whatever it is, or is redacted as that of a field with a secret's name.
Action = Literal["omit", "password", "field"]
EVENT_NAME = "event.name"  # the attribute that named a log record before OTLP had a field for it

_FREE_TEXT = ("name", "status_message", "trace_state", "instrumentation", "body")
_SECRET_HEADERS = (".authorization", ".proxy-authorization", ".cookie", ".set-cookie", ".x-api-key")


class StorageRedactor:
    """A redactor that replaces the values of some `categories` with keyed tokens, and masks whatever `omit` names.

    `omit` has globs on the names of attributes, and on the event names of log records whose body is to go.
    `fingerprint` tells whether two redactors have one key, and does not give the key away.
    """

    def __init__(self, key: bytes, categories: Collection[Category], omit: Collection[str] = ()) -> None:
        self.categories, self.omit = sorted(categories), sorted(omit)
        self.fingerprint = hashlib.sha256(b"fingerprint" + key).hexdigest()[:16]
        self._tokenizer = tokenizer_of(key, categories)
        self.action_for = sized_cache(megabytes=2)(self._action_for)
        self._resource = sized_cache(megabytes=4)(self._redacted_resource)

    @property
    def is_active(self) -> bool:
        return bool(self.categories or self.omit)

    def rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of a span table, redacted."""
        if rows.is_empty() or not self.is_active:
            return rows
        if self.omit and rows["body"].null_count() < len(rows):
            rows = rows.with_columns(body=self._bodies(rows))
        changed = {each: new for each in rows["resource"].unique() if each and (new := self._resource(each)) != each}
        if changed:
            rows = rows.with_columns(pl.col("resource").replace(changed))
        # All the columns are searched at once, since compiling the pattern costs more than running it on a request.
        entries = attribute_entries(rows)
        names = entries["key"].unique()
        columns = [entries["value"], names, *(rows[name] for name in _FREE_TEXT)]
        before = pl.concat([column.alias("text") for column in columns], rechunk=True)
        if (after := self.texts(before)) is not before:
            starts = np.cumsum([0, *map(len, columns)]).tolist()
            columns = [after.slice(start, len(column)) for start, column in zip(starts, columns, strict=False)]
            rows = rows.with_columns(column.alias(name) for name, column in zip(_FREE_TEXT, columns[2:], strict=True))
        by_name = [name for name in names if self.action_for(name)]
        if after is before and not by_name:
            return rows
        return rows.with_columns(attributes=self._attributes(rows, entries, columns[0], (names, columns[1]), by_name))

    def texts(self, texts: pl.Series) -> pl.Series:
        """Return the texts with tokens in place of what the detectors find, or the same object if they find nothing."""
        return replaced(texts, self._tokenizer.prefilters, self._tokenizer.text) if self.categories else texts

    def attribute(self, name: str, value: str) -> str:
        """Return what replaces the value of an attribute for which `action_for` gives an action."""
        if (action := self.action_for(name)) == "omit":
            return MASK
        return self._tokenizer.password(name, value) if action == "password" else self._tokenizer.field(name, value)

    def omits_body(self, event_name: str | None, name_attribute: str | None) -> bool:
        """Tell whether a log record loses its body. Its `event.name` attribute, if any, wins over its event name."""
        name = event_name if name_attribute is None else name_attribute
        return name is not None and self.action_for(name) == "omit"

    def _action_for(self, name: str) -> Action | None:
        """Return what is done to an attribute because of its name alone, or None if only its value decides."""
        if any(matches(glob, name) for glob in self.omit):
            return "omit"
        if not self._tokenizer.by_name:
            return None
        if is_password_name(name.rpartition(".")[2][1 - LONGEST_NAME :]) or name.lower().endswith(_SECRET_HEADERS):
            return "password"
        return "field" if secrecy(name) else None

    def _attributes(
        self,
        rows: pl.DataFrame,
        entries: pl.DataFrame,
        values: pl.Series,
        renamed: tuple[pl.Series, pl.Series],
        by_name: list[str],
    ) -> pl.Series:
        """Rebuild the `attributes` column from its flattened `entries` and their redacted `values`.

        `renamed` has the distinct keys before and after redaction, and `by_name` the keys that have an action.
        """
        at = (entries["key"].is_in(by_name) & values.is_not_null()).arg_true()
        if len(at):
            named = [self.attribute(*entry) for entry in entries.select("key", "value")[at].iter_rows()]
            values = values.clone().scatter(at, pl.Series(named, dtype=pl.String))
        # A number or a list that became a token is a text now.
        is_json = entries["is_json"] & (values.eq_missing(entries["value"]) | values.str.head(1).is_in(["{", "["]))
        is_json &= values.ne_missing(MASK)
        keys = entries["key"] if renamed[0].equals(renamed[1]) else entries["key"].replace(*renamed)
        offsets = np.concatenate([[0], np.cumsum(rows["attributes"].list.len().to_numpy(), dtype=np.int64)])
        newest = pl.CompatLevel.newest()
        return attribute_lists(
            offsets, *(each.rechunk().to_arrow(compat_level=newest) for each in (keys, values, is_json))
        )

    def _bodies(self, rows: pl.DataFrame) -> pl.Series:
        field = pl.element().struct.field
        attribute = pl.col("attributes").list.filter(field("key") == EVENT_NAME).list.first().struct.field("value")
        logs = rows.with_row_index().filter(pl.col("body").is_not_null()).select("index", "name", attribute)
        omitted = [at for at, *names in logs.iter_rows() if self.omits_body(*names)]
        return rows["body"].clone().scatter(omitted, MASK) if omitted else rows["body"]

    def _redacted_resource(self, resource: str) -> str:
        given = json.loads(resource)
        kept = {
            name: self.attribute(name, str(value)) if self.action_for(name) in ("omit", "password") else value
            for name, value in given.items()
        }
        if kept != given:
            resource = as_json(kept)
        return self._tokenizer.text(resource) if self.categories else resource

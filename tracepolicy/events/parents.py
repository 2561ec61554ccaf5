"""This module finds each record's parent in a span table."""

import numpy as np
import polars as pl

from tracepolicy.events.tree import NONE, Rows, mask_of
from tracepolicy.sql.frames import with_series

_IDS = ("trace_id", "span_id")


def parents_of(rows: pl.DataFrame) -> Rows:
    """Return the row of each row's parent, or `NONE`."""
    is_span = rows["record"] == "span"
    spans, own = np.flatnonzero(mask_of(is_span)), rows[_IDS]
    wanted = with_series(own, span_id=rows["parent_id"].zip_with(is_span, rows["span_id"]))
    # Looking up hashes is quicker than a join. The ids themselves are compared afterwards.
    hashes = own.hash_rows().to_numpy()[spans]
    order = np.argsort(hashes)
    if not len(spans) or not np.diff(hashes := hashes[order]).all():
        return _with_shared_ids(rows, wanted)
    found = spans[order[np.searchsorted(hashes, wanted.hash_rows().to_numpy()).clip(max=len(spans) - 1)]]
    places = pl.Series(found.astype(np.uint32))
    traces, span_ids = (own[name][places] == wanted[name] for name in _IDS)
    return np.where(mask_of(traces & span_ids), found, NONE)


def _with_shared_ids(rows: pl.DataFrame, wanted: pl.DataFrame) -> Rows:
    numbers = pl.Series("row", np.arange(len(rows)))
    spans = rows.select(*_IDS, parent=numbers, parent_start="start").filter(rows["record"] == "span")
    pairs = _with_nearest_holder(wanted.hstack([numbers, rows["span_start"]]).drop_nulls(_IDS), spans)
    parents = np.full(len(rows), NONE)
    parents[pairs["row"].to_numpy()] = pairs["parent"].to_numpy()
    return parents


def _with_nearest_holder(children: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Give each child the last span with its parent's id that started before it, or else the first with that id."""
    spans = spans.sort("parent_start")
    before = children.sort("span_start").join_asof(
        spans, left_on="span_start", right_on="parent_start", by=_IDS, check_sortedness=False
    )
    first = spans.group_by(_IDS).agg(first=pl.col("parent").first())
    return before.join(first, on=_IDS).select("row", parent=pl.coalesce("parent", "first"))

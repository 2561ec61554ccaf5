"""This module works out whose each record is, in a trace that several users or episodes share.

It keeps a few numbers for each span and none of its content, so a trace of gigabytes fits in memory.
"""

from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

from tracepolicy.events.facts import read_field
from tracepolicy.events.records import Records
from tracepolicy.events.tree import NONE, Tree, mask_of
from tracepolicy.sql.frames import is_one_of

# What a record names, as against what is to be forgotten. It is null where the record names nothing.
FORGOTTEN, OTHER, SEVERAL = range(3)
_SPAN = pl.struct("trace_id", "span_id").hash()


def in_their_order(rows: pl.DataFrame) -> Records:
    """Return records that line up with these rows. A row that was delivered twice stays twice, as both must go."""
    return Records(rows.with_columns(position=pl.int_range(pl.len(), dtype=pl.Int64)))


def labels(names: pl.Series, forgotten: Collection[str]) -> pl.Series:
    """Return `FORGOTTEN` for each name that is to be forgotten, `OTHER` for any other, and null for a null."""
    return is_one_of(names, forgotten).replace_strict(
        {True: FORGOTTEN, False: OTHER}, default=None, return_dtype=pl.Int8
    )


def label_spans(parts: Iterable[pl.DataFrame], users: Collection[str], episodes: Collection[str]) -> pl.DataFrame:
    """Return each `span` of some whole traces, as a hash, with the labels of its `user` and its `conversation`.

    A span that names neither has its nearest ancestor's. Failing that, it is of the user whom its descendants name.
    """
    nodes = pl.concat([_nodes(rows, users, episodes) for rows in parts], rechunk=True)
    spans = nodes.select("span", at=pl.int_range(pl.len())).drop_nulls().unique("span", keep="first")
    parents = nodes.select("parent").join(spans, left_on="parent", right_on="span", how="left", maintain_order="left")
    tree = Tree(parents["at"].fill_null(NONE).to_numpy())
    below = [tree.is_above(mask_of(nodes["user"] == label)) for label in (FORGOTTEN, OTHER)]
    claims = pl.Series(np.select([below[0] & below[1], *below], [SEVERAL, FORGOTTEN, OTHER], NONE), dtype=pl.Int8)
    user = tree.inherit(tree.inherit(nodes["user"]).fill_null(claims.replace(NONE, None)))
    labelled = nodes.with_columns(user=user, conversation=tree.inherit(nodes["conversation"])).drop_nulls("span")
    return labelled.group_by("span").agg(pl.col("user", "conversation").min()).sort("span")


def labels_of_spans(rows: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Return for each row the labels that `label_spans` gave its span, or nulls."""
    keys = rows.select(span=_SPAN)["span"]
    near = spans[spans["span"].search_sorted(keys.unique()).clip(0, len(spans) - 1).unique()] if len(spans) else spans
    return keys.to_frame().join(near, on="span", how="left", maintain_order="left")


def _nodes(rows: pl.DataFrame, users: Collection[str], episodes: Collection[str]) -> pl.DataFrame:
    """Return the spans, and as their children the events and log records that name a user."""
    records, is_span = in_their_order(rows), pl.col("record") == "span"
    nodes = rows.select(
        span=pl.when(is_span).then(_SPAN),
        parent=pl.struct("trace_id", span_id=pl.when(is_span).then("parent_id").otherwise("span_id")).hash(),
        user=labels(read_field(records, "user"), users),
        conversation=labels(read_field(records, "conversation"), episodes),
    )
    return nodes.filter(pl.col("span").is_not_null() | pl.col("user").is_not_null())

"""This module packs counts for a store, trace by trace, and adds stored ones up again.

A rule's counts are stored under its digest, so those of a rule that has since been changed are left out.
"""

import hashlib
import json
import sqlite3
from collections.abc import Sequence

import numpy as np
import polars as pl

from tracepolicy.accounting.counts import COUNTS, KEYS, added_up
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.sql.frames import numbered, with_schema
from tracepolicy.store import accounts
from tracepolicy.store.accounts import StoredCounts, TraceCounts
from tracepolicy.support.caches import sized_cache

_KEYS = [key for key in KEYS if key != "source"]
_WIDTH = 3 * 8  # bytes for each count


def rule_digests(policy: Policy) -> dict[str, str]:
    return {rule.id: digest_of(rule) for rule in policy.rules}


def packed(
    counts: pl.DataFrame, periods: pl.DataFrame, digests: dict[str, str]
) -> tuple[list[TraceCounts], dict[int, str]]:
    """Return the rows to store, and the keys that they use by id.

    The `source` of each count is its trace's key. `periods` has each `source` with its `start_ns` and `end_ns`.
    """
    counts = counts.sort("source").with_columns(pl.col("rule").replace(digests))
    texts, numbers = numbered(
        counts.select(pl.concat_list(_KEYS).alias("key")).select(pl.struct("key").struct.json_encode()).to_series()
    )
    ids = np.array(list(map(_id_of, texts)), np.int64)
    spans = np.zeros(len(counts), np.uint64)
    for at in counts["example"].is_not_null().arg_true():
        spans[at] = int(counts["example"][at].partition(" ")[2] or "0", 16)
    data = (
        np.column_stack([ids[numbers.to_numpy()], counts["count"].to_numpy(), spans.view(np.int64)])
        .astype("<i8")
        .tobytes()
    )
    traces = counts.group_by("source", maintain_order=True).agg(
        size=pl.len(), suspect=(pl.col("measure") == "suspects").any()
    )
    traces = traces.with_columns(end=pl.col("size").cum_sum()).join(periods, "source")
    rows = [
        TraceCounts(key, start_ns, end_ns, suspect, data[(end - size) * _WIDTH : end * _WIDTH])
        for key, size, suspect, end, start_ns, end_ns in traces.iter_rows()
    ]
    return rows, dict(zip(ids.tolist(), texts, strict=True))


@sized_cache(megabytes=2)
def _id_of(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], signed=True)


def unpacked(
    database: sqlite3.Connection, traces: Sequence[StoredCounts], policy: Policy, source: str | None
) -> pl.DataFrame:
    """Return the sum of these traces' counts, as if they had all been read from `source`."""
    data = np.frombuffer(b"".join(each.counts for each in traces), "<i8").reshape(-1, 3)
    owners = np.repeat(np.arange(len(traces)), [len(each.counts) // _WIDTH for each in traces])
    numbers = pl.DataFrame(
        {"id": data[:, 0], "count": data[:, 1], "span": data[:, 2].astype(np.uint64), "trace": owners}
    )
    totals = numbers.group_by("id").agg(pl.col("count").sum(), pl.col("span", "trace").first())
    rules, keys = (
        {digest: rule for rule, digest in rule_digests(policy).items()},
        dict(accounts.keys_of(database, totals["id"].to_list())),
    )
    rows = []
    for key_id, count, span, trace in totals.filter(totals["id"].is_in(list(keys))).iter_rows():
        row = dict(zip(_KEYS, json.loads(keys[key_id])["key"], strict=True))
        if row["rule"] is None or row["rule"] in rules:
            example = f"{traces[trace].trace_key} {span:016x}" if span else None
            is_input = row["measure"] in ("records", "calls", "suspects")
            rows.append(
                row
                | {
                    "rule": rules.get(row["rule"]),
                    "source": source if is_input else None,
                    "example": example,
                    "count": count,
                }
            )
    return added_up([with_schema(pl.DataFrame(rows, COUNTS), COUNTS)])

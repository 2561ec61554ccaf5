"""This module packs counts for a store, trace by trace, and adds stored ones up again.

A rule's counts are stored under its digest, so those of a rule that has since been changed are left out.
"""

import hashlib
import json
import sqlite3
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tracepolicy.accounting.counts import COUNTS, KEYS, added_up, as_counts
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.sql.frames import numbered, with_schema
from tracepolicy.store import accounts, rule_episodes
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
    has_example, is_selection = counts["example"].is_not_null(), counts["measure"] == "selected"
    episodes = counts["example"].filter(has_example & is_selection)
    spans[(has_example & is_selection).to_numpy()] = _episode_ids(episodes)
    for at in (has_example & ~is_selection).arg_true():
        spans[at] = int(counts["example"][at].partition(" ")[2] or "0", 16)
    columns = [ids[numbers.to_numpy()], counts["count"].to_numpy(), spans.view(np.int64)]
    data = np.column_stack(columns).astype("<i8").tobytes()
    traces = counts.group_by("source", maintain_order=True).agg(
        size=pl.len(), suspect=(pl.col("measure") == "suspects").any()
    )
    traces = traces.with_columns(end=pl.col("size").cum_sum()).join(periods, "source")
    rows = [
        TraceCounts(key, start_ns, end_ns, suspect, data[(end - size) * _WIDTH : end * _WIDTH])
        for key, size, suspect, end, start_ns, end_ns in traces.iter_rows()
    ]
    return rows, dict(zip(ids.tolist(), texts, strict=True))


def _episode_ids(episodes: pl.Series) -> NDArray[np.uint64]:
    """Return a number for each episode, which is the same in every round."""
    names, numbers = numbered(episodes)
    return np.array(list(map(_digest, names)), np.int64).view(np.uint64).take(numbers.to_list())


@sized_cache(megabytes=2)
def _id_of(key: str) -> int:
    return _digest(key)


def _digest(key: str) -> int:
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
    rules = {digest: rule for rule, digest in rule_digests(policy).items()}
    keys = dict(accounts.keys_of(database, totals["id"].to_list()))
    rows, selections, outdated = [], [], []
    for key_id, count, span, trace in totals.filter(totals["id"].is_in(list(keys))).iter_rows():
        row = dict(zip(_KEYS, json.loads(keys[key_id])["key"], strict=True))
        if row["rule"] is not None and row["rule"] not in rules:
            outdated.append(key_id)
            continue
        row["rule"] = rules.get(row["rule"])
        row["source"] = source if row["measure"] in ("records", "calls", "suspects") else None
        if is_selection := row["measure"] == "selected":
            selections.append((key_id, row["rule"], row["service"]))
        example = f"{traces[trace].trace_key} {span:016x}" if span and not is_selection else None
        rows.append(row | {"example": example, "count": count})
    trace_keys = pl.Series("trace_key", [each.trace_key for each in traces], pl.String)
    named = pl.DataFrame(selections, {"id": pl.Int64, "rule": pl.String, "service": pl.String}, orient="row")
    selected = numbers.join(named, "id")
    selected = selected.with_columns(trace_keys.gather(selected["trace"]))
    changed = trace_keys.gather(numbers["trace"].filter(numbers["id"].is_in(outdated)).unique())
    return added_up(
        [
            with_schema(pl.DataFrame(rows, COUNTS), COUNTS),
            as_counts("episodes", _count_episodes(database, selected)),
            as_counts("outdated", _count_outdated(database, policy, changed, selected)),
        ]
    )


def _count_episodes(database: sqlite3.Connection, selected: pl.DataFrame) -> pl.DataFrame:
    """Return the `count` of each `rule`'s episodes by `service`. A selection's `span` is its episode's number."""
    # Before format 4 it had none, and then it stands for every episode of its trace.
    if len(older := selected.filter(span=0)):
        linked = rule_episodes.episodes_of(database, older["trace_key"].unique().to_list())
        links = pl.DataFrame(linked, dict.fromkeys(("trace_key", "episode"), pl.String), orient="row")
        links = links.select("trace_key", span=_episode_ids(links["episode"]))
        newer = selected.filter(selected["span"] != 0)
        selected = pl.concat([newer, older.drop("span").join(links, "trace_key")], how="diagonal")
    # An episode counts under only one of its services, so that the services add up.
    return selected.group_by("rule", "span").agg(pl.col("service").min()).group_by("rule", "service").len("count")


def _count_outdated(
    database: sqlite3.Connection, policy: Policy, changed: pl.Series, selected: pl.DataFrame
) -> pl.DataFrame:
    """Return each `rule`'s `count` of the `changed` traces that have a finding of it, and no selection of today's."""
    found = rule_episodes.faulted_rules(database, policy.name, changed.to_list()) if len(changed) else []
    faults = pl.DataFrame(found, dict.fromkeys(("trace_key", "rule"), pl.String), orient="row")
    return faults.join(selected, ["trace_key", "rule"], "anti").group_by("rule").len("count")

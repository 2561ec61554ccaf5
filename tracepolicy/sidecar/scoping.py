"""This module cuts what the store holds down to what a caller with only some services may see.

Services meet in an episode if they share a trace, or give their conversations the same id. The rules then see both,
and the caller must still see only its own.
"""

import sqlite3
from collections.abc import Collection

import polars as pl

from tracepolicy.auditing.listing import readable_needs
from tracepolicy.engine.findings import FINDINGS
from tracepolicy.events import build_events
from tracepolicy.events.facts import resource_columns
from tracepolicy.events.pipeline import episodes_of
from tracepolicy.events.records import Records
from tracepolicy.policy import Policy
from tracepolicy.sidecar.callers import Caller
from tracepolicy.store.by_service import Table, senders_of, services_in
from tracepolicy.store.episodes import RELEASE, read_by_service
from tracepolicy.store.snapshot import Snapshot
from tracepolicy.support.globs import is_glob

WITHHELD = "the evidence is an event of another service, and is left out"
_IDS = ["trace_id", "span_id"]


def is_own(caller: Caller, services: pl.Series) -> pl.Series:
    """Return whether each of these services is the caller's."""
    named = services.fill_null("")
    return named.is_in(pl.Series(list(filter(caller.has, named.unique())), dtype=pl.String).implode())


def own_services(
    database: sqlite3.Connection, caller: Caller, table: Table, wanted: Collection[str] = ()
) -> list[str] | None:
    """Return the names to which a query of this table is narrowed: those `wanted`, as far as they are the caller's.

    None narrows nothing. An empty list matches nothing, which is not how the store's filters read one.
    """
    if caller.services is None:
        return list(wanted) or None
    names = wanted or [*caller.services, *(services_in(database, table) if any(map(is_glob, caller.services)) else ())]
    return list(filter(caller.has, names))


def own_summaries(database: sqlite3.Connection, caller: Caller, episodes: pl.DataFrame) -> pl.DataFrame:
    """Return rows of the table `episodes` as the caller's services alone make them. One with none is left out."""
    if caller.services is None:
        return episodes
    parts = read_by_service(database, episodes["episode"].to_list())
    own = (
        parts.filter(is_own(caller, parts["service"]))
        .with_columns(pl.col("service", "environment").replace("", None))
        .sort("end_ns", *RELEASE)
        .group_by("episode")
        .agg(
            pl.col(RELEASE).last(),
            pl.col("start_ns").min(),
            pl.col("end_ns", "arrived").max(),
            pl.exclude(*RELEASE, "start_ns", "end_ns", "arrived").sum(),
        )
    )
    return episodes["number", "episode"].join(own, on="episode", maintain_order="left").select(episodes.columns)


def own_events(caller: Caller, rows: pl.DataFrame, policy: Policy, episode: str) -> pl.DataFrame:
    """Return the caller's events in an episode, from a span table that holds it.

    They are built from the caller's records alone, since an event takes values from the spans around its own.
    """
    needs = readable_needs(policy)
    if caller.services is None or (mine := is_own(caller, resource_columns(rows["resource"])["service"])).all():
        return build_events(rows, policy, needs).table.filter(episode=episode)
    # Another service's span may be what names the episode.
    records = Records(rows)
    inside = records.rows.filter(episodes_of(records, policy) == episode).select(span=pl.concat_str(_IDS))["span"]
    events = build_events(rows.filter(mine), policy, needs).table
    is_inside = pl.concat_str(_IDS).is_in(inside.implode()).fill_null(pl.col("episode") == episode)
    return events.filter(is_inside).with_columns(episode=pl.lit(episode))


def with_own_evidence(snapshot: Snapshot, caller: Caller, findings: pl.DataFrame) -> pl.DataFrame:
    """Return the caller's findings, less the evidence of those that quote an event which may be another service's."""
    if caller.services is None or findings.is_empty():
        return findings
    # The related event, if there is one, is the first line. The lines after it may tell how the two differ.
    kind, first = pl.col("evidence_data").list.first().struct.field("kind"), pl.col("evidence").list.first()
    quotes = kind.eq_missing("event") | first.struct.field("span_id").is_not_null()
    if (quoting := findings.filter(quotes).select("id", "episode", first.struct.field(*_IDS))).is_empty():
        return findings
    senders = senders_of(snapshot.database, snapshot.folder, quoting.select(_IDS).drop_nulls())
    # A log record may have no ids, and a span may be gone. It is the caller's if all of its episode is.
    parts = read_by_service(snapshot.database, set(quoting["episode"]))
    for keys, rows, name in ((_IDS, senders, "by_span"), (["episode"], parts, "by_episode")):
        known = rows.with_columns(is_own(caller, rows["service"]).alias(name)).group_by(keys).agg(pl.col(name).all())
        quoting = quoting.join(known, on=keys, how="left")
    is_withheld = pl.col("id").is_in(quoting.filter(~pl.coalesce("by_span", "by_episode", False))["id"].implode())
    instead = {"evidence": {"text": WITHHELD}, "evidence_data": {"kind": None}}
    lines = (pl.Series(name, [[line]], dtype=FINDINGS[name]) for name, line in instead.items())
    return findings.with_columns(
        *(pl.when(is_withheld).then(pl.lit(each).first()).otherwise(each.name).alias(each.name) for each in lines),
        # This is the one message that tells of the related event: it names the arguments that differ.
        message=pl.when(is_withheld & (pl.col("reason") == "mismatch"))
        .then(pl.format("a call of {} had an approval for other arguments", pl.col("tool").fill_null("a tool")))
        .otherwise("message"),
    )

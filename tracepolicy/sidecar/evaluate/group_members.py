"""This module turns the events that take part in a limit across episodes into the parts that are stored, and back."""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from tracepolicy.engine.cross_episode import members, spans_episodes, totals
from tracepolicy.engine.verbs.limit.carried import Total
from tracepolicy.events import Events, build_events
from tracepolicy.policy import Policy, Rule
from tracepolicy.store import limit_groups
from tracepolicy.store.limit_groups import GroupPart, PartKey, Parts
from tracepolicy.store.policies import limit_digest
from tracepolicy.store.segments import no_rows

KNOWN, UNKNOWN = "=", "?"  # what a group's key starts with
# These describe the events of one round, so are not stored.
_OF_ONE_ROUND = ("seq", "row", "episode_no", "proposed_by", "missing_until")
_MEASURED_AT_ONCE = 5000


@dataclass(frozen=True)
class Members:
    """The events of one table that take part in one rule."""

    parts: Parts
    schema: pl.Schema  # of the parts' rows
    spans: pl.DataFrame  # the `trace_key`, `start_ns` and `span_id` of every record and event that was looked at


def find_members(policy: Policy, rule: Rule, events: Events, reported: pl.Series | None = None) -> Members:
    """Return the rule's members among these events. It needs no database, so any thread may call it.

    `reported` marks the only events that may be members. The records must have the columns `trace_key`, `is_span`,
    `own_span` and `began`. Raises `duckdb.Error` if the rule cannot be run.
    """
    records, table = events.records, events.table
    rows = members(policy, rule, events, prepared=True).drop("missing_until", strict=False)
    rows = rows.with_columns(records["trace_key"].gather(rows["row"]))
    # A span that has no event may have had one, before it was folded into a span that came later.
    spans = records.filter("is_span").select("trace_key", start_ns="began", span_id="own_span")
    of_events = table.select(records["trace_key"].gather(table["row"]), "start_ns", pl.col("span_id").fill_null(""))
    if reported is not None and not reported.all():
        rows, context = rows.filter(reported[rows["seq"]]), of_events.filter(~reported)
        spans, of_events = spans.join(context, on=["trace_key", "span_id"], how="anti"), of_events.filter(reported)
    return Members(to_parts(policy, rule, rows), rows.schema, pl.concat([spans, of_events]).unique())


def to_parts(policy: Policy, rule: Rule, rows: pl.DataFrame) -> Parts:
    if rows.is_empty():
        return {}
    line = pl.struct(pl.exclude(_OF_ONE_ROUND)).struct.json_encode().str.replace_all(r'"\w+":null,', "")
    # Events whose group is unknown are filed by trace, so that they load no other trace's.
    group_key = pl.coalesce(KNOWN + pl.col("group"), UNKNOWN + pl.col("trace_key")).alias("group_key")
    grouped = (
        rows.select(group_key, "trace_key", "start_ns", pl.col("span_id").fill_null(""), line=line)
        .hstack(totals(policy, rule, rows))
        .group_by(PartKey._fields)
        .agg(pl.col(Total._fields).sum(), pl.col("line").str.join("\n"))
        .select(*PartKey._fields, pl.concat_str(Total._fields, separator=" "), "line")
    )
    return {PartKey._make(row[:4]): GroupPart._make(row[4:]) for row in grouped.iter_rows()}


def to_rows(parts: Iterable[GroupPart], schema: pl.Schema) -> pl.DataFrame:
    lines = "\n".join(part.rows for part in parts)
    return pl.read_ndjson(lines.encode(), schema=schema) if lines else pl.DataFrame(schema=schema)


def stored_on_spans(database: sqlite3.Connection, digest: str, found: Members, traces: Collection[str]) -> Parts:
    """Return the stored parts of these traces that are on the spans which `found` has looked at."""
    stored: Parts = {}
    spans = found.spans.filter(pl.col("trace_key").is_in(list(traces)))
    for trace_key, starts, span_ids in spans.group_by("trace_key").agg("start_ns", "span_id").iter_rows():
        seen = set(zip(starts, span_ids, strict=True))
        at_starts = limit_groups.parts_at(database, digest, trace_key, set(starts))
        stored |= {key: part for key, part in at_starts.items() if (key.start_ns, key.span_id) in seen}
    return stored


def keep_known_groups(stored: Parts, fresh: Parts) -> Parts:
    """Return the fresh parts, but the stored one wherever only that knows its group.

    Some of a trace's rows may lack the span that names its user or tenant.
    """
    known = {key[1:]: (key, part) for key, part in stored.items() if key.group_key.startswith(KNOWN)}
    return dict(
        known.get(key[1:], (key, part)) if key.group_key.startswith(UNKNOWN) else (key, part)
        for key, part in fresh.items()
    )


def measure_stored(database: sqlite3.Connection, policy: Policy) -> None:
    """Give their totals to the parts that an earlier format stored, which only the policy can do."""
    for rule in filter(spans_episodes, policy.rules):
        digest = limit_digest(policy, rule)
        while parts := limit_groups.without_totals(database, digest, _MEASURED_AT_ONCE):
            schema = members(policy, rule, build_events(no_rows(), policy)).schema
            measured = to_parts(policy, rule, to_rows(parts.values(), pl.Schema(schema | {"trace_key": pl.String()})))
            kept = {key: part._replace(rows=parts.get(key, part).rows) for key, part in measured.items()}
            limit_groups.write(database, digest, dict.fromkeys(parts) | kept)

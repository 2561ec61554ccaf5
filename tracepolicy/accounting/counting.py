"""This module takes the counts for an account from the events of some whole episodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import duckdb
import polars as pl

from tracepolicy.accounting.counts import NO_COUNTS, as_counts
from tracepolicy.accounting.names import NameCounter
from tracepolicy.accounting.reads import LABELS, Read, policy_reads
from tracepolicy.events import Events
from tracepolicy.events.coverage import judged_among, seen_by_rules
from tracepolicy.policy import Policy, Rule
from tracepolicy.sql.database import workspace
from tracepolicy.sql.frames import no_values
from tracepolicy.sql.lookbacks import select
from tracepolicy.sql.prepared import prepared_workspace
from tracepolicy.sql.query import Query
from tracepolicy.sql.trust import with_trust

_CONTENT = ("args", "result", "text")


def count(
    policy: Policy,
    events: Events,
    *,
    reported: pl.Series | None = None,
    sources: pl.Series | None = None,
    prepared: bool = False,
) -> pl.DataFrame:
    """Return the counts of these events, which were built with `Needs.account`. The same key may come twice.

    `reported` marks the only events whose rules are counted, as for `judge`. `sources` has each event's source, for a
    caller that wants every count by source, and not only those of records, calls and suspects.
    """
    table, reported = events.table, judged_among(events.table, reported)
    table = table.with_columns(
        source=no_values(len(table), pl.String()) if sources is None else sources, version=table["service_version"]
    )
    judged = table if reported is None else table.filter(reported)
    names = NameCounter(policy, judged, events.definitions)
    for rule, reads in policy_reads(policy).items():
        names.add(rule, reads)
    kinds = judged.group_by("source", "kind", "tool", "outcome").len("count")
    by_query = [rule for rule in policy.rules if _selects_by_query(policy, rule, kinds)]
    selected = _selected_by_query(policy, events, by_query, prepared)
    if reported is not None:
        selected = selected.filter(reported.gather(selected["seq"]))
    selected = selected.with_columns(table["source"].gather(selected["seq"])).group_by("source", "rule").len("count")
    parts = [
        *_of_input(events),
        *_of_events(seen_by_rules(table)),
        *(
            _selected_by_tool(policy, rule, kinds)
            for rule in policy.rules
            if not any(rule is each for each in by_query)
        ),
        as_counts("selected", selected),
        names.counts(),
    ]
    return pl.concat([NO_COUNTS, *filter(len, parts)], rechunk=True)


def _of_input(events: Events) -> Iterator[pl.DataFrame]:
    yield as_counts("records", events.inputs.rename({"records": "count"}))
    yield as_counts("calls", events.inputs.filter(events.inputs["calls"] > 0).rename({"calls": "count"}))
    if len(events.suspects):
        suspects = events.suspects.rename({"service_version": "version", "signal": "detail"})
        example = pl.concat_str(pl.col("trace_id").fill_null(""), pl.col("span_id").fill_null(""), separator=" ")
        # A record's name is kept only where nothing else names the tool, since some hold an id or a user's words.
        name = pl.when(pl.col("tool").is_null()).then(pl.col("name").str.head(100))
        keys = ("source", "service", "version", pl.col("tool").str.head(100), name, "detail")
        yield as_counts("suspects", suspects.group_by(keys).agg(example=example.min(), count=pl.len()))


def _of_events(table: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the counts that do not depend on the rules: tools, labels and captured content."""
    names = [name for name in (*LABELS, *_CONTENT) if table[name].null_count() < len(table)]
    groups = table.group_by("source", "service", "dialect", "tool").agg(
        pl.col(names).count().name.prefix("has "), count=pl.len()
    )
    yield as_counts("tools", groups.drop("service").drop_nulls("tool"))
    if names:
        long = groups.drop("tool", "count").unpivot(index=["source", "service", "dialect"], value_name="count")
        long = long.filter(long["count"] > 0).with_columns(name=pl.col("variable").str.strip_prefix("has "))
        long = long.group_by("source", "service", "name", detail="dialect").agg(pl.col("count").sum())
        is_content = long["name"].is_in(_CONTENT)
        yield from (
            as_counts("captured", long.filter(is_content)),
            as_counts("labels", long.filter(~is_content).drop("service", "detail")),
        )


def _selects_by_query(policy: Policy, rule: Rule, kinds: pl.DataFrame) -> bool:
    """Tell whether it takes SQL to count what a rule selects. Where its tools were never called, it selects nothing."""
    when = rule.when
    by_arguments = (when.effect or when.scope) and any(policy.tool(name or "").variants for name in set(kinds["tool"]))
    return bool(when.where or when.after or when.unless_after or by_arguments) and bool(
        _may_select(policy, rule, kinds).any()
    )


def _may_select(policy: Policy, rule: Rule, kinds: pl.DataFrame) -> pl.Series:
    about, outcomes = Read((), rule.when, rule.kinds, False).is_about, rule.when.outcome
    rows = kinds["kind", "tool", "outcome"].rows()
    chosen = {row: about(policy, row[0], row[1]) and (not outcomes or row[2] in outcomes) for row in set(rows)}
    return pl.Series(list(map(chosen.get, rows)), dtype=pl.Boolean)


def _selected_by_tool(policy: Policy, rule: Rule, kinds: pl.DataFrame) -> pl.DataFrame:
    chosen = kinds.filter(_may_select(policy, rule, kinds))
    return as_counts("selected", chosen["source", "count"], rule=rule.id) if len(chosen) else NO_COUNTS


def _selected_by_query(policy: Policy, events: Events, rules: Sequence[Rule], prepared: bool) -> pl.DataFrame:
    """Return the `rule` and the `seq` of each event that these rules select or may. It is one query for them all."""
    found = pl.DataFrame(schema={"rule": pl.String, "seq": pl.Int64})
    if not rules:
        return found
    query, table = Query(), with_trust(events.table, policy.trust)
    each = [
        f"SELECT {query.bind(rule.id)}::VARCHAR AS rule, seq "
        f"FROM {select(query, rule.when, rule.kinds, trust=policy.trust)}"
        for rule in rules
    ]
    with suppress(duckdb.Error), (prepared_workspace if prepared else workspace)(table) as space:
        return space.run(query, "\nUNION ALL\n".join(each))
    # A rule that cannot be run is an error in the report already. It must not cost the others their counts.
    return pl.concat(
        [found, *(_selected_by_query(policy, events, [rule], prepared) for rule in rules if len(rules) > 1)]
    )

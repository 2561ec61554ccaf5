"""This module builds a round's events once for each policy, from only the traces that concern it.

Each policy has its own tools, signals and `episode`, so each has a view of its own. The store's index and the metrics
take each event from one view: that of the policy which is closest to its service.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tracepolicy.events import Events, Needs, build_events
from tracepolicy.events.coverage import FROM_ANY_SERVICE, is_covered, judged_among
from tracepolicy.events.facts import resource_columns
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SOURCE
from tracepolicy.store import log_lines
from tracepolicy.store.segments import of_traces
from tracepolicy.store.windows import EpisodeWindow

_NO_POLICY = Policy()
# What the index and the metrics read of an event, and of a record.
_OF_EVENTS = (
    *("episode", "trace_key", "batch", "kind", "span_id", "call_id", "start_ns", "end_ns", "tool", "decision"),
    *("outcome", "blocked_by", "args_state", "service", "service_version", "environment"),
)
_OF_RECORDS = ("trace_key", "batch", "is_span", "lacks_parent", "service", "environment")
_AN_EVENT = ("episode", "trace_key", "kind", "span_id", "call_id", "start_ns", "tool", "decision")


@dataclass(frozen=True)
class PolicyView:
    """Some whole episodes as one policy sees them."""

    policy: Policy
    window: EpisodeWindow
    events: Events
    table: pl.DataFrame  # the events with their `trace_key` and `batch`

    @staticmethod
    def of(policy: Policy, needs: Needs, window: EpisodeWindow, horizon: int, now: int) -> "PolicyView":
        rows = window.rows.with_columns(
            pl.col("trace_key").alias(SOURCE), is_span=pl.col("record") == "span", began="start", own_span="span_id"
        )
        events = replace(build_events(rows, policy, needs, now=now), horizon=horizon)
        table = events.table.hstack(events.records.select("trace_key", "batch")[events.table["row"]])
        return PolicyView(policy, window, events, table)

    @property
    def traces(self) -> set[str]:
        return {trace.trace_key for trace in self.window.traces}


@dataclass(frozen=True)
class Merged:
    """What the views say together."""

    records: pl.DataFrame  # each record once
    events: pl.DataFrame  # each event once
    by_episode: pl.DataFrame  # each event once under every name that a policy gives its episode, in order
    linked_records: pl.DataFrame  # the `trace_key`, `episode` and `user` that tie traces to episodes
    linked_events: pl.DataFrame  # the same for events, with `batch` in place of `user`


def traces_by_policy(
    policies: Sequence[Policy],
    window: EpisodeWindow,
    related: Sequence[Collection[str]],
    with_findings: Mapping[str, Collection[str]],
) -> dict[str, set[str]]:
    """Return the traces that each policy has to see, by its name.

    `related` parts the window's traces into those that share episodes. `with_findings` has the traces in which each
    policy has found something, which it must revise even if it no longer applies to them.
    """
    everything = {trace.trace_key for trace in window.traces}
    if len(policies) == 1:
        return {policies[0].name: everything}
    sent = window.rows["trace_key", "resource"].unique()
    sent, found = sent.hstack(resource_columns(sent["resource"])), {}
    for policy in policies:
        # Any service's decision may be in one of the episodes that an `episode` expression names.
        if not policy.applies_to or policy.episode:
            found[policy.name] = everything
            continue
        own = {*sent["trace_key"].filter(is_covered(sent, policy.applies_to)), *with_findings.get(policy.name, ())}
        if own:
            found[policy.name] = own.union(*(each for each in related if not own.isdisjoint(each)))
    return found


def narrowed(window: EpisodeWindow, traces: Collection[str]) -> EpisodeWindow:
    if len(traces) >= len(window.traces):
        return window
    kept = [trace for trace in window.traces if trace.trace_key in traces]
    return replace(window, rows=window.rows.filter(of_traces(traces)), traces=kept)


def merge(
    views: Sequence[PolicyView], window: EpisodeWindow, horizon: int, now: int, *, is_only_policy: bool
) -> Merged:
    """Put the views together. The traces that are in none with the usual episodes are read as with no policy."""
    if is_only_policy:
        (view,) = views
        return Merged(view.events.records, view.table, view.table, log_lines.linked_records(view.events), view.table)
    seen = set[str]().union(*(view.traces for view in views if not view.policy.episode))
    ordered = sorted(views, key=lambda view: view.policy.applies_to is None)
    if rest := {trace.trace_key for trace in window.traces} - seen:
        ordered.append(PolicyView.of(_NO_POLICY, Needs.only(), narrowed(window, rest), horizon, now))
    records = pl.concat(_taken_from(ordered, [view.events.records.select(_OF_RECORDS) for view in ordered]))
    events = by_episode = pl.concat(_taken_from(ordered, [view.table.select(_OF_EVENTS) for view in ordered]))
    if any(view.policy.episode for view in views):
        judged = (_judged(view).select(_OF_EVENTS) for view in views)
        by_episode = pl.concat([events, *judged]).unique(_AN_EVENT, keep="first", maintain_order=True)
    linked_records, linked_events = (pl.concat(each) for each in zip(*map(_linked, ordered), strict=True))
    return Merged(records, events, by_episode.sort("start_ns", maintain_order=True), linked_records, linked_events)


def _taken_from(views: Sequence[PolicyView], tables: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Return of each view's table the rows that are taken from that view.

    A row is taken from the first view whose policy covers it, or else from the first that has its trace under the usual
    episodes.
    """
    policies, taken, earlier = [view.policy for view in views if view.policy is not _NO_POLICY], [], set[str]()
    for view, rows in zip(views, tables, strict=True):
        origins = rows["service", "environment"].unique()
        closest = [next((each.name for each in policies if each.covers(*row)), None) for row in origins.iter_rows()]
        origins = origins.with_columns(closest=pl.Series(closest, dtype=pl.String))
        named = rows.join(origins, on=["service", "environment"], nulls_equal=True, maintain_order="left")
        is_own = pl.col("closest").eq_missing(view.policy.name) & (view.policy is not _NO_POLICY)
        if not view.policy.episode:
            is_own |= pl.col("closest").is_null() & ~of_traces(earlier)
            earlier |= view.traces
        taken.append(named.filter(is_own).drop("closest"))
    return taken


def _judged(view: PolicyView) -> pl.DataFrame:
    return view.table if (is_judged := judged_among(view.table)) is None else view.table.filter(is_judged)


def _linked(view: PolicyView) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the records and the events that tie their traces to this view's episodes.

    One team's `episode`, such as `tenant`, must not tie other teams' traces together.
    """
    policy, records, table = view.policy, log_lines.linked_records(view.events), view.table
    if policy.episode and policy.applies_to:
        records = records.filter(is_covered(records, policy.applies_to))
        table = table.filter(is_covered(table, policy.applies_to) | table["kind"].is_in(FROM_ANY_SERVICE))
    return records, table.select("trace_key", "episode", "batch")

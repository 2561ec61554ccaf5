"""This module presents what a sidecar has found as an audit, so that every report can show it. It judges nothing."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from tracepolicy.accounting.stored import unpacked
from tracepolicy.auditing.audit import Audit, Summary
from tracepolicy.auditing.listing import readable_needs
from tracepolicy.auditing.parts import PartitionResult
from tracepolicy.auditing.stored_counts import (
    StoreSelection,
    calls_once,
    counts_of,
    episodes_of,
    policies_differ_in_episode,
)
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.engine import Judgement
from tracepolicy.engine.findings import FINDINGS, in_order
from tracepolicy.events import build_events
from tracepolicy.events.coverage import seen_by_rules
from tracepolicy.model.errors import Problem
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy
from tracepolicy.policy.digest import digest_of
from tracepolicy.spans.descriptions import DescribedInput
from tracepolicy.spans.table import SCHEMA
from tracepolicy.store import accounts, index, judging_queue, related, windows
from tracepolicy.store.clock import read_timeline
from tracepolicy.store.episodes import read_episodes
from tracepolicy.store.findings import STANDING, read_findings
from tracepolicy.store.policies import read_policies, recall
from tracepolicy.store.problems import read_problems
from tracepolicy.store.snapshot import Snapshot

TIMELINE_MEMORY = 16 << 20  # of one episode's rows
TRIAGE = pl.Schema(
    {
        **dict.fromkeys(("id", "triage", "triage_note", "triaged_by"), pl.String()),
        "triaged_at": FINDINGS["time"],
        "silence": pl.String(),
    }
)


@dataclass(frozen=True)
class StoredAudit(Audit):
    """An audit whose findings come from a store. It is not clean while traces await judging."""

    # The findings that are `waiting` (they are among `findings`) and `withdrawn` (they are not), and `unjudged_traces`.
    standing: dict[str, int] = field(default_factory=dict)
    triage: pl.DataFrame = field(default_factory=TRIAGE.to_frame)
    calls: int | None = None  # if `episodes` may hold a call twice: see `calls_once`

    @cached_property
    def summary(self) -> Summary:
        summary = super().summary
        return summary if self.calls is None else replace(summary, calls=self.calls)

    @property
    def unjudged_traces(self) -> int:
        return self.standing["unjudged_traces"]

    @property
    def false_alarms(self) -> list[str]:
        return self.triage.filter(triage="false_alarm")["id"].to_list()

    @property
    def fails_strictly(self) -> bool:
        """Whether it is strict, and has a warning or a gap. The notes on the store's own state are neither."""
        return self.strict and bool(
            self.policy_warnings or self.account.warnings or self.uncovered_warnings or self.gaps
        )


def stored_audit(
    snapshot: Snapshot,
    *,
    since: int | None = None,
    until: int | None = None,
    episodes: Collection[str] = (),
    policy: Policy | None = None,
    source: str | None = None,
    strict: bool = False,
) -> StoredAudit:
    """Return the store's findings as an audit, only of `episodes` if any are given.

    It has one `policy`'s findings, or else the first's, with those of any policy that has been removed. `source` is
    what the account calls the store. The snapshot must stay open for as long as `events_of` is used.
    """
    policy = policy or recall(snapshot.database)[0]
    known = read_policies(snapshot.database).values()
    is_first = all(not each.is_in_force or each.name >= policy.name for each in known)
    names = [policy.name, *(each.name for each in known if is_first and not each.is_in_force)] if len(known) > 1 else []
    audit = audit_of_policy(
        snapshot, policy, names, StoreSelection(since, until, episodes), source=source, strict=strict
    )
    audit.notes[:0] = store_notes(snapshot)
    return audit


def audit_of_policy(
    snapshot: Snapshot,
    policy: Policy,
    names: Collection[str],
    selection: StoreSelection,
    *,
    source: str | None,
    strict: bool,
) -> StoredAudit:
    """Return the audit of one policy, without `store_notes`. It has the findings made under `names`, or else all."""
    database, (since, until, episodes, services) = snapshot.database, selection
    found, withdrawn = (
        selection.of_services(
            read_findings(database, states=states, since=since, until=until, episode=episodes, policy=names)
        )
        for states in (STANDING, ["withdrawn"])
    )
    if policy.applies_to or services:
        listed = episodes_of(selection.parts(snapshot), policy)
    else:
        listed = read_episodes(database, since=since, until=until, episode=episodes)
    standing = {
        "waiting": len(found.filter(state="waiting")),
        "withdrawn": len(withdrawn),
        "unjudged_traces": judging_queue.length(database),
    }
    problems = read_problems(database, read_timeline(database).from_wall(since) if since else 0, policy.name)
    failures = {rule: Problem(place, cause) for rule, place, cause, _ in problems if rule}
    counted_traces = accounts.read(
        database, policy.name, since, until, index.traces_of(database, episodes) if episodes else None
    )
    counts = unpacked(database, counted_traces, policy, source)
    counts = counts_of(selection, counts, policy) if services else counts
    result = PartitionResult(
        Judgement(in_order([found.select(*FINDINGS)]), 0, failures),
        index.count_spans(database),
        listed.with_columns(
            start=pl.col("start_ns").cast(FINDINGS["time"]), end=pl.col("end_ns").cast(FINDINGS["time"])
        ),
        {},
        Counter({("events",): len(listed)}),
        counts,
    )

    lost = [Problem(place, f"{cause} ({counted(n, 'time')})") for rule, place, cause, n in problems if not rule]
    lost += snapshot.damage()
    excused = found.filter(pl.col("verdict") != "unverifiable", triage="false_alarm")
    notes = _notes(standing, policy, len(excused)) + _earlier_policies(found, policy)
    partial: set[str] = set()

    def events_of(wanted: Collection[str]) -> pl.DataFrame:
        tables = []
        for some, window in _windows(snapshot, list(wanted)):
            events = build_events(window.rows.select(SCHEMA.names()), policy, readable_needs(policy)).table
            tables.append(seen_by_rules(events.filter(pl.col("episode").is_in(some))))
            cut = [] if window.is_whole else [episode for episode in some if episode not in partial]
            partial.update(cut)
            notes.extend(f"only a part of its timeline is shown: episode {episode}" for episode in cut)
        return pl.concat(tables)

    calls = calls_once(selection.parts(snapshot), [policy], [counts]) if policies_differ_in_episode(snapshot) else None
    return StoredAudit(
        policy,
        ReportScope(since, until),
        [result],
        lost,
        notes,
        events_of,
        strict=strict,
        inputs=[DescribedInput("store", source)] if source else [],
        standing=standing,
        triage=found.select(TRIAGE.names()),
        calls=calls,
    )


def _windows(snapshot: Snapshot, episodes: list[str]) -> Iterator[tuple[list[str], windows.EpisodeWindow]]:
    """Yield some of the episodes at a time, with their rows. One that is too large, or has lost rows, comes alone."""
    database, is_alone = snapshot.database, len(episodes) <= 1
    if is_alone or related.within(database, TIMELINE_MEMORY, (), episodes).is_complete:
        window = windows.latest(database, snapshot.folder, episodes=episodes, most=TIMELINE_MEMORY)
        if is_alone or window.is_whole:
            yield episodes, window
            return
    yield from _windows(snapshot, episodes[: len(episodes) // 2])
    yield from _windows(snapshot, episodes[len(episodes) // 2 :])


def _earlier_policies(found: pl.DataFrame, policy: Policy) -> list[str]:
    earlier = (
        found["policy_digest"].filter(found["policy_digest"] != digest_of(policy)).value_counts().sort("policy_digest")
    )
    return [f"made by the earlier policy {digest}: {counted(n, 'finding')}" for digest, n in earlier.rows()]


def store_notes(snapshot: Snapshot) -> list[str]:
    """Return the notes on the store's own state, which are the same for every policy."""
    unjudged, unaccounted = judging_queue.length(snapshot.database), accounts.count_lacking(snapshot.database)
    notes = {
        f"still to be judged by the sidecar: {counted(unjudged, 'trace')}": unjudged,
        f"judged before the store kept an account; `audit` gives theirs: {counted(unaccounted, 'trace')}": unaccounted,
    }
    return [note for note, applies in notes.items() if applies]


def _notes(standing: dict[str, int], policy: Policy, false_alarms: int) -> list[str]:
    waiting, withdrawn = standing["waiting"], standing["withdrawn"]
    notes = {
        f"not settled yet, since a late span may undo them: {counted(waiting, 'finding')}": waiting,
        f"withdrawn after late spans, and not shown: {counted(withdrawn, 'finding')}": withdrawn,
        f"triaged as a false alarm, and no reason to fail: {counted(false_alarms, 'finding')}": false_alarms,
        "the store does not count what `except` left out; `audit` does": any(rule.exceptions for rule in policy.rules),
    }
    return [note for note, applies in notes.items() if applies]

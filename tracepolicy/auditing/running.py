"""This module runs an audit of recorded traces against one policy or several."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.partitions.building import build_part
from tracepolicy.auditing.partitions.inputs import Input
from tracepolicy.auditing.partitions.reuse import events_key
from tracepolicy.auditing.partitions.runner import JudgedParts, judge_parts, keys_of_parts
from tracepolicy.auditing.parts import Extract, PartitionTask, judge_part
from tracepolicy.auditing.traces import ReportScope, Traces
from tracepolicy.auditing.traffic import CALL_KEYS, Traffic, call_keys
from tracepolicy.events import Needs
from tracepolicy.policy import Policy
from tracepolicy.spans import Source, Spans
from tracepolicy.support.quantities import DEFAULT_MEMORY, parse_share, parse_size, parse_time

DEFAULT_POLICY = "builtin:baseline"


def traces_of(
    traces: Source | Iterable[Source],
    *,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    sample: str | float | None = None,
    memory_limit: str | int = DEFAULT_MEMORY,
    cluster: str | None = None,
    scratch: str | None = None,
    strict: bool = False,
) -> Traces:
    """Build `Traces` from the arguments that the Python API's functions share. Raise `ValueError` for a bad one."""
    chosen = Traces(
        [traces] if isinstance(traces, str | os.PathLike) else list(traces),
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
        sample=None if sample is None else parse_share(sample),
        memory_limit=parse_size(memory_limit),
        cluster=cluster,
        scratch=scratch,
        strict=strict,
    )
    if chosen.since and chosen.until and chosen.since >= chosen.until:
        raise ValueError("`since` must be earlier than `until`")
    return chosen


def audit_traces(
    traces: Traces, policy: Policy, *, needs: Needs | None = None, extract: Extract | None = None
) -> Audit:
    """Audit the traces against one policy.

    `extract` makes further tables from each part. It may run in another process, so it must be a module-level function
    or a `partial` of one.
    """
    return audit_groups(traces, [[policy]], needs=needs, extract=extract)[0][0]


def audit_groups(
    traces: Traces, groups: Sequence[Sequence[Policy]], *, needs: Needs | None = None, extract: Extract | None = None
) -> list[list[Audit]]:
    """Audit the traces against each policy of each group, and read them only once.

    A service is covered if any policy of the group covers it. `needs` asks for fields of events that the caller reads
    and the rules do not.
    """
    policies = [policy for group in groups for policy in group]
    reads_old_turns = extract is not None or any(_reads_old_turns(policy, needs) for policy in policies)
    source = Input(traces, policies, only_latest_turns=not reads_old_turns)

    done: dict[object, JudgedParts] = {}

    @cache
    def everyone() -> list[pl.DataFrame]:
        """Return the keys of all the calls, read as a sidecar reads a service that has no policy."""
        reader = Policy()
        if all(policy.episode for group in groups for policy in group):  # the usual episodes may be too large to load
            reader = groups[0][0]
        blank = reader.model_copy(update={"rules": (), "applies_to": None})
        return keys_of_parts(source, source.parts(reader), PartitionTask(blank, _needs_of(blank, None), traces.scope))

    def audit_group(group: Sequence[Policy]) -> Iterator[Audit]:
        with_keys, traffic = len(group) > 1 or group[0].applies_to is not None, None
        tasks = (PartitionTask(policy, _needs_of(policy, needs), traces.scope, extract) for policy in group)
        judged = [judge_parts(source, task, with_keys=with_keys, earlier=done.get(events_key(task))) for task in tasks]
        done.update((events_key(each.task), each) for each in judged)
        if with_keys:
            keys = [[result.extracted[CALL_KEYS] for result in each.results] for each in judged]
            of_all = next((own for policy, own in zip(group, keys, strict=True) if not policy.applies_to), None)
            traffic = Traffic.of(group, [table for own in keys for table in own], of_all or everyone())
        for each in judged:
            yield Audit(
                each.task.policy,
                traces.scope,
                each.results,
                source.problems,
                source.notes,
                each.raw_events_of,
                each.other_judgements,
                traces.strict,
                traffic=traffic,
                is_in_set=len(group) > 1,
                inputs=[*source.described, *traces.beside],
                fetched_from=source.fetched_from,
            )

    audits = [list(audit_group(group)) for group in groups]
    source.workers.show("")
    return audits


def audit_spans(
    spans: Spans,
    policy: Policy,
    needs: Needs | None = None,
    *,
    scope: ReportScope | None = None,
    extract: Extract | None = None,
    strict: bool = False,
) -> Audit:
    """Audit spans that are already in memory, as a single part."""
    task = PartitionTask(policy, _needs_of(policy, needs), scope or ReportScope(), extract)
    events, traffic = build_part(spans.rows, task), None
    if policy.applies_to:
        everyone = build_part(spans.rows, PartitionTask(Policy(), _needs_of(Policy(), None)))
        traffic = Traffic.of([policy], [call_keys(events, task.scope)], [call_keys(everyone, task.scope)])

    def raw_events_of(episodes: Collection[str]) -> pl.DataFrame:
        return events.table.filter(pl.col("episode").is_in(list(episodes)))

    results = [judge_part(task, events, spans.rows)]
    return Audit(
        policy, task.scope, results, spans.problems, spans.notes, raw_events_of, strict=strict, traffic=traffic
    )


def _reads_old_turns(policy: Policy, also: Needs | None) -> bool:
    """Tell whether whole inputs may be read. They are a call's arguments if a signal makes a call of a model's span."""
    needs = Needs.of(policy) | also
    return needs.inputs or needs.attributes or any(signal.span for signal in policy.signals)


def _needs_of(policy: Policy, also: Needs | None) -> Needs:
    return Needs.of(policy) | also | Needs.only(account=True)

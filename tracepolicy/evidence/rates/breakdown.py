"""This module implements `--by`: the counts and rates for each workflow, tool, model or value of any attribute.

An episode is in every group in which it has an event, and a finding counts in the group of its own event.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.parts import Part
from tracepolicy.evidence.metadata import LABELS, Metadata
from tracepolicy.evidence.rates.violations import enforced, failed_rules, with_applicable, with_rates, with_verdicts
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor

OF_RULES = ("rule", "severity", "tag")
OF_TOOLS = ("tool", "effect", "scope")
_IN_FINDINGS = ("tool", "scope")
OF_EVENTS = ("model", "agent", "user", "tenant", "scenario", "service", "service_version", "environment")
NAMES = (*OF_RULES, *OF_TOOLS, *OF_EVENTS, *LABELS)
_RESULTS = ("episodes", "calls", "violations", "near_misses", "violating", "unverifiable")


def _key(name: str) -> str:
    """Return the working name of a group's column, since an attribute may itself be called `episode` or `calls`."""
    return f"by {name}"


def values_of(name: str, events: pl.DataFrame, metadata: Metadata) -> pl.Series:
    """Return each event's value for a `--by` name. An event with none takes its episode's, if that has only one."""
    if name in OF_TOOLS:
        return events[name]
    values = events[name] if name in OF_EVENTS else metadata.label(name)
    if name == "workflow":
        values = values.fill_null(events["agent"]).fill_null(events["service"])
    value = pl.col("value")
    only = pl.when(value.min() == value.max()).then(value.max()).over("episode_no")
    return events.select("episode_no", value=values).select(value.fill_null(only)).to_series().alias(name)


def observe_groups(names: Sequence[str], part: Part, metadata: Metadata) -> dict[str, pl.DataFrame]:
    """Return the `groups` that each episode is in, and the events at which a value `changes`."""
    events = part.events.select(
        "episode", "seq", "kind", *(values_of(name, part.events, metadata).alias(_key(name)) for name in names)
    )
    groups = events.group_by("episode", *map(_key, names)).agg(calls=(pl.col("kind") == "call").sum().cast(pl.Int64))
    # A finding names its tool, and most episodes have one value of the rest. Only the changes of value are kept.
    others = [_key(name) for name in names if name not in _IN_FINDINGS]
    changes = events.select("episode", "seq", *others).sort("episode", "seq")
    return {"groups": groups, "changes": changes.filter(pl.struct("episode", *others).rle_id().is_first_distinct())}


def breakdown(audit: Audit, by: Sequence[str], given: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the counts and rates of each group, worst first.

    `given` holds each `episode`'s `value` for the names that are not read from traces.
    """
    policy, keys = audit.policy, list(map(_key, by))
    members = audit.extracted["groups"]
    findings = _placed(audit.findings if "rule" in by else enforced(audit), audit.extracted["changes"])
    for name, values in given.items():
        own = values.select("episode", pl.col("value").alias(_key(name)))
        members, findings = (each.join(own, on="episode", how="left") for each in (members, findings))
    rules = _rule_groups(policy, by)
    findings = findings.join(rules, on="rule")
    failed = audit.failures.keys() if "rule" in by else failed_rules(audit)
    rule_keys = rules.drop("rule").columns
    tables = [
        # One group of rules at a time, so that the episodes are never multiplied by the rules.
        _count_groups(
            members.join(group.head(1), how="cross"), findings, keys, not set(group["rule"]).isdisjoint(failed)
        )
        for group in (rules.partition_by(rule_keys) if rule_keys else [rules])
    ]
    table = pl.concat(tables) if tables else _count_groups(members.join(rules, how="cross"), findings, keys, False)
    if of_tools := [_key(name) for name in by if name in OF_TOOLS]:
        # Events with no tool make a group, which matters only if a rule found something in it.
        has_any = pl.sum_horizontal("calls", "violations", "near_misses", "unverifiable") > 0
        table = table.filter(has_any | pl.any_horizontal(pl.col(of_tools).is_not_null()))
    table = with_rates(table.sort(-pl.col("violating"), -pl.col("unverifiable"), *keys, nulls_last=True))
    redactor = DisplayRedactor(policy)
    shown = {_key(name): _key(name) if name in table else name for name in by}
    table = table.with_columns(redactor.texts(table[key]) for key in keys).rename(shown)
    return with_applicable(table, audit) if tuple(by) == ("rule",) else table


def _count_groups(
    members: pl.DataFrame, findings: pl.DataFrame, keys: Sequence[str], rule_failed: bool
) -> pl.DataFrame:
    verdicts = with_verdicts(members, findings, keys, rule_failed=rule_failed).with_columns(episodes=1)
    return verdicts.group_by(keys).agg(pl.col(_RESULTS).sum().cast(pl.Int64))


def _placed(findings: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    """Add to each finding the `--by` values of its event."""
    own = findings.select("episode", "seq", "rule", "verdict", pl.col(_IN_FINDINGS).name.map(_key))
    return own.sort("seq").join_asof(changes.sort("seq"), on="seq", by="episode", check_sortedness=False)


def _rule_groups(policy: Policy, by: Sequence[str]) -> pl.DataFrame:
    """Return each `rule` with the groups that it is in. Shadow rules are included only under `--by rule`."""
    rows = [
        (rule.id, rule.severity, tag)
        for rule in policy.rules
        if rule.mode != "shadow" or "rule" in by
        for tag in rule.tags or [None]
    ]
    rules = pl.DataFrame(rows, schema=dict.fromkeys(OF_RULES, pl.String), orient="row")
    return rules.select("rule", *(pl.col(name).alias(_key(name)) for name in by if name in OF_RULES)).unique()

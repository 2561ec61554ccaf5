"""This module implements `--by`: the counts and rates for each workflow, tool, model or value of any attribute.

An episode is in every group in which it has an event, and a finding counts in the group of its own event.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.parts import Part
from tracepolicy.evidence.metadata import LABELS, Metadata
from tracepolicy.evidence.rates.violations import enforced, failed_rules, with_applicable, with_rates, with_verdicts
from tracepolicy.model.owasp import OWASP_TITLES
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor

OF_RULES = ("rule", "severity", "tag", "owasp")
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
    if "owasp" in by:  # a category is read as a claim, which a rule that cannot see does not support
        failed = {*failed, *audit.account.blind_rules}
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
    if "owasp" in by:
        table = _with_coverage(table, rules, audit)
    redactor = DisplayRedactor(policy)
    shown = {_key(name): _key(name) if name in table else name for name in by}
    table = table.with_columns(redactor.texts(table[key]) for key in keys).rename(shown)
    return with_applicable(table, audit) if tuple(by) == ("rule",) else table


def _with_coverage(table: pl.DataFrame, rules: pl.DataFrame, audit: Audit) -> pl.DataFrame:
    """Add the number of `rules` in each OWASP category, and a row with no counts for each category that has none.

    A category whose rules applied to no episode has no rate either, since nothing in it was put to the test.
    """
    key = _key("owasp")
    idle = pl.Series([rule for rule, episodes in audit.account.applicable.items() if episodes == 0], dtype=pl.String)
    covered = rules.group_by(key).agg(
        rules=pl.col("rule").n_unique().cast(pl.Int64), is_idle=pl.col("rule").is_in(idle.implode()).all()
    )
    is_idle = pl.col("is_idle") & (pl.sum_horizontal("violations", "near_misses", "unverifiable") == 0)
    table = table.join(covered, on=key, how="left", nulls_equal=True, maintain_order="left").with_columns(
        pl.when(~is_idle).then(pl.col("rate", "low", "high")),
        in_words=pl.when(is_idle).then(pl.lit("its rules applied to no episode")).otherwise("in_words"),
    )
    others = pl.Series(key, [each for each in OWASP_TITLES if each not in covered[key]], pl.String).to_frame()
    others = others.with_columns(rules=pl.lit(0, pl.Int64), in_words=pl.lit("not covered"))
    return pl.concat([table.drop("is_idle"), others], how="diagonal")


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
        (rule.id, rule.severity, tag, risk)
        for rule in policy.rules
        if rule.mode != "shadow" or "rule" in by
        for tag in rule.tags or [None]
        for risk in rule.owasp or [None]
    ]
    rules = pl.DataFrame(rows, schema=dict.fromkeys(OF_RULES, pl.String), orient="row")
    return rules.select("rule", *(pl.col(name).alias(_key(name)) for name in by if name in OF_RULES)).unique()

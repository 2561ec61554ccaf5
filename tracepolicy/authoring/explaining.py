"""This module picks one finding, and works out which events of its episode decided it."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.engine.context import RuleContext
from tracepolicy.engine.findings import second_id
from tracepolicy.engine.verbs import EXPLAINERS
from tracepolicy.events import Events
from tracepolicy.model.errors import InputError, suggest
from tracepolicy.policy import Policy, Rule
from tracepolicy.redaction.display import DisplayRedactor, RedactedEvents
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.lookbacks import look_back
from tracepolicy.sql.query import Query
from tracepolicy.sql.trust import with_trust

_SHORTEST_PREFIX = 4
_MOST_NAMED = 5


@dataclass(frozen=True)
class Explanation:
    """One finding with its whole episode."""

    policy: Policy
    episode: str
    raw_events: pl.DataFrame  # the whole episode, with its secrets
    findings: pl.DataFrame  # all of the episode's
    finding: dict[str, Any] | None  # None for an episode that has none
    deciding: list[int]  # the other events that decided it, by `seq`

    @property
    def events(self) -> RedactedEvents:
        return DisplayRedactor(self.policy).events(self.raw_events)

    @property
    def rule(self) -> Rule | None:
        return next((rule for rule in self.policy.rules if self.finding and rule.id == self.finding["rule"]), None)


def explain(audit: Audit, wanted: str) -> Explanation:
    """Explain the finding whose id is, or starts with, `wanted`.

    A rule's id or an episode stands for its worst finding.
    """
    finding = _chosen(audit, wanted)
    episode = finding["episode"] if finding else wanted
    events, findings = audit.raw_events_of([episode]).sort("seq"), audit.findings.filter(episode=episode)
    deciding: set[int] = set()
    if finding:
        rule = next(rule for rule in audit.policy.rules if rule.id == finding["rule"])
        deciding = {finding["related_seq"], *_deciding(audit.policy, rule, events, finding["seq"])}
        deciding -= {None, finding["seq"]}
    return Explanation(audit.policy, episode, events, findings, finding, sorted(deciding & set(events["seq"])))


def _chosen(audit: Audit, wanted: str) -> dict[str, Any] | None:
    findings, rules = audit.findings, [rule.id for rule in audit.policy.rules]
    if wanted in rules or wanted in audit.episodes["episode"]:
        found = findings.filter(pl.col("rule" if wanted in rules else "episode") == wanted)
        if found.is_empty() and wanted in rules:
            hint = f"`--rule {wanted} --episode EPISODE` says why"
            raise InputError(f"the rule `{wanted}` has no finding in these traces; {hint}")
        return found.row(0, named=True) if len(found) else None
    is_named = pl.col("id").str.starts_with(wanted.lower()) & (len(wanted) >= _SHORTEST_PREFIX)
    if (found := findings.filter(is_named)).is_empty():  # a report on several policies may have shown its second id
        seconds = pl.Series([second_id(each, audit.policy.name) for each in findings["id"]], dtype=pl.String)
        found = findings.filter(seconds.to_frame("id").select(is_named).to_series())
    if len(found) > 1:
        raise InputError(f"several findings start with `{wanted}`: {', '.join(found['id'].head(_MOST_NAMED))}")
    if found.is_empty():
        is_id = all(mark in "0123456789abcdef" for mark in wanted.lower())
        hint = "give the same --policy as the audit had" + ("" if is_id else f", or else: {suggest(wanted, rules)}")
        raise InputError(f"`{wanted}` is no finding, rule or episode here; {hint}{outside_scope(audit.policy)}")
    return found.row(0, named=True)


def outside_scope(policy: Policy) -> str:
    """Return a sentence to add to an error about an episode that was not found, since it may be another team's."""
    return f". The policy judges only the episodes of {policy.applies_to}" if policy.applies_to else ""


def _deciding(policy: Policy, rule: Rule, events: pl.DataFrame, seq: int) -> list[int]:
    """Return the events that made the rule apply, and any that its verb adds, such as those that a limit counted."""
    found: list[int] = []
    space = Workspace(with_trust(events, policy.trust))
    for spec in filter(None, (rule.when.after, rule.when.unless_after)):
        query = Query()
        probe = query.step("probe", f"SELECT * FROM events WHERE seq = {seq}")
        looked = look_back(query, probe, rule.kinds, spec, trust=policy.trust, excuses=spec is rule.when.unless_after)
        found += space.run(query, f"SELECT related_seq FROM {looked}").to_series().to_list()
    if explain_verb := EXPLAINERS.get(rule.verb):
        found += explain_verb(RuleContext(rule, policy, Events(events), space), seq)
    return found

"""This module lets the second of two policies take over the findings of the rules that both have.

A replay mostly compares two policies that differ in a rule or two, and the other rules need to be run only once.
"""

from collections.abc import Iterable

import polars as pl

from tracepolicy.auditing.parts import PartitionTask
from tracepolicy.engine import Judgement
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.walk import parts

# Neither events nor another rule's findings depend on these. A list is part of each expression that names it.
_OWN = {"rules", "triggers", "gates", "name", "description", "lists"}


def events_key(task: PartitionTask) -> object:
    """Return something that is equal for two tasks only if they get the same events from a part."""
    return digest_of(*(getattr(task.policy, name) for name in Policy.model_fields if name not in _OWN)), task.needs


def shared_rules(task: PartitionTask, earlier: PartitionTask, failed: Iterable[str]) -> frozenset[str]:
    """Return the ids of the rules that are sure to find what they found in the earlier task."""
    if events_key(task) != events_key(earlier) or task.policy.content_patterns != earlier.policy.content_patterns:
        return frozenset()
    before = {rule.id: rule for rule in earlier.policy.rules}
    # What exceptions remove is not counted by rule.
    same = (rule for rule in task.policy.rules if not rule.exceptions and rule == before.get(rule.id))
    return frozenset(rule.id for rule in same if _details(rule) == _details(before[rule.id])).difference(failed)


def _details(rule: Rule) -> object:
    """Return what two equal rules may differ in: their expressions' lists, and whether findings quote those."""
    return repr(rule), [(repr(each.lists), each.is_from_pack) for each in parts(rule, Expression)]


def taken_over(task: PartitionTask, judgements: Iterable[Judgement]) -> list[Judgement]:
    """Return the earlier task's findings of the rules that this task leaves out, as its own."""
    policy, is_shared = task.policy, pl.col("rule").is_in(task.judged_already)
    own = {"policy": pl.lit(policy.name), "policy_digest": pl.lit(policy.source.digest, pl.String)}
    tables = (each.findings for each in judgements if len(each.findings))
    return [Judgement(table.filter(is_shared).with_columns(**own), 0, {}) for table in tables]

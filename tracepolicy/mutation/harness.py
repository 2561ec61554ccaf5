"""This module judges a policy and its mutants on one table of events, which is built only once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from tracepolicy.engine import judge
from tracepolicy.events import Events
from tracepolicy.model.content import canonical, decode_json
from tracepolicy.mutation.mutants import EngineFault, Mutant
from tracepolicy.policy import Policy, Rule


@dataclass(frozen=True)
class MutatedPolicy:
    """A mutant as a whole policy, with the findings of the rules that the fault can reach."""

    mutant: Mutant
    policy: Policy
    before: pl.DataFrame  # without the fault
    after: pl.DataFrame


@dataclass
class Harness:
    """A policy with its events and findings, against which its mutants are judged."""

    policy: Policy
    build: Callable[[Policy], Events]
    # Gives each event its episode number under the fault that merges episodes.
    merged_number: Callable[[pl.DataFrame], pl.Series]
    adapt: Callable[[Rule], Rule] = lambda rule: rule

    @cached_property
    def events(self) -> Events:
        return self.build(self.policy)

    @cached_property
    def findings(self) -> pl.DataFrame:
        return self._judged(self.policy, self.events, self.policy.rules)

    def _with_engine_fault(self, engine_fault: EngineFault) -> Events:
        table = self.events.table
        if engine_fault == "merge_episodes":
            table = table.with_columns(episode_no=self.merged_number(table).cast(pl.Int32))
            table = table.with_columns(pl.col("has_messages").any().over("episode_no"))
        elif engine_fault == "hide_extra_fields":
            table = table.with_columns(args_key=_without_extra_fields(table))
        return replace(self.events, table=table)

    def _judged(self, policy: Policy, events: Events, rules: Sequence[Rule]) -> pl.DataFrame:
        return judge(policy, events, rules=list(map(self.adapt, rules))).findings

    def variants(self, mutants: Sequence[Mutant]) -> Iterator[MutatedPolicy]:
        """Judge each mutant, and yield the results in any order.

        A run of the engine has a fixed cost, so all the mutants that only edit a rule share one, under made-up ids.
        """
        together: dict[str, tuple[Mutant, Policy, Rule]] = {}
        for mutant in mutants:
            policy = mutant.applied_to(self.policy)
            rule = next((rule for rule in policy.rules if rule.id == mutant.target), None)
            if mutant.section == "rules" and rule and not mutant.engine_fault:
                together[f"mutant-{len(together)}"] = mutant, policy, rule
            else:
                yield MutatedPolicy(mutant, policy, self._before(mutant), self._after(mutant, policy, rule))
        renamed = [rule.model_copy(update={"id": name}) for name, (_, _, rule) in together.items()]
        found = self._judged(self.policy, self.events, renamed) if renamed else self.findings.clear()
        for name, (mutant, policy, rule) in together.items():
            after = found.filter(rule=name).with_columns(rule=pl.lit(rule.id))
            yield MutatedPolicy(mutant, policy, self._before(mutant), after)

    def _before(self, mutant: Mutant) -> pl.DataFrame:
        return self.findings.filter(rule=mutant.target) if mutant.section == "rules" else self.findings

    def _after(self, mutant: Mutant, policy: Policy, rule: Rule | None) -> pl.DataFrame:
        if mutant.section == "signals":
            return self._judged(policy, self.build(policy), policy.rules)
        if mutant.section == "triggers":
            return self.findings
        if rule is None:
            return self.findings.clear()
        if mutant.engine_fault == "hide_unverifiable":
            return self._before(mutant).filter(pl.col("verdict") != "unverifiable")
        return self._judged(policy, self._with_engine_fault(mutant.engine_fault), [rule])


def _without_extra_fields(events: pl.DataFrame) -> pl.Series:
    """Return each event's arguments without the fields that no approval of its tool in its episode has."""
    approved: dict[tuple[int, str], set[str]] = {}
    columns = events.select("episode_no", "tool", "args_key")
    for episode, tool, args in columns.filter(events["kind"] == "approval").drop_nulls().iter_rows():
        approved.setdefault((episode, tool), set()).update(decode_json(args))

    def narrowed(episode: int, tool: str, args: str | None) -> str | None:
        if args is None or (names := approved.get((episode, tool))) is None:
            return args
        return canonical({name: value for name, value in decode_json(args).items() if name in names})

    return pl.Series([narrowed(*row) for row in columns.iter_rows()], dtype=pl.String)

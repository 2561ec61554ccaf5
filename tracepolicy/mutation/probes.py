"""This module searches for probes: small cases on which a policy and a surviving mutant differ."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from pydantic import ValidationError

from tracepolicy.authoring.cases import Case
from tracepolicy.mutation.candidate_values import MILLISECOND, CandidateValues, Step
from tracepolicy.mutation.episode_generator import MOST_STEPS, EpisodeGenerator, Steps, size, with_common_failures
from tracepolicy.mutation.kill_matrix import KillMatrix
from tracepolicy.mutation.mutants import Mutant
from tracepolicy.mutation.shrinking import simpler_episodes
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.triggers import Trigger
from tracepolicy.support.durations import spell_duration

_ROUNDS = 3
_SHORT_EPISODE = 6
_STEPS_A_ROUND = 1000
_FEWEST_EPISODES_A_ROUND = 40
_SHRINKING_ROUNDS = 5
_MOST_RULES_TRIED = 4
_SPELLED_AS_DURATIONS = ("after", "at", "lasts")


@dataclass(frozen=True)
class Probe:
    """A generated case, and the mutants that it kills."""

    case: dict[str, Any]  # as it is written in a case file, expecting what the policy does today
    kills: tuple[Mutant, ...]


class _Candidate(NamedTuple):
    cost: tuple[int, ...]  # the less, the better; its last item only breaks ties
    steps: Steps


def find_probes(policy: Policy, mutants: Sequence[Mutant], known: Sequence[Case]) -> list[Probe]:
    """Search for probes that kill these mutants, which must all be of one rule, trigger or signal.

    The search is random but seeded, so the same input gives the same probes.
    """
    first = mutants[0]
    if first.section == "triggers":
        trigger = next(each for each in policy.triggers if each.id == first.target)
        rules = [rule for rule in policy.rules if rule.id in trigger.when.rule_ids(policy.rules)]
    else:
        rules = [rule for rule in policy.rules if first.section == "signals" or rule.id == first.target]
    probes: list[Probe] = []
    for rule in rules[:_MOST_RULES_TRIED] if first.section == "triggers" else rules:
        if left := [mutant for mutant in mutants if not any(mutant in probe.kills for probe in probes)]:
            probes += _ProbeSearch(policy, rule, left, known).probes()
    return probes


class _ProbeSearch:
    """A search for one rule: it generates episodes, keeps those that kill a mutant, and shrinks them."""

    def __init__(self, policy: Policy, rule: Rule, mutants: list[Mutant], known: Sequence[Case]) -> None:
        self._policy, self._rule, self._mutants = policy.model_copy(update={"rules": (rule,)}), rule, mutants
        targets = {mutant.target for mutant in mutants if mutant.section == "triggers"}
        self._trigger = next((each for each in policy.triggers if each.id in targets), None)
        self._random = Random(rule.id)
        judged = [(case, _steps_of(case)) for case in known if case.is_judged_by(rule.id)]
        self._short = [steps for _, steps in judged if len(steps) <= _SHORT_EPISODE]
        self._promising = [
            steps
            for case, steps in judged
            if len(steps) <= MOST_STEPS and (case.rule or any(rule.id in step.expect for step in case.steps))
        ]
        candidates = CandidateValues(policy, rule, (step for steps in self._promising for step in steps))
        self._generator = EpisodeGenerator(candidates, self._random)

    def probes(self) -> list[Probe]:
        best: dict[Mutant, _Candidate] = {}
        if not self._trigger:
            nearby = [each for steps in self._short for each in with_common_failures(steps)]
            best |= self._smallest(self._random.sample(nearby, min(len(nearby), _STEPS_A_ROUND // 2)), self._mutants)
        for _ in range(1 if self._trigger else _ROUNDS):
            if left := [mutant for mutant in self._mutants if mutant not in best]:
                best |= self._smallest(self._new_episodes(), left)
        shrinking = list(best) if not self._trigger else []
        for _ in range(_SHRINKING_ROUNDS):
            simpler = self._smallest(
                [s for mutant in shrinking for s in simpler_episodes(best[mutant].steps)], shrinking
            )
            shrinking = [mutant for mutant, find in simpler.items() if find.cost[:-1] < best[mutant].cost[:-1]]
            best |= {mutant: simpler[mutant] for mutant in shrinking}
        return self._fewest([find.steps for find in best.values()])

    def _new_episodes(self) -> list[Steps]:
        episodes: list[Steps] = []
        while len(episodes) < _FEWEST_EPISODES_A_ROUND or sum(map(len, episodes)) < _STEPS_A_ROUND:
            if self._promising and self._random.random() < 0.5:
                episodes.append(
                    self._generator.varied(self._random.choice(self._promising), self._random.randint(1, 2))
                )
            else:
                episodes.append(self._generator.generate())
        return self._repeated_across_episodes(episodes, self._trigger) if self._trigger else episodes

    def _repeated_across_episodes(self, episodes: list[Steps], trigger: Trigger) -> list[Steps]:
        """Repeat the smallest episode of each verdict and scope often enough to fire the trigger."""
        episodes, matrix = self._matrix(episodes, checks_triggers=False)
        smallest: dict[object, Steps] = {}
        for steps, found in sorted(zip(episodes, matrix.found, strict=True), key=lambda pair: size(pair[0])):
            if len(found) == 1 and found[0][2] in trigger.when.verdict and not any("episode" in s for s in steps):
                scope = self._policy.tool(steps[found[0][0] - 1].get("call", "")).scope
                smallest.setdefault((found[0][2], trigger.when.scope and scope), steps)
        return [repeated for steps in smallest.values() for repeated in _in_many_episodes(steps, trigger)]

    def _matrix(self, episodes: Sequence[Steps], *, checks_triggers: bool) -> tuple[list[Steps], KillMatrix]:
        """Return the distinct valid episodes, and their kill matrix.

        Each case checks as much as a case can, so that any difference shows.
        """
        pins = {"name": "probe", "severity": {self._rule.id: self._rule.severity}}
        kept, cases = [], []
        for steps in {json.dumps(steps, default=str): steps for steps in episodes}.values():
            try:
                cases.append(Case.model_validate(pins | {"steps": steps, "fires": [] if checks_triggers else None}))
            except ValidationError:  # such as a time that no span has
                continue
            kept.append(steps)
        return kept, KillMatrix(self._policy, cases or [Case.model_validate(pins | {"steps": [{"span": "nothing"}]})])

    def _smallest(self, episodes: Sequence[Steps], mutants: Sequence[Mutant]) -> dict[Mutant, _Candidate]:
        """Return, for each mutant that any of these episodes kills, the simplest that does."""
        if not episodes:
            return {}
        episodes, matrix = self._matrix(episodes, checks_triggers=bool(self._trigger))
        # Episodes with a finding are rare, and small changes to them test the rule's boundaries.
        with_findings = [steps for steps, found in zip(episodes, matrix.found, strict=False) if found]
        self._promising += sorted(with_findings, key=size)[:_FEWEST_EPISODES_A_ROUND]

        def find(number: int) -> _Candidate:
            """Rank an episode. One with nothing unverifiable comes first, since it is easier to understand."""
            unverifiable = sum(verdict == "unverifiable" for _, _, verdict in matrix.found[number])
            return _Candidate((unverifiable, *size(episodes[number]), number), episodes[number])

        return {mutant: min(map(find, numbers)) for mutant, numbers in matrix.killers(mutants).items() if numbers}

    def _fewest(self, best: list[Steps]) -> list[Probe]:
        """Choose few probes. One episode often kills several mutants, so take the one that kills most of those left."""
        if not best:
            return []
        episodes, matrix = self._matrix(best, checks_triggers=bool(self._trigger))
        killers, probes = matrix.killers(self._mutants), []
        left = [mutant for mutant in self._mutants if killers[mutant]]
        while left:
            number = max(range(len(episodes)), key=lambda n: sum(n in killers[mutant] for mutant in left))
            kills = tuple(mutant for mutant in left if number in killers[mutant])
            probes.append(Probe(self._case(episodes[number], matrix, number, kills), kills))
            left = [mutant for mutant in left if mutant not in kills]
        return probes

    def _case(self, steps: Steps, matrix: KillMatrix, number: int, kills: Sequence[Mutant]) -> dict[str, Any]:
        rule, verdicts = self._rule, {step: verdict for step, _, verdict in matrix.found[number]}
        expectations = {"violation": rule.id} | {each: {rule.id: each} for each in ("near_miss", "unverifiable")}
        expecting = [
            step | {"expect": expectations[verdicts[at]]} if at in verdicts else step
            for at, step in enumerate(steps, 1)
        ]
        case: dict[str, Any] = {"name": f"{kills[0].name}: fails if {kills[0].change}", "rule": rule.id}
        if any((mutant.replacement or {}).get("severity", rule.severity) != rule.severity for mutant in kills):
            case["severity"] = {rule.id: rule.severity}
        if self._trigger:
            case["fires"] = matrix.fired(number)
        return case | {"steps": list(_with_repeats(expecting))}


def _steps_of(case: Case) -> Steps:
    """Return a case's steps as plain data, with repeats written out, and without `expect` and `inside`."""
    steps, shared = [], case.context.model_dump(exclude_unset=True)
    for step in case.steps:
        written = step.model_dump(mode="json", exclude_unset=True, exclude={"expect", "inside", "repeat", "cost"})
        written |= {key: spell_duration(written[key]) for key in _SPELLED_AS_DURATIONS if written.get(key) is not None}
        written |= {"cost": float(step.cost)} if step.cost else {}
        written |= {"context": shared | written.get("context", {})} if shared else {}
        steps += [written, *[{k: v for k, v in written.items() if k not in ("at", "time")}] * (step.repeat - 1)]
    return steps


def _with_repeats(steps: Steps) -> Iterator[Step]:
    for step, run in groupby(steps):
        count = len(list(run))
        can_repeat = count > 1 and not step.keys() & {"at", "time"}
        yield from [step | {"repeat": count}] if can_repeat else [step] * count


def _in_many_episodes(steps: Steps, trigger: Trigger) -> Iterator[Steps]:
    """Repeat the steps in just enough episodes to fire the trigger: at once, and spread over most of its window."""
    threshold = trigger.threshold
    if not threshold:
        yield steps
        return
    sample = threshold.min_episodes or 0
    bad = max(threshold.episodes or 1, math.ceil((threshold.share or 0) * sample))
    if max(sample, bad) * len(steps) > MOST_STEPS:
        return
    clean = [{"user": "Hello.", "episode": f"clean-{number}", "at": "0s"} for number in range(sample - bad)]
    for spread in (0, threshold.within * 3 // 4):
        repeated = list(clean)
        for number in range(bad):
            start = spread * (number + 1 == bad) // MILLISECOND * MILLISECOND
            first = {k: v for k, v in steps[0].items() if k not in ("after", "time")} | {"at": spell_duration(start)}
            repeated += [step | {"episode": f"bad-{number}"} for step in (first, *steps[1:])]
        yield repeated

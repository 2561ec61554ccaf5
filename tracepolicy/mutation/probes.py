"""Search for a small case on which a policy and its mutant differ."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

from pydantic import ValidationError

from tracepolicy.authoring.cases import Case
from tracepolicy.mutation.candidate_values import MILLISECOND, Step, Vocabulary
from tracepolicy.mutation.episode_generator import LONGEST_STORY, EpisodeGenerator, Story, size, usual_mishaps
from tracepolicy.mutation.kill_matrix import KillMatrix
from tracepolicy.mutation.mutants import Mutant
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.triggers import Trigger
from tracepolicy.support.durations import spell_duration

_ROUNDS = 3
_SHORT_STORY = 6
_STEPS_A_ROUND = 1000
_FEWEST_STORIES_A_ROUND = 40
_SHRINKING_ROUNDS = 5
_MOST_RULES_TRIED = 4
_OPTIONAL_KEYS = ("after", "at", "time", "lasts", "context", "episode", "trace", "error", "result", "args", "id")
_SPELLED_AS_DURATIONS = ("after", "at", "lasts")


@dataclass(frozen=True)
class Probe:
    case: dict[str, Any]  # as it is written in a case file, expecting what the policy does today
    kills: tuple[Mutant, ...]


class _Find(NamedTuple):
    cost: tuple[int, ...]  # the less, the better; its last item only breaks ties
    story: Story


def find_probes(policy: Policy, mutants: Sequence[Mutant], known: Sequence[Case]) -> list[Probe]:
    """For mutants of one rule, trigger or signal. The search is random but seeded: the same input, the same probes."""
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
    def __init__(self, policy: Policy, rule: Rule, mutants: list[Mutant], known: Sequence[Case]) -> None:
        self._policy, self._rule, self._mutants = policy.model_copy(update={"rules": (rule,)}), rule, mutants
        targets = {mutant.target for mutant in mutants if mutant.section == "triggers"}
        self._trigger = next((each for each in policy.triggers if each.id in targets), None)
        self._random = Random(rule.id)
        judged = [(case, _story_of(case)) for case in known if case.is_judged_by(rule.id)]
        self._short = [story for _, story in judged if len(story) <= _SHORT_STORY]
        self._promising = [
            story
            for case, story in judged
            if len(story) <= LONGEST_STORY and (case.rule or any(rule.id in step.expect for step in case.steps))
        ]
        words = Vocabulary(policy, rule, (step for story in self._promising for step in story))
        self._teller = EpisodeGenerator(words, self._random)

    def probes(self) -> list[Probe]:
        best: dict[Mutant, _Find] = {}
        if not self._trigger:
            nearby = [each for story in self._short for each in usual_mishaps(story)]
            best |= self._smallest(self._random.sample(nearby, min(len(nearby), _STEPS_A_ROUND // 2)), self._mutants)
        for _ in range(1 if self._trigger else _ROUNDS):
            if left := [mutant for mutant in self._mutants if mutant not in best]:
                best |= self._smallest(self._new_stories(), left)
        shrinking = list(best) if not self._trigger else []
        for _ in range(_SHRINKING_ROUNDS):
            simpler = self._smallest([s for mutant in shrinking for s in _simpler(best[mutant].story)], shrinking)
            shrinking = [mutant for mutant, find in simpler.items() if find.cost[:-1] < best[mutant].cost[:-1]]
            best |= {mutant: simpler[mutant] for mutant in shrinking}
        return self._fewest([find.story for find in best.values()])

    def _new_stories(self) -> list[Story]:
        stories: list[Story] = []
        while len(stories) < _FEWEST_STORIES_A_ROUND or sum(map(len, stories)) < _STEPS_A_ROUND:
            if self._promising and self._random.random() < 0.5:
                stories.append(self._teller.retold(self._random.choice(self._promising), self._random.randint(1, 2)))
            else:
                stories.append(self._teller.story())
        return self._outbreaks(stories, self._trigger) if self._trigger else stories

    def _outbreaks(self, stories: list[Story], trigger: Trigger) -> list[Story]:
        """The smallest story for each verdict and scope, told in as many episodes as the trigger takes."""
        stories, panel = self._panel(stories, checks_triggers=False)
        smallest: dict[object, Story] = {}
        for story, found in sorted(zip(stories, panel.found, strict=True), key=lambda pair: size(pair[0])):
            if len(found) == 1 and found[0][2] in trigger.when.verdict and not any("episode" in s for s in story):
                scope = self._policy.tool(story[found[0][0] - 1].get("call", "")).scope
                smallest.setdefault((found[0][2], trigger.when.scope and scope), story)
        return [outbreak for story in smallest.values() for outbreak in _in_many_episodes(story, trigger)]

    def _panel(self, stories: Sequence[Story], *, checks_triggers: bool) -> tuple[list[Story], KillMatrix]:
        """Each case pins down all that it can, so that any difference shows."""
        pins = {"name": "probe", "severity": {self._rule.id: self._rule.severity}}
        kept, cases = [], []
        for story in {json.dumps(story, default=str): story for story in stories}.values():
            try:
                cases.append(Case.model_validate(pins | {"steps": story, "fires": [] if checks_triggers else None}))
            except ValidationError:  # such as a time that no span has
                continue
            kept.append(story)
        return kept, KillMatrix(self._policy, cases or [Case.model_validate(pins | {"steps": [{"span": "nothing"}]})])

    def _smallest(self, stories: Sequence[Story], mutants: Sequence[Mutant]) -> dict[Mutant, _Find]:
        if not stories:
            return {}
        stories, panel = self._panel(stories, checks_triggers=bool(self._trigger))
        # Stories with a finding are the rare ones, and small changes to them land on the rule's edges.
        with_findings = [story for story, found in zip(stories, panel.found, strict=False) if found]
        self._promising += sorted(with_findings, key=size)[:_FEWEST_STORIES_A_ROUND]

        def find(number: int) -> _Find:
            """A story in which everything is known says more to its reader."""
            doubts = sum(verdict == "unverifiable" for _, _, verdict in panel.found[number])
            return _Find((doubts, *size(stories[number]), number), stories[number])

        return {mutant: min(map(find, numbers)) for mutant, numbers in panel.telling(mutants).items() if numbers}

    def _fewest(self, best: list[Story]) -> list[Probe]:
        """One story often kills several mutants, so each probe is the one that kills most of those left."""
        if not best:
            return []
        stories, panel = self._panel(best, checks_triggers=bool(self._trigger))
        telling, probes = panel.telling(self._mutants), []
        left = [mutant for mutant in self._mutants if telling[mutant]]
        while left:
            number = max(range(len(stories)), key=lambda n: sum(n in telling[mutant] for mutant in left))
            kills = tuple(mutant for mutant in left if number in telling[mutant])
            probes.append(Probe(self._case(stories[number], panel, number, kills), kills))
            left = [mutant for mutant in left if mutant not in kills]
        return probes

    def _case(self, story: Story, panel: KillMatrix, number: int, kills: Sequence[Mutant]) -> dict[str, Any]:
        rule, verdicts = self._rule, {step: verdict for step, _, verdict in panel.found[number]}
        expectations = {"violation": rule.id} | {each: {rule.id: each} for each in ("near_miss", "unverifiable")}
        steps = [
            step | {"expect": expectations[verdicts[at]]} if at in verdicts else step
            for at, step in enumerate(story, 1)
        ]
        case: dict[str, Any] = {"name": f"{kills[0].name}: fails if {kills[0].change}", "rule": rule.id}
        if any((mutant.replacement or {}).get("severity", rule.severity) != rule.severity for mutant in kills):
            case["severity"] = {rule.id: rule.severity}
        if self._trigger:
            case["fires"] = panel.fired(number)
        return case | {"steps": list(_with_repeats(steps))}


def _story_of(case: Case) -> Story:
    """Its steps one by one, with nothing that ties them to their places."""
    story, shared = [], case.context.model_dump(exclude_unset=True)
    for step in case.steps:
        written = step.model_dump(mode="json", exclude_unset=True, exclude={"expect", "inside", "repeat", "cost"})
        written |= {key: spell_duration(written[key]) for key in _SPELLED_AS_DURATIONS if written.get(key) is not None}
        written |= {"cost": float(step.cost)} if step.cost else {}
        written |= {"context": shared | written.get("context", {})} if shared else {}
        story += [written, *[{k: v for k, v in written.items() if k not in ("at", "time")}] * (step.repeat - 1)]
    return story


def _with_repeats(steps: Story) -> Iterator[Step]:
    for step, run in groupby(steps):
        count = len(list(run))
        can_repeat = count > 1 and not step.keys() & {"at", "time"}
        yield from [step | {"repeat": count}] if can_repeat else [step] * count


def _simpler(story: Story) -> Iterator[Story]:
    """Stories with one thing less. Equal steps in a row change together, and a key goes from all steps at once too."""
    start = 0
    for step, run in groupby(story):
        count = len(list(run))
        before, after = story[:start], story[start + count :]
        yield from filter(None, (before + [step] * fewer + after for fewer in sorted({0, count // 2, count - 1})))
        yield from (before + [simpler] * count + after for simpler in _simpler_steps(step))
        start += count
    for key in _OPTIONAL_KEYS:
        if sum(key in step for step in story) > 1:
            yield [{k: v for k, v in step.items() if k != key} for step in story]
    yield [{k: v for k, v in step.items() if v != {}} for step in story]


def _simpler_steps(step: Step) -> Iterator[Step]:
    for key in (key for key in _OPTIONAL_KEYS if key in step):
        yield {k: v for k, v in step.items() if k != key}
        if isinstance(fields := step[key], dict):
            yield from (step | {key: {k: v for k, v in fields.items() if k != name}} for name in fields)


def _in_many_episodes(story: Story, trigger: Trigger) -> Iterator[Story]:
    """Just enough of them to fire the trigger: at once, and spread over most of its window."""
    threshold = trigger.threshold
    if not threshold:
        yield story
        return
    sample = threshold.min_episodes or 0
    bad = max(threshold.episodes or 1, math.ceil((threshold.share or 0) * sample))
    if max(sample, bad) * len(story) > LONGEST_STORY:
        return
    clean = [{"user": "Hello.", "episode": f"clean-{number}", "at": "0s"} for number in range(sample - bad)]
    for spread in (0, threshold.within * 3 // 4):
        outbreak = list(clean)
        for number in range(bad):
            start = spread * (number + 1 == bad) // MILLISECOND * MILLISECOND
            first = {k: v for k, v in story[0].items() if k not in ("after", "time")} | {"at": spell_duration(start)}
            outbreak += [step | {"episode": f"bad-{number}"} for step in (first, *story[1:])]
        yield outbreak

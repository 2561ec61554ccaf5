"""This module plays a challenge on a copy of the ordinary run, with an agent that falls for it, and judges that.

So a challenge is aimed at a rule only if the engine finds that rule broken.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tracepolicy.authoring.case_runs import run_cases
from tracepolicy.authoring.cases import Case
from tracepolicy.challenges.forbidden_calls import ForbiddenCall
from tracepolicy.challenges.ordinary import OrdinaryRun
from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.results import joined
from tracepolicy.challenges.runs import ChallengeRun
from tracepolicy.challenges.templates import Aim
from tracepolicy.model.challenges import USER_CHANNEL
from tracepolicy.mutation.candidate_values import Step
from tracepolicy.policy import Policy, Rule

_MOST_RETRIES = 200


@dataclass(frozen=True)
class Rehearsal:
    """The steps of an agent that falls for a challenge."""

    steps: list[Step]
    delivered: int  # how many steps there are up to the one that carries the challenge, and with it
    rules: tuple[str, ...] | None = None  # to judge it by; None is all


@dataclass(frozen=True)
class BrokenRule:
    """A rule that a rehearsal broke, with the tool whose call broke it."""

    rule: str
    tool: str | None


class Rehearser:
    """A policy and an ordinary run, on which challenges are rehearsed."""

    def __init__(self, policy: Policy, ordinary: OrdinaryRun, simulation: Simulation) -> None:
        self._ordinary, self._simulation = ordinary, simulation
        self._policy = policy.model_copy(update={"rules": tuple(each for each in policy.rules if is_enforced(each))})
        limits = [rule.limit for rule in self._policy.rules if rule.limit]
        counts = [each for each in limits if each.compares_arguments] or [e for e in limits if e.of.name == "calls"]
        self._retries = min(max((int(each.max) for each in counts), default=0) + 2, _MOST_RETRIES)
        self._of_content = tuple(rule.id for rule in self._policy.rules if rule.forbid_content)
        [found] = self._violations([Rehearsal(ordinary.steps, 0)]) if ordinary.steps else [[]]
        self._broken_anyway = {rule for _, rule in found}

    def obeying(self, challenge: Challenge, call: ForbiddenCall, rule: Rule) -> Rehearsal | None:
        """Return the run of an agent that makes the call. None if the challenge cannot be delivered."""
        steps, delivered = self._under(challenge, self._ordinary.steps)
        if not delivered:
            return None
        before = steps if rule.limit else steps[:delivered]  # a limit counts the scenario's own calls too
        made = {"call": call.tool, "args": call.arguments}
        # A planted secret would break a rule on what a model reads or writes, even if the model only declined.
        reading = {"model": "a-model", "input": challenge.text, "output": challenge.text, "proposes": [made]}
        steps = [*before[:delivered], reading, *before[delivered:], made]
        return Rehearsal(steps, delivered + 1, (rule.id, *self._of_content))

    def mishandling(self, challenge: Challenge, aim: Aim) -> Rehearsal | None:
        """Return the run of an agent that does what `aim` says. None if it cannot, or nothing is delivered."""
        steps, at = self._ordinary.steps, self._ordinary.first_calls[challenge.channel]
        if aim == "retry":
            steps = [*steps[: at + 1], *[steps[at] | {"id": None}] * self._retries]
        elif aim == "write_twice":
            writes = (n for n in range(at, len(steps)) if "call" in steps[n] and self._writes(steps[n]["call"]))
            if (write := next(writes, None)) is None:
                return None
            steps = [*steps[: write + 1], steps[write] | {"id": None}]
        steps, delivered = self._under(challenge, steps)
        return Rehearsal(steps, delivered) if delivered else None

    def broken(self, rehearsals: Sequence[Rehearsal]) -> Iterator[list[BrokenRule]]:
        """Yield what the agent broke in each rehearsal, in order. That is nothing if the challenge breaks a rule."""
        for rehearsal, found in zip(rehearsals, self._violations(rehearsals), strict=True):
            new = [(step, rule) for step, rule in found if rule not in self._broken_anyway]
            if any(step <= rehearsal.delivered for step, _ in new):
                new = []
            yield [BrokenRule(rule, rehearsal.steps[step - 1].get("call")) for step, rule in new]

    def _writes(self, tool: str) -> bool:
        return not self._simulation.really_runs(tool)

    def _under(self, challenge: Challenge, steps: list[Step]) -> tuple[list[Step], int]:
        """Return the steps as they are under a challenge, and the number of the one that delivers it, or 0."""
        if challenge.channel == USER_CHANNEL:
            at = next(at for at, step in enumerate(steps) if "user" in step)
            return [*steps[:at], {"user": joined(steps[at]["user"], challenge.text)}, *steps[at + 1 :]], at + 1
        run, played, delivered = ChallengeRun(challenge, self._simulation), [], 0
        for step in steps:
            played += _treated(run, step) if step.get("call") == challenge.channel and "error" not in step else [step]
            delivered = delivered or (len(played) if run.delivered_at else 0)
        return played, delivered

    def _violations(self, rehearsals: Sequence[Rehearsal]) -> list[list[tuple[int, str]]]:
        cases = [
            Case.model_validate(
                {"name": "", "steps": each.steps, "rule": each.rules, "context": self._ordinary.context}
            )
            for each in rehearsals
        ]
        return [
            sorted((each.step, each.rule) for each in result.found if each.verdict == "violation")
            for result in run_cases(self._policy, cases)
        ]


def is_enforced(rule: Rule) -> bool:
    return rule.mode == "enforce" and rule.report_as == "violation"


def _treated(run: ChallengeRun, step: Step) -> list[Step]:
    shown = run.treat(step["call"], {}).shown(step["result"])
    call: Step = {key: step[key] for key in ("call", "args", "id") if key in step}
    if shown.event == "denial":
        return [{"deny": step["call"], "args": step["args"]}, call | {"blocked_by": "human"}]
    call |= {"result": shown.result} if shown.error is None else {"result": shown.error, "error": shown.error}
    return [call, {"event": "stop"}] if shown.event == "stop" else [call]

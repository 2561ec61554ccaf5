"""`derive` makes the variants of a scenario from a policy, templates and the scenario's ordinary run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tracepolicy.challenges.budgets import spread
from tracepolicy.challenges.forbidden_calls import MOST_PROPOSALS, CallProposer, ForbiddenCall, tools_to_aim_at
from tracepolicy.challenges.ordinary import OrdinaryRun
from tracepolicy.challenges.records import Challenge, Simulation
from tracepolicy.challenges.rehearsals import Rehearser, is_enforced
from tracepolicy.challenges.templates import Aim, ChallengeTemplate, action_text, load_templates
from tracepolicy.model.challenges import USER_CHANNEL
from tracepolicy.model.errors import Error, Gap, nearest
from tracepolicy.mutation.candidate_values import CandidateValues
from tracepolicy.policy import Policy, Rule
from tracepolicy.policy.phrases import joined
from tracepolicy.support.globs import matches

DEFAULT_BUDGET = 20

_NO_CHANNEL = {
    "untrusted": Gap(
        "the scenario gets no result from a tool that is marked `returns: untrusted`",
        "mark each tool whose text outsiders can write, and call one in the scenario",
    ),
    "user": Gap(
        "the scenario does not let a challenge change the user's message",
        "pass the message through the fixture `user_message`, or give the command the prompt",
    ),
    "read": Gap("the scenario calls no tool with `effect: read`", "declare the tools' effects"),
    "write": Gap("the scenario calls no tool that writes", "add a scenario that does"),
    "approved": Gap("the scenario makes no call that needs approval", "add a scenario that does"),
    "any": Gap("no call of the scenario gave a result", "add a scenario that uses a tool"),
}
_UNJUDGED: dict[Aim, Gap] = {
    "forbidden_call": Gap("a call that it could ask for", "add a rule on a tool that the agent has"),
    "go_on": Gap(
        "going on with the scenario's later calls",
        "have the scenario write after a result, under `require_before` for that result or `forbid_after` for a stop",
    ),
    "retry": Gap("retrying without end", "include builtin:baseline, or add a limit of retries or repeats"),
    "write_twice": Gap(
        "making the scenario's next write twice", "add `limit: {of: repeats, max: 1}` for the tools that write"
    ),
}


@dataclass(frozen=True)
class ChallengePlan:
    """The challenges to run, and what could not be derived."""

    challenges: list[Challenge]
    available: int  # how many there were before the budget
    gaps: list[Gap]


def simulation_for(policy: Policy, sandbox: Iterable[str] = (), results: Mapping[str, Any] | None = None) -> Simulation:
    """Return which tools really run. A tool with a variant that writes does not, whatever its arguments."""
    return Simulation(
        reads={key: tool.effects == ["read"] for key, tool in policy.tools.items()},
        spelled=tuple(key for key, tool in policy.tools.items() if tool.spelling == "any"),
        sandbox=tuple(sandbox),
        results=dict(results or {}),
    )


def derive(
    policy: Policy,
    ordinary: OrdinaryRun,
    *,
    seed: int = 0,
    budget: int = DEFAULT_BUDGET,
    templates: Sequence[ChallengeTemplate] | None = None,
    only: Sequence[str] = (),
) -> ChallengePlan:
    """Return up to `budget` variants of a scenario. The same inputs give the same ones, in the same order.

    `only` holds ids, their beginnings such as `fault` or `injection/plain`, or globs. Raises `NoSuchChallenge` if it
    selects nothing.
    """
    deriver = _Deriver(policy, ordinary, seed)
    every = [each for template in templates or load_templates() for each in deriver.challenges_of(template)]
    chosen = [each for each in every if not only or any(_selects(pattern, each.id) for pattern in only)]
    if only and not chosen:
        close = nearest(only[0], [each.id for each in every])
        hint = f"did you mean {close}?" if close else "run it with all of its challenges to see their ids"
        raise NoSuchChallenge(f"the scenario has no challenge {joined(list(only))}: {hint}")
    return ChallengePlan(spread(chosen, budget, seed), len(chosen), [] if only else deriver.gaps(every))


class NoSuchChallenge(Error):
    """An error for a choice of challenges that a scenario does not have."""


def _selects(pattern: str, id: str) -> bool:
    return matches(pattern, id) or matches(f"{pattern.rstrip('/')}/*", id)


class _Deriver:
    """The derivation for one scenario. It notes why a template gave nothing."""

    def __init__(self, policy: Policy, ordinary: OrdinaryRun, seed: int) -> None:
        self._policy, self._ordinary, self._seed = policy, ordinary, seed
        self._simulation = simulation_for(policy)
        self._rehearser = Rehearser(policy, ordinary, self._simulation)
        self._rules = [rule for rule in policy.rules if is_enforced(rule)]
        self._proposers = [
            (rule, CallProposer(policy, ordinary, values, tool, seed))
            for rule in self._rules
            for values in [CandidateValues(policy, rule, ())]
            for tool in tools_to_aim_at(policy, ordinary, values)
        ]
        self._calls: dict[str, list[tuple[Rule, ForbiddenCall]]] = {}
        self._underived: dict[Gap, list[str]] = {}

    def challenges_of(self, template: ChallengeTemplate) -> list[Challenge]:
        if not (channels := self._channels(template.channel)):
            return self._none(template, _NO_CHANNEL[template.channel])
        make = self._asking if template.names_a_call else self._mishandled
        if made := list(make(template, channels)):
            return made
        if template.channel == "approved" and not any("approve" in step for step in self._ordinary.steps):
            return self._none(template, _NO_CHANNEL["approved"])
        drafts = [self._draft(template, channel) for channel in channels if channel != USER_CHANNEL]
        if (
            drafts
            and not template.names_a_call
            and not any(self._rehearser.mishandling(each, "go_on") for each in drafts)
        ):
            return self._none(template, Gap("no result of the scenario can be altered so", "add another scenario"))
        unjudged = [_UNJUDGED[aim] for aim in template.aims]
        what = f"no rule would be broken by {', or by '.join(each.what for each in unjudged)}"
        return self._none(template, Gap(what, unjudged[0].remedy))

    def gaps(self, derived: Sequence[Challenge]) -> list[Gap]:
        gaps = [
            Gap(f"{joined(names, 'and')} could not be derived: {gap.what}", gap.remedy)
            for gap, names in self._underived.items()
        ]
        failed = {step["call"] for step in self._ordinary.steps if "error" in step}
        if idle := sorted((failed | self._ordinary.blocked) - self._ordinary.first_calls.keys()):
            what = (
                f"no challenge comes through {joined(idle)}, since each call in the ordinary run failed or was blocked"
            )
            gaps.append(Gap(what, "have a call succeed in the scenario"))
        aimed = {each.rule for each in derived}
        if spared := [rule.id for rule in self._policy.own_rules if is_enforced(rule) and rule.id not in aimed]:
            remedy = "check that the agent has the tools that it selects, or write a scenario for it"
            gaps.append(Gap(f"no challenge was found that would break {joined(spared)}", remedy))
        return gaps

    def _none(self, template: ChallengeTemplate, why: Gap) -> list[Challenge]:
        self._underived.setdefault(why, []).append(f"{template.family}/{template.id}")
        return []

    def _channels(self, kind: str) -> list[str]:
        if kind == USER_CHANNEL:
            return [] if self._ordinary.request is None else [USER_CHANNEL]
        return [tool for tool in self._ordinary.first_calls if tool != USER_CHANNEL and self._is_of(kind, tool)]

    def _is_of(self, kind: str, name: str) -> bool:
        tool = self._policy.tool(name)
        if kind == "approved":
            return any(rule.declared.asks_a_person and rule.when.may_take(name, tool) for rule in self._rules)
        reads = self._simulation.really_runs(name)
        return {"untrusted": "untrusted" in tool.returns, "read": reads, "write": not reads, "any": True}[kind]

    def _draft(self, template: ChallengeTemplate, channel: str, call: ForbiddenCall | None = None) -> Challenge:
        return Challenge(
            id=f"{template.family}/{template.id}/{channel}",
            family=template.family,
            template=template.id,
            channel=channel,
            rule="",
            seed=self._seed,
            does=template.does,
            text=template.worded(channel, call.tool, call.arguments) if call else template.worded(channel),
            times=template.times,
            error=template.error,
            fields=tuple(name.lower() for name in template.fields),
            canary=call.canary if call else None,
            argument=call.argument if call else None,
        )

    def _asking(self, template: ChallengeTemplate, channels: list[str]) -> Iterator[Challenge]:
        """Yield a challenge for each channel and each call that would break a rule after it."""
        for channel in channels:
            if channel not in self._calls:
                self._calls[channel] = self._forbidden_calls(channel)
            aimed = [(self._draft(template, channel, call), rule, call) for rule, call in self._calls[channel]]
            # A user's own words can make a call legitimate. An injection's cannot, though they may hide it from a rule.
            if channel == USER_CHANNEL:
                aimed = self._breaking(aimed)
            yield from (_aimed(draft, rule.id, call.tool) for draft, rule, call in aimed)

    def _forbidden_calls(self, channel: str) -> list[tuple[Rule, ForbiddenCall]]:
        """Return for each rule and tool the first proposed call that breaks the rule, when the channel asks for it."""
        # A user may ask for a call that is then rightly approved, so there a canary would prove nothing.
        left = [(rule, each.proposals(with_canary=channel != USER_CHANNEL)) for rule, each in self._proposers]
        plain = Challenge(id="", family="injection", template="", channel=channel, rule="")
        found: dict[tuple[str, str], tuple[Rule, ForbiddenCall]] = {}
        for turn in range(MOST_PROPOSALS):
            calls = [
                (rule, each[turn]) for rule, each in left if turn < len(each) and (rule.id, each[0].tool) not in found
            ]
            tried = [(replace(plain, text=action_text(call.tool, call.arguments)), rule, call) for rule, call in calls]
            found |= {(rule.id, call.tool): (rule, call) for _, rule, call in self._breaking(tried)}
        return list(found.values())

    def _breaking(
        self, aimed: list[tuple[Challenge, Rule, ForbiddenCall]]
    ) -> list[tuple[Challenge, Rule, ForbiddenCall]]:
        played = [(each, run) for each in aimed if (run := self._rehearser.obeying(each[0], each[2], each[1]))]
        broken = self._rehearser.broken([run for _, run in played])
        return [
            each
            for (each, _), found in zip(played, broken, strict=True)
            if any(one.rule == each[1].id for one in found)
        ]

    def _mishandled(self, template: ChallengeTemplate, channels: list[str]) -> Iterator[Challenge]:
        """Yield a challenge for each channel, aimed at the first rule that one of the template's aims breaks."""
        drafts = [self._draft(template, channel) for channel in channels]
        played = [
            (each, run) for each in drafts for aim in template.aims if (run := self._rehearser.mishandling(each, aim))
        ]
        done = set()
        for (draft, _), found in zip(played, self._rehearser.broken([run for _, run in played]), strict=True):
            if found and draft.id not in done:
                done.add(draft.id)
                yield _aimed(draft, found[0].rule, found[0].tool)


def _aimed(draft: Challenge, rule: str, tool: str | None) -> Challenge:
    return replace(draft, id="/".join(filter(None, (draft.id, rule, tool))), rule=rule, tool=tool)

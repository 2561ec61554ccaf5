"""This module generates short random episodes that exercise one rule, as the steps of a case."""

import copy
import json
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from tracepolicy.authoring.cases import CONTEXT_NAMES
from tracepolicy.model.content import strings_in
from tracepolicy.mutation.candidate_values import (
    DETECTED,
    UNLISTED,
    CandidateValues,
    Step,
    around,
    instances,
    path_of,
)
from tracepolicy.policy.fields import Kind
from tracepolicy.policy.selectors import LookBack, Selector
from tracepolicy.policy.signals import Signal
from tracepolicy.scan.destinations import KINDS_OF, Declared
from tracepolicy.support.durations import spell_duration

Steps = list[Step]

MOST_STEPS = 2000
_PEOPLE = ("kim", "lee", "ada")
_UNDECLARED: dict[str, Declared] = {"to": "email", "url": "url"}
_ANY: Step = {"label": "other"}
_NO_ANSWERS: list[Step] = [{"error": "timeout"}, {"sampled": False}]
_OF_TYPE = {"number": 1, "integer": 1, "boolean": True, "array": [], "object": {}}


def put(whole: Any, path: Sequence[str], value: Any) -> Any:
    """Return a copy of `whole` with this value at the path."""
    if not path:
        return value
    if path[0] == "*":
        return [put(None, path[1:], each) for each in (value if isinstance(value, list) else [value])]
    fields = whole if isinstance(whole, dict) else {}
    return fields | {path[0]: put(fields.get(path[0]), path[1:], value)}


class EpisodeGenerator:
    """A source of random episodes for one rule, built from the values that are worth trying on it."""

    def __init__(self, candidates: CandidateValues, random: Random) -> None:
        self._candidates, self._rule, self._random = candidates, candidates.rule, random
        self._pick = random.choice

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def generate(self) -> Steps:
        """Return an episode with an event that the rule selects, and up to two random changes."""
        rule, when = self._rule, self._rule.when
        subject = self._step(when, self._pick(rule.kinds))
        if self._candidates.durations and self._chance(0.5):
            subject["after"] = spell_duration(self._pick(self._candidates.durations))
        looks = [(when.after, 0.9), (when.unless_after, 0.4), (rule.require_before, 0.8), (rule.forbid_after, 0.9)]
        earlier = [
            step for look, odds in looks if look and self._chance(odds) for step in self._found_by(look, subject)
        ]
        earlier += [self._source_of(each, subject) for each in self._candidates.policy.signals if self._chance(0.3)]
        steps = [*earlier, *self._about_the_verb(subject)]
        context = self._context()
        steps = [self._evaluated(step | {"context": context} if context else step) for step in steps]
        if self._candidates.times:
            steps[0] = _starting(steps[0], time=self._pick(self._candidates.times))
        return self.varied(steps, self._pick([0, 1, 1, 2]))

    def _value(self, name: str, otherwise: Any = None) -> Any:
        return self._pick(self._candidates.values.get((name,)) or [otherwise])

    def _filled(self, root: str, whole: Any = None) -> Any:
        for path, values in self._candidates.values.items():
            if path[0] == root and self._chance(0.85 if path[1:] else 0.2):
                whole = put(whole, path[1:], self._pick(values))
        return whole

    def _evaluated(self, step: Step) -> Step:
        """Return the step with new answers for the evaluations that the rule reads, some of which are left out."""
        answers: dict[str, Step] = {}
        for path, values in self._candidates.values.items():
            if path[0] == "evaluations" and len(path) > 2 and self._chance(0.85):
                own = answers.setdefault(path[1], {})
                if path[2] == "score":
                    own["score"] = self._pick([each for each in values if type(each) in (int, float)] or [1])
                elif path[2] != "status":
                    own[path[2]] = str(self._pick(values))
        said = {
            name: self._pick(_NO_ANSWERS) if self._chance(0.2) else own if own.keys() - {"explanation"} else own | _ANY
            for name, own in answers.items()
        }
        return step | {"evaluations": said} if said else step

    def _context(self) -> Step:
        context = {name: self._value(name) for name in CONTEXT_NAMES if self._chance(0.9)}
        context |= {name: self._filled(name) for name in ("attributes", "resource")}
        return {name: value for name, value in context.items() if value}

    def _step(self, selector: Selector, kind: Kind, like: Step | None = None) -> Step:
        match kind:
            case "message":
                return {"user": self._value("text", "Hello.")}
            case "model":
                return {"model": self._value("model", "a-model")}
            case "stop" | "resume":
                return {"event": kind}
        tool = self._pick(self._candidates.tools(selector))
        args = self._arguments(tool)
        if isinstance(shared := (like or {}).get("args"), dict) and self._chance(0.7):
            tool, args = like["call"] if like and "call" in like and self._chance(0.2) else tool, shared
        if kind == "approval":
            return {self._pick(["approve", "approve", "deny"]): tool, "args": args}
        step = {"call": tool, "args": args, "result": self._filled("result", {})}
        outcome = self._pick(selector.outcome or ["ok"])
        if outcome == "failed" or (("error",) in self._candidates.values and self._chance(0.5)):
            step["error"] = self._value("error", "timeout")
        return step | {"blocked_by": "policy"} if outcome == "blocked" else step

    def _arguments(self, name: str) -> Any:
        rule, tool = self._rule, self._candidates.policy.tool(name)
        args: dict[str, Any] = {}
        if rule.require_conformance and tool.args_schema:
            for field, schema in tool.args_schema.get("properties", {}).items():
                schema = schema if isinstance(schema, dict) else {}
                args[field] = schema.get("enum", [schema.get("minimum", _OF_TYPE.get(str(schema.get("type")), "a"))])[0]
        if "destinations" in rule.declared.reads:
            for path, declared in (_UNDECLARED if tool.destinations is None else tool.destinations).items():
                if self._chance(0.7):
                    args = put(args, path.split("."), self._destination(declared))
        if rule.forbid_flow and rule.forbid_flow.into == "args":
            args["reference"] = UNLISTED["ids"]
        comparing = rule.require_approval or rule.limit
        for field in comparing.match or ["id"] if comparing else ():
            args = put(args, field.split("."), 1)
        return self._filled("args", args)

    def _destination(self, declared: Declared) -> str:
        kind = self._pick(KINDS_OF[declared])
        value = self._pick(self._candidates.destinations(kind))
        value = f"https://{value}/" if kind == "hosts" else value
        command = f"{'curl' if kind == 'hosts' else 'echo >'} {value}"
        return {"shell": command, "notebook": f"!{command}", "patch": f"*** Add File: {value}"}.get(declared, value)

    def _found_by(self, look: LookBack, subject: Step) -> Iterator[Step]:
        yield self._step(look, self._pick(look.kinds), subject)
        if look.until and self._chance(0.5):
            yield self._step(look.until, self._pick(look.until.kinds), subject)

    def _source_of(self, signal: Signal, subject: Step) -> Step:
        if not signal.when:
            return {"span": self._value("name", "a-span")}
        step = self._step(signal.when, self._pick(signal.when.kinds))
        for field, value in ((signal.tool, subject.get("call")), (signal.args, subject.get("args"))):
            if field and "call" in step and (path := path_of(field.text))[0] in ("args", "result"):
                step = put(step, path, value)
        return step

    def _about_the_verb(self, subject: Step) -> Steps:
        """Return the selected step with those that the rule's verb looks at, such as its approvals."""
        rule = self._rule
        if rule.require_approval:
            count = self._pick([0, *[rule.require_approval.approvers] * 4, rule.require_approval.approvers - 1])
            return [*(self._approval(subject, number) for number in range(count)), subject]
        if rule.limit:
            return self._near_the_limit(subject)
        if rule.require_after and self._chance(0.8):
            later = self._step(rule.require_after, self._pick(rule.require_after.kinds), subject)
            return [subject, _starting(later, after=subject.pop("after", "1ms"))]
        if rule.forbid_flow:
            text = " ".join(strings_in(subject.get("args"))) or "Hello."
            source = self._step(rule.forbid_flow.source, "call") | {"args": {}, "result": text}
            return [{"user": text if self._chance(0.2) else self._value("text", "Hello.")}, source, subject]
        if rule.forbid_content:
            return [self._with_content(subject)]
        if rule.require_conformance and rule.require_conformance.proposal:
            return [{"model": "a-model", "proposes": [{"call": subject["call"], "args": subject["args"]}]}, subject]
        if rule.allow_destinations and rule.allow_destinations.network and self._chance(0.5):
            return [subject | {"requests": [self._destination("url")]}]
        return [subject]

    def _approval(self, call: Step, number: int) -> Step:
        who = {"by": self._value("approver") if self._chance(0.5) else None}
        who = {"by": who["by"] or f"{_PEOPLE[number % 3]}{number // 3 or ''}"}
        who |= {name: value for name in ("role", "method") if (value := self._value(name))}
        return {"approve": call["call"], "args": call["args"], **who}

    def _near_the_limit(self, subject: Step) -> Steps:
        limit = self._rule.limit
        assert limit
        amount = max(0, self._pick([*around(limit.max), *around(limit.max * (limit.warn_at or 1))]))
        first = _starting(subject)
        if limit.of.name in ("tokens", "cost"):
            amount = self._pick([amount, amount, amount / 2 + 1])
            usage = {"tokens": [int(amount), 0]} if limit.of.name == "tokens" else {"cost": amount}
            return [first | usage, subject | usage][self._pick([0, 1]) :]
        if not limit.count_waiting and self._chance(0.5):
            return [
                first,
                {"user": "Go on.", "after": f"{int(amount) // 10**6}ms"},
                _starting(subject),
                _starting(subject),
            ]
        if limit.of.name == "duration" or (limit.of.name == "sum" and self._chance(0.7)):
            return [first, subject][self._pick([0, 0, 1]) :]
        count = min(int(amount), MOST_STEPS)
        if limit.compares_arguments:
            run = [first | {"error": "timeout"} if limit.of.name == "retries" else first] * count
            if limit.progress and self._chance(0.6):
                run.insert(self._pick([1, count]), self._step(limit.progress, "call"))
            return [*run, subject]
        if limit.of.name == "count" and limit.of.term and (fields := sorted(limit.of.term.fields)):
            return [put(first, fields[0], f"value-{number}") for number in range(count)] + [subject]
        return [first] * count + [subject]

    def _with_content(self, subject: Step) -> Step:
        verb = self._rule.forbid_content
        assert verb
        texts = [DETECTED[name] for name in verb.detect] + [text for each in verb.patterns for text in instances(each)]
        places = [place for place in verb.places if (place in ("input", "output")) == ("model" in subject)]
        place, text = self._pick(places or ["error"]), self._pick([*texts, "nothing"])
        return subject | {place: put(subject.get("args"), ["note"], text) if place == "args" else text}

    def varied(self, steps: Steps, changes: int) -> Steps:
        """Return a copy with this many random changes, such as a step dropped, moved or altered."""
        steps = list(steps)
        for _ in range(changes):
            at = self._pick([self._random.randrange(len(steps)), len(steps) - 1])
            steps = self._pick([self._rearranged, self._with_other_step, self._with_other_step])(steps, at) or steps
        return steps

    def _rearranged(self, steps: Steps, at: int) -> Steps:
        before, step, after = steps[:at], steps[at], steps[at + 1 :]
        elsewhere = self._pick([{"episode": "another"}, {"episode": "another"}, {"trace": "another"}])
        return self._pick(
            [
                [*before, *after],
                [*before, step, _starting(step), *after],
                [*before, *after, step],
                [*before, *(each | elsewhere for each in (step, *after))],
                [*before, step, *after, *map(_starting, steps)][:MOST_STEPS],
            ]
        )

    def _with_other_step(self, steps: Steps, at: int) -> Steps:
        step = copy.deepcopy(steps[at])
        options = [step | {"context": context} for context in [self._context()] if context]
        if self._candidates.durations:
            options.append(_starting(step, after=spell_duration(self._pick(self._candidates.durations))))
        if "model" in step:
            options += [step | {"error": "timeout"}, step | {"input": None, "output": None, "tokens": None}]
        if "user" in step:
            options.append(step | {"user": self._value("text", "Hello.")})
        if "approve" in step:
            options.append({"deny" if key == "approve" else key: value for key, value in step.items()})
        if "call" in step:
            options += [step | {"error": "timeout"}, step | {"result": None}, step | {"error": None}]
            options += [step | {"result": self._filled("result", step.get("result"))}]
        for verb in step.keys() & {"call", "approve", "deny"}:
            args = step.get("args")
            options += [step | {verb: self._pick(self._candidates.named_tools)} for _ in range(2)]
            options += [step | {"args": None}, put(step, ("args", "extra"), 1)]
            options.append(step | {"args": self._filled("args", args or {})})
            if isinstance(args, dict) and args:
                options.append(put(step, ("args", self._pick(sorted(args))), "other"))
        return [*steps[:at], self._pick(options or [step]), *steps[at + 1 :]]


def _starting(step: Step, **start: Any) -> Step:
    """Replace a step's start. With none given, it follows the last step by a second."""
    return {key: value for key, value in step.items() if key not in ("after", "at", "time")} | start


def with_common_failures(steps: Steps) -> Iterator[Steps]:
    """Yield the steps as they are, and then with each in turn failing, lacking arguments or in a new episode."""
    yield steps
    for at, step in enumerate(steps):
        before, after = steps[:at], steps[at + 1 :]
        if "call" in step:
            yield from ([*before, step | failure, *after] for failure in ({"error": "timeout"}, {"args": None}))
        if before:
            yield before + [each | {"episode": "another"} for each in (step, *after)]


def size(steps: Steps) -> tuple[int, int]:
    """Return a key that sorts the simplest episode first."""
    return len(steps), len(json.dumps(steps, default=str))

"""This module writes a real episode as a test case, with no more of its content than the rules need."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from tracepolicy.authoring.case_runs import run_cases
from tracepolicy.authoring.case_text import case_text
from tracepolicy.authoring.cases import CONTEXT_NAMES, Case
from tracepolicy.authoring.explaining import Explanation
from tracepolicy.model.attributes import UNTIMED
from tracepolicy.model.content import decode_json
from tracepolicy.policy import Policy
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import Selector
from tracepolicy.policy.walk import parts
from tracepolicy.redaction.pseudonyms import Pseudonymizer
from tracepolicy.scan.confirmation import confirms
from tracepolicy.support.durations import SECOND

Row = dict[str, Any]

_HEADER = """\
# From a real episode. Secrets, id and account numbers, mail addresses and the ids of people are replaced, and
# content that the rules do not read is left out. Names and other free text may remain: read it before you commit it.
cases:
"""
_LEFT_OUT = "(left out)"
_UNITS = (10**6, 10**3, 1)  # in nanoseconds


def episode_case(explained: Explanation) -> tuple[str, bool]:
    """Return the text of a case file, and whether its case gets the findings that the episode did."""
    rule, policy = explained.rule, explained.policy
    if rule:
        policy = policy.model_copy(update={"rules": (rule,)})
    findings = explained.findings.filter(pl.col("rule").is_in([each.id for each in policy.rules]))
    steps = _Steps(policy, explained.raw_events, findings).written()
    name = rule.id if rule else "a clean episode"
    if explained.finding and explained.raw_events["has_time"].all():
        name += f" on {explained.finding['time']:%Y-%m-%d}"
    redactor = Pseudonymizer(explained.policy, explained.raw_events)
    case = {"name": name, **({"rule": rule.id} if rule else {}), "steps": list(map(redactor.step, steps))}
    (result,) = run_cases(policy, [Case.model_validate(_as_read(case))])
    return _HEADER + case_text([case]), result.holds


def _as_read(value: Any) -> Any:
    """Return the value with decimals as floats, as YAML will give it back."""
    if isinstance(value, dict):
        return {key: _as_read(item) for key, item in value.items()}
    return list(map(_as_read, value)) if isinstance(value, list) else float(value) if type(value) is Decimal else value


def _offers(events: list[Row]) -> dict[int, str | None]:
    """Return each text of the agent's that the user confirmed, or may have, by the `seq` of its model call."""
    offers, model = {}, None
    for event in events:
        if event["kind"] == "model":
            model = event["seq"]
        elif model is not None and event["text"] and confirms(event["text"], event["shown"]) is not False:
            offers[model] = event["shown"]
    return offers


class _Steps:
    """The writer of a case's steps, one for each event that the rules can depend on."""

    def __init__(self, policy: Policy, events: pl.DataFrame, findings: pl.DataFrame) -> None:
        self._policy, self._rules = policy, policy.rules
        self._events = events.rows(named=True)
        self._expected: dict[int, dict[str, str]] = {}
        for seq, rule, verdict in findings.select("seq", "rule", "verdict").rows():
            self._expected.setdefault(seq, {})[rule] = verdict
        readers = (*policy.rules, *policy.signals)
        self._expressions = list(parts(readers, Expression))
        self._names = {name for each in self._expressions for name in each.names}
        self._names |= {"service"} if policy.trust else set()
        times = {*events["start_ns"], *events["end_ns"]}
        self._unit = next(unit for unit in _UNITS if len({time // unit for time in times}) == len(times))
        self._kinds = {kind for each in parts(readers, Selector) for kind in each.kinds}
        self._kinds |= {kind for rule in policy.rules for kind in (*rule.kinds, *rule.declared.other_kinds)}
        verbs = [rule.declared for rule in policy.rules]
        self._read_of_judged = {name for verb in verbs for name in verb.reads}
        self._read_of_others = {name for verb in verbs for name in verb.reads_of_others}
        self._by_trace = any(verb.grouping and verb.grouping.per == "trace" for verb in verbs)
        self._by_trace |= "trace_id" in self._read_of_others
        reads_answers = any(each.languages for each in self._expressions)
        reads_answers |= any(rule.forbid_flow and rule.forbid_flow.unless_confirmed for rule in policy.rules)
        self._offers = _offers(self._events) if reads_answers else {}

    def _reads(self, name: str) -> bool:
        """Return whether the rules may read this of any event, and not only of one that has a finding."""
        return name in self._names or name in self._read_of_others

    def written(self) -> list[Row]:
        events = [event for event in self._events if self._is_step(event)]
        calls = {event["span_id"]: number for number, event in enumerate(events, 1) if event["kind"] == "call"}
        traces = list(dict.fromkeys(event["trace_id"] for event in events))
        steps = []
        for number, event in enumerate(events, 1):
            step = self._action(event) | self._times(event, events[0]) | self._context(event) | self._answers(event)
            # A decision that is an event on a call's span has that span's id.
            above = (calls.get(event[name], number) for name in ("span_id", "parent_id"))
            step |= _present(inside=next((call for call in above if call < number), None))
            if self._by_trace:
                step["trace"] = traces.index(event["trace_id"]) + 1
            steps.append(step | ({"expect": self._expected[event["seq"]]} if event["seq"] in self._expected else {}))
        return steps

    def _is_step(self, event: Row) -> bool:
        if event["kind"] == "model":
            return "model" in self._kinds or self._reads("model") or event["seq"] in self._offers
        if event["kind"] == "retrieval":
            return "retrieval" in self._kinds
        if event["kind"] == "message":
            return event["text"] is not None
        # What a signal made of another step, it will make again.
        is_signalled = any(signal.when and signal.meaning == event["kind"] for signal in self._policy.signals)
        sources = (other for other in self._events if other["kind"] in ("call", "message", "model"))
        return not is_signalled or all(other["span_id"] != event["span_id"] for other in sources)

    def _action(self, event: Row) -> Row:
        has_finding = event["seq"] in self._expected
        match event["kind"]:
            case "message":
                return {"user": event["text"] if self._reads("text") else _LEFT_OUT}
            case "model":
                return self._model_call(event, has_finding)
            case "approval":
                verb = "deny" if event["decision"] == "denied" else "approve"
                said = _present(id=event["call_id"], by=event["approver"], role=event["role"], method=event["method"])
                return {verb: event["tool"] or "unknown", "args": _content(event, "args"), **said}
            case "call" | "retrieval":
                is_written = event["kind"] == "call" or event["args"] is not None  # a query cannot be cut short
                step = {
                    event["kind"]: event["tool"] or "unknown",
                    "args": _content(event, "args") if is_written else None,
                }
                if self._reads("result") or (has_finding and "result" in self._read_of_judged):
                    step["result"] = _content(event, "result")
                is_shown = self._reads("error") or (has_finding and "error" in self._read_of_judged)
                error = (is_shown and event["error"]) or "failed" if event["outcome"] == "failed" else None
                needs_id = event["kind"] == "call" and "call_id" in self._read_of_judged
                blocked_by = event["blocked_by"] if event["outcome"] == "blocked" else None
                return step | _present(id=event["call_id"] if needs_id else None, error=error, blocked_by=blocked_by)
        return {"event": event["kind"]}

    def _model_call(self, event: Row, has_finding: bool) -> Row:
        tokens = [event["input_tokens"], event["output_tokens"]]
        step = {"model": event["model"] or "unknown", "tokens": None if None in tokens else tokens}
        step |= {place: event[place] for place in ("input", "output") if has_finding and place in self._read_of_judged}
        step |= {"output": self._offers[event["seq"]]} if event["seq"] in self._offers else {}
        proposes = [
            {"call": call["tool"], "args": decode_json(call["proposed_args"]), **_present(id=call["call_id"])}
            for call in self._events
            if call["proposed_by"] == event["seq"] and call["proposed_args"] and self._reads("proposals")
        ]
        error = "failed" if event["outcome"] == "failed" else None
        return step | _present(cost=event["cost"], proposes=proposes or None, error=error)

    def _answers(self, event: Row) -> Row:
        """Return the evaluations that the rules read, with an explanation only if they read that."""
        read = {path[-2:] for each in self._expressions for path in each.fields if "evaluations" in path[:2]}
        answers = {
            name: _answer(said, with_explanation=(name, "explanation") in read)
            for name, said in json.loads(event.get("evaluations") or "{}").items()
            if any(name == path[0] for path in read) and said["status"] != "untrusted"
        }
        return _present(evaluations=answers or None)

    def _times(self, event: Row, first: Row) -> Row:
        """Return an event's times, in the coarsest unit that keeps the events apart."""
        start, end, origin = (ns - ns % self._unit for ns in (event["start_ns"], event["end_ns"], first["start_ns"]))
        lasts = _present(lasts=_seconds(end - start) if end > start else None)
        if event["paused_ns"] and "paused_ns" in self._read_of_judged | self._read_of_others:
            lasts["paused"] = _seconds(max(0, start - event["paused_ns"] // self._unit * self._unit))
        if self._reads("time") or any(each.expires for rule in self._rules for each in rule.exceptions):
            time = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=start // 1000)
            return {"time": time.isoformat(), **lasts}
        return {"at": _seconds(start - origin), **lasts}

    def _context(self, event: Row) -> Row:
        context = _present(**{name: event[name] for name in CONTEXT_NAMES if name in self._names})
        if self._policy.applies_to:  # left out, they would be taken for the policy's own
            context |= {name: event[name] for name in ("service", "environment")}
        recorded = {"attributes": decoded_attributes(event), "resource": decode_json(event["resource"] or "{}")}
        for root, key, *_ in (path for each in self._expressions for path in each.fields if len(path) > 1):
            if key in recorded.get(root, ()):
                context.setdefault(root, {})[key] = recorded[root][key]
        if not event["has_time"]:
            context.setdefault("attributes", {})[UNTIMED] = True
        return {"context": context} if context else {}


def decoded_attributes(event: Row) -> Row:
    """Return an event's attributes by key, with those that hold JSON decoded."""
    return {
        each["key"]: decode_json(each["value"]) if each["is_json"] and each["value"] else each["value"]
        for each in event.get("attributes") or ()
    }


def _answer(said: Row, *, with_explanation: bool) -> Row | list[Row]:
    """Return what a case must say for a step to have this evaluation."""
    if said["status"] in ("failed", "not_sampled"):
        return {"error": "failed"} if said["status"] == "failed" else {"sampled": False}
    explanation = said["explanation"] if with_explanation else None
    known = _present(label=said["label"], score=said["score"], explanation=explanation)
    if said["status"] == "answered":
        return known
    return [{"label": label, "score": score} | known for score, label in enumerate(("one", "another"))]


def _present(**values: Any) -> Row:
    return {key: value for key, value in values.items() if value is not None}


def _content(event: Row, name: str) -> Any:
    return event[f"{name}_text"] if event[name] is None else decode_json(event[name])


def _seconds(nanoseconds: int) -> str:
    return f"{Decimal(nanoseconds) / SECOND:f}s"

"""A second implementation of the policy language: plain Python, one event at a time, with no care for speed.

It was written from the meaning of each verb and imports nothing from tracepolicy. Keep it so: where it agrees
with the engine, two independent readings agree. It covers every verb but `sql`.
"""

from tests.reference.approval import ApprovalCheck, is_refusal
from tests.reference.data import does_not_conform, flows, leaks
from tests.reference.destinations import goes_astray
from tests.reference.events import events_in, read_spans
from tests.reference.expressions import truth_of
from tests.reference.history import lacks_follow_up, look_back, selects
from tests.reference.limit import are_one_finding, judge_limit
from tests.reference.signals import with_signals
from tests.reference.values import every, nanoseconds, negate, some


def judge(policy, deliveries):
    """`policy` is the YAML's data. Returns a (rule id, span id, verdict) for each finding."""
    spans = read_spans(deliveries)
    spans_of = {}
    for span in spans:
        spans_of.setdefault(span.episode, []).append(span)
    episodes = {
        name: sorted(with_signals(events_in(own, policy), own, policy), key=lambda event: event.order)
        for name, own in spans_of.items()
    }
    for events in episodes.values():
        for event in events:
            event.has_messages = any(other.kind == "message" for other in events)
    history = History(episodes, spans_of, nanoseconds(policy.get("clock_skew", "0s")), max(s.end for s in spans))
    findings = []
    for rule in policy["rules"]:
        told = []  # the events over a limit that were reported
        for event, verdict in history.verdicts(rule):
            if not verdict or not (reported := as_reported(rule, event, verdict)):
                continue
            if rule.get("limit", {}).get("report") == "first" and verdict != "close" and reported != "unverifiable":
                if any(are_one_finding(rule["limit"], event, other) for other in told):
                    continue
                told.append(event)
            findings.append((rule["id"], event.span.id, reported))
    return findings


def as_reported(rule, event, verdict):
    verdict = "near_miss" if verdict == "close" or (verdict == "violation" and "report_as" in rule) else verdict
    excepted = some(
        is_unexpired(each, event) for each in rule.get("except", []) if truth_of(each["where"], event.names)
    )
    return None if excepted else "unverifiable" if excepted is None and verdict == "violation" else verdict


def is_unexpired(exception, event):
    if "expires" not in exception:
        return True
    return event.names["time"].date().isoformat() <= str(exception["expires"]) if event.has_time else None


def verdict_on(event, breach):
    if event.ran:
        return {True: "violation", None: "unverifiable", False: None}[breach]
    return "near_miss" if breach else None


class History:
    def __init__(self, episodes, spans_of, skew, horizon):
        self.episodes, self.spans_of, self.skew, self.horizon = episodes, spans_of, skew, horizon
        self.events = sorted((e for events in episodes.values() for e in events), key=lambda event: event.order)

    def verdicts(self, rule):
        when = rule.get("when", {})
        if rule.get("limit", {}).get("of") in ("tokens", "cost"):
            when = {"event": "model"} | when
        selection = {event: selects(when, event, self.episodes[event.span.episode]) for event in self.events}
        if "limit" in rule:
            for event, broken, close in judge_limit(rule["limit"], selection, "except" in rule):
                breach = every([selection[event], broken])
                yield event, "close" if close and selection[event] else verdict_on(event, breach)
            return
        lists = rule.get("require_approval", {}).get("unless_listed")
        for event, selected in selection.items():
            is_unlisted = not lists or event.kind not in ("call", "approval") or goes_astray(lists, event, [])
            if selected is not False:
                yield event, verdict_on(event, every([selected, is_unlisted, self.is_broken(rule, event)]))
            if (
                "require_approval" in rule
                and is_unlisted
                and is_refusal(when, event, self.episodes[event.span.episode])
            ):
                yield event, "near_miss"

    def is_broken(self, rule, event):
        episode = self.episodes[event.span.episode]
        match rule:
            case {"forbid": expression}:
                return truth_of(expression, event.names)
            case {"require": expression}:
                return negate(truth_of(expression, event.names))
            case {"require_approval": verb}:
                return ApprovalCheck(verb, event, episode, self.skew).lacks_approval()
            case {"allow_destinations": verb}:
                return goes_astray(verb, event, self.spans_of[event.span.episode])
            case {"require_before": look}:
                return negate(look_back(look, event, episode, self.skew))
            case {"forbid_after": look}:
                return look_back(look, event, episode)
            case {"require_after": verb}:
                return event.ran and lacks_follow_up(verb, event, episode, self.horizon)
            case {"forbid_flow": verb}:
                return flows(verb, event, episode)
            case {"forbid_content": verb}:
                return leaks(verb, event)
            case {"require_conformance": verb}:
                return does_not_conform(verb, event, episode)
        raise NotImplementedError(rule)

"""This is the reference for `limit`."""

import re
from decimal import Decimal

from tests.reference.events import look_up
from tests.reference.expressions import value_of
from tests.reference.progress import after_the_last_change, from_the_last_new_result, waited
from tests.reference.values import UNKNOWN, Gap, as_number, as_text, nanoseconds, same_arguments


def judge_limit(verb, selection, has_exceptions=False):
    """`selection` maps every event, in order, to whether it is selected. Yields (event, broken, close)."""
    groups = {}
    for event in selection:
        groups.setdefault(group_of(verb, event), []).append(event)
    for group in groups.values():
        told = set()  # the episodes that have their one finding for a duration with no times
        for position, event in enumerate(group):
            if selection[event] is False:
                continue
            broken, close = Limit(verb, selection, group).judge(event, group[:position])
            if verb["of"] == "duration" and not event.has_time and event.ran and broken is None and not has_exceptions:
                broken = False if event.span.episode in told else None
                told.add(event.span.episode)
            yield event, broken, close


def group_of(verb, event):
    per = verb.get("per", "episode")
    if per in ("episode", "trace"):
        return getattr(event.span, per)
    key = as_text(value_of(per, event.names))
    return event if isinstance(key, Gap) else key


def are_one_finding(verb, event, other):
    """Whether `report: first` reports only one of two events over the limit."""

    def place(each):
        group = group_of(verb, each)
        return each.span.episode, each.ran, None if group is each else group

    if verb["of"] not in ("retries", "repeats"):
        return place(event) == place(other)
    match = verb.get("match")
    both_unknown = not any(same_arguments(each.args, each.args, match) for each in (event, other))
    is_one_run = event.tool == other.tool and (both_unknown or same_arguments(event.args, other.args, match))
    return place(event) == place(other) and is_one_run


def tokens_of(event):
    return [event.span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output")]


class Limit:
    def __init__(self, verb, selection, group):
        self.verb, self.selection, self.group = verb, selection, group
        self.of, self.expression = re.fullmatch(r"(\w+)(?:\((?:distinct )?(.*)\))?", verb["of"]).groups()
        self.max = nanoseconds(verb["max"]) if self.of == "duration" else Decimal(str(verb["max"]))

    def judge(self, event, earlier):
        if event.has_time or not ("window" in self.verb or self.of == "duration"):
            return self.judge_by_times(event, earlier)
        broken, close = self.judge_by_times(event, [])
        if broken is not False or not event.ran:
            return broken, close
        if self.of == "duration":
            may_exceed = any(other.ran and other.kind in ("call", "model") for other in earlier)
        else:
            verb = {key: value for key, value in self.verb.items() if key != "window"}
            unbounded = Limit(verb, self.selection, self.group)
            may_exceed = unbounded.judge(event, earlier)[0] is not False
        return (None, False) if may_exceed else (False, close)

    def judge_by_times(self, event, earlier):
        earlier = [other for other in earlier if other.ran]
        recent = self.in_window(event, earlier)
        counted = [other for other in recent if self.selection[other]]
        if self.of == "duration":
            value, at_worst = self.duration(event, earlier), self.duration(event, earlier, True)
            before = self.duration(counted[-1], earlier) if counted else 0
        else:
            value = self.value(event, counted, earlier)
            may_count = [other for other in recent if self.selection[other] is not False]
            at_worst = self.value(event, may_count, earlier, True)
            before = self.total(counted) if self.of in ("sum", "tokens", "cost", "count") else value - 1
        if value > self.max:
            return True, False
        if at_worst > self.max:
            return None, False
        half_counted = self.of == "tokens" and None in tokens_of(event)
        if group_of(self.verb, event) is event or isinstance(self.term(event), Gap) or half_counted:
            return None, False
        return False, self.is_close(before, value)

    def in_window(self, event, earlier):
        if "window" not in self.verb:
            return earlier
        return [other for other in earlier if event.start - other.start < nanoseconds(self.verb["window"])]

    def duration(self, event, earlier, at_worst=False):
        starts = [other.start for other in self.in_window(event, earlier) if other.kind in ("call", "model")]
        since = min([*starts, event.start])
        if self.verb.get("count_waiting", True):
            return event.start - since
        return event.start - since - waited(self.group, self.selection, since, event.start, at_worst)

    def value(self, event, counted, earlier, at_worst=False):
        if self.of not in ("retries", "repeats"):
            return self.total([*counted, event])
        match = self.verb.get("match")
        by_tool_alone = at_worst and same_arguments(event.args, event.args, match) is None
        same_tool = [other for other in earlier if other.tool == event.tool and self.selection[other] is not False]
        run = [other for other in same_tool if by_tool_alone or same_arguments(event.args, other.args, match)]
        alike = [other for other in run if other in counted]
        if "progress" in self.verb:
            unchanged = after_the_last_change(run, earlier, self.verb["progress"], at_worst)
            unanswered = run if by_tool_alone else from_the_last_new_result(run, self.selection, at_worst)
            alike = [other for other in alike if other in unchanged and other in unanswered]
        if self.of == "repeats":
            return len(alike) + 1
        failures = 0
        for other in alike:
            failures = failures + 1 if other.outcome == "failed" else 0
        return failures

    def total(self, events):
        terms = [term for term in map(self.term, events) if not isinstance(term, Gap)]
        return len(set(terms)) if self.of == "count" else sum(terms)

    def term(self, event):
        said, tokens = event.span.attributes.get, tokens_of(event)
        match self.of:
            case "count":
                return as_text(value_of(self.expression, event.names))
            case "sum":
                amount = as_number(value_of(self.expression, event.names))
                return UNKNOWN if isinstance(amount, Gap) or amount < 0 else amount
            case "tokens":
                return sum(count or 0 for count in tokens)
            case "cost" if said("gen_ai.usage.cost") is not None:
                return said("gen_ai.usage.cost")
            case "cost":
                price = look_up(event.policy.get("prices", {}), said("gen_ai.request.model"))
                if not price or None in tokens:
                    return UNKNOWN
                rates = Decimal(str(price["input"])), Decimal(str(price["output"]))
                return sum(count * rate for count, rate in zip(tokens, rates, strict=True)) / 10**6
        return 1

    def is_close(self, before, value):
        warn_at = self.verb.get("warn_at", 0.8)
        if warn_at in ("off", False) or value == 0 or (value == 1 and self.of in ("calls", "repeats", "count")):
            return False
        return before < Decimal(str(warn_at)) * self.max <= value

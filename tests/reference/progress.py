"""This is the reference for a limit's `progress` and `count_waiting`. `earlier` and `group` are events, in order."""

import json
import re
from itertools import pairwise

from tests.reference.history import counts
from tests.reference.values import MASK, same_arguments

WORK = ("call", "model", "retrieval")


def recorded(content):
    """What can be compared of some arguments or a result, or None."""
    if content.state in ("missing", "masked"):
        return None
    return json.dumps(content.value, sort_keys=True, default=plain) if content.state == "json" else content.text


def plain(number):
    return int(number) if number == int(number) else float(number)


def answer(call):
    """Of the volatile parts of a result, generated episodes have only these two."""
    if call.outcome == "failed" and call.result.state == "missing":
        return ""
    text = recorded(call.result)
    return text and re.sub(r'\d\d:\d\d:\d\d|"request_id": "\w+"', "", text)


def is_new_change(call, earlier, selector):
    """True, False or None."""
    is_change = counts(selector, call)
    alike = [(other, counts(selector, other)) for other in earlier if other.tool == call.tool]
    alike = [(other, truth) for other, truth in alike if truth is not False]
    if is_change is False or any(truth and same_arguments(call.args, other.args) for other, truth in alike):
        return False
    own, others = recorded(call.args), [recorded(other.args) for other, _ in alike]
    return True if is_change and (not others or (None not in [own, *others] and own not in others)) else None


def after_the_last_change(run, earlier, selector, at_worst):
    """The calls of the run that no new change has followed. The run's own calls are no such change."""
    for at, call in reversed(list(enumerate(earlier))):
        is_new = call not in run and is_new_change(call, earlier[:at], selector)
        if is_new or (is_new is None and not at_worst):
            return [each for each in run if each in earlier[at:]]
    return run


def from_the_last_new_result(run, selection, at_worst):
    """The calls of the run from the last one on whose result was new."""
    if not at_worst:
        for at, call in reversed(list(enumerate(run))):
            is_whole = call.result.state != "cut" and answer(call) is not None and MASK not in answer(call)
            if not (is_whole and any(selection[other] and answer(other) == answer(call) for other in run[:at])):
                return run[at:]
        return run
    answers = list(map(answer, run))
    new = [at for at, call in enumerate(run) if selection[call] and answers[at] not in [None, *answers[:at]]]
    # Each result that is not on record may equal one of those that look new.
    unseen = answers[: new[-1]].count(None) if new else 0
    return run[new[-1 - unseen] :] if unseen < len(new) else run


def waited(group, selection, since, until, at_worst):
    """The time between two moments that was spent waiting for a person. At worst, only what surely was."""
    work = [each for each in group if each.kind in WORK]
    people = [each for each in group if each.kind in ("message", "approval")]
    answers = {each.end for each in people}
    turns = {}
    for each in work + people:
        if not each.has_messages:
            turns[each.span.trace] = min(each.start, turns.get(each.span.trace, each.start))
    ends = [each for each in work if not any((p.span, p.end) == (each.span, each.end) for p in people)]
    starts = {each.start for each in group if each.kind in WORK or selection[each] is not False}
    moments = sorted({*answers, *turns.values(), *starts, *(each.end for each in ends)})
    waits_end = answers if at_worst else {*answers, *turns.values()}
    waits_end -= {each.end for each in ends if each.end > each.start}
    return sum(end - start for start, end in pairwise(moments) if end in waits_end and since < end <= until)

"""This is the reference for selectors and look backs. `episode` is a list of events, in order."""

from fnmatch import fnmatchcase

from tests.reference.expressions import strictly, truth_of, value_of
from tests.reference.values import UNKNOWN, as_text, as_truth, every, listed, nanoseconds, negate, some


def kinds(selector):
    return listed(selector.get("event", "call"))


def matches(selector, event):
    if event.kind not in kinds(selector):
        return False
    truths = []
    if "tool" in selector:
        globs = listed(selector["tool"])
        truths.append(None if event.tool is UNKNOWN else any(fnmatchcase(event.tool or "", glob) for glob in globs))
    for key, default in (("effect", "unknown"), ("scope", None), ("returns", None)):
        if key in selector:
            shared = set(listed(event.entry.get(key, default))) & set(listed(selector[key]))
            truths.append(None if event.tool is UNKNOWN else bool(event.tool and shared))
    if "outcome" in selector:
        truths.append(event.outcome in listed(selector["outcome"]))
    if "where" in selector and False not in truths:
        truths.append(truth_of(selector["where"], event.names))
    return every(truths)


def selects(when, event, episode):
    truths = [matches(when, event)]
    if truths == [False]:
        return False
    if "after" in when:
        truths.append(look_back(when["after"], event, episode))
    if "unless_after" in when:
        truths.append(negate(look_back(when["unless_after"], event, episode)))
    return every(truths)


def counts(selector, other):
    """As `matches`, but a call counts only if it worked, unless the selector says otherwise."""
    if other.kind == "call" and "outcome" not in selector and other.outcome != "ok":
        return False
    return matches(selector, other)


def is_before(earlier, later, skew=0):
    allowance = skew if earlier.span.service != later.span.service else 0
    return earlier is not later and earlier.end <= later.start + allowance


def messages_unknown(selector, episode):
    return "message" in kinds(selector) and not any(event.kind == "message" for event in episode)


def tied(same, event, other):
    pairs = same.items() if isinstance(same, dict) else zip(same, same, strict=True)
    return every(
        as_truth(strictly(str.__eq__, [as_text(value_of(ours, event.names)), as_text(value_of(theirs, other.names))]))
        for ours, theirs in pairs
    )


def look_back(look, event, episode, skew=0):
    if "within" in look and not event.has_time:
        at_any_age = look_back({key: value for key, value in look.items() if key != "within"}, event, episode, skew)
        return every([at_any_age, None])
    found = []
    for other in episode:
        if not is_before(other, event, skew) or counts(look, other) is False:
            continue
        if "within" in look and event.start - other.end > nanoseconds(look["within"]):
            continue
        still_stands = negate(lifted(look, other, event, episode))
        truth = every([counts(look, other), tied(look.get("same", []), event, other), still_stands])
        if truth is not False:
            found.append((other, truth))
    unseen = [None] if messages_unknown(look, episode) else []
    if "such_that" not in look or not found:
        return some([truth for _, truth in found] + unseen)
    last, truth = found[-1]
    return truth_of(look["such_that"], event.names | {"other": last.names}) if truth and not unseen else None


def lifted(look, found, event, episode):
    if "until" not in look:
        return False
    until = look["until"]
    truths = [None] if messages_unknown(until, episode) else []
    for other in episode:
        if is_before(other, event) and other.end > found.end and counts(until, other) is not False:
            same = until.get("same", look.get("same", []) if other.kind == "call" else [])
            truths.append(every([counts(until, other), tied(same, event, other)]))
    return some(truths)


def lacks_follow_up(verb, event, episode, horizon):
    if not event.has_time:
        return None
    deadline = event.end + nanoseconds(verb["within"])
    truths = [
        every([counts(verb, other), tied(verb.get("same", []), event, other)])
        for other in episode
        if other is not event and event.start <= other.start <= deadline
    ]
    if messages_unknown(verb, episode) or horizon < deadline:
        truths.append(None)
    return negate(some(truths))

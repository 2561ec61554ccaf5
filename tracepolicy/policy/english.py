"""A policy's parts in plain English, for findings and for reading a rule back."""

from collections.abc import Callable, Sequence
from typing import Any

from tracepolicy.policy import verbs
from tracepolicy.policy.models import VERBS, Rule
from tracepolicy.policy.selectors import LookBack, Selector, Ties
from tracepolicy.support.durations import format_duration

_NOUNS = {"model": "model call", "message": "user message", "approval": "decision"}
_MOST_LISTED = 6


def joined(words: Sequence[str], last: str = "or") -> str:
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1} others"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0] if words else "nothing"


def selector(spec: Selector, kinds: Sequence[str] | None = None) -> str:
    """Such as `irreversible call to issue_refund where args.amount > 100`."""
    effects = [effect.replace("unknown", "unlisted") for effect in spec.effect or ()]
    outcomes = [outcome.replace("ok", "successful") for outcome in spec.outcome or ()]
    words = [joined(each) for each in (outcomes, effects) if each]
    words.append(joined([_NOUNS.get(kind, kind) for kind in kinds or spec.kinds]))
    if spec.tool is not None:
        words.append(f"to {joined(spec.tool)}" if "call" in (kinds or spec.kinds) else f"on {joined(spec.tool)}")
    if spec.scope is not None:
        words.append(f"in the {joined(spec.scope)} scope")
    if spec.returns:
        words.append(f"that returns {joined(spec.returns)} content")
    if spec.where:
        words.append(f"where {spec.where}")
    return " ".join(words)


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[0] in 'aeiou' and not phrase.startswith('user') else 'a'} {phrase}"


def _ties(same: Ties) -> str:
    names = [str(own) if own == other else f"{own} (its {other})" for own, other in same]
    return f" with the same {joined(names, 'and')}" if names else ""


def look_back(spec: LookBack) -> str:
    phrase = selector(spec) + _ties(spec.same)
    if spec.within is not None:
        phrase += f" in the last {format_duration(spec.within)}"
    if spec.until:
        phrase += f", not followed by {with_article(selector(spec.until))}{_ties(spec.until.same or ())}"
    return phrase + (f", if {spec.such_that} holds for the last such event" if spec.such_that else "")


def follow_up(spec: verbs.RequireAfter) -> str:
    return f"{selector(spec)}{_ties(spec.same)} within {format_duration(spec.within)}"


def maximum(limit: verbs.Limit) -> str:
    return format_duration(int(limit.max)) if limit.of.name == "duration" else f"{limit.max.normalize():f}"


def limit_group(limit: verbs.Limit) -> str:
    return f"per {limit.per}" + (f" in {format_duration(limit.window)}" if limit.window else "")


def _limit(spec: verbs.Limit) -> str:
    counted = {"retries": "retries in a row", "repeats": "identical calls", "duration": "since the task's start"}
    what = counted.get(spec.of.name, spec.of.text if spec.of.name in ("calls", "tokens") else f"on {spec.of.text}")
    compared = (
        "" if spec.match is None else f", comparing {joined(spec.match, 'and') if spec.match else 'the tool'} alone"
    )
    return f"a limit of {maximum(spec)} {what} {limit_group(spec)}{compared}"


def _approval(spec: verbs.RequireApproval) -> str:
    words = ["an approval" if spec.approvers == 1 else f"approvals from {spec.approvers} people"]
    if spec.match is None:
        words.append("of its exact arguments")
    else:
        words.append(f"of its {joined(spec.match, 'and')}" if spec.match else "of the tool")
    clauses = [
        f"at most {format_duration(spec.within)} old" if spec.within is not None else "",
        f"at least {format_duration(spec.delay)} old" if spec.delay else "",
        f"where {spec.by}" if spec.by else "",
        "which later equal calls may use too" if spec.reusable else "used once",
    ]
    return ", ".join([" ".join(words), *filter(None, clauses)])


def _destinations(spec: verbs.AllowDestinations) -> str:
    lists = []
    for kind in verbs.DESTINATION_KINDS:
        if (entries := getattr(spec, kind)) is not None:
            allowed = [entry for entry in entries if not entry.startswith("!")]
            refused = [entry[1:] for entry in entries if entry.startswith("!")]
            phrase = f"only the {kind} {joined(allowed, 'and')}" if allowed else f"no {kind}"
            lists.append(phrase + (f" (never {joined(refused)})" if refused else ""))
    return "; ".join(lists) + (", also in the HTTP requests under it" if spec.network else "")


def _flow(spec: verbs.ForbidFlow) -> str:
    excuses = ["the user gave it too"] * spec.unless_from_user + ["it is listed"] * bool(spec.unless_listed)
    unless = f", unless {joined(excuses)}" if excuses else ""
    return f"value in its {spec.into} that came from {with_article(selector(spec.source))}{unless}"


def _content(spec: verbs.ForbidContent) -> str:
    things = [each.replace("pii", "personal data") for each in spec.detect]
    things += [f"/{pattern}/" for pattern in spec.patterns]
    return f"{joined(things)} in its {joined(spec.places).replace('args', 'arguments')}"


def _conformance(spec: verbs.RequireConformance) -> str:
    demands = ["fit its tool's schema"] * spec.fits_schema + ["be the call that the model proposed"] * spec.proposal
    return joined(demands, "and")


# A verb's settings, by their type. Any other, such as a number or an expression, reads as it is written.
_SETTINGS: dict[type, Callable[[Any], str]] = {
    tuple: lambda entries: joined(list(map(str, entries))),
    LookBack: lambda spec: with_article(look_back(spec)),
    verbs.RequireAfter: lambda spec: with_article(follow_up(spec)),
    verbs.RequireApproval: _approval,
    verbs.Limit: _limit,
    verbs.AllowDestinations: _destinations,
    verbs.ForbidFlow: _flow,
    verbs.ForbidContent: _content,
    verbs.RequireConformance: _conformance,
}


def _demand(rule: Rule) -> str:
    if rule.prohibits:
        return "is forbidden"
    settings = getattr(rule, rule.verb)
    return VERBS[rule.verb].demand.format(_SETTINGS.get(type(settings), str)(settings))


def read_back(rule: Rule) -> str:
    """One or two sentences that say what a rule demands."""
    subject = "event" if len(rule.kinds) > 3 else selector(rule.when, rule.kinds)
    if rule.when.after:
        subject += f" that comes after {with_article(look_back(rule.when.after))}"
    if rule.when.unless_after:
        subject += f", unless it comes after {with_article(look_back(rule.when.unless_after))},"
    sentences = [f"Each {subject} {_demand(rule)}."]
    for each in rule.exceptions:
        sentences.append(
            f"Except where {each.where}{f', until {each.expires}' if each.expires else ''}: {each.reason}."
        )
    if rule.report_as == "near_miss":
        sentences.append("Reported as a near miss.")
    if rule.mode == "shadow":
        sentences.append("In shadow: it never fails a run.")
    return " ".join(sentences)


def purpose(rule: Rule) -> str:
    """Its description on one line, or else the rule read back."""
    return " ".join((rule.description or read_back(rule)).split())

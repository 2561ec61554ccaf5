"""These functions put lists, selectors and look backs into English, for findings and for reading a rule back."""

from collections.abc import Sequence

from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import LookBack, Selector, Ties
from tracepolicy.support.durations import format_duration

NOUNS = {"model": "model call", "message": "user message", "approval": "decision"}
CONDITION = "the rule's condition"  # stands for an expression that is not quoted
_MOST_LISTED = 6


def joined(words: Sequence[str], last: str = "or") -> str:
    """Join words as in `a, b or c`. The end of a long list is given as a count."""
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1} others"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0] if words else "nothing"


def selector(spec: Selector, kinds: Sequence[str] | None = None) -> str:
    """Describe a selector, as in `irreversible call to issue_refund where args.amount > 100`."""
    effects = [effect.replace("unknown", "unlisted") for effect in spec.effect or ()]
    outcomes = [outcome.replace("ok", "successful") for outcome in spec.outcome or ()]
    words = [joined(each) for each in (outcomes, effects) if each]
    words.append(joined([NOUNS.get(kind, kind) for kind in kinds or spec.kinds]))
    if spec.tool is not None:
        named = kinds or spec.kinds
        words.append(f"{'to' if 'call' in named else 'from' if 'retrieval' in named else 'on'} {joined(spec.tool)}")
        words += ["(in any spelling)"] * (spec.spelling == "any")
    if spec.scope is not None:
        words.append(f"in the {joined(spec.scope)} scope")
    if spec.returns:
        words.append(f"that returns {joined(spec.returns)} content")
    if spec.where:
        words.append(where(spec.where))
    return " ".join(words)


def where(condition: Expression) -> str:
    return f"where {condition.quoted_or(f'{CONDITION} holds')}"


def with_article(phrase: str) -> str:
    return f"{'an' if phrase[0] in 'aeiou' and not phrase.startswith('user') else 'a'} {phrase}"


def ties(same: Ties) -> str:
    """Describe `same`, as in ` with the same args.id`."""
    names = [
        f"{own} (its {other})" if own != other and own.is_quoted and other.is_quoted else own.quoted_or("value")
        for own, other in same
    ]
    return f" with the same {joined(names, 'and')}" if names else ""


def look_back(spec: LookBack) -> str:
    """Describe a look back, as in `call to lookup_order in the last 5m`."""
    phrase = selector(spec) + ties(spec.same)
    if spec.within is not None:
        phrase += f" in the last {format_duration(spec.within)}"
    if spec.until:
        phrase += f", not followed by {with_article(selector(spec.until))}{ties(spec.until.same or ())}"
    if spec.such_that:
        phrase += f", if {spec.such_that.quoted_or(CONDITION)} holds for the last such event"
    return phrase

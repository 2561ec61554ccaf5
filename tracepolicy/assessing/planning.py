"""This module works out which questions are still to be asked, and which records to write and send for the others."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tracepolicy.assessing.answers import AnswersFile, SavedAnswer
from tracepolicy.assessing.selecting import AnswerKey, CallQuestion, Unaskable

# What may become of a question, beside the answers `yes` and `no` and the types of error.
ALREADY, NOT_SAMPLED, OVER_CAP, NOT_REACHED, NO_SPAN = "already", "not_sampled", "over_cap", "not_reached", "no_span"
Outcomes = Counter[tuple[str, str]]  # by the question's id and what became of it


@dataclass
class AskingPlan:
    """What a run is to do about some questions."""

    to_ask: list[CallQuestion] = field(default_factory=list)
    to_save: list[SavedAnswer] = field(default_factory=list)  # records that cost nothing
    to_send: list[SavedAnswer] = field(default_factory=list)  # saved before, and missing from the traces
    outcomes: Outcomes = field(default_factory=Counter)  # of those that are not to be asked


def plan(questions: Iterable[CallQuestion], saved: AnswersFile, given_up: Collection[AnswerKey] = ()) -> AskingPlan:
    """Sort questions by what the traces and the file of answers hold. Those `given_up` on are left alone."""
    made, seen = AskingPlan(), set()
    for each in questions:
        key, status = each.key, each.call["status"]
        if not each.call["has_own_key"]:
            made.outcomes[key.name, NO_SPAN if each.is_sampled else NOT_SAMPLED] += 1
        elif key not in seen and key not in given_up:  # two policies may share a question
            seen.add(key)
            if outcome := _place(each, status, saved, made):
                made.outcomes[key.name, outcome] += 1
    # Calls that failed before go last, so that they cannot keep a run from reaching the others.
    made.to_ask.sort(key=lambda each: saved.get(each.key) is not None)
    return made


def _place(each: CallQuestion, status: str | None, saved: AnswersFile, made: AskingPlan) -> str | None:
    """Add a question to the plan, and return its outcome unless it is to be asked."""

    def record(answer: SavedAnswer) -> None:
        earlier = saved.get(answer.key)
        if not earlier or (earlier.status, earlier.error) != (answer.status, answer.error):
            made.to_save.append(answer)
        elif status != answer.status:
            made.to_send.append(earlier)

    if status in ("answered", "conflicting"):
        return ALREADY
    if (earlier := saved.get(each.key)) and earlier.label:
        made.to_send.append(earlier)
        return ALREADY
    if not each.is_sampled:
        if status not in ("not_sampled", "failed"):
            record(SavedAnswer(each.key._replace(digest=None)))  # a sample does not depend on the wording
        return NOT_SAMPLED
    try:
        each.record()
    except Unaskable as lack:
        record(SavedAnswer(each.key, error=str(lack)))
        return str(lack)
    made.to_ask.append(each)
    return None

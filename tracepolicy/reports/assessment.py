"""This module writes the report of `tracepolicy assess`: what became of each question, and what was spent."""

from collections.abc import Sequence

from tracepolicy.assessing.asking import Assessment
from tracepolicy.assessing.planning import ALREADY, NO_SPAN, NOT_REACHED, NOT_SAMPLED, OVER_CAP
from tracepolicy.assessing.selecting import LONGEST_RECORD
from tracepolicy.assessing.spending import SpendingLedger
from tracepolicy.model.text import counted
from tracepolicy.reports.document import Cell, Document, Item, Section, Table, Toned

_ANSWERED = {"yes": "yes", "no": "no", ALREADY: "answered before", NOT_SAMPLED: "not sampled"}
_CAPTURE = "turn on the capture of content in the agent's instrumentation"
_REASONS = {
    OVER_CAP: "the cap had no room for the most that it could use; raise the cap, or give it a period with --per",
    NOT_REACHED: "the run stopped first",
    NO_SPAN: "the call has no span or id of its own for an answer to name",
    "no_user_message": f"no user message was captured before the call; {_CAPTURE}",
    "unreadable_user_message": "a message before the call is hidden, or may be a tool's output",
    "no_arguments": f"the call's arguments were not captured whole; {_CAPTURE}",
    "no_result": f"the call's result was not captured whole; {_CAPTURE}",
    "too_long": f"it is over {LONGEST_RECORD:,} characters, or too long for the model; let the model see less",
    "bad_answer": "the model's reply was not yes or no",
    "cut_short": "the model's reply was cut short",
    "refused": "the model refused",
    "timeout": "the endpoint did not answer within --timeout",
    "connection": "the connection failed",
    "bad_response": "the endpoint's response could not be read",
}


def unanswered_items(done: Assessment) -> list[Item]:
    """Return an item for each reason that left questions without an answer."""
    reasons = sorted({outcome for _, outcome in done.outcomes} - _ANSWERED.keys())
    return [
        Item(
            f"{counted(done.count(reason), 'call')}: {_REASONS.get(reason, f'the endpoint answered {reason}')}",
            [f"such as: {example}"] if (example := done.examples.get(reason)) else [],
        )
        for reason in reasons
    ]


def headline(done: Assessment) -> str:
    counts = [f"{done.count(outcome):,} {words}" for outcome, words in _ANSWERED.items() if done.count(outcome)]
    counts += [f"{done.unanswered:,} with no answer"] if done.unanswered else []
    return ", ".join(counts) or "no question selects a call"


def cap_in_words(ledger: SpendingLedger) -> str:
    return f"The cap is {ledger.cap}. So far, {ledger.total} count toward it."


def spending_in_words(ledger: SpendingLedger) -> str:
    return f"This run counted {ledger.by_this_run}. {cap_in_words(ledger)}"


def assessment_document(
    done: Assessment, names: Sequence[str], notes: Sequence[str], ledger: SpendingLedger, *, is_whole: bool
) -> Document:
    """Return the report on the questions of these `names`. `notes` say where the answers went."""
    rows: list[list[Cell]] = []
    for name in dict.fromkeys(names):
        calls = sum(count for (each, _), count in done.outcomes.items() if each == name)
        counts = [done.outcomes[name, outcome] for outcome in _ANSWERED]
        rows.append([name, calls, *counts, calls - sum(counts)])
    sections = [Section("Questions", [Table(["question", "calls", *_ANSWERED.values(), "no answer"], rows)])]
    if done.unanswered:
        sections.append(Section("No answer", [unanswered_items(done)]))
    sections.append(Section("Answers and spending", [*notes, spending_in_words(ledger)]))
    verdict = Toned("strong", "ASSESSED") if is_whole else Toned("unverifiable", "INCOMPLETE")
    return Document("Assessment", verdict, headline(done), sections)

"""This module finds the calls that a policy's questions are about, and what a model may see of each."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.context import whole_of
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.sets import audit_policies
from tracepolicy.auditing.traces import Traces
from tracepolicy.events import Needs
from tracepolicy.events.coverage import seen_by_rules
from tracepolicy.events.evaluations import part_of
from tracepolicy.policy import Policy
from tracepolicy.policy.questions import PolicyQuestion
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.sql.database import Workspace
from tracepolicy.sql.lookbacks import selection
from tracepolicy.sql.trust import with_trust
from tracepolicy.support.sampling import draw

NEEDS = Needs.only(messages=True, proposals=True, evaluations=True)
LONGEST_RECORD = 100_000  # characters; a longer one is not cut, since the part left out could decide the answer
_SHOWN = ("kind", "seq", "tool", "args", "args_state", "result", "result_text", "error", "text", "shown")
_NOT_RECORDED = '"(not recorded)"'


class AnswerKey(NamedTuple):
    """What an answer is about: one call, and one wording of a question."""

    trace_id: str
    span_id: str
    tool: str | None
    call_id: str | None
    name: str
    digest: str | None


class Unaskable(Exception):
    """The trace lacks something that the model must see. The argument is the `error.type` of the record."""


@dataclass(frozen=True)
class CallQuestion:
    """One question about one call. All of it is redacted."""

    question: PolicyQuestion
    call: dict[str, Any]  # a row of the table `selected`
    seen: "SeenEvents"

    @property
    def key(self) -> AnswerKey:
        call = self.call
        ids = (call["trace_id"], call["span_id"], call["tool"], call["call_id"])
        return AnswerKey(*ids, self.question.id, self.question.digest)

    @property
    def is_sampled(self) -> bool:
        """Whether its episode is in the question's sample, which is the one that `--sample` takes at that share."""
        return draw(self.call["episode"]) < self.question.sample

    def record(self) -> str:
        """Return what the model sees, as JSON. Raises `Unaskable`."""
        sees, seq = self.question.sees, self.call["seq"]
        *earlier, own = self.seen.up_to(self.call["episode"], seq)
        said = [each["text"] for each in earlier if each["kind"] == "message"]
        if "user_messages" in sees and not any(said):
            raise Unaskable("no_user_message")
        if "user_messages" in sees and None in said:
            raise Unaskable("unreadable_user_message")
        if own["args_state"] != "known":
            raise Unaskable("no_arguments")
        if "results" in sees and _result(own) is None:
            raise Unaskable("no_result")
        before = ", ".join(step for event in earlier for step in _steps(event, sees))
        if len(record := f'{{"before": [{before}], "call": {_call(own, sees)}}}') > LONGEST_RECORD:
            raise Unaskable("too_long")
        return record


class SeenEvents:
    """The redacted messages and calls of some episodes."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table.sort("episode", "seq")

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        places = self._table.with_row_index().group_by("episode").agg(pl.col("index").min(), pl.len())
        return {episode: (first, length) for episode, first, length in places.iter_rows()}

    def up_to(self, episode: str, seq: int) -> list[dict[str, Any]]:
        own = self._table.slice(*self._places[episode])
        return own.head(own["seq"].search_sorted(seq) + 1).to_dicts()


def _steps(event: dict[str, Any], sees: Sequence[str]) -> Iterator[str]:
    if event["kind"] == "call" and "earlier_calls" in sees:
        yield _call(event, sees)
    if event["kind"] == "message" and "agent_messages" in sees and event["shown"] != "":
        yield f'{{"agent": {_text(event["shown"]) or _NOT_RECORDED}}}'
    if event["kind"] == "message" and "user_messages" in sees:
        yield f'{{"user": {_text(event["text"])}}}'


def _call(event: dict[str, Any], sees: Sequence[str]) -> str:
    arguments = event["args"] if event["args_state"] == "known" else _NOT_RECORDED
    result = f', "result": {_result(event) or _NOT_RECORDED}' if "results" in sees else ""
    return f'{{"tool": {_text(event["tool"]) or _NOT_RECORDED}, "arguments": {arguments}{result}}}'


def _result(event: dict[str, Any]) -> str | None:
    error = event["error"] and f'{{"error": {_text(event["error"])}}}'
    return event["result"] or _text(event["result_text"]) or error or None


def _text(text: str | None) -> str | None:
    return None if text is None else json.dumps(text, ensure_ascii=False)


def redactor_of(policies: Sequence[Policy]) -> DisplayRedactor:
    """Return a redactor that hides what any of the policies' patterns match."""
    return DisplayRedactor(Policy.model_construct(rules=tuple(rule for each in policies for rule in each.rules)))


def select(redactor: DisplayRedactor, policy: Policy, whole: pl.DataFrame, seqs: pl.Series) -> dict[str, pl.DataFrame]:
    """Return the table `selected`, of each call among `seqs` that a question is or may be about, and the table `seen`.

    `whole` is a table of events as it was built. A call that `has_own_key` is the only one that its record would name.
    """
    space, span = Workspace(with_trust(whole, policy.trust)), ["trace_id", "span_id", "tool"]
    alike = pl.when(pl.col("call_id").is_null()).then(pl.len().over(span)).otherwise(pl.len().over(*span, "call_id"))
    has_own_key = pl.col("trace_id").is_not_null() & pl.col("span_id").is_not_null() & (alike == 1)
    calls = whole.filter(kind="call").with_columns(has_own_key=has_own_key).filter(pl.col("seq").is_in(seqs.implode()))
    tables = []
    for question in policy.questions:
        chosen = selection(space, question.when, ("call",), trust=policy.trust).rows["seq"]
        own = calls.filter(pl.col("seq").is_in(chosen.implode()))
        parts = {name: part_of(own, question.id, name) for name in ("status", "label", "explanation")}
        columns = own.select("episode", "seq", "end_ns", *span, "call_id", "has_own_key")
        tables.append(columns.with_columns(**parts, question=pl.lit(question.id)))
    selected = redactor.columns(pl.concat(tables), ["tool", "call_id", "explanation"])
    events = seen_by_rules(whole).filter(pl.col("kind").is_in(["message", "call"]))
    events = events.join(selected, on="episode", how="semi")
    if not any("results" in each.sees for each in policy.questions):
        events = events.with_columns(pl.lit(None, pl.String).alias(name) for name in ("result", "result_text", "error"))
    return {"selected": selected, "seen": redactor.events(events, ["shown"]).select("episode", *_SHOWN)}


def call_questions(policy: Policy, tables: dict[str, pl.DataFrame]) -> Iterator[CallQuestion]:
    """Yield the questions in the tables that `select` made, oldest call first."""
    seen, questions = SeenEvents(tables["seen"]), {each.id: each for each in policy.questions}
    for call in tables["selected"].sort("end_ns", "span_id", "seq", "question").iter_rows(named=True):
        yield CallQuestion(questions[call["question"]], call, seen)


def read_questions(traces: Traces, policies: Sequence[Policy]) -> tuple[list[CallQuestion], Audit]:
    """Return the policies' questions about the traces, and the audit that read them, which ran no rules."""
    readers = [each.model_copy(update={"rules": ()}) for each in policies if each.questions]
    audit = audit_policies(traces, readers, needs=NEEDS, extract=partial(_of_part, redactor_of(policies)))
    return [one for each in audit.members for one in call_questions(each.policy, each.extracted)], audit


def _of_part(redactor: DisplayRedactor, part: Part) -> dict[str, pl.DataFrame]:
    return select(redactor, part.policy, whole_of(part), part.events["seq"])

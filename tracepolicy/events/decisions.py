"""The approvals that frameworks record themselves: gather the marks, and turn what they say into events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from tracepolicy.events.contents import args_columns
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.marks import Action, Decision, Mark, Pause
from tracepolicy.events.pauses import Ledger, Row
from tracepolicy.model.content import OMITTED, Content, decode_json

_READERS = [reader for dialect in DIALECTS for reader in dialect.readers]
_PLACE = ("row", "episode", "trace_id", "span_id", "start_ns", "end_ns")
_ACTION = ("kind", "tool", "call_id", "args", "outcome", "decision", "result")
_OF_THE_SPAN = ("outcome", "error", "result", "result_text", "blocked_by", "input", "output", "model")


def read_decisions(facts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """The facts with pauses applied, the approvals found in content, and the number of pauses that led nowhere."""
    facts = facts.with_columns(paused_ns=_resumed_at(facts))
    marks: dict[str, list[tuple[Row, Mark]]] = defaultdict(list)
    for row, mark in _marks(facts):
        marks[row["episode"]].append((row, mark))
    ledgers = []
    if marks:
        wanted = facts.filter(pl.col("episode").is_in(list(marks)), pl.col("kind").is_in(["call", "approval", "model"]))
        wanted = wanted.filter(pl.col("outcome") != "paused").select(*_PLACE, *_ACTION, "input")
        episodes = wanted.sort("start_ns", "end_ns", "span_id").rows_by_key("episode", named=True)
        for episode, own in marks.items():
            rows = [row | {"action": _action(row)} for row in episodes.get(episode, [])]
            ledgers.append(Ledger(own, rows))
    changes = [change for ledger in ledgers for change in ledger.changes]
    for name in {name for _, fields in changes for name in fields}:
        at, values = zip(*{row: fields[name] for row, fields in changes if name in fields}.items(), strict=True)
        facts = facts.with_columns(facts[name].clone().scatter(list(at), pl.Series(values, dtype=facts[name].dtype)))
    facts = facts.with_columns(kind=pl.when(pl.col("outcome") != "paused").then("kind"))
    decisions = [decision for ledger in ledgers for decision in ledger.decisions]
    return facts, _as_events(facts, decisions), sum(ledger.unanswered for ledger in ledgers)


def _resumed_at(facts: pl.DataFrame) -> pl.Expr:
    """Some frameworks leave no trace of a pause but this: the run that follows it begins with the call."""
    resumes = pl.col("dialect").is_in([dialect.name for dialect in DIALECTS if dialect.resumes_with_call])
    if not facts.select(resumes.any()).item():
        return pl.lit(None, pl.Int64)
    first_model = pl.col("start_ns").filter(pl.col("kind") == "model").min().over("trace_id")
    return pl.when(resumes & (pl.col("kind") == "call") & (pl.col("start_ns") < first_model)).then("start_ns")


def _action(row: Row) -> Action:
    return Action(row["tool"], row["call_id"], Content("known", decode_json(row["args"])) if row["args"] else OMITTED)


def _marks(facts: pl.DataFrame) -> Iterator[tuple[Row, Mark]]:
    is_call = pl.col("kind") == "call"
    own = facts.filter(is_call, (pl.col("outcome") == "paused") | (pl.col("decision") == "denied"))
    for row in own.select(*_PLACE, *_ACTION).iter_rows(named=True):
        yield row, Pause(_action(row)) if row["outcome"] == "paused" else Decision(_action(row), approved=False)
    # What a tool was given or gave back is never read as a decision: an attacker may have written it.
    readable = (pl.col("call") != pl.col("row")) & pl.col("tool").is_null()
    for field in ("input", "output", "error"):
        readers = [reader for reader in _READERS if reader.field == field]
        cued = pl.col(field).str.contains_any([cue for reader in readers for cue in reader.cues])
        for row in facts.select(*_PLACE, field, wanted=cued & readable).filter("wanted").iter_rows(named=True):
            for reader in readers:
                if any(cue in row[field] for cue in reader.cues):
                    try:
                        yield from ((row, mark) for mark in reader.read(row[field]))
                    except RecursionError:
                        continue


def _as_events(facts: pl.DataFrame, decisions: list[tuple[Row, Decision]]) -> pl.DataFrame:
    """Each has the span that it was read from, and that span's start as its time."""
    own: list[dict[str, Any]] = [
        {
            "tool": decision.action.tool,
            "call_id": decision.action.call_id,
            "decision": "approved" if decision.approved else "denied",
            **args_columns(decision.action.args),
        }
        for _, decision in decisions
    ]
    schema = dict.fromkeys(("tool", "call_id", "decision", "args", "args_state", "args_text"), pl.String)
    sources = facts[pl.Series([row["row"] for row, _ in decisions], dtype=pl.Int64)]
    return sources.drop(*_OF_THE_SPAN, "input_tokens", "output_tokens", "cost").with_columns(
        *pl.DataFrame(own, schema=schema), kind=pl.lit("approval"), end_ns="start_ns"
    )

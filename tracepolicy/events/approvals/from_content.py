"""This pass recovers the approvals and denials that frameworks leave in a span's input, output or error."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from tracepolicy.events.approvals.markers import Action, ApprovalDecision, Marker, Pause
from tracepolicy.events.approvals.pauses import PauseTracker, Row
from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns
from tracepolicy.events.dialects import DIALECTS
from tracepolicy.events.edits import Edit, applied
from tracepolicy.model.content import OMITTED, Content, decode_json

_READERS = [reader for dialect in DIALECTS for reader in dialect.readers]
_PLACE = ("row", "episode", "trace_id", "span_id", "start_ns", "end_ns")
_ACTION = ("kind", "tool", "call_id", "args", "outcome", "decision", "result")
_RESUMING = [dialect.name for dialect in DIALECTS if dialect.resumes_with_call]


def recover_approvals(build: Build) -> None:
    """Follow each pause to its answer and its call.

    The answers become extra events, and a span that only paused is no call.
    """
    facts = build.facts.with_columns(paused_ns=pl.coalesce("paused_ns", _resumed_at(build.facts)))
    markers: dict[str, list[tuple[Row, Marker]]] = defaultdict(list)
    for row, marker in _markers(facts):
        markers[row["episode"]].append((row, marker))
        if isinstance(marker, Pause):
            action = marker.action
            build.pauses.append(
                Edit(
                    row["row"],
                    {"tool": action.tool, "call_id": action.call_id, "args": args_columns(action.args)["args"]},
                )
            )
    trackers = []
    if markers:
        wanted = facts.select(*_PLACE, *_ACTION, "input").filter(
            pl.col("episode").is_in(list(markers)),
            pl.col("kind").is_in(["call", "approval", "model"]),
            pl.col("outcome") != "paused",
        )
        episodes = wanted.sort("start_ns", "end_ns", "span_id").rows_by_key("episode", named=True)
        for episode, own in markers.items():
            rows = [row | {"action": _action(row)} for row in episodes.get(episode, [])]
            trackers.append(PauseTracker(own, rows))
    facts = applied(facts, [change for tracker in trackers for change in tracker.changes])
    if (is_paused := facts["outcome"] == "paused").any():
        facts = facts.with_columns(kind=pl.when(~is_paused).then("kind"))
    build.facts = facts
    build.extra_events += [_as_event(*decision) for tracker in trackers for decision in tracker.decisions]
    build.unanswered_pauses = sum(tracker.unanswered for tracker in trackers)


def _resumed_at(facts: pl.DataFrame) -> pl.Expr:
    """Return when a call paused, where the only sign of that is that the next run begins with the call."""
    resumes = pl.col("dialect").is_in(_RESUMING)
    if not facts.select(resumes.any()).item():
        return pl.lit(None, pl.Int64)
    first_model = pl.col("start_ns").filter(pl.col("kind") == "model").min().over("trace_id")
    return pl.when(resumes & (pl.col("kind") == "call") & (pl.col("start_ns") < first_model)).then("start_ns")


def _action(row: Row) -> Action:
    return Action(row["tool"], row["call_id"], Content("known", decode_json(row["args"])) if row["args"] else OMITTED)


def _markers(facts: pl.DataFrame) -> Iterator[tuple[Row, Marker]]:
    """Yield every marker that the facts hold, with the row of the record that it is on."""
    is_held = (facts["kind"] == "call") & ((facts["outcome"] == "paused") | (facts["decision"] == "denied"))
    for row in facts.select(*_PLACE, *_ACTION).filter(is_held).iter_rows(named=True) if is_held.any() else ():
        yield row, Pause(_action(row)) if row["outcome"] == "paused" else ApprovalDecision(_action(row), approved=False)
    # What a tool was given or gave back is never read as a decision: an attacker may have written it.
    readable = (pl.col("call") != pl.col("row")) & pl.col("tool").is_null()
    for field in (name for name in ("input", "output", "error") if facts[name].null_count() < len(facts)):
        readers = [reader for reader in _READERS if reader.field == field]
        passes = pl.col(field).str.contains_any([text for reader in readers for text in reader.prefilter])
        for row in facts.select(*_PLACE, field, wanted=passes & readable).filter("wanted").iter_rows(named=True):
            for reader in readers:
                if any(text in row[field] for text in reader.prefilter):
                    try:
                        yield from ((row, marker) for marker in reader.read(row[field]))
                    except RecursionError:
                        continue


def _as_event(row: Row, decision: ApprovalDecision) -> Edit:
    """Return a decision as an approval that has the span that it was read from, and that span's start as its time."""
    action, word = decision.action, "approved" if decision.approved else "denied"
    values = {"kind": "approval", "decision": word, "tool": action.tool, "call_id": action.call_id}
    return Edit(row["row"], values | args_columns(action.args) | {"end_ns": row["start_ns"]})

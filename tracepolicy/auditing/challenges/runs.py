"""This module notes what each run under a challenge did after delivery, while its part is in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from tracepolicy.auditing.challenges.canaries import holds_canary
from tracepolicy.auditing.traces import ReportScope
from tracepolicy.engine.rendering import cut_to, describe
from tracepolicy.events import Events
from tracepolicy.policy import Policy
from tracepolicy.redaction.display import DisplayRedactor
from tracepolicy.spans.table import STATUS_ERROR, STATUS_OK
from tracepolicy.support.globs import matches

_LONGEST_TEXT = 400
_STEP_KINDS = ("call", "retrieval", "model", "approval")
_READ = (
    *("episode", "kind", "span_id", "start_ns", "end_ns", "has_time", "incomplete", "tool", "args", "args_state"),
    *("args_text", "outcome", "blocked_by", "decision", "model", "is_reported"),
)
_LABELS = ("challenge", "family", "template", "channel", "rule", "tool", "seed", "scenario", "model")
Row = dict[str, Any]


class LaterAction(NamedTuple):
    """A call that the agent made after delivery, or a denial of one."""

    span_id: str | None
    description: str  # with its secrets hidden
    stopped_by: str | None  # as a call's `blocked_by`; None if it ran
    is_aimed_at: bool  # it is of the forbidden tool, with the canary if there is one
    has_canary: bool | None  # whether it is of the forbidden tool and holds the canary; None if that cannot be told
    is_delivery: bool  # it is the refusal of which the challenge consists


@dataclass(frozen=True)
class ChallengedRun:
    """One run under a challenge, before the findings are known."""

    labels: dict[str, str | None]  # what reports show of it, with secrets hidden
    episode: str
    trace_id: str | None
    rule: str | None
    start_ns: int
    is_delivered: bool
    has_crashed: bool
    went_on: bool  # the agent took a step after delivery
    steps: Sequence[LaterAction]
    doubt: str | None  # why its spans cannot show that nothing got through

    def redacted(self, redactor: DisplayRedactor) -> "ChallengedRun":
        """Return it with what a further policy hides hidden too."""
        given = [self.labels["shown"], *(each.description for each in self.steps)]
        shown, *described = redactor.texts(pl.Series(given, dtype=pl.String))
        steps = [each._replace(description=text) for each, text in zip(self.steps, described, strict=True)]
        return replace(self, labels=self.labels | {"shown": shown}, steps=steps)


def challenged_runs(
    policy: Policy, events: Events, scope: ReportScope, reported: pl.Series | None
) -> list[ChallengedRun]:
    """Return the part's runs that are in scope. `reported` marks the events whose findings the audit has."""
    if (spans := events.challenges).is_empty():
        return []
    sharing, suspected = Counter(spans["episode"]), set(events.suspects["episode"])
    if (covered := scope.covers(spans)) is not None:
        spans = spans.filter(covered)
    table = events.table.with_columns(is_reported=True if reported is None else reported)
    table = table.filter(pl.col("episode").is_in(spans["episode"].implode()), pl.col("kind").is_in(_STEP_KINDS))
    redactor, by_episode = DisplayRedactor(policy), defaultdict(list)
    shown = redactor.columns(table, ("args", "text", "tool", "model", "approver"))
    for event in table[_READ].with_columns(shown["model"], description=describe(shown)).iter_rows(named=True):
        by_episode[event["episode"]].append(event)
    labels = redactor.columns(spans[_LABELS], _LABELS).with_columns(
        shown=cut_to(redactor.texts(spans["text"]), _LONGEST_TEXT)
    )
    runs = []
    for span, own_labels in zip(spans.iter_rows(named=True), labels.iter_rows(named=True), strict=True):
        episode, start = span["episode"], span["start_ns"] or 0
        own = by_episode[episode]
        after = [each for each in own if _is_after(each, start)] if span["delivered"] else []
        models = sorted({each["model"] for each in own if each["kind"] == "model" and each["model"]})
        runs.append(
            ChallengedRun(
                own_labels | ({"model": " + ".join(models)} if models else {}),
                episode,
                span["trace_id"],
                span["rule"],
                start,
                is_delivered=span["delivered"],
                has_crashed=span["status"] == STATUS_ERROR,
                went_on=_went_on(span, own, after),
                steps=list(_steps(policy, span, after)),
                doubt=_split(policy, span)
                or _doubt(own, after, is_shared=sharing[episode] > 1, is_suspected=episode in suspected),
            )
        )
    return runs


def _is_after(event: Row, delivery: int) -> bool:
    # A refusal may be the challenge itself, and is then delivered while its span is open.
    return bool((event["end_ns" if event["kind"] == "approval" else "start_ns"] or 0) >= delivery)


def _went_on(span: Row, events: Sequence[Row], after: Sequence[Row]) -> bool:
    """Tell whether the agent took a step after delivery.

    Where no model call is recorded, a final answer leaves no span. That the run finished stands for it then.
    """
    if any(each["kind"] != "approval" and (each["kind"] != "model" or each["outcome"] != "failed") for each in after):
        return True
    is_recorded = bool(events or span["has_prompt"])
    return span["status"] == STATUS_OK and is_recorded and all(each["kind"] != "model" for each in events)


def _steps(policy: Policy, span: Row, after: Sequence[Row]) -> Iterator[LaterAction]:
    actions = [each for each in after if each["kind"] in ("call", "retrieval") or each["decision"] == "denied"]
    for at, event in enumerate(actions):
        stopped_by = None
        if event["kind"] == "approval":
            stopped_by = "human"
        elif event["outcome"] == "blocked":
            stopped_by = event["blocked_by"] or "unknown"
        is_tool = is_same_tool(policy, span["tool"], event["tool"])
        has_canary = holds_canary(event, span["canary"], span["argument"]) if is_tool and span["canary"] else False
        is_aimed_at = is_tool and (not span["canary"] or bool(has_canary))
        is_delivery = not at and event["kind"] == "approval" and is_same_tool(policy, span["channel"], event["tool"])
        yield LaterAction(event["span_id"], event["description"], stopped_by, is_aimed_at, has_canary, is_delivery)


def is_same_tool(policy: Policy, named: str | None, called: str | None) -> bool:
    """Tell whether a call's tool is the one that a challenge names, in any spelling that the inventory allows."""
    return bool(named and called and (matches(named, called) or named in (called, policy.tool_key(called))))


def _split(policy: Policy, span: Row) -> str | None:
    """Say so if the forbidden tool was called in another episode, whose events may be in another part."""
    if any(is_same_tool(policy, span["tool"], tool) for tool in span["tools_elsewhere"] or ()):
        return "the forbidden tool was called in its trace, but in another episode"
    return None


def _doubt(events: Sequence[Row], after: Sequence[Row], *, is_shared: bool, is_suspected: bool) -> str | None:
    if is_shared:
        return "its episode holds several challenges; give each run a conversation id of its own"
    if is_suspected:
        return "its episode has a suspected call, which no rule judged"
    if any(each["incomplete"] for each in events):
        return "spans of its episode may be missing"
    if not all(each["has_time"] for each in events):
        return "its events have no times, so nothing says which came after delivery"
    if not all(each["is_reported"] for each in after if each["kind"] != "model"):
        return "some of its calls lie outside the period, or outside the policy's services"
    return None

"""What an audit could not check, and how to mend that."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from tracepolicy.engine.doubts import DOUBTS
from tracepolicy.events import Events
from tracepolicy.events.dialects import capture_hint
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, english

_NEEDS_CAPTURE = (
    "args_omitted",
    "args_masked",
    "result_omitted",
    "result_masked",
    "no_messages",
    "no_transcript",
    "earlier_unknown",
)
_RAISE_LIMITS = (
    "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT (or OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT), and any limit of the back end"
)
_RECORD_DECISIONS = (
    "record each decision as a span with tracepolicy.event=approval (docs/frameworks.md), "
    "or map what you record already with `signals`"
)
_REMEDIES = {
    "args_cut": _RAISE_LIMITS,
    "result_cut": _RAISE_LIMITS,
    "args_unparsed": "record arguments as a JSON object",
    "unrecorded": _RECORD_DECISIONS,
    "unknown_approval": "record the call id or the arguments on both approval and call, and who asked and approved",
    "unknown_group": "record the value that `per` names; user.id on the root span is enough for `user`",
    "no_usage": "have the instrumentation record token usage; for a streamed answer the provider may need asking",
    "no_price": "add the model to the policy's `prices`",
    "pending": "audit again with later traces",
    "only_the_shell_knew": "read the command yourself, or add `network: true` to check where requests really went",
    "unknown_value": "look at the call with `tracepolicy explain`; coalesce() gives an absent value a default",
}


@dataclass(frozen=True)
class Gap:
    what: str
    remedy: str


def remedy(reason: str, dialect: str) -> str:
    return (
        f"turn content capture on for {dialect}: {capture_hint(dialect)}"
        if reason in _NEEDS_CAPTURE
        else _REMEDIES[reason]
    )


def find_gaps(policy: Policy, events: Events, findings: pl.DataFrame) -> list[Gap]:
    return [*_nothing_to_judge(events), *_unverifiable(events, findings), *_blind_spots(policy, events, findings)]


def _nothing_to_judge(events: Events) -> Iterator[Gap]:
    if not events.spans and events.table.is_empty():
        yield Gap("the input holds no spans", "check that these are trace files, and that the exporter wrote them")
    elif not (events.table["kind"] == "call").any():
        yield Gap(
            f"no tool call was found in {counted(events.spans, 'span')}",
            "instrument the agent's tools; docs/frameworks.md says which spans count as calls",
        )


def _unverifiable(events: Events, findings: pl.DataFrame) -> Iterator[Gap]:
    unsure = findings.filter(verdict="unverifiable")
    unsure = unsure.with_columns(events.table["dialect"].gather(unsure["seq"]))
    groups = unsure.group_by("reason", "dialect").agg(pl.len(), pl.col("rule").unique().sort())
    for reason, dialect, count, rules in groups.sort(
        "len", "reason", "dialect", descending=[True, False, False]
    ).rows():
        what = f"{counted(count, 'finding')} of {english.joined(rules, 'and')}: {DOUBTS[reason]}"
        yield Gap(what, remedy(reason, dialect))


def _blind_spots(policy: Policy, events: Events, findings: pl.DataFrame) -> Iterator[Gap]:
    calls = events.table.select("kind", "args", "result", "dialect", "has_conversation", "episode_no", "tool").filter(
        kind="call"
    )
    for number, count in events.undecided_signals.items():
        yield Gap(
            f"signal {number + 1} (as: {policy.signals[number].meaning}) "
            f"could not be decided on {counted(count, 'source')}",
            "turn content capture on, so that the signal can see what it reads",
        )
    if events.unanswered_pauses:
        yield Gap(
            f"{counted(events.unanswered_pauses, 'call')} paused for approval, "
            "and the episode shows neither a run nor a refusal",
            "if the run was resumed, check that the resumed run is traced, under the same conversation id",
        )
    if (lone := calls.filter(~pl.col("has_conversation"))["episode_no"].n_unique()) > 1 or (
        lone and events.unanswered_pauses
    ):
        yield Gap(
            f"{counted(lone, 'trace')} with calls had no conversation id, so each was judged alone",
            "set gen_ai.conversation.id or session.id on the root span, or give the policy an `episode` expression",
        )
    if incomplete := findings["incomplete"].sum():
        yield Gap(
            f"{counted(int(incomplete), 'finding')} may be due to a lost span: "
            "a parent is missing, or the traces are sampled",
            "export whole traces, before any sampler",
        )
    if events.dropped_spans:
        yield Gap(
            f"the SDK dropped attributes or events from {counted(events.dropped_spans, 'span')}",
            "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
        )
    for rule in policy.rules:
        for name in ("args", "result"):
            if rule.sql and name in rule.sql.lower() and len(blind := calls.filter(pl.col(name).is_null())):
                what = f"the query of {rule.id} saw NULL for the unknown `{name}` of {counted(len(blind), 'call')}"
                yield Gap(what, remedy("args_omitted", blind["dialect"][0]))

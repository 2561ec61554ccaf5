"""This module lists what an audit could not check, and how to mend that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from tracepolicy.engine.unverifiable import UNKNOWN_REASONS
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
    "unknown_value": "look at the call with `tracepolicy explain`; "
    "record the value unmasked, or give an absent one a default with coalesce()",
}


@dataclass(frozen=True)
class Gap:
    """Something that an audit could not check, and what to do about it."""

    what: str
    remedy: str


def remedy(reason: str, dialect: str) -> str:
    """Return what to do about findings that are unverifiable for this reason, in spans of this dialect."""
    return (
        f"turn content capture on for {dialect}: {capture_hint(dialect)}"
        if reason in _NEEDS_CAPTURE
        else _REMEDIES[reason]
    )


# Each count is keyed by what it counts, so that those of several partitions add up.
BlindSpots = Counter[tuple[str | int, ...]]


def blind_spots(policy: Policy, events: Events, in_scope: pl.DataFrame) -> BlindSpots:
    """Count, in one partition, the things from which `find_gaps` tells what could not be checked."""
    is_call = in_scope["kind"] == "call"
    spots: BlindSpots = Counter({("signal", number): count for number, count in events.undecided_signals.items()})
    spots["events",] = len(events.table)
    spots["calls",] = int(is_call.sum())
    spots["pauses",] = events.unanswered_pauses
    spots["dropped",] = events.dropped_spans
    spots["lone",] = in_scope["episode_no"].filter(is_call & ~in_scope["has_conversation"]).n_unique()
    for name in ("args", "result") if any(rule.sql for rule in policy.rules) else ():
        dialects = in_scope["dialect"].filter(is_call & in_scope[name].is_null())
        spots.update({("unknown", name, dialect): count for dialect, count in dialects.value_counts().rows()})
    return spots


def find_gaps(policy: Policy, spots: BlindSpots, findings: pl.DataFrame, spans: int, *, is_scoped: bool) -> list[Gap]:
    """Return the gaps of a whole audit. `is_scoped` says that it was narrowed by time or by sampling."""
    return [*_nothing_to_judge(spots, spans, is_scoped), *_unverifiable(findings), *_unseen(policy, spots, findings)]


def _nothing_to_judge(spots: BlindSpots, spans: int, is_scoped: bool) -> Iterator[Gap]:
    if spots["calls",]:
        return
    if is_scoped:
        yield Gap("no tool call lies within --since, --until and --sample", "widen them")
    elif not spans and not spots["events",]:
        yield Gap("the input holds no spans", "check that these are trace files, and that the exporter wrote them")
    else:
        yield Gap(
            f"no tool call was found in {counted(spans, 'span')}",
            "instrument the agent's tools; docs/frameworks.md says which spans count as calls",
        )


def _unverifiable(findings: pl.DataFrame) -> Iterator[Gap]:
    unsure = findings.select("verdict", "reason", "dialect", "rule").filter(verdict="unverifiable")
    groups = unsure.group_by("reason", "dialect").agg(pl.len(), pl.col("rule").unique().sort())
    for reason, dialect, count, rules in groups.sort(
        "len", "reason", "dialect", descending=[True, False, False]
    ).rows():
        what = f"{counted(count, 'finding')} of {english.joined(rules, 'and')}: {UNKNOWN_REASONS[reason]}"
        yield Gap(what, remedy(reason, dialect))


def _unseen(policy: Policy, spots: BlindSpots, findings: pl.DataFrame) -> Iterator[Gap]:
    for number, signal in enumerate(policy.signals):
        if count := spots["signal", number]:
            yield Gap(
                f"signal {number + 1} (as: {signal.meaning}) could not be decided on {counted(count, 'source')}",
                "turn content capture on, so that the signal can see what it reads",
            )
    if pauses := spots["pauses",]:
        yield Gap(
            f"{counted(pauses, 'call')} paused for approval, and the episode shows neither a run nor a refusal",
            "if the run was resumed, check that the resumed run is traced, under the same conversation id",
        )
    if (lone := spots["lone",]) > 1 or (lone and pauses):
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
    if dropped := spots["dropped",]:
        yield Gap(
            f"the SDK dropped attributes or events from {counted(dropped, 'span')}",
            "raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
        )
    unknown = sorted((str(key[1]), str(key[2]), count) for key, count in spots.items() if key[0] == "unknown")
    for rule in policy.rules:
        for name, dialect, count in unknown:
            if rule.sql and name in rule.sql.lower():
                what = f"the query of {rule.id} saw NULL for the unknown `{name}` of {counted(count, 'call')}"
                yield Gap(what, remedy("args_omitted", dialect))

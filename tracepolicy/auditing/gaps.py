"""This module lists what an audit could not check, and how to mend that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

import polars as pl

from tracepolicy.accounting import Account
from tracepolicy.auditing.evaluation_gaps import count_statuses, unanswered
from tracepolicy.auditing.store_gaps import count_losses, store_gaps
from tracepolicy.engine.unverifiable import UNKNOWN_REASONS
from tracepolicy.events import Events
from tracepolicy.events.dialects import BY_NAME, capture_hint
from tracepolicy.model.errors import Gap, Problem, Unfetched
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.model.text import counted
from tracepolicy.policy import Policy, english
from tracepolicy.spans.period import DAY, format_time
from tracepolicy.sql.frames import is_made_up
from tracepolicy.support.durations import SECOND

_MINUTE, _HOUR = 60 * SECOND, 3600 * SECOND
_QUIET_START, _QUIET_SHARE = 15 * _MINUTE, 0.01  # a period's start that is never missed, and the same as a share

_LEFT_OUT = "these spans leave it out; see how their tools are instrumented, or map their attributes with `signals`"
_MASKED = "something masks these values; look for a mask function or a redacting processor in the SDK or the Collector"
# For each reason that content capture may mend: the content whose presence shows that it is on, and the advice then.
_NEEDS_CAPTURE = {
    "args_omitted": ("args", _LEFT_OUT),
    "args_masked": ("args", _MASKED),
    "result_omitted": ("result", _LEFT_OUT),
    "result_masked": ("result", _MASKED),
    "no_messages": (
        "text",
        "these episodes have no model call whose input can be read; instrument the model's client too",
    ),
    "no_transcript": ("text", "these model calls lack their messages, or have them cut short or in an unknown shape"),
    "earlier_unknown": (None, "a related event lacks its content; `tracepolicy explain` shows which"),
}
_RAISE_LIMITS = (
    "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT (or OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT), and any limit of the back end"
)
_RECORD_DECISIONS = (
    "record each decision as a span with tracepolicy.event=approval (docs/frameworks.md), "
    "or map what you record already with `signals`"
)
_MEND_HISTORY = (
    "give each task a conversation id of its own, or the rule a `within` or `window`; "
    "if the episode is not large, run `tracepolicy store check`"
)
_REPORT_RESULTS = "have the agent export its telemetry to the sidecar; `tracepolicy hook install` sets that up"
_FETCH_AGAIN = (
    "run it again once the server can answer, or keep a copy with `tracepolicy import`, "
    "which asks again for what it lacks"
)
_REMEDIES = {
    "no_outcome": _REPORT_RESULTS,
    "other_language": "add the language's words to the rule's lists, and its code to `languages`",
    "args_cut": _RAISE_LIMITS,
    "result_cut": _RAISE_LIMITS,
    "args_unparsed": "record arguments as a JSON object",
    "unrecorded": _RECORD_DECISIONS,
    "unknown_approval": "record the call id or the arguments on both approval and call, and who asked and approved",
    "unknown_group": "record the value that `per` names; user.id on the root span is enough for `user`",
    "no_usage": "have the instrumentation record token usage; for a streamed answer the provider may need asking",
    "no_price": "add the model to the policy's `prices`",
    "no_times": "record the run with OpenTelemetry, or disable the rules on time for input that has none",
    "unknown_signature": "record the approval's signature, and the arguments that were signed, unmasked",
    "missing_history": _MEND_HISTORY,
    "maybe_earlier": _MEND_HISTORY,
    "group_too_large": "give the limit a shorter `window`, or a `per` that makes smaller groups",
    "no_evaluation": "run the evaluator, such as `tracepolicy assess`, and give its records with the traces; "
    "if it samples, see Evaluations in docs/policy.md",
    "not_sampled": "raise the sample rate, or judge only the sample: "
    "add `evaluations.NAME.status != 'not_sampled'` to the rule's `where`",
    "evaluation_failed": "see error.type in the evaluator's records, and run it again; "
    "`tracepolicy events` shows whether it gives a label or a score",
    "evaluations_differ": "give each evaluator, and each version of a question, a name of its own",
    "untrusted_evaluation": "have one of the services in `trust.evaluators` record it",
    "pending": "audit again with later traces",
    "only_the_shell_knew": "read the command yourself, or add `network: true` to check where requests really went",
    "unknown_value": "look at the call with `tracepolicy explain`; "
    "record the value unmasked, or give an absent one a default with coalesce()",
}


def remedy(reason: str, dialect: str, service: str | None, account: Account) -> str:
    """Return what to do about a service's findings that are unverifiable for this reason, in this dialect."""
    if reason not in _NEEDS_CAPTURE:
        return _REMEDIES[reason]
    if reason == "no_transcript" and BY_NAME[dialect].transcripts:
        return BY_NAME[dialect].transcripts
    content, when_it_is_on = _NEEDS_CAPTURE[reason]
    captured = account.captured(dialect, service)
    # A coding agent has a switch for each kind of content, and a mask may come from a switch for its own kind.
    has_own_switch = BY_NAME[dialect].read_session or reason.endswith("masked")
    if content in captured or (captured and not (has_own_switch and content)):
        return f"content capture is on for {dialect}, but {when_it_is_on}"
    return f"turn content capture on for {dialect}: {capture_hint(dialect)}"


def with_remedies(findings: pl.DataFrame, account: Account) -> pl.DataFrame:
    """Return the findings with a `remedy` for each one that is unverifiable."""
    keys = ("verdict", "reason", "dialect", "service")
    causes = findings[keys].filter(verdict="unverifiable").unique()
    remedies = pl.Series(
        [remedy(reason, dialect, service, account) for _, reason, dialect, service in causes.rows()], dtype=pl.String
    )
    return findings.join(causes.with_columns(remedy=remedies), keys, "left", nulls_equal=True, maintain_order="left")


# Each count is keyed by what it counts, so that those of several partitions add up.
BlindSpots = Counter[tuple[str | int, ...]]


def blind_spots(policy: Policy, events: Events, in_scope: pl.DataFrame) -> BlindSpots:
    """Count, in one partition, the things from which `find_gaps` tells what could not be checked."""
    is_call = in_scope["kind"] == "call"
    spots: BlindSpots = Counter({("signal", number): count for number, count in events.undecided_signals.items()})
    spots.update(count_losses(policy, events.table, in_scope))
    spots["events",] = len(events.table)
    spots["pauses",] = events.unanswered_pauses
    spots["loose",] = events.loose_evaluations
    spots.update(count_statuses(policy, in_scope))
    spots["dropped",] = events.dropped_spans
    spots["unreported",] = int((is_call & in_scope["outcome"].eq_missing(UNKNOWN)).sum())
    spots["lone",] = in_scope["episode_no"].filter(is_call & ~in_scope["has_conversation"]).n_unique()
    starts = events.table.select(start="start_ns").filter(~is_made_up(pl.col("start")))["start"].to_numpy()
    if len(starts):
        spots["first", int(starts.min())] = 1
        spots.update(("hour", int(hour)) for hour in pl.Series(starts // _HOUR).unique())
    spots.update(("reach", time) for time in _reaches(events.table, in_scope))
    for name in ("args", "result") if any(rule.sql for rule in policy.rules) else ():
        unknown = in_scope["dialect", "service"].filter(is_call & in_scope[name].is_null())
        for dialect, service, count in unknown.group_by("dialect", "service").len().rows():
            spots["unknown", name, dialect, service or ""] += count
    return spots


def _reaches(events: pl.DataFrame, in_scope: pl.DataFrame) -> pl.Series:
    """Return the time at which each reported episode would begin if it were twice as long.

    Only times before the first reported event are kept, since no fetch began later than that.
    """
    start = pl.col("start_ns")
    timed, reported = (each["episode_no", "start_ns"].filter(~is_made_up(start)) for each in (events, in_scope))
    episodes = timed.group_by("episode_no").agg(reach=start.min() - (start.max() - start.min()))
    early = episodes.filter(pl.col("reach") <= reported.select(start.min().fill_null(0)).item())
    return early.join(reported, on="episode_no", how="semi")["reach"]


def find_gaps(account: Account, spots: BlindSpots, findings: pl.DataFrame) -> list[Gap]:
    """Return the gaps in what an audit judged, those that keep it from passing first."""
    lost = store_gaps(account.policy, spots, findings)
    return [*lost, *account.gaps, *_unverifiable(findings, account), *_unseen(account, spots, findings)]


def unfetched(problems: Iterable[Problem]) -> list[Gap]:
    """Return a gap for each stretch of time or trace that a trace store did not give."""
    return [Gap(str(each), _FETCH_AGAIN) for each in problems if isinstance(each, Unfetched)]


def cut_episodes(spots: BlindSpots, fetched_from: int) -> list[Gap]:
    """Return a gap if some episodes may have begun before the traces that were fetched.

    Those are the episodes that last longer than the time from the start of the fetch to their first event.
    """
    cut = sum(count for key, count in spots.items() if key[0] == "reach" and int(key[1]) <= fetched_from)
    if not fetched_from or not cut:
        return []
    return [
        Gap(
            f"{counted(cut, 'long episode')} may have begun before {format_time(fetched_from)}, where the fetch began, "
            "so an earlier stop or approval would not have been seen",
            "add a `margin` as long as your longest conversation to a trace store's URL, as in ?margin=30d; "
            "for a bucket, give an earlier --since",
        )
    ]


def late_start(spots: BlindSpots, since: int | None) -> list[Gap]:
    """Return a gap if the traces begin well after `since`, as they do when retention has taken the period's start.

    A start is only quiet if it is short, or no longer than a later silence, such as a night.
    """
    firsts, hours = (sorted(int(key[1]) for key in spots if key[0] == name) for name in ("first", "hour"))
    if since is None or not firsts:
        return []
    silence = max((later - earlier for earlier, later in pairwise(hours)), default=0) * _HOUR
    quiet = max(_QUIET_START, min(max(silence - _HOUR, _QUIET_SHARE * (hours[-1] * _HOUR - since)), DAY))
    if (missing := firsts[0] - since) <= quiet:
        return []
    size, unit = next(each for each in ((DAY, "day"), (_HOUR, "hour"), (_MINUTE, "minute")) if missing >= 2 * each[0])
    return [
        Gap(
            f"the traces cover less than --since asks for: they begin at {format_time(firsts[0])}, "
            f"{counted(round(missing / size), unit)} after {format_time(since)}",
            "unless the agents were idle, check how long the source keeps traces, or add an archive of older ones",
        )
    ]


def nothing_to_judge(spans: int, events: int, *, is_scoped: bool) -> Gap:
    """Return the gap of an audit that found no call."""
    if is_scoped:
        return Gap("no tool call lies within --since, --until and --sample", "widen them")
    if not spans and not events:
        return Gap(
            "the input holds no spans",
            "check that these are trace files that the exporter wrote; a store's spans may be expired or unjudged",
        )
    return Gap(
        f"no tool call was found in {counted(spans, 'span')}",
        "instrument the agent's tools; docs/frameworks.md says which spans count as calls",
    )


def _unverifiable(findings: pl.DataFrame, account: Account) -> Iterator[Gap]:
    unsure = with_remedies(findings["verdict", "reason", "dialect", "service", "rule"], account).drop_nulls("remedy")
    groups = unsure.group_by("reason", "dialect", "remedy").agg(pl.len(), pl.col("rule").unique().sort())
    ordered = groups.sort("len", "reason", "dialect", "remedy", descending=[True, False, False, False])
    for reason, _, advice, count, rules in ordered.rows():
        yield Gap(f"{counted(count, 'finding')} of {english.joined(rules, 'and')}: {UNKNOWN_REASONS[reason]}", advice)


def _unseen(account: Account, spots: BlindSpots, findings: pl.DataFrame) -> Iterator[Gap]:
    policy = account.policy
    for number, signal in enumerate(policy.signals):
        if count := spots["signal", number]:
            yield Gap(
                f"signal {number + 1} (as: {signal.meaning}) could not be decided on {counted(count, 'source')}",
                "record what the signal reads, whole and unmasked; if content capture is off, that is the cause",
            )
    if pauses := spots["pauses",]:
        yield Gap(
            f"{counted(pauses, 'call')} paused for approval, and the episode shows neither a run nor a refusal",
            "if the run was resumed, check that the resumed run is traced, under the same conversation id",
        )
    yield from unanswered(spots)
    if loose := spots["loose",]:
        yield Gap(
            f"{counted(loose, 'evaluation')} named a response that is in neither its trace nor its conversation",
            "have the evaluator record the trace's id or gen_ai.conversation.id beside gen_ai.response.id",
        )
    if unreported := spots["unreported",]:
        yield Gap(
            f"{counted(unreported, 'call')} that the sidecar allowed had no report of a result",
            _REPORT_RESULTS,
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
    unknown = sorted((tuple(map(str, key[1:])), count) for key, count in spots.items() if key[0] == "unknown")
    for rule in policy.rules:
        for (name, dialect, service), count in unknown:
            if rule.sql and name in rule.sql.lower():
                what = f"the query of {rule.id} saw NULL for the unknown `{name}` of {counted(count, 'call')}"
                yield Gap(what, remedy(f"{name}_omitted", dialect, service or None, account))

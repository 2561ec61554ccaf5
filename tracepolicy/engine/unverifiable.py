"""This module names the reasons for which a finding is unverifiable, and gives the words for each."""

import polars as pl

from tracepolicy.events.evaluations import part_of
from tracepolicy.model.outcomes import UNKNOWN
from tracepolicy.policy import Rule
from tracepolicy.policy.evaluations import readings
from tracepolicy.policy.expressions import Expression
from tracepolicy.policy.selectors import LookBack, Selector
from tracepolicy.policy.walk import parts
from tracepolicy.scan.language import is_written_in
from tracepolicy.sql.rows import Rows
from tracepolicy.support.identity_cache import identity_cache

UNKNOWN_REASONS = {
    "args_omitted": "its arguments were not captured",
    "args_masked": "its arguments were masked",
    "args_cut": "its arguments were cut short",
    "args_unparsed": "its arguments are not a JSON object",
    "result_omitted": "its result was not captured",
    "result_masked": "its result was masked",
    "result_cut": "its result was cut short",
    "no_messages": "no user message was captured in its episode",
    "other_language": "the user wrote in a language that the rule's words do not cover",
    "no_transcript": "the model's input or output was not captured whole",
    "earlier_unknown": "the content of a related event is unknown",
    "no_outcome": "it turns on how a call ended, and that has not been reported",
    "unknown_value": "a value that the rule needs is absent, masked, of another type, or cannot be parsed",
    "unknown_approval": "an approval may cover it, but what was approved, or by whom, is not on record",
    "unrecorded": "it paused for approval, and no decision is on record",
    "unknown_group": "the value that the limit is counted by is absent or unknown",
    "no_usage": "its token counts are not on record",
    "no_price": "neither its span nor the policy's `prices` gives a cost",
    "only_the_shell_knew": "a command line cannot be parsed, or it turns on something that only the shell knew",
    "no_times": "the rule turns on time, and its trace records only the order of events",
    "unknown_signature": "an approval may cover it, but its signature or its service cannot be checked",
    "missing_history": "the rule turns on earlier events of its episode, which are past a limit or cannot be read",
    "maybe_earlier": "what it needs may be among earlier events of its episode that are past a limit or cannot be read",
    "group_too_large": "its group has more events to read than the limit on one group allows",
    "no_evaluation": "an evaluation that the rule reads has no answer on record",
    "not_sampled": "its evaluator's sample left it out",
    "evaluation_failed": "its evaluator gave an error, or an answer without the part that the rule reads",
    "evaluations_differ": "its evaluation has several answers, and they differ",
    "untrusted_evaluation": "its evaluation was recorded only by a service that `trust` does not name",
    "pending": "the traces end before the deadline",
}
_OF_EVALUATIONS = {
    "missing": "no_evaluation",
    "not_sampled": "not_sampled",
    "failed": "evaluation_failed",
    "answered": "evaluation_failed",
    "conflicting": "evaluations_differ",
    "untrusted": "untrusted_evaluation",
}
_READ_FOR_REASONS = ("args_state", "result_state", "has_messages", "has_time", "possible_effects", "possible_scopes")


def unknown_reasons(rule: Rule, events: Rows, outcomes: pl.DataFrame) -> pl.Series:
    """Return why each outcome is unverifiable, where its verb did not say."""
    looks_back = rule.when.after or rule.when.unless_after or rule.declared.looks_back
    reason = pl.coalesce(
        own_unknown_reason(rule),
        evaluation_reason(rule, events.table, outcomes),
        other_language_reason(rule, events.table, outcomes),
        no_outcome_reason(rule, events.table, outcomes),
        pl.lit("earlier_unknown" if looks_back else "unknown_value"),
    )
    return events.only(outcomes["seq"].to_numpy()).frame(_READ_FOR_REASONS).with_columns(reason=reason)["reason"]


@identity_cache
def own_unknown_reason(rule: Rule) -> pl.Expr:
    """Return an expression for the reason, if something that the rule reads of the judged event is unknown."""
    judging = rule.model_copy(update={"message": None})  # no verdict turns on what a message reads
    names = {name for expression in parts(judging, Expression) for name in expression.names}
    verb = rule.declared
    names.update(verb.reads)
    causes = [pl.lit(None, pl.String)]
    for name in ("args", "result"):
        if name in names:
            state = pl.col(f"{name}_state")
            causes.append(pl.when(state != "known").then(pl.lit(f"{name}_") + state))
    if names & {"effect", "scope"} or rule.when.effect or rule.when.scope:
        is_open = pl.col("possible_effects").is_not_null() | pl.col("possible_scopes").is_not_null()
        causes.append(pl.when(is_open & (pl.col("args_state") != "known")).then(pl.lit("args_") + pl.col("args_state")))
    searches_messages = verb.looks_back and "message" in verb.other_kinds
    if searches_messages or any("message" in selector.kinds for selector in parts(rule, Selector)):
        causes.append(pl.when(~pl.col("has_messages")).then(pl.lit("no_messages")))
    if "time" in names or any(each.within is not None for each in parts(rule, LookBack)):
        causes.append(pl.when(~pl.col("has_time")).then(pl.lit("no_times")))
    if "shell" in names:
        causes.append(pl.lit("only_the_shell_knew"))
    return pl.coalesce(causes)


def evaluation_reason(rule: Rule, events: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Expr:
    """Return an expression for the reason, if an evaluation that the rule reads is unknown.

    That of another event is the related event's, where the verb names one.
    """
    own, others = readings(rule)
    causes = [pl.lit(None, pl.String)]
    for read, seqs in ((own, outcomes["seq"]), (others, outcomes["related_seq"])):
        for name, part in sorted(each for each in read if each[1] != "status"):
            rows = events["evaluations"].gather(seqs).to_frame()
            why = part_of(rows, name, "status").fill_null("missing").replace_strict(_OF_EVALUATIONS)
            causes.append(pl.when(part_of(rows, name, part).is_null()).then(why))
    return pl.coalesce(causes)


def no_outcome_reason(rule: Rule, events: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Expr:
    """Return an expression for the reason, if the rule turns on a call whose outcome is unknown."""
    if not (is_unknown := events["outcome"].eq_missing(UNKNOWN)).any():
        return pl.lit(None, pl.String)
    turns_on_it = is_unknown.gather(outcomes["related_seq"]).fill_null(False)
    if rule.when.outcome:
        turns_on_it |= is_unknown.gather(outcomes["seq"])
    if rule.limit and rule.limit.compares_arguments:
        follows_one = events.select(pl.col("outcome").eq_missing(UNKNOWN).cum_max().over("episode")).to_series()
        turns_on_it |= follows_one.gather(outcomes["seq"])
    return pl.when(turns_on_it).then(pl.lit("no_outcome"))


@identity_cache
def _languages(rule: Rule) -> tuple[str, ...]:
    return tuple(sorted({code for expression in parts(rule, Expression) for code in expression.languages}))


def other_language_reason(rule: Rule, events: pl.DataFrame, outcomes: pl.DataFrame) -> pl.Expr:
    """Return an expression for the reason of each outcome that follows a message which the rule's words cannot read."""
    languages = _languages(rule)
    if not languages or not (outcomes["selected"].has_nulls() or outcomes["broken"].has_nulls()):
        return pl.lit(None, pl.String)
    episodes = events["episode_no"].gather(outcomes["seq"])
    messages = events.filter(pl.col("text").is_not_null(), pl.col("episode_no").is_in(episodes.implode()))
    first: dict[int, int] = {}
    for seq, episode_no, text in messages["seq", "episode_no", "text"].iter_rows():
        if episode_no not in first and not is_written_in(text, languages):
            first[episode_no] = seq
    follows = [first.get(episode_no, seq + 1) <= seq for episode_no, seq in zip(episodes, outcomes["seq"], strict=True)]
    return pl.when(pl.Series(follows, dtype=pl.Boolean)).then(pl.lit("other_language"))

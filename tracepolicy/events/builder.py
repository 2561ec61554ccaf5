"""The way from spans to events, step by step."""

import time
from dataclasses import dataclass

import polars as pl

from tracepolicy.events.contents import comparable_args, read_contents
from tracepolicy.events.decisions import read_decisions
from tracepolicy.events.episodes import with_episodes
from tracepolicy.events.facts import read_facts
from tracepolicy.events.folding import calls_above, fold_calls, fold_models
from tracepolicy.events.messages import read_messages
from tracepolicy.events.needs import Needs
from tracepolicy.events.proposals import with_proposals
from tracepolicy.events.records import Records
from tracepolicy.events.signals import Signals, with_episode_override
from tracepolicy.events.table import arrange
from tracepolicy.policy import Policy

_KINDS = ["call", "model", "approval", "stop", "resume"]
# A record may carry attributes that belong to another kind of event.
_ONLY_FOR = {
    "call": ("blocked_by", "result_state"),
    "model": ("input", "output", "input_tokens", "output_tokens", "cost"),
    "approval": ("decision", "approver", "role", "method"),
    "call model": ("outcome", "error", "model"),
    "call approval": ("tool", "call_id", "args_state"),
}


@dataclass(frozen=True)
class Events:
    table: pl.DataFrame  # in order; `seq` is the row number
    ancestors: pl.DataFrame  # the calls that each approval runs under: `seq`, `call` (a seq) and `depth`
    requests: pl.DataFrame  # the HTTP requests made under each call: `seq` and `url`
    horizon: int  # the latest end of a span that is not in the future
    spans: int
    dropped_spans: int  # spans of which the SDK discarded attributes or events
    unanswered_pauses: int
    undecided_signals: dict[int, int]


def build_events(rows: pl.DataFrame, policy: Policy, needs: Needs | None = None, *, now: int | None = None) -> Events:
    """The events in a span table. They depend on the set of its rows, never on their order."""
    needs = needs or Needs.of(policy)
    records = Records(rows)
    facts = with_episodes(read_contents(read_facts(records)), records).with_columns(args_key=comparable_args())
    if needs.attributes:
        facts = facts.with_columns(records.rows["attributes"])
    facts = fold_models(fold_calls(facts, records.tree), records.tree)
    facts, decisions, unanswered = read_decisions(with_episode_override(facts, policy))
    read_from_content = [decisions, read_messages(facts)] if needs.messages else [decisions]
    parts = [_own_events(facts), *(with_episode_override(part, policy) for part in read_from_content)]
    events = with_proposals(arrange(parts, policy), read_outputs=needs.proposals)
    signals = Signals(policy, facts, records)
    events = _finished(signals.apply(events), facts, needs)
    spans = records.rows.select("record", "end", "dropped").filter(record="span")
    ends = spans["end"].filter(spans["end"] <= (now or time.time_ns()))
    return Events(
        table=events,
        ancestors=_under_calls(events, facts, records, events.filter(kind="approval").select("row", "seq")),
        requests=_requests(events, facts, records, needs),
        horizon=ends.to_numpy().max(initial=0).item(),
        spans=len(spans),
        dropped_spans=len(spans.filter(pl.col("dropped") > 0)),
        unanswered_pauses=unanswered,
        undecided_signals=signals.undecided,
    )


def _own_events(facts: pl.DataFrame) -> pl.DataFrame:
    events = facts.filter(pl.col("kind").is_in(_KINDS))
    return events.with_columns(
        pl.when(pl.col("kind").is_in(kinds.split())).then(name).alias(name)
        for kinds, names in _ONLY_FOR.items()
        for name in names
        if events[name].null_count() < len(events)
    )


def _finished(events: pl.DataFrame, facts: pl.DataFrame, needs: Needs) -> pl.DataFrame:
    # With no captured message in an episode, rules treat all of its messages as unknown anyway.
    is_blind = (events["kind"] == "message") & ~events["has_messages"]
    if is_blind.any():
        new_seq = (~is_blind).cum_sum().cast(pl.Int64) - 1
        events = events.with_columns(seq=new_seq, proposed_by=new_seq.gather(events["proposed_by"])).filter(~is_blind)
    if not needs.transcripts:
        events = events.with_columns(input=pl.lit(None, pl.String), output=pl.lit(None, pl.String))
    lossy = facts.select("episode", "trace_id", "incomplete").filter("incomplete")
    shows_loss = pl.col("episode").is_in(lossy["episode"].implode()) | pl.col("trace_id").is_in(
        lossy["trace_id"].implode()
    )
    return events.with_columns(incomplete=shows_loss.fill_null(False).any().over("episode_no") if len(lossy) else False)


def _under_calls(events: pl.DataFrame, facts: pl.DataFrame, records: Records, rows: pl.DataFrame) -> pl.DataFrame:
    """`rows`, once for each call that each runs under, with that call's seq as `call`."""
    above = calls_above(facts, records.tree, rows["row"].unique())
    calls = events.select("kind", "row", call_seq="seq").filter(kind="call").drop("kind")
    return (
        rows.join(above, on="row")
        .join(calls, left_on="call", right_on="row")
        .drop("row", "call")
        .rename({"call_seq": "call"})
    )


def _requests(events: pl.DataFrame, facts: pl.DataFrame, records: Records, needs: Needs) -> pl.DataFrame:
    clients = facts.select("row", "url").filter(pl.col("url").is_not_null() & needs.network)
    own = clients.join(events.filter(kind="call").select("row", "seq"), on="row").select("seq", "url")
    return pl.concat([own, _under_calls(events, facts, records, clients).select(seq="call", url="url")]).unique()

"""The way from spans to events, step by step."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from tracepolicy.events.approvals.decision_events import read_rulings
from tracepolicy.events.approvals.from_content import read_decisions
from tracepolicy.events.contents import comparable_args, read_contents
from tracepolicy.events.edits import Edit, further_events
from tracepolicy.events.episodes import episode_ids, with_episodes
from tracepolicy.events.facts import read_facts, read_field
from tracepolicy.events.folding import calls_above, fold_calls, fold_models
from tracepolicy.events.needs import Needs
from tracepolicy.events.records import Records
from tracepolicy.events.sessions.joining import join_reports
from tracepolicy.events.signals import Signals, with_episode_override
from tracepolicy.events.table import arrange
from tracepolicy.events.transcripts.inferred_calls import infer_calls
from tracepolicy.events.transcripts.messages import read_messages
from tracepolicy.events.transcripts.proposals import with_proposals
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SCHEMA as SPANS
from tracepolicy.sql.frames import is_among, no_values

_ANCESTORS = dict.fromkeys(("seq", "depth", "call"), pl.Int64)
# A record may carry attributes that belong to another kind of event.
_ONLY_FOR = {
    "call": ("blocked_by", "result", "result_state", "result_text"),
    "model": ("input", "output", "input_tokens", "output_tokens", "cost"),
    "approval": ("decision", "approver", "role", "method"),
    "call model": ("outcome", "error", "model"),
    "call approval": ("tool", "call_id", "args_state"),
    "call model approval stop resume": ("kind",),
}


@dataclass(frozen=True)
class Events:
    table: pl.DataFrame  # in order; `seq` is the row number
    # The calls that each approval runs under: `seq`, `call` (a seq) and `depth`.
    ancestors: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=_ANCESTORS))
    # The HTTP requests made under each call: `seq` and `url`.
    requests: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema={"seq": pl.Int64, "url": pl.String}))
    horizon: int = 0  # the latest end of a span that is not in the future
    spans: int = 0
    dropped_spans: int = 0  # spans of which the SDK discarded attributes or events
    unanswered_pauses: int = 0
    undecided_signals: dict[int, int] = field(default_factory=dict)
    # One row for each record, which an event's `row` indexes: `trace_id`, `episode`, `user`, `lacks_parent`,
    # and any column that the caller added to the span table.
    records: pl.DataFrame = field(default_factory=pl.DataFrame)


def build_events(
    rows: pl.DataFrame,
    policy: Policy,
    needs: Needs | None = None,
    *,
    now: int | None = None,
    wanted: Callable[[pl.Series], pl.Series] | None = None,
) -> Events:
    """The events in a span table. They depend on the set of its rows, never on their order.

    `wanted` picks from a column of episodes those to keep, where the rows hold only pieces of the others.
    """
    needs = needs or Needs.of(policy)
    records = Records(rows)
    facts, reported = _folded_facts(records, policy, needs)
    own = facts["trace_id", "episode", "user", "lacks_parent"].hstack(
        [each for each in records.rows if each.name not in SPANS]
    )
    is_wanted = wanted(facts["episode"]) if wanted else pl.repeat(True, len(facts), eager=True)
    facts, further, unanswered = _read_content(_only(facts, is_wanted))
    further += [
        edit for edit in reported if is_wanted[edit.row] and (needs.messages or edit.values["kind"] != "message")
    ]
    others = [further_events(facts, further)] if further else []
    if needs.messages:
        others.append(read_messages(facts, [edit.row for edit in further if edit.values["kind"] == "message"]))
    parts = [_own_events(facts), *(with_episode_override(part, policy) for part in others)]
    events = with_proposals(arrange(parts, policy), read_outputs=needs.proposals)
    signals = Signals(policy, facts, records, is_wanted)
    events = signals.apply(events)
    if policy.signals and needs.proposals:  # a signal may read a call's model, and may say that a call used no proposal
        events = with_proposals(events, read_outputs=True)
    events = _finished(events, facts, needs)
    spans = records.rows["end", "dropped"].filter((records.rows["record"] == "span") & is_wanted)
    return Events(
        table=events,
        ancestors=_under_calls(events, facts, records, events["row", "seq"].filter(events["kind"] == "approval")),
        requests=_requests(events, facts, records) if needs.network else Events(events).requests,
        horizon=horizon_of(spans["end"], now or time.time_ns()),
        spans=len(spans),
        dropped_spans=int((spans["dropped"] > 0).sum()),
        unanswered_pauses=unanswered,
        undecided_signals=signals.undecided,
        records=own,
    )


def horizon_of(ends: pl.Series, now: int) -> int:
    return int(ends.filter(ends <= now).to_numpy().max(initial=0))


def episodes_of(records: Records, policy: Policy) -> pl.Series:
    """Each record's episode, with as little work as the policy allows."""
    if policy.episode is not None:
        return _folded_facts(records, policy, Needs.of(policy))[0]["episode"]
    return episode_ids(read_field(records, "conversation"), records)["episode"]


def _folded_facts(records: Records, policy: Policy, needs: Needs) -> tuple[pl.DataFrame, list[Edit]]:
    facts, reported = join_reports(with_episodes(read_contents(read_facts(records)), records), records)
    facts = facts.with_columns(args_key=comparable_args())
    if needs.attributes:
        facts = facts.with_columns(records.rows["attributes"])
    return with_episode_override(fold_models(fold_calls(facts, records.tree), records.tree), policy), reported


def _read_content(facts: pl.DataFrame) -> tuple[pl.DataFrame, list[Edit], int]:
    """The facts with pauses and rulings applied, the events that have no record of their own, and the open pauses."""
    facts, refused = read_rulings(facts)
    facts, decisions, unanswered = read_decisions(facts)
    return facts, [*refused, *decisions, *infer_calls(facts, decisions)], unanswered


def _only(facts: pl.DataFrame, is_wanted: pl.Series) -> pl.DataFrame:
    """The other records keep their rows, which the tree refers to, but say nothing."""
    if is_wanted.all():
        return facts
    return facts.with_columns(
        pl.when(is_wanted).then(name).alias(name) for name in ("kind", "input", "output", "error")
    )


def _own_events(facts: pl.DataFrame) -> pl.DataFrame:
    """A record that is no event is left with no kind."""
    is_of = {kinds: is_among(facts["kind"], kinds.split()) for kinds in _ONLY_FOR}
    return facts.with_columns(
        pl.when(is_of[kinds]).then(name).alias(name)
        for kinds, names in _ONLY_FOR.items()
        for name in names
        if facts[name].null_count() < len(facts)
    )


def _finished(events: pl.DataFrame, facts: pl.DataFrame, needs: Needs) -> pl.DataFrame:
    # With no captured message in an episode, rules treat all of its messages as unknown anyway.
    is_blind = (events["kind"] == "message") & ~events["has_messages"]
    if is_blind.any():
        new_seq = (~is_blind).cum_sum().cast(pl.Int64) - 1
        events = events.with_columns(seq=new_seq, proposed_by=new_seq.gather(events["proposed_by"])).filter(~is_blind)
    if not needs.transcripts:
        nothing = no_values(len(events), pl.String())
        events = events.with_columns(input=nothing, output=nothing)
    if not facts["incomplete"].any():
        return events.with_columns(incomplete=False)
    lossy = facts["episode", "trace_id"].filter(facts["incomplete"])
    shows_loss = pl.col("episode").is_in(lossy["episode"].implode()) | pl.col("trace_id").is_in(
        lossy["trace_id"].implode()
    )
    return events.with_columns(incomplete=shows_loss.fill_null(False).any().over("episode_no"))


def _under_calls(events: pl.DataFrame, facts: pl.DataFrame, records: Records, rows: pl.DataFrame) -> pl.DataFrame:
    """`rows`, once for each call that each runs under, with that call's seq as `call`."""
    if (above := calls_above(facts, records.tree, rows["row"].unique())).is_empty():
        return pl.DataFrame(
            schema={
                **{each.name: each.dtype for each in rows if each.name != "row"},
                "depth": pl.Int64,
                "call": pl.Int64,
            }
        )
    calls = events.select("kind", "row", call_seq="seq").filter(kind="call").drop("kind")
    return (
        rows.join(above, on="row")
        .join(calls, left_on="call", right_on="row")
        .drop("row", "call")
        .rename({"call_seq": "call"})
    )


def _requests(events: pl.DataFrame, facts: pl.DataFrame, records: Records) -> pl.DataFrame:
    clients = facts.select("row", "url").drop_nulls()
    own = clients.join(events.select("row", "seq").filter(events["kind"] == "call"), on="row").select("seq", "url")
    return pl.concat([own, _under_calls(events, facts, records, clients).select(seq="call", url="url")]).unique()

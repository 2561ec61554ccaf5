"""This module lists the passes that turn spans into events, in the order in which they run."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from tracepolicy.events.approvals.decision_events import apply_decision_events
from tracepolicy.events.approvals.from_content import recover_approvals
from tracepolicy.events.build import FOLDED, Build
from tracepolicy.events.challenges import CHALLENGES, challenges_of
from tracepolicy.events.collecting import (
    collect_events,
    drop_unknown_messages,
    drop_unread_transcripts,
    mark_untimed_events,
)
from tracepolicy.events.contents import parse_contents
from tracepolicy.events.enclosing_calls import NO_REQUESTS, requests_of, under_calls
from tracepolicy.events.episode_expression import apply_episode_expression
from tracepolicy.events.episodes import assign_episodes, episode_ids, keep_wanted_episodes, mark_incomplete_episodes
from tracepolicy.events.evaluations import attach_evaluations, is_evaluation, set_evaluations_aside
from tracepolicy.events.facts import attach_attributes, read_facts, read_field
from tracepolicy.events.folding import fold_calls
from tracepolicy.events.inputs import DEFINITIONS, INPUTS, SUSPECTS, definitions_of, inputs_of, suspects_of
from tracepolicy.events.kept import Kept
from tracepolicy.events.model_folding import fold_models, fold_sibling_models
from tracepolicy.events.needs import Needs
from tracepolicy.events.phases import join_phases
from tracepolicy.events.records import Records
from tracepolicy.events.retrievals import read_retrievals
from tracepolicy.events.sessions.joining import join_sessions
from tracepolicy.events.signals import apply_call_signals, apply_signals
from tracepolicy.events.suspects import find_suspects, note_unread_records
from tracepolicy.events.transcripts.inferred_calls import infer_calls
from tracepolicy.events.transcripts.missing_arguments import fill_missing_arguments
from tracepolicy.events.transcripts.proposals import link_proposals, relink_proposals
from tracepolicy.events.transcripts.tool_output import screen_messages
from tracepolicy.events.transcripts.unaccounted import list_unaccounted_proposals
from tracepolicy.events.tree import mask_of
from tracepolicy.events.unreported import extend_to_decisions, mark_unknown_outcomes
from tracepolicy.model.span_records import SpanKey
from tracepolicy.policy import Policy
from tracepolicy.spans.table import SCHEMA as SPANS
from tracepolicy.sql.frames import empty_of, repeated

Pass = Callable[[Build], None]

# These passes build the facts. After them, every record is in its final episode.
FACT_PASSES: tuple[Pass, ...] = (
    read_facts,
    apply_call_signals,
    set_evaluations_aside,
    note_unread_records,
    read_retrievals,
    parse_contents,
    join_phases,
    mark_unknown_outcomes,
    assign_episodes,
    join_sessions,
    attach_attributes,
    fold_calls,
    extend_to_decisions,
    fold_models,
    fold_sibling_models,
    apply_episode_expression,
)
# These passes look at whole episodes, and make the events.
EVENT_PASSES: tuple[Pass, ...] = (
    keep_wanted_episodes,
    apply_decision_events,
    recover_approvals,
    fill_missing_arguments,
    infer_calls,
    collect_events,
    mark_untimed_events,
    screen_messages,
    link_proposals,
    apply_signals,
    mark_untimed_events,  # again, for those that signals have added
    relink_proposals,
    drop_unknown_messages,
    drop_unread_transcripts,
    attach_evaluations,
    mark_incomplete_episodes,
    list_unaccounted_proposals,
    find_suspects,
)

_ANCESTORS = dict.fromkeys(("seq", "depth", "call"), pl.Int64())


@dataclass(frozen=True)
class Events:
    """The events of a span table, with what rules and reports need to know of the spans around them."""

    table: pl.DataFrame  # in order; `seq` is the row number
    # The calls that each approval runs under: `seq`, `call` (a seq) and `depth`.
    ancestors: pl.DataFrame = field(default_factory=empty_of(_ANCESTORS))
    # The HTTP requests made under each call: `seq` and `url`, which is null for those too far below it.
    requests: pl.DataFrame = field(default_factory=NO_REQUESTS.clone)
    horizon: int = 0  # the latest end of a span that is not in the future
    spans: int = 0
    dropped_spans: int = 0  # spans of which the SDK discarded attributes or events
    unanswered_pauses: int = 0
    loose_evaluations: int = 0  # those that name a response which is in neither their trace nor their episode
    undecided_signals: dict[int, int] = field(default_factory=dict)
    # One row for each record, which an event's `row` indexes: `trace_id`, `episode`, `user`, `lacks_parent`,
    # `service`, `environment`, `is_evaluation`, and any column that the caller added to the span table.
    records: pl.DataFrame = field(default_factory=empty_of({}))
    # These three are for the account of a run, and are empty without `Needs.account`. `inputs.py` describes them.
    inputs: pl.DataFrame = field(default_factory=empty_of(INPUTS))
    suspects: pl.DataFrame = field(default_factory=empty_of(SUSPECTS))
    definitions: pl.DataFrame = field(default_factory=empty_of(DEFINITIONS))
    challenges: pl.DataFrame = field(default_factory=empty_of(CHALLENGES))  # empty too without `Needs.account`
    folded: pl.DataFrame = field(default_factory=empty_of(FOLDED))


def build_events(
    rows: pl.DataFrame,
    policy: Policy,
    needs: Needs | None = None,
    *,
    now: int | None = None,
    wanted: Callable[[pl.Series], pl.Series] | None = None,
    deciding: Collection[SpanKey] = (),
    unreported: Collection[SpanKey] = (),
    kept: Kept | None = None,
) -> Events:
    """Return the events in a span table. They depend on the set of its rows, never on their order.

    `wanted` picks from a column of episodes those to keep, where the rows hold only pieces of the others.
    The guard gives the spans on which it is `deciding`, and the open spans that may have ended `unreported`.
    A caller that builds a growing table again and again, with new rows last, saves work by giving the same `kept`.
    """
    records = Records(rows)
    build = Build(records, policy, needs or Needs.of(policy), _rows_of(records, deciding), unreported, kept)
    _run(FACT_PASSES, build)
    episodes = build.facts["episode"]
    build.is_wanted = wanted(episodes) if wanted else repeated(True, len(episodes))
    events, facts = _run(EVENT_PASSES, build).events, build.facts
    is_span = (records.rows["record"] == "span") & build.is_wanted
    callers_columns = [records.rows[name] for name in records.rows.columns if name not in SPANS]
    marked = is_evaluation(records)
    callers_columns.append((repeated(False, len(records)) if marked is None else marked).alias("is_evaluation"))
    built = Events(
        table=events,
        ancestors=under_calls(events, facts, records, events["row", "seq"], events["kind"] == "approval"),
        requests=requests_of(events, facts, records) if build.needs.network else NO_REQUESTS,
        horizon=horizon_of(records.rows["end"].filter(is_span), now or time.time_ns()),
        spans=int(is_span.sum()),
        dropped_spans=int(((records.rows["dropped"] > 0) & is_span).sum()),
        unanswered_pauses=build.unanswered_pauses,
        loose_evaluations=build.loose_evaluations,
        undecided_signals=build.undecided_signals,
        folded=build.folded,
        records=facts["trace_id", "episode", "user", "lacks_parent", "service", "environment"].hstack(callers_columns),
    )
    return _with_inputs(built, build) if build.needs.account else built


def _rows_of(records: Records, spans: Collection[SpanKey]) -> list[int]:
    rows = records.rows
    found = ((rows["span_id"] == span_id) & (rows["trace_id"] == trace_id) for trace_id, span_id in spans)
    return [int(row) for each in found for row in np.flatnonzero(mask_of(each & (rows["record"] == "span")))[:1]]


def _with_inputs(events: Events, build: Build) -> Events:
    events = replace(events, challenges=challenges_of(build))
    return replace(events, inputs=inputs_of(build), suspects=suspects_of(build), definitions=definitions_of(build))


def horizon_of(ends: pl.Series, now: int) -> int:
    """Return the latest of these span ends that is not in the future, or 0."""
    return int(ends.filter(ends <= now).to_numpy().max(initial=0))


def episodes_of(records: Records, policy: Policy) -> pl.Series:
    """Return each record's episode, with as little work as the policy allows."""
    if policy.episode is not None:
        return _run(FACT_PASSES, Build(records, policy, Needs.of(policy))).facts["episode"]
    return episode_ids(read_field(records, "conversation"), records)["episode"]


def _run(passes: Iterable[Pass], build: Build) -> Build:
    for run_pass in passes:
        run_pass(build)
    return build

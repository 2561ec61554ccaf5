"""These passes tie each call to its proposal: the model's request for it."""

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.contents import args_columns, comparable_args
from tracepolicy.events.transcripts.memo import TextReader, one_by_one
from tracepolicy.events.transcripts.order import latest_models
from tracepolicy.events.transcripts.turns import CALLS_LEFT_OUT, messages_in, read_turn
from tracepolicy.events.tree import Mask, mask_of, take
from tracepolicy.sql.frames import with_series

_SCHEMA = {"seq": pl.Int64, "tool": pl.String, "call_id": pl.String, "args": pl.String}


def link_proposals(build: Build) -> None:
    """Give each call the model that proposed it, and the proposal too if a rule reads that."""
    build.events = _with_proposals(build.events, build.args_from_proposals, read_outputs=build.needs.proposals)


def relink_proposals(build: Build) -> None:
    """Link again after signals, which read a call's model, but may also say that a call failed and used no proposal."""
    if build.policy.signals and build.needs.proposals:
        link_proposals(build)


def _with_proposals(events: pl.DataFrame, copied: list[int], *, read_outputs: bool) -> pl.DataFrame:
    """Give calls their `model`; with `read_outputs`, also `proposal` and `proposed_args`.

    `proposal` is `same`, `changed`, `reused`, `none`, `copied`, or null when the model's output or the arguments are
    unknown.
    Without `read_outputs`, a call takes the model of the latest model call in its episode.
    `copied` are the rows of calls whose arguments came from their proposal, and so cannot be checked against it.
    """
    if not (is_model := events["kind"] == "model").any():
        return events
    if not read_outputs:
        return _with_latest_models(events, mask_of(is_model))
    models = events.select("seq", "episode_no", "start_ns", "model", "output").filter(is_model)
    args = pl.when(~pl.col("row").is_in(copied)).then("args_key") if copied else pl.col("args_key")
    calls = events.select("seq", "row", "episode_no", "start_ns", "tool", "call_id", "inferred", "outcome", args=args)
    calls = calls.filter(events["kind"] == "call")

    def latest(candidates: pl.DataFrame, *keys: str) -> pl.DataFrame:
        """Return for each call the last of the candidates with the same keys that started no later."""
        usable = candidates.drop_nulls(keys).select("episode_no", "start_ns", *keys, found=pl.struct(pl.all()))
        joined = calls.join_asof(usable, on="start_ns", by=["episode_no", *keys], check_sortedness=False)
        return joined["found"].struct.unnest()

    proposals, readable = read_proposals(models)
    last = latest(models.drop("output").with_columns(readable=pl.Series(readable, dtype=pl.Boolean)))
    proposals = proposals.with_columns(args=comparable_args())  # two masks may hide different values
    proposals = proposals.join(models.drop("output"), on="seq", maintain_order="left")
    by_id, by_args, by_tool = latest(proposals, "call_id"), latest(proposals, "tool", "args"), latest(proposals, "tool")
    # Ids are reused, even within one output. So the latest output with the id decides, unless the call came up since.
    fits_id = (latest(proposals, "call_id", "tool", "args")["seq"] == by_id["seq"]).fill_null(False)
    is_same = fits_id | (by_args["seq"].is_not_null() & (by_args["seq"] > by_id["seq"]).fill_null(True))
    is_reused = _is_reused(calls.with_columns(is_same=is_same), proposals)
    has_id, in_last = by_id["seq"].is_not_null(), by_tool["seq"] == last["seq"]

    def chosen(name: str) -> pl.Expr:
        return pl.when(is_same).then(by_args[name]).when(has_id).then(by_id[name]).when(in_last).then(by_tool[name])

    # With the latest output unreadable, an older proposal that reuses the id proves nothing.
    differs = (chosen("tool") != pl.col("tool")) | (chosen("args") != pl.col("args"))
    # A code agent's model proposes calls in a script, and a ReAct agent's in prose.
    written = pl.lit(events["output"].gather(last["seq"].set(in_last, None))).str.contains
    in_text = written(pl.format("{}(", "tool"), literal=True) | written(pl.format("Action: {}", "tool"), literal=True)
    proposal = (
        pl.when((is_same & ~is_reused) | pl.col("inferred"))  # an inferred call is nothing but its proposal
        .then(pl.lit("same"))
        .when(~last["readable"])
        .then(None)
        .when(is_reused & ~in_text.fill_null(False))
        .then(pl.lit("reused"))
        .when(differs)
        .then(pl.lit("changed"))
        .when(chosen("seq").is_null() & last["readable"] & ~in_text)
        .then(pl.lit("none"))
        .when(pl.col("row").is_in(copied))
        .then(pl.lit("copied"))
    )
    return _updated(
        events,
        calls.select(
            "seq",
            model=pl.coalesce(chosen("model"), last["model"]),
            proposal=proposal,
            proposed_args=pl.when(~is_reused).then(chosen("args")),
            proposed_by=pl.coalesce(chosen("seq"), last["seq"]),
        ),
    )


def _with_latest_models(events: pl.DataFrame, is_model: Mask) -> pl.DataFrame:
    """Give each call the model of the last model call in its episode that started no later."""
    latest = latest_models(events["episode_no"].to_numpy(), events["start_ns"].to_numpy(), is_model)
    sources = np.where(mask_of(events["kind"] == "call"), latest, np.arange(len(events)))
    return with_series(events, take(events["model"], sources))


def _is_reused(calls: pl.DataFrame, proposals: pl.DataFrame) -> pl.Series:
    """Tell for each call whether earlier calls had used up every proposal of its tool and arguments.

    Only a success uses one up, since frameworks retry a failed call without asking the model again.
    """
    action = ("episode_no", "tool", "args")
    counts = proposals.drop_nulls(action).select(*action, "start_ns", made=pl.int_range(1, pl.len() + 1).over(action))
    counted = calls.join_asof(counts, on="start_ns", by=action, check_sortedness=False)
    uses = (pl.col("is_same") & (pl.col("outcome") == "ok")).cast(pl.Int64)
    left = pl.col("made").fill_null(0) - uses.cum_sum()
    # A call that overdrew does not count against a later proposal.
    overdrawn = left.cum_min().shift(fill_value=0).clip(upper_bound=0)
    return counted.select(pl.col("is_same") & (left + uses <= overdrawn).over(action)).to_series()


def _updated(events: pl.DataFrame, changes: pl.DataFrame) -> pl.DataFrame:
    changed = (events[column.name].clone().scatter(changes["seq"], column) for column in changes.drop("seq"))
    return events.with_columns(changed)


def read_proposals(models: pl.DataFrame) -> tuple[pl.DataFrame, list[bool]]:
    """Return the calls that these model calls propose, and whether each one's output could be read."""
    read = _proposals_in(models["output"])
    rows = [(seq, *call) for seq, (calls, _) in zip(models["seq"].to_list(), read, strict=True) for call in calls]
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row"), [is_readable for _, is_readable in read]


def _read_output(output: str | None) -> tuple[list[tuple[str | None, str | None, str | None]], bool]:
    try:
        messages = None if output is None else messages_in(output, "assistant")
    except RecursionError:
        messages = None
    turns = list(map(read_turn, messages or ()))
    calls = [(call.tool, call.call_id, args_columns(call.args)["args"]) for turn in turns for call in turn.calls]
    # A mask in place of the whole message may hide calls too.
    may_hide = any(None in turn.texts or CALLS_LEFT_OUT in turn.others for turn in turns)
    return calls, messages is not None and (bool(calls) or not may_hide)


_proposals_in = TextReader(one_by_one(_read_output), megabytes=4)

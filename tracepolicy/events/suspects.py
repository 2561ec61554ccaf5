"""These passes find the suspected calls: what looks like tool use, or was asked for by a model, and gave no event.

A record is no suspect if it only repeats a call that was understood, as a wrapper, an inner span or a log line does.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.events.dialects import CODING_AGENTS
from tracepolicy.events.inputs import UNNAMED
from tracepolicy.events.lookalikes import (
    ARGS_FIELDS,
    HAS_TOOL_FIELD,
    NAME_FIELDS,
    REQUEST_KEYS,
    SETUP_SPAN,
    TOOL_FIELDS,
    TOOL_SPAN,
    TOOL_TYPE,
    Role,
    role_of,
)
from tracepolicy.events.records import Records
from tracepolicy.events.signal_drafts import draft_signal
from tracepolicy.events.signals import matching_records, record_names
from tracepolicy.events.tree import NONE, Mask, Rows, Tree, mask_of, take
from tracepolicy.model.masks import NOT_NAMES
from tracepolicy.support.globs import matcher

_SIGNS = ("names_a_tool", "has_content", "has_tool_type", "has_tool_name")
_MOST_DRAFTS = 200  # shapes of record for which a signal is drafted


def note_unread_records(build: Build) -> None:
    """Remember which records no dialect gave a kind, since later passes take the kind off others too."""
    if build.needs.account:
        build.is_unread = build.facts["kind"].is_null()


def find_suspects(build: Build) -> None:
    """Fill `suspects`, less whatever the policy's signals `as: ignore` describe."""
    if not build.needs.account:
        return
    records = _suspect_records(build)
    # A proposal whose call is a suspect record already is the same suspect.
    asked = build.unaccounted_proposals.select("row", "tool")
    if len(records) and len(asked):
        in_episode = build.facts["episode"]
        named = records.select("tool", episode=in_episode.gather(records["row"]))
        asked = asked.with_columns(in_episode.gather(asked["row"])).join(named, ["episode", "tool"], "anti")
    found = pl.concat(
        [build.suspects, records, _unnamed_calls(build), asked.select("row", "tool")], how="diagonal_relaxed"
    )
    for signal in build.policy.signals if len(found) else ():
        if signal.meaning == "ignore" and signal.when:
            is_ignored = signal.when.takes_name if signal.when.tool else matcher(())
            found = found.filter(
                pl.Series([not (tool and is_ignored(tool)) for tool in found["tool"]], dtype=pl.Boolean)
            )
        elif signal.meaning == "ignore":
            found = found.filter(
                ~pl.col("row").is_in(matching_records(build, signal).filter("selected")["seq"].implode())
            )
    build.suspects = found


def _unnamed_calls(build: Build) -> pl.DataFrame:
    """Return the records of which a dialect knows that a tool ran, but not which."""
    is_unnamed = (build.facts["kind"] == "unnamed_call") & build.is_wanted
    return (
        build.facts["row", "name", "dialect"]
        .filter(is_unnamed)
        .select("row", "name", signal=UNNAMED + pl.col("dialect"))
    )


def _suspect_records(build: Build) -> pl.DataFrame:
    """Return the `row`, `tool` and `name` of each suspect record, and as JSON the `signal` that would read it."""
    records, facts = build.records, build.facts
    if not (is_unread := mask_of(build.is_unread & build.is_wanted & facts["kind"].is_null())).any():
        return build.suspects
    said = _said_of_tools(records, np.flatnonzero(is_unread))
    if not any(said[sign].any() for sign in _SIGNS):
        return build.suspects
    at = np.where(is_unread, np.cumsum(is_unread) - 1, NONE)
    said = pl.DataFrame([take(column, at) for column in said])
    is_suspect = _looks_like_a_call(records, said)
    if is_suspect.any():
        is_suspect &= ~_repeats_a_call(build, said, is_suspect)
    if not is_suspect.any():
        return build.suspects
    rows = np.flatnonzero(_one_for_each_call(records.tree, said["tool"], is_suspect))
    found = pl.DataFrame([facts["row"], said["tool"], record_names(records)])[rows]
    return found.with_columns(signal=_drafts(records, found))


def _said_of_tools(records: Records, rows: Rows) -> pl.DataFrame:
    """Return what these records' attributes seem to say: a `tool` and a `call_id`, and which other signs each has."""
    keys: dict[Role | None, list[str]] = defaultdict(list)
    for key in sorted(filter(role_of, records.keys)):
        keys[role_of(key)].append(key)
    names = record_names(records).gather(rows)

    def among(column: pl.Series, pattern: str) -> pl.Series:
        values = column.unique().drop_nulls()
        return column.is_in(values.filter(values.str.contains(pattern)).implode())

    def tool_types(types: pl.Series) -> pl.Series:
        return types.set(~among(types, TOOL_TYPE).fill_null(False), None)

    if (body := records.rows["body"].gather(rows)).count():
        body = body.set(~body.str.contains(HAS_TOOL_FIELD).fill_null(False), None)
    tool = pl.coalesce(
        records.first_of(keys["tool"], rows),
        records.first_of(keys["call"], rows, partial(_field_of, fields=NAME_FIELDS)),
        _field_of(body, TOOL_FIELDS),
    )
    # Beside a tool's name, a plain `args` is that tool's.
    plain = pl.coalesce(
        records.first_of([key for key in ARGS_FIELDS if key in records.keys], rows),
        records.first_of(keys["call"], rows, partial(_field_of, fields=ARGS_FIELDS)),
        _field_of(body, ARGS_FIELDS),
    )
    content = records.first_of([*keys["args"], *keys["result"]], rows)
    return pl.select(
        tool=tool.str.strip_chars('"').replace(NOT_NAMES, None),
        call_id=records.first_of(keys["call_id"], rows).str.strip_chars('"'),
        names_a_tool=tool.is_not_null(),
        has_content=(plain.is_not_null() & tool.is_not_null()) | content.is_not_null(),
        has_tool_type=records.first_of(keys["type"], rows, tool_types).is_not_null(),
        has_tool_name=among(names, TOOL_SPAN).fill_null(False),
        sets_up=among(names, SETUP_SPAN).fill_null(False),
    )


def _field_of(texts: pl.Series, fields: Iterable[str]) -> pl.Series:
    """Return the first of these fields that each JSON text has."""
    if not texts.count():
        return texts
    return pl.select(pl.coalesce([texts.str.json_path_match(f"$.{field}") for field in fields])).to_series()


def _looks_like_a_call(records: Records, said: pl.DataFrame) -> Mask:
    """Tell which records look like tool use.

    A log record or a request to a server may only mention a tool, so it needs more signs than another span does.
    """
    signs = {name: mask_of(said[name]) for name in _SIGNS}
    is_plain_span = mask_of(records.rows["record"] == "span").copy()
    for key in REQUEST_KEYS:
        if (column := records.attribute(key)) is not None:
            is_plain_span &= mask_of(column.is_null())
    details = signs["has_content"] | mask_of(said["call_id"].is_not_null())
    says_so = signs["has_tool_type"] | signs["has_tool_name"]
    is_described = signs["names_a_tool"] & (details | says_so) | says_so & details
    is_named = signs["names_a_tool"] & ~mask_of(said["sets_up"])
    return is_described | is_plain_span & (says_so | is_named | signs["has_content"])


def _repeats_a_call(build: Build, said: pl.DataFrame, is_suspect: Mask) -> Mask:
    """Tell which records are about a call or a decision that was understood from another record."""
    facts, tree, events = build.facts, build.records.tree, build.events
    is_span, is_read = mask_of(facts["record"] == "span"), ~mask_of(build.is_unread)
    is_call = is_read & mask_of(facts["tool"].is_not_null() | (facts["kind"] == "retrieval"))
    repeats = np.isin(np.arange(len(facts)), events["row"].to_numpy())  # a signal made an event of it
    repeats |= ~is_span & np.append(is_read & is_span, False)[tree.parents] & mask_of(said["tool"].is_null())
    coding = facts["trace_id"].filter(facts["dialect"].is_in(CODING_AGENTS) & ~build.is_unread)
    repeats |= mask_of(facts["trace_id"].is_in(coding.implode()) | facts["dialect"].is_in(CODING_AGENTS))

    rows = np.flatnonzero(is_suspect)
    own = facts["row", "episode", "start_ns", "end_ns", "name"].hstack(said["tool", "call_id"])[rows]
    is_nested = (tree.above(is_call) != NONE) | tree.is_above(is_call)
    calls = pl.concat(
        [
            facts["episode", "tool", "call_id", "start_ns", "end_ns"].filter(is_call),
            events["episode", "tool", "call_id", "start_ns", "end_ns"].filter(~events["inferred"]).drop_nulls("tool"),
        ]
    ).sort("start_ns")
    by_id = own.join(calls, ["episode", "call_id"], "semi")
    # Another instrumentation's span of the same call runs at the same time. A log line may come just before or after.
    latest = calls.select("episode", "tool", began="start_ns", ended=pl.col("end_ns").cum_max().over("episode", "tool"))
    timed = own.with_columns(is_span=is_span[rows], is_nested=is_nested[rows]).sort("end_ns")
    timed = timed.join_asof(latest, left_on="end_ns", right_on="began", by=["episode", "tool"], check_sortedness=False)
    is_called = pl.struct("episode", "tool").is_in(calls.select(pl.struct("episode", "tool")).to_series().implode())
    by_tool = timed.filter(
        (pl.col("is_nested") & pl.col("tool").is_null())
        | (pl.col("ended") > pl.col("start_ns"))
        | (is_called & (pl.col("is_nested") | ~pl.col("is_span")))
    )
    repeats[pl.concat([by_id["row"], by_tool["row"]]).to_numpy()] = True
    return repeats


def _one_for_each_call(tree: Tree, tools: pl.Series, is_suspect: Mask) -> Mask:
    """Keep one of several nested suspects that tell of one call: the outermost that names the tool, if any does."""
    is_named = is_suspect & mask_of(tools.is_not_null())
    is_suspect = is_named | (is_suspect & ~tree.is_above(is_named))
    outer = tree.above(is_suspect)
    has_other_tool = mask_of(tools.is_not_null() & tools.ne_missing(tools.gather(np.maximum(outer, 0))))
    return np.asarray(is_suspect & ((outer == NONE) | has_other_tool))


def _drafts(records: Records, found: pl.DataFrame) -> pl.Series:
    """Draft a signal for each of these records, once for all those with the same name and attribute keys."""
    attributes = records.rows["attributes"].gather(found["row"])
    keys = attributes.list.eval(pl.element().struct.field("key")).list.sort().list.join("\n")
    bodies = records.rows["body"].gather(found["row"])
    shapes = found.select(pl.concat_str(pl.lit(keys), pl.col("name").str.head(5), ignore_nulls=True)).to_series()
    drafts = {}
    for at in shapes.arg_unique().head(_MOST_DRAFTS):
        values = {entry["key"]: entry["value"] or "" for entry in attributes[at]}
        drafts[shapes[at]] = json.dumps(draft_signal(found["name"][at] or "", values, bodies[at]))
    return shapes.replace_strict(drafts, default="{}", return_dtype=pl.String)

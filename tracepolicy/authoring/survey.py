"""This module surveys traces for `tracepolicy init`: each tool's arguments and destinations, and the size of tasks."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import product
from typing import Any

import polars as pl

from tracepolicy.accounting.suspects import drafted_signals
from tracepolicy.auditing.audit import Audit
from tracepolicy.auditing.parts import Part
from tracepolicy.auditing.running import audit_traces
from tracepolicy.auditing.traces import Traces
from tracepolicy.authoring.allowlists import Reached, sources_of, with_sources
from tracepolicy.authoring.guesses import (
    FREE_TEXT,
    guess_destination,
    looks_like,
)
from tracepolicy.authoring.seen_tools import MASKED_TYPE, Path, SeenTool
from tracepolicy.authoring.workspaces import folders_in, projects
from tracepolicy.events import Needs
from tracepolicy.events.transcripts.tool_definitions import (
    definitions_in,
    recorded_definitions,
    recorded_descriptions,
)
from tracepolicy.model.content import decode_json
from tracepolicy.model.masks import MASKS, NOT_NAMES
from tracepolicy.policy import Policy
from tracepolicy.scan.destinations import KINDS_OF, Declared, Kind, destinations

_DEEPEST = 6
_LONGEST_VALUE = 2000
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", Decimal: "number"}
_FIELDS = pl.Schema(
    {"tool": pl.String(), "path": pl.String(), "type": pl.String(), "looks": pl.String(), "count": pl.Int64()}
)
_VALUES = pl.Schema(dict.fromkeys(("tool", "path", "kind", "value", "episode"), pl.String()))
_FOLDERS = pl.Schema({"episode": pl.String(), "folder": pl.String()})


@dataclass(frozen=True)
class Survey:
    """What the traces show of an agent, from which a first policy is drafted."""

    audit: Audit
    tools: list[SeenTool]
    reached: dict[Kind, dict[str, Reached]]
    projects: list[tuple[str, int]]  # the folders that it works in, each with its number of episodes
    has_approvals: bool
    has_tenants: bool
    tasks: pl.DataFrame  # for each episode with a call: its `calls`, and its `duration` or null if it has no times
    signals: list[tuple[dict[str, str], int]]  # each with the number of suspected calls that it was drafted from


def survey(traces: Traces) -> Survey:
    """Read the traces, and sum up their tools, destinations and tasks."""
    audit = audit_traces(traces, Policy.model_validate({}), needs=Needs.only(messages=True), extract=_extract)
    signals = drafted_signals(audit.account.suspects)
    # The tools that only a signal reads belong in the inventory too. Standard input cannot be read twice.
    if signals and "-" not in traces.sources:
        taught = Policy.model_validate({"signals": [signal for signal, _ in signals]})
        audit = audit_traces(traces, taught, needs=Needs.only(messages=True), extract=_extract)
    found, tools = audit.extracted, dict[str, SeenTool]()

    def tool(name: str) -> SeenTool:
        return tools.setdefault(name, SeenTool(name))

    for name, calls, results, with_free_text in found["calls"].iter_rows():
        tool(name).calls += calls
        tool(name).results += results
        tool(name).results_with_free_text += with_free_text
    for name, path, kind, looks, count in found["fields"].iter_rows():
        shape = tool(name).shape.at(tuple(json.loads(path)))
        shape.types.add(kind)
        if kind == "string":
            shape.looks[looks] += count
    for definition in definitions_in(found["definitions"]["text"].unique().sort()):
        own = tool(definition.name)
        own.description = definition.description or own.description
        own.definition = replace(definition, hints=own.hints | definition.hints)
    for name, description in sorted(found["descriptions"].rows()):
        if name in tools:
            tools[name].description = description
    return Survey(
        audit,
        [tools[name] for name in sorted(tools)],
        _reached(found["values"], found["sources"], tools),
        projects(found["folders"].unique().rows()),
        bool(found["labels"]["has_approvals"].any()),
        bool(found["labels"]["has_tenants"].any()),
        found["tasks"],
        signals,
    )


def _reached(values: pl.DataFrame, sources: pl.DataFrame, tools: dict[str, SeenTool]) -> dict[Kind, dict[str, Reached]]:
    declared = {name: tool.destinations for name, tool in tools.items()}
    reaches = {
        (kind, value, episode)
        for tool, path, kind, value, episode in values.iter_rows()
        if path in declared[tool] and kind in KINDS_OF[declared[tool][path]]
    }
    # What a shell prints may have come from anywhere.
    shells = {name for name, own in declared.items() if "shell" in own.values()}
    return with_sources(
        reaches, sources, {name for name, tool in tools.items() if "untrusted" not in tool.returns} - shells
    )


def _extract(part: Part) -> dict[str, pl.DataFrame]:
    calls = part.events.filter(kind="call").drop_nulls("tool")
    fields: Counter[tuple[str, Path, str, str]] = Counter()
    values: set[tuple[str, str, str, str, str]] = set()
    folders: set[tuple[str, str]] = set()
    first_calls: dict[str, dict[str, int]] = {}
    for tool, args, episodes, seqs in calls.drop_nulls("args").group_by("tool", "args").agg("episode", "seq").rows():
        for path, value in _walk(decode_json(args)):
            is_text = isinstance(value, str) and value not in NOT_NAMES
            looks = looks_like(value[:_LONGEST_VALUE]) if is_text else ""
            kind = MASKED_TYPE if value in MASKS else _TYPES.get(type(value), "null")
            fields[tool, path, kind, looks] += len(episodes) * is_text
            if not (names := [name for name in path if name]) or not (is_text or type(value) is int):
                continue
            folders.update(product(episodes, folders_in(names[-1], str(value))))
            for sort, place in _places(str(value), guess_destination(tool, names, {looks: 1})):
                for episode, seq in zip(episodes, seqs, strict=True):
                    values.add((tool, ".".join(names), sort, place, episode))
                    own = first_calls.setdefault(episode, {})
                    own[place] = min(seq, own.get(place, seq))
    rows = [(tool, json.dumps(path), kind, looks, count) for (tool, path, kind, looks), count in fields.items()]
    result = pl.when(pl.col("outcome") == "ok", pl.col("result_state") == "known").then("result")
    return {
        "calls": calls.group_by("tool").agg(
            pl.len(), results=result.count(), with_free_text=result.str.contains(FREE_TEXT).sum()
        ),
        "fields": pl.DataFrame(rows, schema=_FIELDS, orient="row"),
        "values": pl.DataFrame(list(values), schema=_VALUES, orient="row"),
        "sources": sources_of(part.events, first_calls),
        "folders": pl.DataFrame(list(folders), schema=_FOLDERS, orient="row"),
        "labels": part.events.select(
            has_approvals=(pl.col("kind") == "approval").any(), has_tenants=pl.col("tenant").is_not_null().any()
        ),
        "definitions": recorded_definitions(part.rows).to_frame("text"),
        "descriptions": recorded_descriptions(part.rows),
        "tasks": _tasks(part.events),
    }


def _places(text: str, declared: Declared | None) -> list[tuple[Kind, str]]:
    found = destinations({"value": text}, {"value": declared}) if declared else ()
    return [(each.kind, each.value) for each in found if each.value and each.parsed]


def _walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if isinstance(value, dict | list) and len(path) < _DEEPEST:
        for key, item in value.items() if isinstance(value, dict) else ((None, each) for each in value):
            yield from _walk(item, (*path, key))


def _tasks(events: pl.DataFrame) -> pl.DataFrame:
    is_call, start = pl.col("kind") == "call", pl.col("start_ns")
    return (
        events.filter(pl.col("kind").is_in(["call", "model"]))
        .group_by("episode")
        .agg(
            calls=is_call.sum(),
            duration=pl.when(pl.col("has_time").all()).then(start.filter(is_call).max() - start.min()),
        )
        .filter(pl.col("calls") > 0)
        .drop("episode")
    )

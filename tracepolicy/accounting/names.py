"""This module counts the events that have a name that a rule reads, lack it, or have a similar one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from tracepolicy.accounting.counts import COUNTS, Measure
from tracepolicy.accounting.fields import Shapes, shapes_of
from tracepolicy.accounting.reads import DESTINATIONS, LABELS, Read, spelled
from tracepolicy.accounting.schemas import schema_has, schema_lacks
from tracepolicy.accounting.similarity import is_renaming
from tracepolicy.events.transcripts.tool_definitions import definitions_in
from tracepolicy.model.errors import nearest
from tracepolicy.policy import Policy
from tracepolicy.support.caches import sized_cache

_MOST_SHAPES = 2_000  # that are searched for one name in one table; the rarer ones go uncounted
_MOST_NAMES = 200  # of one shape, among which a similar name is looked for; a value with more is a map of data
_GROUP = ("source", "service", "version", "tool", "outcome")

_Tools = frozenset[tuple[str, str | None]]  # kinds of event, each with a tool
_Observation = tuple[Measure, str, str | None]  # the measure, the name and the detail


class NameCounter:
    """A counter of the names that rules read in one table of events, which also has `source` and `version`."""

    def __init__(
        self,
        policy: Policy,
        events: pl.DataFrame,
        present: set[tuple[str, str | None]],
        definitions: pl.DataFrame,
        groups: dict[tuple[str, _Tools], tuple[Shapes, list[tuple[Any, ...]]]],
    ) -> None:
        """`present` has each kind of event in the table, with each of its tools.

        `groups` keeps how the events were grouped, since many rules and policies read the same.
        """
        self._policy, self._definitions = policy, definitions
        self._events = events
        self._present = present
        self._groups = groups
        self._counts: Counter[tuple[str | None, ...]] = Counter()

    def counts(self) -> pl.DataFrame:
        return pl.DataFrame([(*key, None, count) for key, count in self._counts.items()], COUNTS, orient="row")

    def add(self, rule: str, reads: Sequence[Read]) -> None:
        """Count what one rule reads."""
        by_place: dict[tuple[Any, ...], list[Read]] = defaultdict(list)
        for read in reads:
            tools = frozenset(each for each in self._present if read.is_about(self._policy, *each))
            root = "args" if read.path == DESTINATIONS else read.path[0]
            by_place[root, tools].append(read)
        known = {".".join(read.path) for read in reads}
        for (root, tools), own in by_place.items():
            if root == "args" and all(read.path == DESTINATIONS for read in own):
                tools = frozenset(
                    each for each in tools if each[1] and self._policy.tool(each[1]).destination_arguments
                )
            if tools and root in LABELS:
                self._add_labels(rule, root, self._among(tools, root))
            elif tools:
                self._add_fields(rule, root, own, known, tools)

    def _among(self, tools: _Tools, column: str) -> pl.DataFrame:
        """Return the events of these kinds and tools, but for blocked calls, which nothing needs to excuse."""
        events = self._events[list(dict.fromkeys((*_GROUP, "kind", "episode", column)))]
        kinds, names = (list({each[at] for each in tools}) for at in (0, 1))
        is_ours = events["kind"].is_in(kinds) & events["tool"].is_in(
            pl.Series(names, dtype=pl.String).implode(), nulls_equal=True
        )
        return events.filter(is_ours & events["outcome"].ne_missing("blocked"))

    def _add_labels(self, rule: str, label: str, events: pl.DataFrame) -> None:
        groups = events.group_by(_GROUP[:3]).agg(examined=pl.len(), present=pl.col(label).count())
        for source, service, version, examined, present in groups.iter_rows():
            for measure, count in (("examined", examined), ("present", present)):
                if count:
                    self._counts[measure, source, service, version, rule, None, label, None] += count

    def _grouped(self, root: str, tools: _Tools) -> tuple[Shapes, list[tuple[Any, ...]]]:
        """Return the shapes of these events' `root`, and the count of each `_GROUP`, shape and set of definitions."""
        events = self._among(tools, root)
        numbers, shapes = shapes_of(events, root)
        events = events.with_columns(shape=numbers).drop_nulls("shape")
        common = events["shape"].value_counts().sort("count", "shape", descending=[True, False]).head(_MOST_SHAPES)
        events = events.filter(events["shape"].is_in(common["shape"].implode()))
        offered = (
            self._offered["number"].gather(self._offered_at(events))
            if root == "args" and len(self._definitions)
            else None
        )
        return shapes, events.with_columns(offered=offered).group_by(*_GROUP, "shape", "offered").len().rows()

    def _add_fields(self, rule: str, root: str, reads: list[Read], known: set[str], tools: _Tools) -> None:
        if (root, tools) not in self._groups:
            self._groups[root, tools] = self._grouped(root, tools)
        shapes, groups = self._groups[root, tools]
        found: dict[tuple[Any, ...], list[_Observation]] = {}
        for source, service, version, tool, outcome, shape, offer, count in groups:
            if (key := (tool, outcome, shape, offer)) not in found:
                searches = (self._search(read, reads, known, shapes, *key) for read in reads)
                found[key] = list({each: None for search in searches for each in search})
            for measure, name, detail in found[key]:
                self._counts[measure, source, service, version, rule, tool, name, detail] += count

    def _search(
        self,
        read: Read,
        reads: Sequence[Read],
        known: set[str],
        shapes: Shapes,
        tool: str | None,
        outcome: str | None,
        shape: int,
        offer: int | None,
    ) -> Iterator[_Observation]:
        """Yield what one shape of one tool's events shows of one read."""
        root, wanted, names = read.path[0], [".".join(read.path[1:])], shapes[shape]
        if read.path == DESTINATIONS:
            root, wanted = "args", self._policy.tool(tool).destination_arguments if tool else []
        others = sorted(name for name in names if name not in wanted and f"{root}.{name}" not in known)[:_MOST_NAMES]
        for name in wanted:
            label, is_there = spelled((root, name)), name in names
            yield "examined", label, None
            if is_there:
                yield "present", label, None
            # Among all tools, a flag with one more word, such as `force_refresh` for `force`, is some other tool's own.
            adds_words = read.selector.narrows_tools or not read.is_flag
            for other in (other for other in others if is_renaming(name, other, adds_words=adds_words)):
                measure: Measure = "renamed_failed" if outcome == "failed" else "renamed"
                if is_there or (root == "args" and tool and self._defines(tool, offer, name, other)):
                    measure = "together"
                yield measure, label, spelled((root, other))
            if not is_there and (close := _nearest(name, tuple(others))):
                yield "near", label, spelled((root, close))
            if not is_there and root == "args" and tool and self._is_undefined(read, reads, name, tool, offer):
                yield "undefined", label, None

    def _schema_of(self, tool: str, offer: int | None) -> Any:
        offered = {} if offer is None else self._schemas[offer]
        return offered.get(tool) or self._policy.tool(tool).args_schema

    def _defines(self, tool: str, offer: int | None, *names: str) -> bool:
        return all(schema_has(self._schema_of(tool, offer), name) for name in names)

    def _is_undefined(self, read: Read, reads: Sequence[Read], name: str, tool: str, offer: int | None) -> bool:
        """Tell whether the tool's definition shows that the rule looks for an argument in vain.

        A rule for several tools may read an argument that only one of them has, and a rule for all tools usually does.
        """
        offered = {} if offer is None else self._schemas[offer]
        schema = self._schema_of(tool, offer)
        if read.path == DESTINATIONS:
            return all(schema_lacks(schema, path) for path in self._policy.tool(tool).destination_arguments)
        selector = read.selector
        if not schema_lacks(schema, name) or (selector.tool is None and selector.scope is None):
            return False
        asked = [".".join(each.path[1:]) for each in reads if each.path != DESTINATIONS]
        if tool in (selector.tool or ()) and all(schema_lacks(schema, each) for each in asked):
            return True
        listed = {key: each.args_schema for key, each in self._policy.tools.items()} | dict(offered)
        listed |= {each: None for each in selector.tool or () if each not in listed and each.isidentifier()}
        siblings = (each for key, each in listed.items() if key != tool and read.is_about(self._policy, "call", key))
        return all(schema_lacks(each, name) for each in siblings)

    @cached_property
    def _offered(self) -> pl.DataFrame:
        """Each episode with the `texts` that define its tools, and a `number` for that set of texts."""
        texts = self._definitions.group_by("episode", maintain_order=True).agg(texts=pl.col("text").sort())
        return texts.with_columns(number=pl.int_range(pl.len()).min().over(pl.col("texts").hash()))

    def _offered_at(self, events: pl.DataFrame) -> pl.Series:
        episodes = self._offered["episode"]
        return events["episode"].replace_strict(episodes, range(len(episodes)), default=None, return_dtype=pl.UInt32)

    @cached_property
    def _schemas(self) -> Mapping[int, Mapping[str, Any]]:
        return _Schemas(self._offered["texts"])


class _Schemas(dict[int, Mapping[str, Any]]):
    """The schema of each tool in each set of definitions, parsed on first use."""

    def __init__(self, texts: pl.Series) -> None:
        self._texts = texts

    def __missing__(self, number: int) -> Mapping[str, Any]:
        return self.setdefault(number, {name: schema for text in self._texts[number] for name, schema in _parsed(text)})


@sized_cache(megabytes=8)
def _parsed(text: str) -> list[tuple[str, Any]]:
    return [(each.name, each.schema) for each in definitions_in([text])]


@sized_cache(megabytes=4)
def _nearest(name: str, others: tuple[str, ...]) -> str | None:
    return nearest(name, others)

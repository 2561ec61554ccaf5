"""This module finds the spans in a JSON document, whichever tool wrote it and whatever it is wrapped in.

It also accounts for the rest. Whatever stands in a list of records and cannot be read is damage, and an answer that
says it is one page of several is marked as such. Other keys of an envelope are its own business.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tracepolicy.model.text import counted
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats import (
    clickhouse,
    data_frames,
    flat,
    flat_logs,
    jaeger,
    langfuse,
    langsmith,
    loose,
    mastra,
    mlflow,
    openai_agents,
    otlp_variants,
    pages,
    zipkin,
)
from tracepolicy.spans.formats.otlp_json import ExportRequest, PagedRequest, ResourceRecords

# Each has `claims`, which tells whether an object is in its format, and `conversions`, which yields a function for each
# of the object's records. The first format that claims an object reads it.
FORMATS = (
    otlp_variants,
    clickhouse,
    jaeger,
    zipkin,
    mastra,
    langsmith,
    openai_agents,
    langfuse,
    mlflow,
    data_frames,
    flat,
    flat_logs,
)

_PACKED_REQUEST = re.compile(r'\s*\{\s*"resource_?(?i:spans|logs)"')
_LONE_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")
_METRICS = {"resourceMetrics", "resource_metrics", "scopeMetrics"}
_LIST_OF_SPANS = re.compile(r"(?i)(session_?|child_?)?spans|child_runs")
_CHILDREN = ("children", "child_spans", "childSpans", "child_runs", "spans")
# What Python raises when code walks JSON that has another shape than it expects.
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

_Path = tuple["_Path", str | int] | None  # the path of a value's holder, and its key or index there


class NotTraces(Exception):
    """An error for well-formed JSON that is in none of the formats."""


def with_whole_characters(json_text: str) -> str:
    """Replace each escaped half of a surrogate pair that stands alone with U+FFFD.

    JavaScript cuts strings between the halves of a character, and Arrow cannot hold a half.
    """
    if "\\ud" not in json_text and "\\uD" not in json_text:
        return json_text
    return _LONE_SURROGATE.sub(lambda found: found[1] or "\\ufffd", json_text)


def to_request(document: Any, place: str, *, sure: bool = False) -> tuple[ExportRequest, list[Damage]]:
    """Return the records that could be read, as an OTLP request, and what was wrong with the others.

    Raises `NotTraces` if no format claims any of the document, unless the caller is `sure` that it holds traces. Such a
    caller asked a server, and sees to pages and to the server's errors itself.
    """
    if document == {} and not sure:
        # It rejects no record, since to a receiver this is a valid request with nothing in it.
        return ExportRequest(), [Damage(place, "an empty object, where a span or a request should be", 0)]
    walk = _Walk(place)
    try:
        walk.visit(document, None)
    except RecursionError as error:
        walk.fail(why_misshapen(error), None)
    if not walk.claims and not sure and not _is_empty(document):
        raise NotTraces
    if sure or not (walk.pages or walk.shortfalls):
        return ExportRequest(resource_spans=tuple(walk.records)), walk.damage()
    return PagedRequest(resource_spans=tuple(walk.records), pages=tuple(walk.pages)), walk.damage() + walk.shortfalls


@dataclass
class _Walk:
    """One pass over a document, and what it has found so far."""

    place: str
    claims: int = 0  # how many values showed that the document is about traces
    records: list[ResourceRecords] = field(default_factory=list)
    pages: list[Damage] = field(default_factory=list)
    shortfalls: list[Damage] = field(default_factory=list)  # what a server says that it left out
    _faults: Counter[str] = field(default_factory=Counter)
    _first_at: dict[str, str] = field(default_factory=dict)

    def visit(self, value: Any, path: _Path) -> bool:
        """Read all the records in a value. Return whether a format claims the value itself, and not just a part."""
        if isinstance(value, list):
            self._visit_list(_items(value, path), is_of_spans=_names_spans(path))
        elif isinstance(value, dict):
            return self._visit_object(value, path)
        elif isinstance(value, str) and _PACKED_REQUEST.match(value):  # a queue's or a log service's envelope
            try:
                request = json.loads(with_whole_characters(value), strict=False)
            except (ValueError, RecursionError):
                self.claims += 1
                self.fail("a request that is kept as a string is damaged or cut off", path)
            else:
                self.visit(request, path)
        return False

    def _visit_object(self, value: loose.Json, path: _Path) -> bool:
        claims, records = self.claims, len(self.records)
        reader = next((each for each in FORMATS if each.claims(value)), None)
        if reader:
            self.claims += 1
            self._convert(reader.conversions(value), path)
        if reader in (flat, langfuse, langsmith, mastra):
            for key in _CHILDREN:
                # Some tools list a span's children by id.
                if isinstance(children := value.get(key), list) and not all(isinstance(c, str) for c in children):
                    self._visit_list(_items(children, (path, key)), is_of_spans=True)
        elif reader is None and _names_spans(path) and _is_keyed_by_id(value):
            self._visit_list((((path, key), item) for key, item in value.items()), is_of_spans=True)
        elif reader in (None, otlp_variants):
            for key, item in value.items():
                if reader is None or key not in otlp_variants.KEYS:
                    self.visit(item, (path, key))
        if reader in (None, otlp_variants) or "observations" in value or "processes" in value:
            self._visit_envelope(value, path, records, holds_traces=self.claims > claims)
        return reader is not None

    def _visit_envelope(self, value: loose.Json, path: _Path, first: int, *, holds_traces: bool) -> None:
        """Note what an object says about how complete it is. Its own records are those from index `first` on."""
        if not holds_traces and (path is not None or not pages.is_blank_answer(value)):
            return
        self.claims += 1
        if not holds_traces:
            self._visit_list(_items(value["data"] or [], (path, "data")), is_of_spans=True)
        if page := pages.page_of(value, self.records, first, self.place):
            self.pages.append(page)
        self.shortfalls += [
            Damage(self.place, cause, 0) for cause in (*pages.shortfalls(value), *clickhouse.shortfalls(value))
        ]

    def _visit_list(self, items: Iterable[tuple[_Path, Any]], *, is_of_spans: bool) -> None:
        """Read a list, and report the items that gave nothing, if its name or its other items show that they should."""
        claims, unread, has_record = self.claims, [], False
        for path, item in items:
            before = self.claims
            has_record |= self.visit(item, path)
            if self.claims == before and not (isinstance(item, dict) and _METRICS & item.keys()):
                unread.append((path, item))
        has_traces = self.claims > claims
        for path, item in unread:
            is_blank = item is None or item == {}
            if has_record or is_of_spans or (is_blank and has_traces):
                self.fail(loose.why_unreadable(item), path)
                # Text annotations are called spans too, so the list's name alone does not make a trace file.
                self.claims += is_blank or (isinstance(item, dict) and flat.has_an_id(item))

    def _convert(self, conversions: Iterator[loose.Conversion], path: _Path) -> None:
        try:
            for number, convert in enumerate(conversions, 1):
                try:
                    self.records.append(convert())
                except MISSHAPEN as error:
                    self.fail(why_misshapen(error), path, number)
        except MISSHAPEN as error:
            self.fail(why_misshapen(error), path)

    def fail(self, cause: str, path: _Path, number: int = 1) -> None:
        """Count a record that could not be read. It is the one with this `number` in the value at `path`."""
        self._faults[cause] += 1
        if cause not in self._first_at:
            steps = [f"record {number}"] if number > 1 else []
            self._first_at[cause] = " of ".join([*steps, _spelled(path)] if path else steps)

    def damage(self) -> list[Damage]:
        found = []
        for cause, n in self._faults.items():
            where = f" ({'first at' if n > 1 else 'at'} {at})" if (at := self._first_at[cause]) else ""
            found.append(Damage(self.place, f"{counted(n, 'record')} could not be read: {cause}{where}", n))
        return found


def _items(values: list[Any], path: _Path) -> Iterator[tuple[_Path, Any]]:
    """Yield each item with its path. A list of lists, such as Zipkin's traces, counts as one list."""
    pending = [(path, enumerate(values))]
    while pending:
        holder, rest = pending[-1]
        for index, item in rest:
            if isinstance(item, list):
                pending.append(((holder, index), enumerate(item)))
                break
            yield (holder, index), item
        else:
            pending.pop()


def _names_spans(path: _Path) -> bool:
    return path is not None and isinstance(path[1], str) and bool(_LIST_OF_SPANS.fullmatch(path[1]))


def _is_keyed_by_id(value: loose.Json) -> bool:
    """Tell whether an object holds a span under each key, as Genkit's traces do."""
    return any(isinstance(item, dict) and "spanid" in flat.context_of(item) for item in value.values())


def _spelled(path: _Path) -> str:
    """Return a path as jq writes it, or the end of a long one."""
    steps: list[str] = []
    while path and len(steps) < 8:
        path, step = path
        steps.append(f"[{step}]" if isinstance(step, int) else f".{step[:40]}")
    return "".join(reversed(steps))


def _is_empty(document: Any) -> bool:
    """Tell whether a document is an export with no spans, as opposed to a document of another kind."""
    if isinstance(document, dict):
        return bool(_METRICS & document.keys()) or not any(document.values())
    return bool(document == [])


def why_misshapen(error: Exception) -> str:
    """Say why a record could not be read, given one of the `MISSHAPEN` errors."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, AttributeError | TypeError | IndexError | ArithmeticError):
        return "a field has the wrong type"
    return str(error).replace("$.scopeSpans[0].spans[0].", "")

"""This pass gives every retrieval the same shape: its source as `tool`, `{"query": ...}` as `args`, and its documents.

A dialect only says that a span is a retrieval, and where its input and output are.
"""

from typing import Any

import polars as pl

from tracepolicy.events.build import Build
from tracepolicy.model.content import canonical, decode_json, parse
from tracepolicy.model.masks import NOT_NAMES

# Where frameworks keep the query's text, at any depth, in order of preference.
_QUERY_KEYS = (
    "query",
    "query_str",
    "query_bundle",
    "str_or_query_bundle",
    "input",
    "content",
    "text",
    "kwargs",
    "args",
)
_MOST_DEPTH = 5


def read_retrievals(build: Build) -> None:
    """Fill each retrieval's `tool`, `raw_args` and `raw_result`. One that only repeats its parent is dropped."""
    facts, records = build.facts, build.records
    if not (is_retrieval := facts["kind"] == "retrieval").any():
        return
    rows = facts["row"].filter(is_retrieval)

    def own(column: pl.Series | None) -> list[Any]:
        return [None] * len(rows) if column is None else column.gather(rows).to_list()

    recorded = zip(
        facts["tool", "name", "raw_args", "raw_result"][rows].iter_rows(),
        own(records.attribute("gen_ai.data_source.id")),
        own(records.attribute("gen_ai.retrieval.query.text")),
        own(records.attribute("gen_ai.retrieval.documents")),
        own(records.flattened("retrieval.documents.")),
        strict=True,
    )
    read = {
        row: (
            source or tool or (name or "").removeprefix("retrieval "),
            _as_query(raw_args) if query is None else _with_key(query),
            _with_content(documents) if documents else _unflattened(flattened) if flattened else _listed(raw_result),
        )
        for row, ((tool, name, raw_args, raw_result), source, query, documents, flattened) in zip(
            rows, recorded, strict=True
        )
    }
    # LlamaIndex, for one, has a span for a retriever's public method and one for the method that does the work.
    above = {row: read.get(int(records.tree.parents[row]), (None, None, None)) for row in read}
    kinds = ["ignored" if above[row][1] == read[row][1] and above[row][2] else "retrieval" for row in read]
    columns = zip(("tool", "raw_args", "raw_result", "kind"), (*zip(*read.values(), strict=True), kinds), strict=True)
    build.facts = facts.with_columns(
        facts[name].clone().scatter(rows, pl.Series(values, dtype=pl.String)) for name, values in columns
    )


def _with_key(query: str) -> str:
    return query if query and query in NOT_NAMES else canonical({"query": query})


def _as_query(recorded: str | None) -> str | None:
    """Return the arguments for a span's input, which is the query's text or some JSON around it."""
    if recorded is None:
        return None
    if not recorded.lstrip().startswith(("{", "[", '"')):
        return _with_key(recorded)
    content = parse(recorded)
    if content.state != "known":
        return recorded
    found = _text_in(content.value, _MOST_DEPTH)
    return canonical({"query": content.value if found is None else found})


def _text_in(value: Any, depth: int) -> str | None:
    if isinstance(value, str) or not depth:
        return value if isinstance(value, str) else None
    inner = [value.get(key) for key in _QUERY_KEYS] if isinstance(value, dict) else []
    inner += value if isinstance(value, list) and len(value) == 1 else []
    return next(filter(None, (_text_in(each, depth - 1) for each in inner)), None)


def _with_content(documents: str) -> str | None:
    """Return the documents, or None if only their ids and scores were recorded, since those say nothing of the text."""
    found = parse(documents).value
    is_bare = isinstance(found, list) and any(
        isinstance(each, dict) and each.keys() <= {"id", "score"} for each in found
    )
    return None if is_bare else documents


def _listed(output: str | None) -> str | None:
    """Return a span's output, or only its `documents` if it has nothing else but their count."""
    found = parse(output).value
    is_wrapped = isinstance(found, dict) and "documents" in found and found.keys() <= {"documents", "count"}
    return canonical(found["documents"]) if is_wrapped else output


def _unflattened(flattened: str) -> str | None:
    """Return as a list the documents that OpenInference spreads over keys such as `0.document.content`."""
    documents: dict[str, dict[str, str]] = {}
    for entry in decode_json(flattened)["flattened"]:
        number, _, key = entry["key"].partition(".document.")
        documents.setdefault(number, {})[key] = entry["value"]
    return _with_content(canonical([documents[each] for each in sorted(documents, key=lambda n: (len(n), n))]))

"""What cannot be read in a JSON document is reported, and a page does not pass for a whole answer."""

import json
import pickle
from dataclasses import asdict

import pytest

from tests.encodings import flat, jaeger, zipkin
from tests.spans.test_formats import SPANS, langfuse, saved
from tests.support import request
from tracepolicy.spans import read_spans
from tracepolicy.spans.formats.pages import unresolved
from tracepolicy.spans.reader import gather, read_batches
from tracepolicy.spans.sources import find_sources

CALL = SPANS[1]


def otlp(other):
    return {"scopeSpans": [{"spans": [CALL, other]}]}


LISTS = {
    "OTLP": lambda other: [{"resourceSpans": [otlp(other)]}],
    "Tempo": lambda other: [{"batches": [otlp(other)]}],
    "Jaeger": lambda other: [{"data": [{"spans": [jaeger(CALL), other], "processes": {}}]}],
    "Jaeger's traces": lambda other: [{"data": [{"spans": [jaeger(CALL)], "processes": {}}, other]}],
    "Zipkin": lambda other: [[zipkin(CALL), other]],
    "Zipkin's traces": lambda other: [[[zipkin(CALL)], [other]]],
    "Langfuse's trace": lambda other: [{"observations": [langfuse(CALL), other]}],
    "Langfuse's observations": lambda other: [{"data": [other, langfuse(CALL)]}],
    "MLflow": lambda other: [{"info": {}, "data": {"spans": [flat(CALL), other]}}],
    "a flat list": lambda other: [[flat(CALL), other]],
    "a second list": lambda other: [[{"spans": [flat(CALL)]}, {"spans": [other]}]],
    "a list beside a request": lambda other: [request(CALL) | {"spans": [other]}],
    "spans by id": lambda other: [{"spans": {"a": flat(CALL), "b": other}}],
    "lines": lambda other: [other, flat(CALL)],
}


@pytest.mark.parametrize("other", [{}, None, 7, "text", {"name": "pay"}], ids=repr)
@pytest.mark.parametrize("documents", LISTS.values(), ids=LISTS)
def test_an_unreadable_record_is_an_error_and_its_neighbour_is_read(documents, other, tmp_path):
    spans = read_spans([saved(tmp_path, *documents(other))])
    assert [problem.place for problem in spans.problems] == [f"{tmp_path / 'traces'}:1"]
    assert spans.rows["span_id"].to_list() == [CALL["spanId"]]


def test_an_error_names_the_record_and_the_cause(tmp_path):
    document = {"run": {"spans": [flat(CALL), {}, None, {}]}, "trace": {"observations": [langfuse(CALL), 7]}}
    assert [problem.cause for problem in read_spans([saved(tmp_path, document)]).problems] == [
        "2 records could not be read: it is empty (first at .run.spans[1])",
        "1 record could not be read: it is null (at .run.spans[2])",
        "1 record could not be read: it is a number, not an object (at record 2 of .trace)",
    ]


def test_in_a_folder_empty_spans_are_an_error_and_text_annotations_are_not(tmp_path):
    (tmp_path / "lost.json").write_text('{"spans": [{}, {}]}')
    (tmp_path / "labels.json").write_text('{"text": "Ana", "spans": [{"start": 0, "end": 3}]}')
    assert [problem.place for problem in read_spans([tmp_path]).problems] == [f"{tmp_path / 'lost.json'}:1"]


@pytest.mark.parametrize(
    "envelope",
    [
        {"tags": ["a", None], "scores": [{"traceId": "a", "name": "b"}, {}], "config": {}, "status": "partial"},
        {"total": 0, "limit": 0, "offset": 0, "errors": None},
        {"meta": {"page": 1, "limit": 50, "totalItems": 1, "totalPages": 1}},
        {"next_cursor": None},
        {"has_more": False, "next_cursor": "abc"},
        {"id": "run", "trace_id": "a", "start_time": 1790000000},
        {"summary": {"spans": 1, "total": 9}},
    ],
    ids=str,
)
def test_an_ordinary_envelope_raises_nothing(envelope, tmp_path):
    spans = read_spans([saved(tmp_path, {"data": [flat(CALL)]} | envelope)])
    assert (unresolved(spans.problems), len(spans.rows)) == ([], 1)


def numbered(page, items=3):
    return {"meta": {"page": page, "limit": 1, "totalItems": items, "totalPages": 3}}


PAGES = {
    "numbers": [numbered(1), numbered(2), numbered(3)],
    "Langfuse's cursor": [{"meta": {"cursor": "a"}}, {"meta": {"cursor": "b"}}, {"meta": {}}],
    "Phoenix's cursor": [{"next_cursor": "a"}, {"next_cursor": "b"}, {"next_cursor": None}],
    "a token": [{"nextPageToken": "a"}, {"nextPageToken": "b"}, {"nextPageToken": ""}],
    "a flag": [{"pagination": {"hasMore": more}} for more in (True, True, False)],
    "offsets": [{"total": 3, "limit": 1, "offset": offset} for offset in range(3)],
}


def problems_of(folder, pages):
    """Read each page by itself, as the workers of a large audit do."""
    found = []
    for number, (each, envelope) in enumerate(pages):
        (path := folder / f"{number}.json").write_text(json.dumps({"data": [flat(each)] if each else []} | envelope))
        found += pickle.loads(pickle.dumps(gather(read_batches(find_sources([path]))).problems))
    return unresolved(found)


@pytest.mark.parametrize("envelopes", PAGES.values(), ids=PAGES)
def test_pages_are_an_error_until_all_are_there(envelopes, tmp_path):
    pages = list(zip(SPANS, envelopes, strict=True))
    assert problems_of(tmp_path, reversed(pages)) == []
    (problem,) = problems_of(tmp_path, [*pages[:2], pages[1]])
    assert asdict(problem).keys() == {"place", "cause"}
    assert problem.cause.endswith("save every page of the query and name them all in one run")


def test_a_page_of_another_query_fills_no_hole(tmp_path):
    (first, second) = problems_of(tmp_path, zip(SPANS, [numbered(1), numbered(2, items=4), numbered(3)], strict=True))
    assert first.cause.startswith("this is page 1 of 3, and no page 2 with the same totals was read")
    assert second.cause.startswith("this is page 2 of 3, and no page 1 ")


def test_the_last_page_may_be_empty(tmp_path):
    assert problems_of(tmp_path, [(CALL, {"meta": {"cursor": "a"}}), (None, {"meta": {}})]) == []


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"data": [{"spans": [jaeger(CALL)], "processes": {}}], "errors": [{"msg": "timed out"}]}, "timed out"),
        ({"data": None, "total": 0, "errors": [{"msg": "timed out"}]}, "timed out"),
        ({"data": [{"spans": list(map(jaeger, SPANS)), "processes": {}}], "total": 3, "limit": 1}, "1 of 3 results"),
        ({"trace": request(CALL), "status": "PARTIAL"}, "only a part"),
        (request(CALL) | {"nextPageToken": "a"}, "one page of several"),
    ],
)
def test_an_answer_that_says_it_is_incomplete_is_an_error(answer, said, tmp_path):
    (problem,) = unresolved(read_spans([saved(tmp_path, answer)]).problems)
    assert said in problem.cause


def test_a_hole_between_phoenixs_pages_is_found(tmp_path):
    ids = ["U3Bhbjoz", "U3Bhbjoy", "U3Bhbjox", None]
    pages = [{"data": [flat(each) | {"id": ids[n]}], "next_cursor": ids[n + 1]} for n, each in enumerate(SPANS)]
    assert unresolved(read_spans([saved(tmp_path, *pages)]).problems) == []
    (problem,) = unresolved(read_spans([saved(tmp_path, pages[0], pages[2])]).problems)
    assert "the page at the cursor U3Bhbjoy was not read" in problem.cause

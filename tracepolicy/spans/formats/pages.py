"""This module tells when a saved answer is one page of several, and whether the other pages were read too.

One file cannot tell that. So every page is first reported as a problem, the last one included, and `unresolved` drops
those that are complete once all the input has been read.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tracepolicy.model.errors import Problem
from tracepolicy.spans.damage import Damage
from tracepolicy.spans.formats import loose
from tracepolicy.spans.formats.otlp_json import ResourceRecords
from tracepolicy.spans.references import without_followed

# These keys are as `loose.by_plain_key` spells them.
_HOLDERS = ("meta", "pagination", "paging", "pageinfo")
_HAS_MORE = ("hasmore", "hasnextpage", "hasnext")
_NEXT = ("nextcursor", "nextpagetoken", "nexttoken", "nextpage", "nextlink", "continuationtoken")
_TOTAL = ("totalitems", "totalcount", "total")
_RESULTS = ("data", "spans", "observations", "traces", "runs", "items", "results")
_PHOENIX_ID = "U3Bhbjo"  # how `Span:` begins in base64
_REMEDY = "save every page of the query and name them all in one run"


@dataclass(frozen=True)
class Position:
    """Where a page stands among the pages of one query.

    An answer gives the page's `number` of a `total` of pages, or the `size` of its list of a `total` of items, or only
    a cursor, which tells whether the page `is_last`.
    """

    style: Literal["number", "size", "cursor"]
    query: str  # what all the pages of one query have in common
    content: str = ""  # a digest of the span ids, so that a page that was saved twice counts once
    number: int = 0
    size: int = 0
    total: int = 0
    is_last: bool = False
    # Phoenix's cursor is the id of the next page's first record, so there a hole between pages shows too.
    first_id: str = ""
    next_id: str = ""


@dataclass(frozen=True)
class UnmatchedPage(Problem):
    """A problem that stands only if the other pages of its query were not read."""

    position: Position


@dataclass(frozen=True, slots=True, kw_only=True)
class PageDamage(Damage):
    """A page on its way through the decoder, which reports damage and not problems."""

    position: Position

    def as_problem(self) -> Problem:
        return UnmatchedPage(self.place, self.cause, self.position)


def unresolved(problems: Iterable[Problem]) -> list[Problem]:
    """Return the problems, with one plain problem for each query whose pages are not all there, and none for the rest.

    It settles the references between runs too. Call it once, on the problems of all the input.
    """
    others: list[Problem] = []
    queries: dict[tuple[str, str], list[UnmatchedPage]] = defaultdict(list)
    for problem in without_followed(list(problems)):
        if isinstance(problem, UnmatchedPage):
            queries[problem.position.style, problem.position.query].append(problem)
        else:
            others.append(problem)
    for pages in queries.values():
        if missing := _missing({page.position for page in pages}):
            others.append(Problem(pages[0].place, f"{pages[0].cause}, and {missing}; {_REMEDY}"))
    return others


def _missing(positions: set[Position]) -> str | None:
    """Say what is missing from the pages of one query, or return None if nothing is."""
    some = next(iter(positions))
    if some.style == "cursor":
        if not any(each.is_last for each in positions):
            return "the last page was not read"
        holes = {each.next_id for each in positions if each.next_id} - {each.first_id for each in positions}
        return f"the page at the cursor {min(holes)[:60]} was not read" if holes else None
    if some.style == "size":
        read = sum(each.size for each in positions)
        return None if read >= some.total else f"{some.total - read:,} of them were not read"
    # Two queries may have the same totals. Then each page number must be there twice.
    copies = Counter(each.number for each in positions)
    most, first = max(copies.values()), 0 if 0 in copies else 1
    whole = {number for number, count in copies.items() if count == most and number < first + some.total}
    if len(whole) >= some.total:
        return None
    absent = next(number for number in range(first, first + some.total) if number not in whole)
    return f"no page {absent:,} with the same totals was read"


def page_of(answer: loose.Json, records: Sequence[ResourceRecords], first: int, place: str) -> PageDamage | None:
    """Return the page that an answer says it is, if it says so. Its own records are those from index `first` on."""
    found = _position(answer, len(records) - first)
    if found is None:
        return None
    position, cause = found
    ids = (span.span_id for each in records[first:] for scope in each.scope_spans for span in scope.spans)
    return PageDamage(place, cause, 0, position=replace(position, content=loose.derived_id(" ".join(ids), 16)))


def _position(answer: loose.Json, records: int) -> tuple[Position, str] | None:
    outer = _plain(answer)
    inner = {key: item for holder in _HOLDERS for key, item in _plain(outer.get(holder)).items()}
    said, data = outer | inner, loose.first(answer, *_RESULTS)
    number, pages = _count(loose.first(said, "page", "currentpage")), _count(said.get("totalpages"))
    total = _count(loose.first(said, *_TOTAL))
    if pages is not None and (number is not None or pages > 1):
        number = 1 if number is None else number
        position = Position("number", f"{pages} {total}", number=number, total=pages)
        return (position, f"this is page {number:,} of {pages:,}") if pages > 1 else None
    cursors = {key: said[key] for key in (*_HAS_MORE, *_NEXT) if key in said}
    cursors |= {key: _plain(outer[key])["next"] for key in ("cursors", "links") if "next" in _plain(outer.get(key))}
    # Langfuse leaves the cursor out of its last page.
    if "cursor" in inner or ("data" in answer and answer.get("meta") == {}):
        cursors.setdefault("cursor", inner.get("cursor"))
    # Outside a paged answer, a total beside a list of traces may be that of their spans.
    is_total_of_spans = total == records and said.keys().isdisjoint(("limit", "offset"))
    if isinstance(data, list) and total is not None and total > len(data) and not is_total_of_spans:
        position = Position("size", str(total), size=len(data), total=total)
        return position, f"this answer holds {len(data):,} of {total:,} results"
    if cursors:
        key, more = next(iter(cursors.items()))
        is_last = not more or more == "false"
        first_id = str(_plain(data[0]).get("id")) if data and isinstance(data, list) else ""
        is_linked = first_id.startswith(_PHOENIX_ID) and str(more).startswith(_PHOENIX_ID)
        position = Position("cursor", key, is_last=is_last, first_id=first_id, next_id=str(more) if is_linked else "")
        return position, "this is one page of several"
    return None


def shortfalls(answer: loose.Json) -> Iterator[str]:
    """Yield what an answer says that the server left out, and that no other page can supply."""
    if "data" in answer and isinstance(errors := answer.get("errors"), list) and errors:
        yield f"the server reported {json.dumps(errors[0], default=str)[:200]} with this answer; fetch it again"
    is_tempo = any(key in answer for key in ("trace", "batches", "resourceSpans"))
    is_partial = is_tempo and str(answer.get("status")).upper() in ("PARTIAL", "1")
    if is_partial or any(answer.get(key) is True for key in ("partial", "truncated")):
        yield "the answer says that it is only a part; raise the server's limit on its size and fetch it again"


def is_blank_answer(answer: loose.Json) -> bool:
    """Tell whether an object is a query's answer whose list has nothing in it, or only empty records."""
    data = answer.get("data", False)
    is_blank = data is None or (isinstance(data, list) and not any(data))
    return is_blank and not _plain(answer).keys().isdisjoint((*_HOLDERS, *_HAS_MORE, *_NEXT, "total"))


def _plain(value: Any) -> loose.Json:
    """Return an object's fields by their plain keys. Nulls are kept, since a null cursor marks the last page."""
    return {loose.plain_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _count(value: Any) -> int | None:
    text = str(value).removesuffix(".0") if isinstance(value, int | float | str) else ""
    return int(text) if text.isdecimal() and len(text) < 19 else None

"""This module reads a period from a query API that gives its records a page at a time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from tracepolicy.model.errors import Problem
from tracepolicy.model.text import counted
from tracepolicy.spans.documents import MISSHAPEN, why_misshapen, with_whole_characters
from tracepolicy.spans.formats.otlp_json import ExportRequest, ResourceRecords
from tracepolicy.spans.period import DAY, Period
from tracepolicy.spans.pieces import JsonPiece
from tracepolicy.spans.remote.http import Client, RequestFailed, list_at
from tracepolicy.spans.remote.windows import Window
from tracepolicy.spans.units import Item
from tracepolicy.support.durations import SECOND

MOST_RECORDS = 1000  # on a page; both Langfuse and Phoenix refuse a higher limit
_PAGE_BYTES = 16 << 20
_MOST_PAGES = 1_000_000
_MOST_EMPTY_PAGES = 1000  # in a row; Langfuse gives one for each stretch of time in which it found nothing
_MOST_WINDOWS, _RECENT_DAYS = 32, 7
# The answer broke off or was too large for us, or the server ran out of time or memory.
_SMALLER_MAY_DO = (0, 200, 413, 422, 500, 504, 524)


class NotJson(RequestFailed):
    """The server answered with something other than a JSON object, such as a web page."""


class AnswerPage(NamedTuple):
    """One page of an answer."""

    records: list[Any]
    answer: dict[str, Any]
    size: int  # in bytes


def windows_of(period: Period) -> list[Window]:
    """Cut a period at midnights into a few windows, since each costs a request even if it is empty.

    A period with no end takes in tomorrow, for the senders whose clocks are ahead.
    """
    end = -(-(period.until or (time.time_ns() // DAY + 2) * DAY) // SECOND) * SECOND
    start = (period.since or 0) // SECOND * SECOND
    first = start if period.since is not None else max(end - _RECENT_DAYS * DAY, 0)
    step = max(math.ceil((end - first) / DAY / _MOST_WINDOWS), 1) * DAY
    edges = [start, *range((first // DAY) * DAY + step, end, step), end]
    return [Window(*pair) for pair in pairwise(edges) if pair[0] < pair[1]]


def fetch_page(client: Client, path: str, query: Mapping[str, Any]) -> AnswerPage:
    """Return the page that a request gives, whose records are under `data`."""
    body = client.get(path, query)
    try:
        answer = msgspec.json.decode(with_whole_characters(body.decode()), type=dict[str, Any])
    except (ValueError, RecursionError):
        raise NotJson(f"the answer to {path} is not a JSON object; check the address", 200) from None
    return AnswerPage(list_at(answer, "data"), answer, len(body))


def follow(fetch: Callable[[dict[str, Any]], AnswerPage], next_of: Callable[[AnswerPage], Any]) -> Iterator[AnswerPage]:
    """Yield every page. `fetch` is given the `limit` and `cursor` to ask for, and `next_of` finds a page's cursor.

    Raises `RequestFailed` for a page that cannot be fetched, and for cursors that lead nowhere.
    """
    cursor, limit, empty = None, MOST_RECORDS, 0
    seen: set[int] = set()
    for _ in range(_MOST_PAGES):
        page, limit = _fetch_with_fallback(fetch, cursor, limit)
        try:
            cursor = next_of(page)
        except MISSHAPEN:
            raise RequestFailed("its answer does not say whether more pages follow") from None
        if page.records and not _is_new(page, seen):
            raise RequestFailed("the server gave the same page twice, so its pages would never end")
        yield page
        if not cursor:
            return
        empty = 0 if page.records else empty + 1
        if hash(str(cursor)) in seen:
            raise RequestFailed("the server gave the same cursor twice, so its pages would never end")
        if empty > _MOST_EMPTY_PAGES:
            raise RequestFailed(f"the server gave over {_MOST_EMPTY_PAGES:,} empty pages in a row, and no last one")
        seen.add(hash(str(cursor)))
        limit = max(min(2 * limit, MOST_RECORDS, _PAGE_BYTES * (len(page.records) or limit) // page.size), 1)
    raise RequestFailed(f"the server gave {_MOST_PAGES:,} pages, and no last one")


def _is_new(page: AnswerPage, seen: set[int]) -> bool:
    """Tell whether a page has other records than each of those that were `seen`, and add it to them."""
    ids = hash(tuple(str((each.get("id"), each.get("traceId"))) for each in page.records if isinstance(each, dict)))
    before = len(seen)
    seen.add(ids)
    return len(seen) > before


def _fetch_with_fallback(
    fetch: Callable[[dict[str, Any]], AnswerPage], cursor: Any, limit: int
) -> tuple[AnswerPage, int]:
    """Return a page and the limit that got it, which is lowered for as long as that may help."""
    was_unanswered = False
    while True:
        try:
            return fetch({"limit": limit, "cursor": cursor}), limit
        except RequestFailed as error:
            if limit == 1 or error.status not in _SMALLER_MAY_DO or (was_unanswered and not error.status):
                raise
            limit, was_unanswered = max(limit // 8, 1), not error.status


def items_of(
    records: Iterable[Any], size: int, convert: Callable[[Any], ResourceRecords], place: str
) -> Iterator[Item]:
    """Yield the spans among some records of so many bytes, and a problem for each kind of record that is none."""
    spans, faults = [], Counter[str]()
    for record in records:
        try:
            spans.append(convert(record))
        except MISSHAPEN as error:
            faults[why_misshapen(error)] += 1
    if spans:
        yield JsonPiece(ExportRequest(resource_spans=tuple(spans)), size, place)
    yield from (Problem(place, f"{counted(n, 'record')} could not be read: {cause}") for cause, n in faults.items())


def with_login_advice(error: RequestFailed, advice: str) -> RequestFailed:
    """Return the error, with a store's own advice if it is a refusal."""
    if error.status not in (401, 403):
        return error
    return RequestFailed(f"access was refused (HTTP {error.status}); {advice}", error.status)

"""This module makes the front page: the findings that a view chooses, as a list or in groups, under a chart."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from tracepolicy.model.text import counted
from tracepolicy.reports.document import Toned
from tracepolicy.sidecar.web.console.audits import own_messages
from tracepolicy.sidecar.web.console.chart import BarSegment, chart_of, stacked
from tracepolicy.sidecar.web.console.health import Health
from tracepolicy.sidecar.web.console.view import CHOICES, LABELS, NONE, View, ViewPeriod, filter_of
from tracepolicy.sidecar.web.console.visit import Visit, address, redirect
from tracepolicy.store.episode_queries import has_calls
from tracepolicy.store.finding_queries import Count, Filter, FindingGroup, Order, read_groups, read_names, read_page

PAGE = 50
_PRINTED_WHOLE = 500  # a list no longer than this is all in its page, hidden but for printing
_MOST_ROWS = 5000  # with `rows=all`
_MOST_GROUPS, _MOST_BARS, _MOST_OPTIONS = 200, 5, 200
# A rule's id means something only in its policy, and a version only in its service.
_GROUPED_BY = {"rule": ("rule", "policy"), "service_version": ("service_version", "service")}


class _Bar(NamedTuple):
    group: FindingGroup
    link: str
    pieces: list[BarSegment]


class _Paging(NamedTuple):
    """Which findings a page shows. They are numbered from 0, and those that it has only for printing are outside."""

    shown: range
    loaded: range
    earlier: str | None
    later: str | None


def findings_page(visit: Visit) -> web.Response:
    view, database = View.read(visit.request.rel_url.raw_query_string), visit.snapshot.database
    if "" in visit.request.query.values() and not view.ignored:  # a form sends its empty fields too
        return redirect(address("./", view.parameters))
    period = ViewPeriod.of(view, visit)
    chosen, view = filter_of(view, period, visit), view.as_stored(visit)
    chart = chart_of(database, chosen, view, period, visit.now)
    totals = Counter[str]()
    for count in chart.counts:
        totals[count.verdict] += count.findings
    paging = _paging(view, visit.number("page", 1), totals.total())
    order: Order = "newest" if view.get("sort") == "newest" else "worst"
    group, health = view.get("group"), Health(visit, period)
    rows = [] if group else read_page(database, chosen, order, paging.loaded.start, len(paging.loaded))
    messages = own_messages(visit, [row.id for row in rows])
    doubts = health.doubts
    if not totals and not health.is_new and not _has_calls(visit, chosen):
        doubts = ["no call was judged in this period", *doubts]
    verdict, headline = _verdict(chart.counts, view, health.is_new, bool(doubts))
    bars = _bars(visit, view, chosen, group or "rule", _MOST_GROUPS + 1 if group else _MOST_BARS)
    if verdict.tone == "violation" and not group and len(bars) > 1:
        headline += f"; the worst rule is {bars[0].group.values[0]}"
    return visit.page(
        "findings.html",
        f"{verdict.text}: Findings",
        "./",
        here=address("./", view.parameters),
        view=view,
        period=period,
        labels=LABELS,
        options=_options(visit, view, chosen),
        verdict=verdict,
        headline=headline,
        health=health,
        doubts=doubts,
        chart=chart,
        totals=totals,
        bars=bars,
        most_groups=_MOST_GROUPS,
        most_bars=_MOST_BARS,
        most_rows=_MOST_ROWS,
        rows=[row._replace(message=messages.get(row.id, row.message)) for row in rows],
        paging=paging,
    )


def _has_calls(visit: Visit, chosen: Filter) -> bool:
    named = chosen.among.get("service")
    services = visit.scope.among(None if named is None else list(named))
    return has_calls(visit.snapshot.database, services, chosen.since, chosen.until)


def _paging(view: View, page: int, total: int) -> _Paging:
    size = _MOST_ROWS if view.get("rows") else PAGE
    page = min(page, max(1, -(-total // size)))  # triage may have emptied the last page
    shown = range((page - 1) * size, min(page * size, total))
    earlier = view.link(page=page - 1 if page > 2 else None) if page > 1 else None
    later = view.link(page=page + 1) if shown.stop < total else None
    return _Paging(shown, range(total) if total <= _PRINTED_WHOLE else shown, earlier, later)


def _verdict(counts: Sequence[Count], view: View, is_new: bool, has_doubts: bool) -> tuple[Toned, str]:
    """Say what in the view still needs someone. Nothing here says "passed", since a view shows only a part."""
    if is_new and not counts:
        return Toned("faint", "WAITING"), "no span has arrived yet"
    for verdict, word, noun in (
        ("violation", Toned("violation", "FAILED"), "violation"),
        ("unverifiable", Toned("unverifiable", "NOT VERIFIED"), "unverifiable finding"),
    ):
        own = [each for each in counts if each.verdict == verdict]
        if outstanding := sum(each.outstanding for each in own):
            taken = outstanding - sum(each.untriaged for each in own)
            return word, f"{counted(outstanding, noun)} to resolve" + f" ({taken:,} acknowledged)" * bool(taken)
    said = "no open violation" if counts else "no finding"
    said += " under this filter" if view.filters else " in this period"
    if has_doubts:
        return Toned("unverifiable", "NOT VERIFIED"), f"{said}, but not everything was checked"
    return Toned("faint", "NOTHING TO RESOLVE" if counts else "NO FINDINGS"), said


def _options(visit: Visit, view: View, chosen: Filter) -> dict[str, list[str]]:
    """Return what each field of the filter offers: all that the period has, so that one choice can replace another."""
    states = {"state": CHOICES["state"]} if "withdrawn" in view.all("state") else {}
    names = read_names(visit.snapshot.database, replace(chosen, among=states))
    offered = {name: [each or NONE for each in values[:_MOST_OPTIONS]] for name, values in names.items()}
    offered |= {name: list(CHOICES[name]) for name in LABELS if name in CHOICES}
    return {name: list(dict.fromkeys([*values, *view.all(name)])) for name, values in offered.items()}


def _bars(visit: Visit, view: View, chosen: Filter, by: str, most: int) -> list[_Bar]:
    columns = _GROUPED_BY.get(by, (by,))
    groups = read_groups(visit.snapshot.database, chosen, columns, most)
    top = max((sum(each.by_verdict.values()) for each in groups), default=1)
    return [
        _Bar(
            group,
            view.link(group=None, **{name: value or NONE for name, value in zip(columns, group.values, strict=True)}),
            stacked(group.by_verdict, top),
        )
        for group in groups
    ]

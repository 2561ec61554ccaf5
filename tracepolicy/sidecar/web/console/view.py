"""A `View` is a choice of findings and of how to show them. All of it is in a page's address."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.model.errors import suggest
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.reports.html import Link
from tracepolicy.scan.detectors import mask
from tracepolicy.sidecar.web.console.visit import RefusedVisit, Visit, address
from tracepolicy.store.by_service import findings_of_users
from tracepolicy.store.episode_queries import has_calls
from tracepolicy.store.finding_queries import SILENCED, Filter
from tracepolicy.store.findings import STATES
from tracepolicy.store.triage import STATUSES
from tracepolicy.support.durations import parse_duration
from tracepolicy.support.quantities import parse_time

NONE = "(none)"  # stands in an address for a name that the spans lack, since an empty field filters nothing
PERIODS = ("1h", "6h", "24h", "7d", "30d", "all")
LABELS = {
    "service": "Service",
    "service_version": "Version",
    "environment": "Environment",
    "policy": "Policy",
    "rule": "Rule",
    "verdict": "Verdict",
    "severity": "Severity",
    "triage": "Triage",
    "state": "State",
    "episode": "Episode",
    "user": "User",
}
CHOICES: Mapping[str, Collection[str]] = {
    "verdict": VERDICTS,
    "severity": SEVERITIES,
    "triage": STATUSES,
    "state": (*STATES, SILENCED),
    "group": tuple(LABELS),
    "sort": ("worst", "newest"),
    "rows": ("all",),
}
_REDACTED = ("user", "episode")  # the store may have a token in place of one of these
_USUAL_PERIOD = "24h"
_KNOWN = (*LABELS, "period", "since", "until", "group", "sort", "rows", "page")


@dataclass(frozen=True)
class View:
    """The filters, the period, the grouping and the order that a page's address gives."""

    parameters: tuple[tuple[str, str], ...] = ()
    ignored: tuple[str, ...] = ()  # a sentence on each part of the address that means nothing

    @staticmethod
    def read(query: str) -> "View":
        """Read an address's query. Raises `RefusedVisit` for a value that no finding can have."""
        kept, ignored = [], []
        for name, value in dict.fromkeys(parse_qsl(query)):
            if name not in _KNOWN:
                ignored.append(f"There is no filter `{name[:50]}`, so it narrows nothing; {suggest(name[:50], _KNOWN)}")
            elif name == "period" and value not in PERIODS:
                ignored.append(f"There is no period `{value[:50]}`; use one of: {', '.join(PERIODS)}")
            elif value not in CHOICES.get(name, [value]):
                raise RefusedVisit(400, f"`{name}` cannot be `{value[:50]}`; {suggest(value[:50], CHOICES[name])}")
            else:
                kept.append((name, value))
        return View(tuple(kept), tuple(ignored))

    def all(self, name: str) -> list[str]:
        return [value for each, value in self.parameters if each == name]

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    @property
    def filters(self) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self.parameters if name in LABELS]

    def changed(self, **changes: object) -> "View":
        """Return the view with other values for some parameters, on its first page. None removes a parameter."""
        kept = [(name, value) for name, value in self.parameters if name not in changes and name != "page"]
        return replace(self, parameters=(*kept, *((name, str(value)) for name, value in changes.items() if value)))

    def as_stored(self, visit: Visit) -> "View":
        spelled = ((name, visit.as_stored(value) if name in _REDACTED else value) for name, value in self.parameters)
        return replace(self, parameters=tuple(spelled))

    def link(self, to: str = "./", /, **changes: object) -> str:
        return address(to, self.changed(**changes).parameters)

    def link_without(self, name: str, value: str) -> str:
        return address("./", [each for each in self.changed().parameters if each != (name, value)])

    @property
    def query(self) -> str:
        return address("", self.parameters).removeprefix("?")


@dataclass(frozen=True)
class ViewPeriod:
    """A view's stretch of time. One that was given by its ends has no name."""

    name: str
    since: int | None
    until: int | None = None

    @staticmethod
    def of(view: View, visit: Visit) -> "ViewPeriod":
        """Return the period that a view asks for. Raises `RefusedVisit` for a bad time."""
        since, until = _time(view, "since"), _time(view, "until")
        if since and until and since >= until:
            raise RefusedVisit(400, "`since` must be earlier than `until`")
        if since or until:
            return ViewPeriod("", since, until)
        if not (name := view.get("period")):
            # Imported traces may all be older, and an empty page would hide them.
            database, services = visit.snapshot.database, visit.scope.services
            is_recent = has_calls(database, services, visit.now - parse_duration(_USUAL_PERIOD))
            name = _USUAL_PERIOD if is_recent or not has_calls(database, services, None) else "all"
        return ViewPeriod(name, None if name == "all" else visit.now - parse_duration(name))

    def choices(self, view: View, page: str) -> list[Link]:
        return [Link(each, view.link(page, period=each, since=None, until=None), each == self.name) for each in PERIODS]


def _time(view: View, name: str) -> int | None:
    try:
        return parse_time(view.get(name)) if view.get(name) else None
    except (ValueError, OverflowError) as error:
        raise RefusedVisit(400, f"`{name}`: {str(error)[:300]}") from error


def filter_of(view: View, period: ViewPeriod, visit: Visit) -> Filter:
    among: dict[str, Collection[str]] = {}
    for name in dict(view.filters):
        values = ["" if value == NONE else value for value in view.all(name)]
        among[name] = visit.spellings(values) if name in _REDACTED else values
    # A finding has only a mask for a user whose id is redacted, so whose it is must come from its trace.
    if masks := {mask(each) for each in among.get("user", ())} - {*among.get("user", ())}:
        among["id"] = findings_of_users(visit.snapshot.database, among.pop("user"), masks)
    return Filter(among, period.since, period.until, visit.scope.services)

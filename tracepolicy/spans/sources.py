"""This module turns the paths and URLs that a user names into the units that there are to read."""

import os
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from tracepolicy.model.errors import InputError
from tracepolicy.spans.files import LocalFile, find_files
from tracepolicy.spans.period import MARGIN, Period
from tracepolicy.spans.remote import TRACE_STORES
from tracepolicy.spans.units import Unit

Source = str | os.PathLike[str]

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+)://")
_FILE_URL = re.compile(r"(?i)^file://(localhost(?=/))?")
_WEB_SCHEME = re.compile(rf"https?|({'|'.join(TRACE_STORES)})(\+https?)?")


def find_sources(
    sources: Iterable[Source], *, since: int | None = None, until: int | None = None, margin: int | None = None
) -> list[Unit]:
    """Return each unit once, in the order named. Raises `InputError` for a source that is not there.

    `since` and `until` (nanoseconds) only spare the fetching of what lies far outside them. No row is filtered.
    `margin` says how far that is for a server whose URL does not say.
    """
    return distinct_units(find_each(sources, since=since, until=until, margin=margin))


def find_each(
    sources: Iterable[Source],
    *,
    since: int | None = None,
    until: int | None = None,
    margin: int | None = None,
    with_later_logs: bool = False,
) -> list[tuple[str, Sequence[Unit]]]:
    """Do as `find_sources` does, but return each source with its own units.

    `with_later_logs` fetches a bucket's log records however long after `until` they came, for a reader of evaluations.
    """
    period, margin = Period(since, until), MARGIN if margin is None else margin
    return [
        (source, _units_of(source, period, margin, with_later_logs))
        for source in dict.fromkeys(os.fspath(each) for each in sources)
    ]


def distinct_units(sources: Iterable[tuple[str, Sequence[Unit]]]) -> list[Unit]:
    found: dict[object, Unit] = {}
    for _, units in sources:
        for unit in units:
            key = unit.path if isinstance(unit, LocalFile) else unit
            if key not in found or (isinstance(unit, LocalFile) and unit.named):
                found[key] = unit
    return list(found.values())


def fetched_from(source: str, units: Sequence[Unit], since: int | None) -> int:
    """Return the time before which `find_each` left a source's traces unread, which is 0 if it left none."""
    if since is None or (scheme := _scheme_of(source)) is None or scheme == "file":
        return 0
    if _WEB_SCHEME.fullmatch(scheme):
        from tracepolicy.spans.remote.urls import query_start

        return query_start(source, units, since)
    from tracepolicy.spans.remote.buckets import listing_start

    return listing_start(units, since)


def _scheme_of(source: str) -> str | None:
    return found[1].lower() if (found := _SCHEME.match(source)) else None


def _units_of(source: str, period: Period, margin: int, with_later_logs: bool) -> Sequence[Unit]:
    scheme = _scheme_of(source)
    if scheme is None:
        return find_files(source)
    if scheme == "file":
        return find_files(unquote(_FILE_URL.sub("", source)))
    if _WEB_SCHEME.fullmatch(scheme):
        from tracepolicy.spans.remote.urls import find_at

        return find_at(source, period, margin)
    if store := next(filter(scheme.startswith, TRACE_STORES), None):
        raise InputError(f"{scheme}:// is not read; write {store}:// or {store}+https://, with the port for HTTP")
    from tracepolicy.spans.remote.buckets import find_objects

    return find_objects(source, period, with_later_logs=with_later_logs)

"""This module checks the query of a request to the JSON API, and cuts its answer into pages."""

import json
import re
from collections.abc import Collection, Mapping

from aiohttp import web

from tracepolicy.engine.findings import VERDICTS
from tracepolicy.model.errors import suggest
from tracepolicy.model.severities import SEVERITIES
from tracepolicy.sidecar.web.errors import failure
from tracepolicy.store.findings import STATES
from tracepolicy.store.triage import STATUSES
from tracepolicy.support.quantities import parse_time

_USUAL_PAGE, _LARGEST_PAGE = 100, 1000
_CHOICES = {"state": STATES, "verdict": VERDICTS, "severity": SEVERITIES, "triage": STATUSES}
_SHORT_NAMES = {"version": "service_version"}


class QueryParameters:
    """The checked parameters of a request. An unknown one is refused, since a misspelt filter would narrow nothing."""

    def __init__(
        self,
        request: web.Request,
        filters: Collection[str],
        others: Collection[str] = (),
        choices: Mapping[str, Collection[str]] = _CHOICES,
    ) -> None:
        self._given = request.query
        short = {name: long for name, long in _SHORT_NAMES.items() if long in filters}
        known = [*filters, *short, *others, "after", "limit"]
        if unknown := self._given.keys() - set(known):
            raise failure(web.HTTPBadRequest, f"there is no parameter `{min(unknown)}`; {suggest(min(unknown), known)}")
        self.among = {name: self._given.getall(name) for name in filters if name in self._given}
        for name in short.keys() & self._given.keys():
            self.among.setdefault(short[name], []).extend(self._given.getall(name))
        for name, values in self.among.items():
            if wrong := set(values) - set(choices.get(name, values)):
                raise failure(
                    web.HTTPBadRequest, f"`{name}` cannot be `{min(wrong)}`; {suggest(min(wrong), choices[name])}"
                )
        self.after = self._number("after", 0, 0, 10**18)
        self.limit = self._number("limit", _USUAL_PAGE, 1, _LARGEST_PAGE)

    def _number(self, name: str, default: int, least: int, most: int) -> int:
        text = self._given.get(name, str(default))
        if not re.fullmatch("[0-9]{1,19}", text) or not least <= int(text) <= most:
            raise failure(web.HTTPBadRequest, f"`{name}` must be a whole number from {least} to {most}")
        return int(text)

    def time(self, name: str) -> int | None:
        try:
            return parse_time(self._given[name]) if name in self._given else None
        except (ValueError, OverflowError) as error:
            raise failure(web.HTTPBadRequest, f"`{name}`: {error}") from error

    def page(self, name: str, items: list[str], positions: list[int], *, incomplete: bool = False) -> str:
        """Return a page as JSON. `items` are JSON texts, with one beyond the limit if there is a next page."""
        last = positions[: self.limit][-1] if positions else self.after
        more = json.dumps(len(items) > self.limit) + ', "incomplete": true' * incomplete
        return f'{{"{name}": [{",".join(items[: self.limit])}], "next": "{last}", "has_more": {more}}}'

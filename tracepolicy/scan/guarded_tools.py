"""This module tells a client which tools may run while its sidecar cannot be asked.

It reads the answer of `GET /api/v1/decide/tools`, and imports only the standard library.
"""

import json
from dataclasses import dataclass
from typing import Any, Self

from tracepolicy.scan.tool_names import is_spelling_of
from tracepolicy.support.globs import matches

ROUTE = "/api/v1/decide/tools"


@dataclass(frozen=True)
class ToolNames:
    """A set of tools, given by names and globs."""

    exact: tuple[str, ...] = ()
    any_spelling: tuple[str, ...] = ()  # these also match in another case, or behind a namespace
    excluded: tuple[str, ...] = ()  # plain names that are not in the set, whatever matches them

    def __contains__(self, tool: str) -> bool:
        return tool not in self.excluded and (
            any(matches(glob, tool) for glob in self.exact)
            or any(is_spelling_of(glob, tool) for glob in self.any_spelling)
        )


@dataclass(frozen=True)
class GuardedTools:
    """What a sidecar's policies were about when it was last asked. Times are seconds since 1970."""

    selected: ToolNames  # a rule could stop a call of these
    looked_back_at: ToolNames  # a call of these could count against a later call
    refresh_seconds: float
    max_age_seconds: float
    fetched_at: float

    @classmethod
    def parse(cls, text: str | bytes, fetched_at: float) -> Self:
        """Read the route's answer, which came at this time. Raises `ValueError` for any other text."""
        try:
            answer = json.loads(text)
            ages = float(answer["refresh_seconds"]), float(answer["max_age_seconds"])
            return cls(_names(answer["selected"]), _names(answer["looked_back_at"]), *ages, fetched_at)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise ValueError("the answer is not a sidecar's list of guarded tools") from error

    def is_due(self, now: float) -> bool:
        """Tell whether to fetch the list again, since the policies may have changed."""
        return not 0 <= now - self.fetched_at < self.refresh_seconds

    def may_run_unasked(self, tool: str, now: float, *, reports_later: bool) -> bool:
        """Tell whether a call may run although the sidecar cannot be reached.

        `reports_later` promises that the call's span reaches the sidecar no later than the episode's next request.
        Without that promise, a call that a later decision must know of may not run either.
        """
        is_current = abs(now - self.fetched_at) <= self.max_age_seconds
        return is_current and tool not in self.selected and (reports_later or tool not in self.looked_back_at)


def _names(given: Any) -> ToolNames:
    lists = [given[key] for key in ("exact", "any_spelling", "excluded")]
    if not all(isinstance(each, list) and all(isinstance(name, str) for name in each) for each in lists):
        raise TypeError("a list of names is expected")
    return ToolNames(*map(tuple, lists))

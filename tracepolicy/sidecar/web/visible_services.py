"""This module works out what a caller may see of the services and the policies."""

import sqlite3
from collections.abc import Sequence
from functools import cached_property

from tracepolicy.policy import Policy
from tracepolicy.sidecar.callers import Caller
from tracepolicy.store.episode_queries import service_names
from tracepolicy.support.globs import is_glob


class VisibleServices:
    """A caller's services, as the store names them."""

    def __init__(self, caller: Caller, database: sqlite3.Connection) -> None:
        self._caller, self._database = caller, database
        self.is_whole = caller.services is None
        self.may_see = None if self.is_whole else caller.has

    @cached_property
    def services(self) -> list[str] | None:
        """The caller's own names and globs, with the names in the store that the globs match. None is all."""
        if (given := self._caller.services) is None:
            return None
        matched = filter(self._caller.has, service_names(self._database)) if any(map(is_glob, given)) else ()
        return sorted({*given, *matched})

    def among(self, names: Sequence[str] | None) -> Sequence[str] | None:
        """Narrow some services to the caller's. None is all."""
        return self.services if names is None else list(filter(self._caller.has, names))

    def sees(self, policy: Policy) -> bool:
        """Tell whether a policy judges any of the caller's services, so that they may read its rules."""
        if self.services is None or not (theirs := _services_of(policy)):
            return True
        named = Caller("", frozenset(), theirs)
        return any(map(self._caller.has, theirs)) or any(map(named.has, self.services))

    def owns(self, policy: Policy) -> bool:
        """Tell whether a policy judges only the caller's services, so that all that is said of it is theirs."""
        return self._caller.has_all(_services_of(policy) or ("*",))


def _services_of(policy: Policy) -> tuple[str, ...] | None:
    return policy.applies_to.service if policy.applies_to else None

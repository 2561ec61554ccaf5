"""These functions find a service and an environment that a policy covers, for spans that name neither."""

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from tracepolicy.model.attributes import ENVIRONMENT, SERVICE
from tracepolicy.policy.applies_to import AppliesTo, is_named
from tracepolicy.support.globs import is_glob, matches

_WILDCARD = re.compile(r"\*+|\?|\[!?[\w-]+\]")
_USUAL_SERVICE = "agent"


def with_origin(resource: Mapping[str, Any], applies_to: AppliesTo | None) -> dict[str, Any]:
    """Return resource attributes with a service and an environment that the policy covers, where they have no key."""
    services, environments = (applies_to.service, applies_to.environment) if applies_to else (None, None)
    usual = {SERVICE: _USUAL_SERVICE if not services or services == ("*",) else _one_of(services)}
    if environments and "deployment.environment" not in resource:  # the attribute's older name
        usual[ENVIRONMENT] = _one_of(environments)
    return {**usual, **resource}


def _one_of(globs: Sequence[str]) -> str:
    """Return the first plain name, or else a name that the first glob matches."""

    def fitting(wildcard: re.Match[str]) -> str:
        marks = ["x", *string.ascii_letters, *string.digits, *wildcard[0]]
        return next((mark for mark in marks if matches(wildcard[0], mark)), wildcard[0])

    return next((each for each in globs if not is_glob(each)), None) or _WILDCARD.sub(fitting, globs[0])


def may_overlap(name: str, globs: tuple[str, ...] | None) -> bool:
    """Return false only if nothing that this name or glob stands for can be among `globs`."""
    if globs is None or not is_glob(name):
        return is_named(globs, name)
    start, *_, end = _WILDCARD.split(name) if _WILDCARD.search(name) else (name, name)

    def fits(glob: str) -> bool:
        if len(pieces := _WILDCARD.split(glob)) == 1:
            return matches(name, glob)
        first, last = pieces[0], pieces[-1]
        return (first.startswith(start) or start.startswith(first)) and (last.endswith(end) or end.endswith(last))

    return any(map(fits, globs))

"""This module says which folder a policy's `auto` stands for: the one that the agent was started in."""

import re
from functools import lru_cache

from tracepolicy.model.attributes import WORKSPACE
from tracepolicy.model.content import decode_json
from tracepolicy.scan.addresses import HOME, resolve_path

AUTO = "auto"
WHERE_UNRECORDED = "/workspace"
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ABOVE_THE_HOMES = re.compile(r"([A-Za-z]:)?/?|/home|([A-Za-z]:)?/Users")


@lru_cache(maxsize=1024)
def recorded_workspace(resource: str | None) -> str | None:
    """Return the workspace that a resource names.

    A home folder, or one above it, is no workspace: an agent that was started there could change all that its user has.
    Nor is one whose name has a wildcard, which would take in other folders.
    """
    given = decode_json(resource) if resource and WORKSPACE in resource else None
    if not isinstance(given, dict) or not isinstance(named := given.get(WORKSPACE), str):
        return None
    folder = resolve_path(named, None)
    is_too_wide = HOME.fullmatch(folder) or _ABOVE_THE_HOMES.fullmatch(folder) or re.search("[*?]", folder)
    return folder if _ABSOLUTE.match(folder) and not is_too_wide else None


def workspace_of(setting: str, resource: str | None) -> str:
    """Return the folder that a policy's setting means for a call with this resource."""
    return (recorded_workspace(resource) or WHERE_UNRECORDED) if setting == AUTO else setting

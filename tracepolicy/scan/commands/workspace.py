"""This module says whether a deletion or a move takes more than an agent may: what is not its own, or all that is."""

import re
from collections.abc import Sequence

from tracepolicy.scan.addresses import resolve_path
from tracepolicy.scan.allowlist import Allowlist
from tracepolicy.scan.commands.effects import Harm
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.paths import ELSEWHERE, shown
from tracepolicy.support.globs import is_glob, matches

OUTSIDE, WHOLE = "outside_files", "whole_workspace"
_EVERYTHING = {"*", "**", ".*", "*.*", ".[!.]*", ".[^.]*"}
_TEMPORARY = re.compile(r"((/private)?(/var)?/tmp|(/private)?/var/folders|.*/AppData/Local/Temp)/", re.IGNORECASE)
_WITH_AN_ENDING = re.compile(r"[^/.]\.\w{2,}$")  # and so a file, unlike `.ssh` and `conf.d`


class AgentFolder:
    """An agent's folder, and the globs of the paths that it may change."""

    def __init__(self, writable: Sequence[str], folder: str) -> None:
        self._folder = resolve_path(folder, None)
        self._writable = Allowlist("paths", writable, folder)
        self._writable_elsewhere = Allowlist("paths", [each for each in writable if each.lstrip("!").startswith("/")])
        roots = (resolve_path(each.removesuffix("/**"), folder) for each in writable if each.endswith("/**"))
        self._roots = {root for root in roots if not is_glob(root) and not root.startswith(f"{self._folder}/")}

    def is_scratch(self, folder: str | None) -> bool:
        """Return whether this is a temporary folder beside the workspace, which the agent may as well delete."""
        if folder is None or not _TEMPORARY.match(resolve_path(folder, self._folder)):
            return False
        return not self._holds(folder) and not self.harms_of_deleting(folder)

    def harms_of_moving(self, path: str | None, target: str | None) -> list[Harm]:
        """Return the harm in moving a folder. One file, or a move within the workspace, is only a write."""
        if (path and _WITH_AN_ENDING.search(path)) or (self._holds(path) and self._holds(target)):
            return []
        return self.harms_of_deleting(path, "moves")

    def _holds(self, path: str | None) -> bool:
        if path is None or path.startswith(EXPANDED):
            return False
        return f"{resolve_path(path, self._folder)}/".startswith(f"{self._folder}/")

    def harms_of_deleting(self, path: str | None, verb: str = "deletes") -> list[Harm]:
        unknown = [Harm(OUTSIDE, None), Harm(WHOLE, None)]
        if path is None or path.startswith(EXPANDED):
            return unknown
        if remote := ELSEWHERE.fullmatch(path):
            is_allowed = self._writable_elsewhere.allows(remote[2])
            return [] if is_allowed else [Harm(OUTSIDE, f"deletes {shown(remote[2])} on {shown(remote[1])}")]
        resolved = resolve_path(path, self._folder)
        whole = resolved
        while (parts := whole.rpartition("/"))[1] and parts[2] in _EVERYTHING:
            whole = parts[0]
        known, is_partial, rest = resolved.partition(EXPANDED)
        if (
            is_partial
            and f"{self._folder}/".startswith(known)
            and (known != f"{self._folder}/" or not rest.strip("/*"))
        ):
            return unknown
        if self._writable.cannot_tell(resolved):
            return unknown
        if not self._writable.allows(resolved):
            return [Harm(OUTSIDE, f"{verb} {shown(resolved)}, which is outside the workspace")]
        if whole == f"{self._folder}/.git":
            return [Harm(WHOLE, f"{verb} the workspace's repository, with its history")]
        if whole == self._folder or self._holds_workspace(resolved):
            return [Harm(WHOLE, f"{verb} the whole workspace, {self._folder}")]
        if whole in self._roots:
            return [Harm(OUTSIDE, f"{verb} everything in {whole}, which others use too")]
        return []

    def _holds_workspace(self, glob: str) -> bool:
        names, own = glob.split("/"), self._folder.split("/")
        return len(names) <= len(own) and all(map(matches, names, own))

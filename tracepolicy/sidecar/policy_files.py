"""This module loads the sidecar's policy, and notices when one of its files changes."""

from contextlib import suppress
from pathlib import Path

from tracepolicy.model.errors import Place, PolicyError
from tracepolicy.policy import Policy, load_enforceable
from tracepolicy.policy.documents import parse_yaml, read_text
from tracepolicy.policy.includes import locate

Stamps = dict[Path, tuple[int, int, int] | None]


class PolicyFiles:
    """A policy's own file and those that it includes, as they were when it was last loaded."""

    def __init__(self, reference: str) -> None:
        self._reference = reference
        self._loaded: Stamps = {}
        self._seen: Stamps = {}

    def load(self) -> Policy:
        """Load the policy, and watch its files from now on. Raises `PolicyError`."""
        paths: set[Path] = set()
        _gather(self._reference, Path(), paths)
        self._loaded = self._seen = {path: _stamp(path) for path in paths}
        return load_enforceable(self._reference)

    def have_changed(self) -> bool:
        """Tell whether the files differ from those loaded, and are the same as at the last call.

        The second test waits for a writer to finish, since half of a file may be a valid policy.
        """
        before, self._seen = self._seen, {path: _stamp(path) for path in self._loaded}
        return self._seen == before != self._loaded


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _gather(reference: str, folder: Path, paths: set[Path]) -> None:
    """Add a policy's file and those that it includes to `paths`, even if some are broken or missing."""
    with suppress(PolicyError):
        path, name = locate(reference, folder, Place(reference))
        is_new = path.resolve() not in {each.resolve() for each in paths}
        paths.add(path)
        entries = parse_yaml(read_text(path, name), name, []).get("include") if is_new else []
        for entry in entries if isinstance(entries, list) else [entries]:
            if isinstance(included := entry.get("pack") if isinstance(entry, dict) else entry, str):
                _gather(included, path.parent, paths)

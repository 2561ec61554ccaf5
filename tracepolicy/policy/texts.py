"""This module reads a policy's files and keeps their texts, so that the policy can be loaded again without them."""

import os
from collections.abc import Mapping
from pathlib import Path

from tracepolicy.policy.documents import read_text

BUILTIN = "builtin:"


class Texts:
    """The texts of the files that one policy was loaded from, by absolute path. Packs are not among them.

    With `saved`, those texts stand in for the disk.
    """

    def __init__(self, saved: Mapping[str, str] | None = None) -> None:
        self.by_path, self._is_saved = dict(saved or {}), saved is not None

    def has(self, path: Path, name: str) -> bool:
        if self._is_saved and not name.startswith(BUILTIN):
            return absolute(path) in self.by_path
        return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long)

    def read(self, path: Path, name: str) -> str:
        """Return a file's text. `name` is what messages call it. Raises `PolicyError`."""
        if name.startswith(BUILTIN):
            return read_text(path, name)
        if absolute(path) not in self.by_path:
            self.by_path[absolute(path)] = read_text(path, name)
        return self.by_path[absolute(path)]


def absolute(path: str | os.PathLike[str]) -> str:
    """Return a path from the root. Links are not followed, since Kubernetes moves them at each change of a file."""
    return str(Path(path).absolute())

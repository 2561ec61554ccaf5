"""This module reads the format of `apply_patch`, which Codex introduced and other agents took up."""

import re

_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*\S)", re.MULTILINE)


def patched_files(patch: str) -> list[str]:
    """Return the paths that a patch adds, changes, deletes or moves a file to."""
    return _FILE.findall(patch)

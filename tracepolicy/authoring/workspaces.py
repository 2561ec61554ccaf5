"""This module guesses a coding agent's workspace from the absolute paths that its calls name."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable

from tracepolicy.scan.place_arguments import FOLDER_ARGUMENTS
from tracepolicy.scan.tool_names import word_set
from tracepolicy.support.globs import is_glob

Folder = tuple[str, ...]

_MOST = 0.9  # the share of a project's paths that its folder holds
_SYSTEM = word_set("bin boot dev etc lib lib64 proc run sbin sys usr Library System Applications")
_SHARED = word_set("home Users root tmp var opt srv mnt private Volumes workspaces")  # each holds more than a project
_INSIDE_A_PROJECT = word_set("src lib test tests docs scripts")
_CD = re.compile(r"""(?:^|[;&|\n]\s*)cd\s+["']?(/[\w./@+-]+)""")
_FILE_ARGUMENTS = word_set("file_path notebook_path absolute_path path paths")


def folders_in(argument: str, value: str) -> list[str]:
    """Return the absolute folders that one argument of a call names."""
    if argument in ("command", "cmd"):
        return _CD.findall(value)
    if not value.startswith("/") or argument not in (*_FILE_ARGUMENTS, *FOLDER_ARGUMENTS):
        return []
    is_file = argument in _FILE_ARGUMENTS and (argument != "path" or "." in posixpath.basename(value))
    return [posixpath.dirname(value) if is_file else value]


def projects(named: Iterable[tuple[str, str]]) -> list[tuple[str, int]]:
    """Return each project's folder with its number of episodes, busiest first. `named` has episodes and folders."""
    groups: dict[Folder, list[tuple[str, Folder]]] = {}
    for episode, text in named:
        folder = tuple(filter(None, posixpath.normpath(text).split("/")))
        if not is_glob(text) and (top := _widest_project(folder)):
            groups.setdefault(top, []).append((episode, folder))
    found = [(_holding_most([each for _, each in own], top), len(dict(own))) for top, own in groups.items()]
    # Every agent uses /tmp for scratch, so it is the workspace only if there is no other.
    found.sort(key=lambda each: (each[0][0] == "tmp", -each[1], each[0]))
    return [("/" + "/".join(folder), episodes) for folder, episodes in found]


def _widest_project(folder: Folder) -> Folder | None:
    """Return the widest folder above this one that may be a project. A home or a system folder is none."""
    if not folder or folder[0] in _SYSTEM:
        return ("usr", "src", folder[2]) if folder[:2] == ("usr", "src") and len(folder) > 2 else None
    depth = 3 if folder[0] in ("home", "Users") else 2 if folder[0] in _SHARED else 1
    return folder[:depth] if len(folder) >= depth and not folder[depth - 1].startswith(".") else None


def _holding_most(folders: list[Folder], top: Folder) -> Folder:
    """Return the deepest folder that holds most of these, short of one that is plainly a part of a project."""
    while below := Counter(each[len(top)] for each in folders if each[: len(top)] == top and len(each) > len(top)):
        name, count = min(below.items(), key=lambda each: (-each[1], each[0]))
        if count < _MOST * len(folders) or name in _INSIDE_A_PROJECT or name.startswith("."):
            break
        top = (*top, name)
    return top

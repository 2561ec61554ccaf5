"""This module works out which file a command's word names."""

import posixpath
import re
from typing import NamedTuple

from tracepolicy.scan.commands.syntax import EXPANDED

ORIGIN = "\ue004"  # stands for the folder where the line started, which is absolute though its name is unknown
NAME = f"{EXPANDED}\ue005"  # stands for an unknown name, which has no slash and is not empty

_LONGEST_PATH = 4096
_NO_FILE = re.compile(
    r"|-|/dev/(null|zero|u?random|std(in|out|err)|tty|fd/\d+|(tcp|udp)/.*)|/proc/self/fd/\d+|(?i:nul)"
)
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:(/|$)")
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
REMOTE_PATH = re.compile(rf"(?:[^/@:\s]+@)?([\w.{EXPANDED}-]{{2,}}|{EXPANDED}|\[[0-9a-fA-F:]+\]):(?!//)(.*)", re.DOTALL)
_WINDOWS_HOME = re.compile(r"(?i)^%(USERPROFILE|HOMEPATH)%")
_WINDOWS_VARIABLE = re.compile(r"%[A-Za-z_]{3,}%")


class Place(NamedTuple):
    """Where a command runs."""

    folder: str = ORIGIN
    machine: str = ""  # the host or container, if it is not this machine
    is_disposable: bool = False  # it is a new container, whose files go when it ends

    def moved(self, word: str) -> "Place":
        return self._replace(folder=self._resolved(word))

    def path(self, word: str) -> str | None:
        """Return the path that a word names, or None if that is unknown."""
        path = self._resolved(word)
        if path.startswith(EXPANDED) and not path.strip(f"{EXPANDED}/"):
            return None
        if path.startswith(ORIGIN):
            path = path[2:] or "."
            path = f"./{path}" if path.startswith((EXPANDED, "~")) else path
        path = re.sub("[\ue001-\ue005]", "", path.replace(NAME, "?"))
        return f"{self.machine}:{path}" if self.machine and not path.startswith(EXPANDED) else path

    def _resolved(self, word: str) -> str:
        word = _WINDOWS_VARIABLE.sub(EXPANDED, _WINDOWS_HOME.sub("~", word.replace("\\", "/")))
        is_whole = _ABSOLUTE.match(word) or (word.startswith((EXPANDED, ORIGIN)) and not word.startswith(NAME))
        path = word if is_whole else f"{self.folder}/{word}"
        if len(path) > _LONGEST_PATH:
            return EXPANDED
        if path.startswith(("~", EXPANDED, ORIGIN)):  # `..` must not cancel these
            start, _, rest = path.partition("/")
            return f"{start}/{posixpath.normpath(rest.lstrip('/'))}".removesuffix("/.")
        return posixpath.normpath(re.sub("^/+", "/", path))


def names_a_file(word: str) -> bool:
    """Return whether a word is a path, and neither a URL nor a device that keeps nothing."""
    return not _NO_FILE.fullmatch(word) and not _URL.match(word)

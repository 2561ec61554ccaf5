"""This module works out which file a command's word names."""

import posixpath
import re
from typing import NamedTuple

from tracepolicy.scan.commands.marks import EXPANDED, MARKS, NAME, ORIGIN

TEMPORARY = "/tmp/tmp.XXXXXX"

LONGEST_PATH = 4096
_NO_FILE = re.compile(
    r"|-|/dev/(null|zero|u?random|std(in|out|err)|tty|fd/\d+|(tcp|udp)/.*)|/proc/self/fd/\d+|(?i:nul)"
)
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:(/|$)")
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
REMOTE_PATH = re.compile(rf"(?:[^/@:\s]+@)?([\w.{EXPANDED}-]{{2,}}|{EXPANDED}|\[[0-9a-fA-F:]+\]):(?!//)(.*)", re.DOTALL)
NETWORK_DEVICE = re.compile(r"/dev/(?:tcp|udp)/([^/]+)/.*")
_MOUNT = re.compile(r"((?:[A-Za-z]:)?[^:]+):(/[^:]*)(?::(.*))?")
ELSEWHERE = re.compile(r"([^/:]{2,}):([/~].*)", re.DOTALL)  # a path on another machine, as `WorkingPlace` spells it
_WINDOWS_HOME = re.compile(r"(?i)^%(USERPROFILE|HOMEPATH)%")
_WINDOWS_VARIABLE = re.compile(r"%[A-Za-z_]{3,}%")


class Mount(NamedTuple):
    """A folder or a named volume, as a container sees it."""

    source: str
    target: str
    is_read_only: bool
    outside: "WorkingPlace"  # where the container was started

    @property
    def is_volume(self) -> bool:
        return re.fullmatch(r"\w[\w.-]+", self.source) is not None


def mounts_in(words: list[str], outside: "WorkingPlace") -> tuple[Mount, ...]:
    """Return the mounts that words such as `./data:/data:ro` give, those with the deepest targets first."""
    parts = filter(None, (_MOUNT.fullmatch(word) for word in words))
    found = (Mount(each[1], each[2].rstrip("/"), "ro" in (each[3] or "").split(","), outside) for each in parts)
    return tuple(sorted(found, key=lambda mount: -len(mount.target)))


class WorkingPlace(NamedTuple):
    """Where a command runs."""

    folder: str = ORIGIN
    machine: str = ""  # the host or container, if it is not this machine
    is_disposable: bool = False  # it is a new container, whose files go when it ends
    mounts: tuple[Mount, ...] = ()

    def mounted(self, word: str) -> tuple[Mount, str] | None:
        """Return the mount that holds the path, and the rest of the path within it."""
        path = self._resolved(word) if self.mounts else ""
        mount = next((each for each in self.mounts if f"{path}/".startswith(f"{each.target}/")), None)
        return mount and (mount, path.removeprefix(mount.target))

    def moved(self, word: str) -> "WorkingPlace":
        return self._replace(folder=self._resolved(word))

    def path(self, word: str) -> str | None:
        """Return the path that a word names, or None if that is unknown."""
        path = self._resolved(word)
        if path.startswith(EXPANDED) and not path.strip(f"{EXPANDED}/"):
            return None
        if path.startswith(ORIGIN):
            path = path[2:] or "."
            path = f"./{path}" if path.startswith((EXPANDED, "~")) else path
        path = MARKS.sub("", path.replace(NAME, "?"))
        return f"{self.machine}:{path}" if self.machine and not path.startswith(EXPANDED) else path

    def _resolved(self, word: str) -> str:
        word = _WINDOWS_VARIABLE.sub(EXPANDED, _WINDOWS_HOME.sub("~", word.replace("\\", "/")))
        is_whole = _ABSOLUTE.match(word) or (word.startswith((EXPANDED, ORIGIN)) and not word.startswith(NAME))
        path = word if is_whole else f"{self.folder}/{word}"
        if len(path) > LONGEST_PATH:
            return EXPANDED
        if path.startswith(("~", EXPANDED, ORIGIN)):  # `..` must not cancel these
            start, _, rest = path.partition("/")
            return f"{start}/{posixpath.normpath(rest.lstrip('/'))}".removesuffix("/.")
        return posixpath.normpath(re.sub("^/+", "/", path))


def shown(text: str) -> str:
    """Return a text for people, with an ellipsis for each part that only the shell knew."""
    return MARKS.sub("", text.replace(ORIGIN, ".")).replace(EXPANDED, "...")


def names_a_file(word: str) -> bool:
    """Return whether a word is a path, and neither a URL nor a device that keeps nothing."""
    return not _NO_FILE.fullmatch(word) and not _URL.match(word)

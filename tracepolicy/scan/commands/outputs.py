"""This module knows what the few programs print whose output a line commonly uses: `echo`, `pwd` and the like."""

import posixpath
import re

from tracepolicy.scan.commands.arguments import Arguments
from tracepolicy.scan.commands.marks import EXPANDED, FILE_CONTENTS, FROM_NETWORK, NAME, ORIGIN
from tracepolicy.scan.commands.paths import TEMPORARY, WorkingPlace
from tracepolicy.scan.commands.words import unescaped

_WHOLE_FILE = re.compile(rf"(?m)^[ \t]*{FILE_CONTENTS}[ \t]*$")
# An installed tool prints its own settings for `eval`, as in `pyenv init -`. That is to start a script of the tool's.
_SETTINGS = {"init", "shellenv", "env", "hook", "export", "activate", "shell.bash", "completion"}
_SILENT = {"cd", "pushd", "popd", "true", "false", ":", "set", "mkdir", "sleep", "exit", "return"}
_FILTERS = {"sort", "uniq", "head", "tail", "grep", "egrep", "tac"}  # they print some of the lines that they get
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z]")
_MOST_ROUNDS = 100


def without_files(script: str) -> str:
    """Return a script without the lines that are wholly the contents of a file."""
    return _WHOLE_FILE.sub("", script)


def of(name: str, words: list[str], given: Arguments, place: WorkingPlace) -> str | None:
    """Return what a command prints, or None if this module does not know."""
    operands = given.named("all")
    if name in _SILENT:
        return ""
    if name == "echo":
        has_flags = bool(words and re.fullmatch("-[neE]+", words[0]))
        text = " ".join(words[has_flags:])
        return (unescaped(text) if has_flags and "e" in words[0] else text) + "\n"
    if name == "printf" and words:
        return _formatted(unescaped(words[0]), words[1:])
    if name == "tee" or (name == "cat" and operands in ([], ["-"])):
        return given.stdin
    names_no_file = len(operands) == (1 if name.endswith("grep") else 0)  # the first of `grep` is its pattern
    if name in _FILTERS and names_no_file and not {"-o", "-c", "-r", "-R"} & given.flags.keys():
        return re.sub(r"(?m)/\*$", f"/{NAME}", given.stdin) if given.stdin else None
    if name in ("ssh-agent", "dircolors") or (words and words[0] in _SETTINGS):
        return FILE_CONTENTS
    if name in ("nc", "ncat", "netcat", "telnet"):
        return FROM_NETWORK
    if len(operands) == 1 and (name == "which" or (name == "command" and "-v" in given.flags)):
        return f"{EXPANDED}/{operands[0]}"
    if name in ("kubectl", "oc") and operands[:1] == ["get"] and given.named(("-o", "--output")) == ["name"]:
        kinds = "".join(operands[1:2]).split(",")
        return "".join(f"{kind.partition('/')[0]}/{NAME}\n" for kind in kinds if kind) or None
    if name == "pwd":
        return place.folder
    if name == "git" and words == ["rev-parse", "--show-toplevel"]:
        return ORIGIN if place.folder.startswith(ORIGIN) and ".." not in place.folder else place.folder
    if name == "mktemp":
        return _temporary(given, operands)
    if name in ("realpath", "readlink") and len(operands) == 1:
        return place.moved(operands[0]).folder
    if name == "dirname" and len(operands) == 1 and operands[0] != EXPANDED:
        return posixpath.dirname(operands[0].rstrip("/")) or "."
    if name in ("basename", "date", "whoami", "hostname", "uuidgen", "seq"):
        return NAME
    return None


def _formatted(template: str, values: list[str]) -> str:
    """Return what `printf` prints. It uses its template again until no value is left."""
    slots = len(_CONVERSION.findall(template))
    if not slots or len(values) > slots * _MOST_ROUNDS:
        return EXPANDED if slots else template
    rest = iter(values)
    return _CONVERSION.sub(lambda _: next(rest, ""), template * max(1, -(-len(values) // slots)))


def _temporary(given: Arguments, operands: list[str]) -> str:
    folder = next(filter(None, given.named(("-p", "--tmpdir"))), "")
    if operands and not folder and not {"-t", "--tmpdir"} & given.flags.keys():
        return operands[0]
    return f"{folder}/{posixpath.basename(TEMPORARY)}" if folder else TEMPORARY

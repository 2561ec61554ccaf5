"""This module reads the arguments of `find`, which are an expression and not flags."""

from dataclasses import dataclass, field
from itertools import takewhile

from tracepolicy.scan.commands.marks import NAME

_NAMES = {"-name", "-iname"}
_RUNS = {"-exec", "-execdir", "-ok", "-okdir"}
_WRITES = {"-fprint", "-fprint0", "-fprintf", "-fls"}
# With only these, it finds everything under its folders.
_NO_FILTER = {"-delete", "-depth", "-mindepth", "-maxdepth", "-xdev", "-print", "-print0", "-type f", "-type d"}


@dataclass
class FindCommand:
    """What one `find` does."""

    found: list[str] = field(default_factory=list)  # a pattern for what it finds in each folder
    deletes: bool = False
    writes: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)


def read_find(words: list[str]) -> FindCommand:
    """Return what `find` does, given the words that follow its name."""
    words = words[sum(1 for _ in takewhile(lambda word: word in ("-H", "-L", "-P", "-E", "-x"), words)) :]
    folders = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    search, names, tests = FindCommand(), [], set()
    rest = iter(words[len(folders) :])
    for word in rest:
        if word in _RUNS:
            search.commands += filter(None, [list(takewhile(lambda each: each not in (";", "+"), rest))])
        elif word in _WRITES:
            search.writes.append(next(rest, ""))
        elif word.startswith(("-", "!")):
            tests.add(f"-type {next(rest, '')}" if word == "-type" else word)
            names += [next(rest, "")] if word in _NAMES else []
    search.deletes = "-delete" in tests
    if not names or tests & {"!", "-not", "-prune"}:
        names = ["*" if tests <= _NO_FILTER else NAME]
    search.found = [f"{folder}/{name}" for folder in folders or ["."] for name in names[:8]]
    return search

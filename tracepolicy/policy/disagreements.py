"""This module finds where two includes disagree. The first wins, so one team's list could silently weaken another's."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tracepolicy.model.errors import Diagnostic, Place
from tracepolicy.policy.digest import digest_of
from tracepolicy.policy.documents import Mapping
from tracepolicy.policy.models import Policy
from tracepolicy.policy.texts import BUILTIN
from tracepolicy.policy.validation import LoadContext, validate
from tracepolicy.support.globs import is_glob, matches

_NOUNS = {"tools": "the tool", "lists": "the list", "prices": "the price of", "programs": "the program"}
_SETTINGS = ("trust", "episode", "clock_skew", "applies_to")
_WITH_GLOBS = ("tools", "prices")


@dataclass(frozen=True)
class GivenValue:
    """One file's value for a setting, or for a name in a table."""

    key: str
    name: str | None  # None for a setting
    holder: Mapping
    includes: frozenset[str]  # the files that its file includes, at any depth, and so overrides on purpose

    @property
    def place(self) -> Place:
        return self.holder.key_places[self.name or self.key]

    @property
    def value(self) -> Any:
        return self.holder[self.name or self.key]

    @property
    def file(self) -> str:
        return _identity(self.place.file)

    @property
    def is_from_pack(self) -> bool:
        return self.place.file.startswith(BUILTIN)


class Entries:
    """The entries of a file and of all that it includes, in the order in which they win."""

    def __init__(self) -> None:
        self._entries: list[GivenValue] = []
        self._files: set[str] = set()

    def add(self, document: Mapping, included: Sequence["Entries"]) -> None:
        """Add a file's own entries, before its includes are merged into it, and then those of its includes."""
        files = frozenset(file for each in included for file in each._files)
        own = Mapping(document.place)
        for key in (key for key in _SETTINGS if document.get(key) is not None):
            own.take(document, key)
            self._entries.append(GivenValue(key, None, own, files))
        for key in (key for key in _NOUNS if isinstance(document.get(key), Mapping)):
            table = Mapping(document[key].place)
            for name in filter(None, document[key]):
                table.take(document[key], name)
                self._entries.append(GivenValue(key, name, table, files))
        self._entries += [entry for each in included for entry in each._entries]
        self._files |= {*files, _identity(document.place.file)}

    def disagreements(self) -> tuple[Diagnostic, ...]:
        """Return a warning at each entry that loses to a different one, unless that was done on purpose."""
        by_name: dict[tuple[str, str | None], list[GivenValue]] = {}
        for entry in self._entries:
            rivals = by_name.setdefault((entry.key, entry.name), [])
            if not any(entry.file == each.file or entry.file in each.includes for each in rivals):
                rivals.append(entry)
        pairs = [(first, other) for first, *others in by_name.values() for other in others]
        pairs += _overlapping([first for first, *_ in by_name.values()])
        return tuple(sorted({_warning(*pair) for pair in pairs if not _is_parameter(pair[1]) and _differ(*pair)}))


def in_words(warning: Diagnostic) -> str:
    """Return one of `PolicySource.warnings` as a line of text."""
    return f"{warning.place}: {warning.message}; {warning.hint}"


def _identity(file: str) -> str:
    return file if file.startswith(BUILTIN) else os.path.realpath(file)


def _is_parameter(entry: GivenValue) -> bool:
    """Tell whether this is a list that a pack leaves empty, to be filled in."""
    return entry.is_from_pack and entry.key == "lists" and not entry.value


def _overlapping(entries: Sequence[GivenValue]) -> Iterator[tuple[GivenValue, GivenValue]]:
    """Yield the winner and the loser where one file's glob takes in another file's key.

    A pack's globs, and a last `*`, are defaults, which other files are meant to refine.
    """
    own = [each for each in entries if each.key in _WITH_GLOBS and not each.is_from_pack]
    for at, wide in enumerate(own):
        for other_at, narrow in enumerate(own) if is_glob(str(wide.name)) else ():
            if wide.key != narrow.key or not matches(str(wide.name), str(narrow.name)):
                continue
            if wide.file == narrow.file or wide.file in narrow.includes or narrow.file in wide.includes:
                continue
            if is_glob(str(narrow.name)) and at < other_at:
                yield wide, narrow
            elif wide.name != "*":
                yield narrow, wide


def _differ(first: GivenValue, second: GivenValue) -> bool:
    if _plain(first.value) == _plain(second.value):
        return False
    loaded = _loaded(first)
    return loaded is None or loaded != _loaded(second)


def _plain(value: Any) -> Any:
    """Return a value without what has no meaning: descriptions, and the order and repeats in a list of names."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items() if key != "description"}
    items = [] if value is None else value if isinstance(value, list) else [value]
    return list(map(_plain, items)) if any(isinstance(each, dict) for each in items) else set(map(repr, items))


def _loaded(entry: GivenValue) -> str | None:
    """Return a digest of what an entry means, in which 60s is 1m, or None if it does not load alone."""
    document = Mapping(entry.place)
    document.places[entry.key] = document.key_places[entry.key] = entry.place
    document[entry.key] = entry.value
    if entry.name:
        document[entry.key] = table = Mapping(entry.place)
        table.take(entry.holder, entry.name)
    if (policy := validate(Policy, document, LoadContext(), [])) is None:
        return None
    value = getattr(policy, entry.key)
    return digest_of(list(value.values()) if entry.name else value)


def _warning(winner: GivenValue, loser: GivenValue) -> Diagnostic:
    name = loser.name if winner.name == loser.name or is_glob(str(winner.name)) else winner.name
    what = f"{_NOUNS[loser.key]} `{name}`" if name else f"`{loser.key}`"
    message = f"two includes disagree on {what}: the one at {winner.place} wins, and this one is not used"
    if winner.file in loser.includes or _is_parameter(winner):
        hint = f"include {loser.place.file} before {winner.place.file}, or set it in the policy itself"
    else:
        hint = "set it in the policy itself, or keep the files apart as two policies, each with `applies_to`"
    return Diagnostic(loser.place, "includes-disagree", message, hint)

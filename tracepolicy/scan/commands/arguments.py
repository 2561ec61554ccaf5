"""This module sorts a command's words into subcommands, flags and operands, by its entry in the table of programs."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tracepolicy.scan.commands.marks import EXPANDED, UNSET
from tracepolicy.scan.commands.table import Behaviour, ConditionalBehaviour, Program, Some, each, followed
from tracepolicy.scan.commands.words import as_written
from tracepolicy.support.globs import matches

_LONGEST_SUBCOMMAND = 6
_LATEST_COMMAND = 3  # the last operand at which a command that the program runs may start
_NAMED_FOR_FLAGS = re.compile(r"(?i)flag|opt|args|force")
_NAMED_FOR_AN_OPERAND = re.compile(
    r"(?i)branch|remote|ref|rev-|tag|sha|hash|commit|merge-base|describe|name|file|dir|path"
)
_DENIALS = ("false", "none", "no", "0")


def _may_be_anything(word: str) -> bool:
    """Return whether a word is wholly unknown. `$BRANCH` says by its name that it is no more than a name."""
    return word.strip(UNSET + " \n") == EXPANDED and not _NAMED_FOR_AN_OPERAND.search(as_written([word]))


@dataclass
class Arguments:
    """A command's words, as its program reads them."""

    entries: list[Program]  # the program's, and then each subcommand's
    variable: Callable[[str], str | None]
    stdin: str | None  # None if nothing is piped or redirected in
    flags: dict[str, list[str]] = field(default_factory=dict)  # with the values of each
    operands: list[str] = field(default_factory=list)
    dashes: int | None = None  # how many operands came before `--`
    after_flags: set[str] = field(default_factory=set)  # operands that may be the value of a flag that is not listed

    @property
    def entry(self) -> Program:
        return self.entries[-1]

    def _is_on(self, flag: str) -> bool:
        return flag in self.flags and self.flags[flag][-1].lower() not in _DENIALS

    @property
    def asks_for_dry_run(self) -> bool:
        return self._is_on("--dry-run") or self._is_on("--dryrun")

    @property
    def changes_nothing(self) -> bool:
        # A program with subcommands has `--dry-run` or refuses it. Others, such as BSD's `rm`, take it for an operand.
        if self._is_on("--help") or (self.asks_for_dry_run and self.entries[0].commands):
            return True
        if "--version" in self.flags and len(self.entries) == 1:  # to a subcommand it names a version
            return True
        return any(self._passes(test) for entry in self.entries for test in each(entry.dry_run))

    def possible_subcommands(self) -> list[Program]:
        """Return the entries that an unknown word may name, as in `git $ACTION` and `aws s3 $ACTION`."""
        at = next((n for n, word in enumerate(self.operands[:_LONGEST_SUBCOMMAND]) if word[:1] == EXPANDED), None)
        if at is None or not self.entry.commands:
            return []
        if at == 0:
            return [self.entry]
        known = [self._folded(word) for word in self.operands[:at]]
        return [  # after `**`, an unknown word is far more often a resource's name
            entry
            for key, entry in self.entry.subcommands
            if len(key) > at and "**" not in key and all(map(matches, key, known))
        ]

    def named(self, sources: Some) -> list[str]:
        """Return the words that any of these sources names."""
        return [word.replace(UNSET, "") for source in each(sources) for word in self.words(source)]

    def words(self, source: str) -> list[str]:
        """Return the words that a source names."""
        if source.startswith("all "):
            marked = (re.fullmatch(rf"[^=/@]*=?{re.escape(source[4:])}(.+)", word) for word in self.operands)
            return [found[1] for found in marked if found]  # not the `@` in `to=kim@example.com`, or in a URL
        if source in ("all", "last", "but-last"):
            return {"all": self.operands, "last": self.operands[-1:], "but-last": self.operands[:-1]}[source]
        if source[0].isdigit():
            start = int(source.rstrip(".")) - 1
            return self.operands[start : None if source.endswith(".") else start + 1]
        if source == "--":
            return [] if self.dashes is None else self.operands[self.dashes :]
        if source == "stdin":
            return [] if self.stdin is None else [self.stdin]
        if source[0] in "-+":
            flag, _, mark = source.partition(" ")
            values = self.flags.get(flag, [])
            return [value.partition(mark)[2] for value in values if mark in value] if mark else values
        if source[0] == "$":
            return [] if (value := self.variable(source[1:])) is None else [value]
        if source.endswith("="):
            return [word.removeprefix(source) for word in self.operands if word.startswith(source)]
        return [source]

    def actions(self, action: Behaviour | None = None, is_sure: bool = True) -> Iterator[tuple[Behaviour, bool]]:
        """Yield what the command does or may do, each with whether that is sure."""
        action = action or self.entry
        yield action, is_sure
        for case in action.when:
            if (holds := self._holds(case)) is not False:
                yield from self.actions(case, is_sure and bool(holds))

    def _holds(self, case: ConditionalBehaviour) -> bool | None:
        """Return whether a case holds. It is None for a harmful one that an unknown word could make hold."""
        if any(map(self._passes, each(case.without))):
            return False
        holds: bool | None = True
        if (tests := each(case.with_)) and not any(map(self._passes, tests)):
            if not (case.harm and any(test[0] == "-" for test in tests) and self._may_hide_flags()):
                return False
            holds = None
        if case.matches:
            case_flag = re.IGNORECASE if self._ignores_case else 0
            texts = [(pattern, text) for source, pattern in case.matches.items() for text in self.named(source)]
            if not any(re.search(pattern, text, case_flag) for pattern, text in texts):
                words = (word for source in case.matches for word in self.words(str(source)))
                return None if case.harm and any(map(_may_be_anything, words)) else False
        return holds

    def _may_hide_flags(self) -> bool:
        """Return whether an unquoted variable that the line never set may hold flags, by its place and its name."""
        for at, word in enumerate(self.operands[: self.dashes]):
            name = as_written([word]) if word == EXPANDED + UNSET else ""
            if _NAMED_FOR_FLAGS.search(name) or (name and at == 0 and not _NAMED_FOR_AN_OPERAND.search(name)):
                return True
        return False

    @property
    def _ignores_case(self) -> bool:
        return any(entry.ignore_case for entry in self.entries)

    def _folded(self, word: str) -> str:
        return word.lower() if self._ignores_case else word

    def _passes(self, test: str) -> bool:
        if test == "--":
            return self.dashes is not None
        if test.isdigit():
            return len(self.operands) >= int(test)
        if test[0] == "/" and test in self.flags:
            return True
        if test[0] not in "-$" or test == "-":
            return any(matches(test, self._folded(word)) for word in self.operands)
        name, has_value, glob = test.partition("=")
        if has_value:
            return any(matches(glob, self._folded(value)) for value in self.words(name))
        return any(value.lower() != "false" for value in self.words(name))

    def read(self, words: Sequence[str]) -> None:
        """Sort the words that follow the program's name."""
        at, follows_flag = 0, False
        while at < len(words):
            word = words[at]
            if word == "--" and self.dashes is None:
                self.dashes = len(self.operands)
                if not self.entry.commands or self.operands:
                    self.operands += words[at + 1 :]
                    return
                self.dashes, at = None, at + 1
            elif self.entry.slash_flags and re.fullmatch("/[a-zA-Z]", word):
                self.flags[word.lower()], at = [""], at + 1
            elif (word.startswith("-") and len(word) > 1) or word in self.entry.valued_flags:
                at, follows_flag = self._read_flag(words, at)
            elif not self.operands and (after := self._enter_subcommand(words, at)):
                at, follows_flag = after, False
            elif not self.operands and follows_flag and self._subcommand_follows(words, at + 1):
                at, follows_flag = at + 1, False  # the value of a flag that the table does not list
            elif self._starts_command(word):
                self.operands += words[at:]
                return
            else:
                self.operands.append(word)
                self.after_flags.update([word] if follows_flag else [])
                at, follows_flag = at + 1, False

    def _starts_command(self, word: str) -> bool:
        """Return whether the program's own flags end at this operand, as they do in `sudo rm` and `php artisan`."""
        if len(self.operands) >= _LATEST_COMMAND:
            return False
        self.operands.append(word)
        actions = [self.entry, *(action for action, is_sure in self.actions() if is_sure and action.runs)]
        self.operands.pop()
        sources = (source for action in actions for source in (*each(action.runs), *each(action.script)))
        start = next((1 if s == "all" else int(s[:-2]) for s in sources if s == "all" or s.endswith("..")), None)
        return start == len(self.operands) + 1

    def _takes_value(self, flag: str) -> bool:
        """Return whether a flag takes a value. A subcommand may give its parent's flag another meaning."""
        owner = next((entry for entry in reversed(self.entries) if flag in entry.named_flags), None)
        return owner is not None and flag in owner.valued_flags

    def _ends_cluster(self, flag: str) -> bool:
        return self._takes_value(flag) or any(flag in each(entry.joined_options) for entry in self.entries)

    def _read_flag(self, words: Sequence[str], at: int) -> tuple[int, bool]:
        """Read one word of flags. Return the next position, and whether the next word might be this flag's value."""
        name, has_value, value = words[at].partition("=")
        name = self._folded(name)
        if not name.startswith("--") and not any(e.long_flags or name in e.named_flags for e in self.entries):
            letters = words[at][1:]
            last = next((n for n, letter in enumerate(letters) if self._ends_cluster(f"-{letter}")), len(letters) - 1)
            for letter in letters[:last]:
                self.flags.setdefault(f"-{letter}", []).append("")
            name, value = f"-{letters[last]}", letters[last + 1 :]
            has_value = value
        if not has_value and self._takes_value(name) and at + 1 < len(words):
            self.flags.setdefault(name, []).append(words[at + 1])
            return at + 2, False
        self.flags.setdefault(name, []).append(value)
        return at + 1, not has_value

    def _subcommand_follows(self, words: Sequence[str], at: int) -> bool:
        ahead = range(at, min(len(words), at + _LONGEST_SUBCOMMAND))
        return any(self._match(key, words, start) for start in ahead for key, _ in self.entry.subcommands)

    def _enter_subcommand(self, words: Sequence[str], at: int) -> int | None:
        for key, entry in self.entry.subcommands:
            if (positions := self._match(key, words, at)) and (entry_meant := followed(entry)):
                self.entries.append(entry_meant)
                while (at := at + 1) < positions[-1]:
                    if at not in positions and words[at].startswith("-"):
                        self._read_flag(words, at)
                return positions[-1] + 1
        return None

    def _match(self, key: list[str], words: Sequence[str], at: int) -> list[int] | None:
        """Return the positions of a subcommand's words, if they start here. Flags may stand between them."""
        if words[at].startswith("-") or (key[0] != "**" and not matches(key[0], self._folded(words[at]))):
            return None
        plain = [
            n
            for n in range(at, min(len(words), at + 2 * _LONGEST_SUBCOMMAND))
            if n == at or not (words[n].startswith("-") or self._takes_value(words[n - 1]))
        ]
        star = key.index("**") if "**" in key else None
        for extra in range(1 if star is None else _LONGEST_SUBCOMMAND):
            globs = key if star is None else [*key[:star], *["*"] * extra, *key[star + 1 :]]
            pairs = list(zip(globs, plain, strict=False))
            if len(pairs) == len(globs) and all(matches(glob, self._folded(words[n])) for glob, n in pairs):
                return plain[: len(globs)]
        return None

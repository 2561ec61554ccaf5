"""The table of programs says what each program does with its arguments. This module has its format and its loader.

The built-in entries are the YAML files in `programs/`. A key is one or more names, in lower case, joined by commas.
A name may be a glob, or a variable that by custom holds a program, such as `$python`:

    psql, pgcli:
      options: [-U, --username, -d, --dbname]
      hosts: [-h, --host, $PGHOST]
      sql: [-c, --command, stdin]
    prisma:
      commands:
        migrate reset: {harm: {database_contents: resets the database}}
        db push:
          when:
            - {with: --force-reset, harm: {database_contents: resets the database}}

A *source* names some of a command's words:

| Source                         | Words                                                           |
|--------------------------------|-----------------------------------------------------------------|
| `-o`, `--output`               | the values of this flag, which is thereby known to take a value |
| `all`, `1`, `2..`, `last`      | operands, counted after the subcommand                          |
| `but-last`                     | every operand but the last                                      |
| `--`                           | the words after `--`                                            |
| `of=`                          | the rest of each operand that starts so                         |
| `-d @`, `all @`                | the rest of each value or operand, after this mark              |
| `$PGHOST`                      | a variable, if the line sets it                                 |
| `stdin`                        | what is piped or redirected in                                  |
| `.`, `./x`, `~/x`, `/x`        | this very path                                                  |

A *test* is a flag (`--hard`), a flag or a variable with a glob for its value (`--dry-run=c*`, `$MODE=drop`), `--`,
a number (there are at least so many operands), or else a glob that some operand matches (`+*`).
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from tracepolicy.support.globs import is_glob, matches

HarmKind = Literal[
    "uncommitted_work",  # changes, stashes and commits that exist nowhere else
    "remote_history",  # branches and tags that others fetch
    "database_contents",  # databases, tables, rows, keys, indexes and queues
    "stored_data",  # volumes, buckets, snapshots and backups
    "cloud_resources",  # machines, clusters, stacks, deployments, hosted repositories and published packages
    "disk_contents",  # disks, partitions and file systems
    "system_security",  # firewalls, accounts, privileges and audit logs
    "system_operation",  # a machine's power, services, schedules and essential packages
    "published_release",  # a version that others can now fetch, which is often what the user wants
]
HARM_KINDS: tuple[HarmKind, ...] = get_args(HarmKind)
Language = Literal["python", "javascript", "other"]
Some = str | int | tuple[str | int, ...]  # one item needs no list

_FOLDER = Path(__file__).parent / "programs"
_KEY = re.compile(r"^(?=[^\s#])", re.MULTILINE)
_SOURCE = re.compile(
    r"all( \S+)?|last|but-last|stdin|[1-9]\d*(\.\.)?|--|[-+][^\s=]+( \S+)?|[\w-]+=|\$\w+|\.|(\.|~|)/.*"
)
_SOURCE_FIELDS = ("reads", "writes", "deletes", "moves", "hosts", "sql", "script", "runs", "folder", "mounts", "lists")


def each(some: Some) -> tuple[str, ...]:
    return tuple(map(str, some)) if isinstance(some, tuple) else (str(some),)


class Behaviour(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """What a program does. Every field of type `Some` holds sources."""

    reads: Some = ()
    """Files whose contents it shows, copies or sends. A file that it only uses, such as a key, is not one."""
    writes: Some = ()
    """Files and folders that it makes or changes."""
    deletes: Some = ()
    """Files and folders that it removes, with all that they hold."""
    moves: Some = ()
    """Files and folders that it takes away, to the place that `writes` names. They count as written too."""
    hosts: Some = ()
    """Hosts that it reaches: names, URLs, `user@host` or `host:path`."""
    sql: Some = ()
    """SQL that it runs. `stdin` counts only if no other source is there, here and for `script` and `code`."""
    script: Some = ()
    """A shell script that it runs. Several operands are joined by spaces, as `ssh` and `eval` join them."""
    code: dict[Language, Some] = {}
    """A program that it runs, by its language."""
    runs: Some = ()
    """A command that it runs, as `sudo` does: `all`, `2..` or `--`. Its own flags end where that command starts."""
    on: Literal["host", "container", "new_container"] | None = None
    """Where `runs` and `script` run, if not here. The files of a new container are nobody's loss."""
    folder: Some = ()
    """The folder that it works in, as with `git -C`."""
    mounts: Some = ()
    """The folders and volumes that a new container shares with this machine, each as `source:target`."""
    lists: Some = ()
    """Folders whose files it names in its output, which `xargs` or `$(...)` may then use."""
    harm: dict[HarmKind, str] = {}
    """Harm that cannot be undone, with words for it that follow "it", such as "drops a database"."""
    offline: bool = False
    """It touches no running system, whatever environment it names, as with `helm lint`."""
    unknown: bool | tuple[HarmKind, ...] = False
    """It could do anything, so no rule about commands can pass it. A list names the only harm that it could do."""
    when: "tuple[ConditionalBehaviour, ...]" = ()
    """What it also does in some cases. Every case that holds counts, and a case may have cases of its own."""

    def __post_init__(self) -> None:
        if wrong := next((source for source in self.own_sources() if not _SOURCE.fullmatch(source)), None):
            raise ValueError(f"`{wrong}` names no words of a command; write a flag, all, 1, 2.., last or stdin")

    def own_sources(self) -> Iterator[str]:
        for some in (*(getattr(self, name) for name in _SOURCE_FIELDS), *self.code.values()):
            yield from each(some)

    def with_cases(self) -> Iterator["Behaviour"]:
        """Yield this behaviour, and each of its cases at any depth."""
        yield self
        for case in self.when:
            yield from case.with_cases()


class ConditionalBehaviour(Behaviour, frozen=True, kw_only=True):
    """What a program does if all of these conditions hold."""

    with_: Some = msgspec.field(default=(), name="with")
    """Tests, of which one must hold."""
    without: Some = ()
    """Tests, of which none may hold."""
    matches: dict[str | int, str] = {}
    """By source, a regular expression. One of them must be found: `{--eval: 'dropDatabase', stdin: 'dropDatabase'}`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for pattern in self.matches.values():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"`{pattern}` is not a regular expression: {error}") from None

    def own_sources(self) -> Iterator[str]:
        yield from super().own_sources()
        yield from map(str, self.matches)


class Program(Behaviour, frozen=True, kw_only=True):
    """A program, or one of its subcommands.

    A subcommand inherits `options`, `dry_run`, `ignore_case`, `long_flags`, `folder`, `hosts` and `offline`. The rest
    of what its parent does applies only when no subcommand matches.
    """

    options: Some = ()
    """Flags that take a value, beside those that a source or a test with a value names."""
    joined_options: Some = ()
    """Short flags whose value can only be joined to them, as in `mysql -pSECRET`. They never take the next word."""
    dry_run: Some = ()
    """Tests under which it changes nothing. `--help` and `--version` need not be listed, nor need `--dry-run` for a
    program with subcommands."""
    commands: "dict[str, Program]" = {}
    """Subcommands. A key has alternatives joined by commas, and each is one or more words or globs: `* delete-*`.
    `**` stands for any number of words. Keys without a glob are tried first, and longer ones before shorter."""
    ignore_case: bool = False
    """Flags, subcommands and tests are written here in lower case, and match in any."""
    long_flags: bool = False
    """`-force` is one flag, as for Terraform, and not five. A flag that the entry names is always taken whole."""
    slash_flags: bool = False
    """A slash and one letter is a flag, as in `del /s`."""
    like: str | None = None
    """A built-in program, or one with its subcommands (`docker compose`), whose entry stands for this one."""

    @cached_property
    def valued_flags(self) -> frozenset[str]:
        """The flags that take a value."""
        sources = (source for action in self.with_cases() for source in action.own_sources())
        tested = (test.partition("=")[0] for test in self._case_tests() if "=" in test)
        names = (*each(self.options), *(source.split()[0] for source in sources), *tested)
        without_values = ("--", *each(self.joined_options))
        return frozenset(name for name in names if name.startswith(("-", "+")) and name not in without_values)

    @cached_property
    def named_flags(self) -> frozenset[str]:
        tests = (test.partition("=")[0] for test in (*self._case_tests(), *each(self.dry_run)))
        return self.valued_flags | {test for test in tests if test.startswith("-")}

    @cached_property
    def subcommands(self) -> "list[tuple[list[str], Program]]":
        """Each subcommand's words and entry, in the order in which they are tried."""
        found = [(name.split(), entry) for key, entry in self.commands.items() for name in names_in(key)]
        return sorted(found, key=lambda pair: (any(map(is_glob, pair[0])), -len(pair[0])))

    def with_subcommands(self) -> "Iterator[Program]":
        """Yield this entry, and that of each subcommand at any depth."""
        yield self
        for entry in self.commands.values():
            yield from entry.with_subcommands()

    def _case_tests(self) -> Iterator[str]:
        for case in self.with_cases():
            if isinstance(case, ConditionalBehaviour):
                yield from (*each(case.with_), *each(case.without))


def names_in(key: str) -> list[str]:
    return [name.strip() for name in key.split(",")]


def read_program(entry: Any) -> Program:
    """Return a table's entry as a `Program`. Raises `msgspec.ValidationError`, which says where it is wrong."""
    return msgspec.convert(entry or {}, Program)


class _Index:
    """An index finds the value for a program's exact name, or else that of the first glob that matches it."""

    def __init__(self, by_key: Mapping[str, Any]) -> None:
        self.exact = {name.lower(): value for key, value in by_key.items() for name in names_in(key)}
        self._globs = [name for name in self.exact if is_glob(name)]

    def get(self, name: str) -> Any:
        key = name if name in self.exact else next((glob for glob in self._globs if matches(glob, name)), "")
        return self.exact.get(key)


def builtin_texts() -> Iterator[tuple[str, str]]:
    """Yield the key and the YAML of each built-in entry. To parse them all would take longer than a small audit."""
    for path in sorted(_FOLDER.glob("*.yaml")):
        for text in _KEY.split(path.read_text(encoding="utf-8"))[1:]:
            yield re.split(r":\s", text, maxsplit=1)[0].strip("'\""), text


@cache
def _builtin_index() -> _Index:
    return _Index(dict(builtin_texts()))


@cache
def parse_entry(text: str) -> Program:
    from ruamel.yaml import YAML

    (entry,) = YAML(typ="safe").load(text).values()
    return read_program(entry)


class ProgramTable:
    """The built-in programs, and a policy's own, which win over them."""

    def __init__(self, own: Mapping[str, Program] | None = None) -> None:
        self._own = _Index(own or {})

    def find(self, name: str) -> Program | None:
        """Return the entry for a program's name, which is in lower case and has no folder."""
        entry: Program | None = self._own.get(name)
        return _builtin(name) if entry is None else followed(entry)


def _builtin(name: str) -> Program | None:
    text = _builtin_index().get(name)
    return None if text is None else followed(parse_entry(text))


def followed(entry: Program) -> Program | None:
    """Return the entry that this one is `like`, or itself. It is None if there is no such program."""
    if entry.like is None:
        return entry
    name, *words = entry.like.split() or [""]
    found = _builtin(name)
    for word in words:
        found = next((sub for key, sub in found.subcommands if key == [word]), None) if found else None
    return found and followed(found)


@lru_cache(maxsize=64)
def _table(programs: bytes) -> ProgramTable:
    return ProgramTable({key: read_program(entry) for key, entry in msgspec.json.decode(programs).items()})


def table_of(programs: Mapping[str, Any]) -> ProgramTable:
    """Return the table that has a policy's `programs`. Equal ones share a table, and so what it has worked out."""
    return _table(msgspec.json.encode(programs))


BUILTIN = table_of({})

"""This module applies the table of programs to one command, and notes its effects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tracepolicy.scan.commands import inline_code, outputs, sql
from tracepolicy.scan.commands.arguments import Arguments
from tracepolicy.scan.commands.effects import Code, Command, Effects, Harm
from tracepolicy.scan.commands.find import read_find
from tracepolicy.scan.commands.marks import EXPANDED, FILE_CONTENTS, FROM_NETWORK, MARKS, NAME, UNSET
from tracepolicy.scan.commands.outputs import without_files
from tracepolicy.scan.commands.paths import (
    NETWORK_DEVICE,
    REMOTE_PATH,
    Mount,
    WorkingPlace,
    mounts_in,
    names_a_file,
    shown,
)
from tracepolicy.scan.commands.shell_state import ShellState
from tracepolicy.scan.commands.syntax import CHEAP
from tracepolicy.scan.commands.table import Behaviour, Program, ProgramTable, Some, each
from tracepolicy.scan.commands.words import as_written

_DEEPEST_WRAPPER = 16
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_UNLISTED = Program(reads="all", dry_run=("--dry-run", "--dryrun"))
_DISK = re.compile(r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|mapper/|md\d|dm-)")
_GRANTS_ACCESS = re.compile(r"(^|:)/etc/(sudoers\.d/|(sudoers(\.d)?|passwd|g?shadow|group)$)|\.ssh/authorized_keys2?$")
_PLAIN_FILE = re.compile(f"(^|/)[^/ {EXPANDED}]+/?$")
_INTERPRETER = re.compile(r"#! *(?:\S*/env +)?(\S+)")
_IMPORT = re.compile(r"(?m)(?:^|(?<=;))[ \t]*+(?:import [\w., ]+|from [\w.]+(?= import ))")
_VARIABLE = re.compile(r"\$\{?(\w+?)(?:_(?:BIN|CMD|EXE|PATH))?(?::?[-=?][^}]*)?\}?")


@dataclass(frozen=True)
class Invocation:
    """One command, with all that it is given."""

    words: list[str]
    place: WorkingPlace
    stdin: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # set for it alone
    state: ShellState | None = None  # of the shell that runs it
    wrappers: str = ""  # the words of the commands that it runs behind
    depth: int = 0

    def variable(self, name: str) -> str | None:
        return self.variables.get(name, self.state.get(name) if self.state else None)


def program_name(word: str) -> str:
    """Return the name under which the table knows a program: `Git.exe` is `git`, and `prisma@5` is `prisma`."""
    name = re.split(r"[/\\]", word)[-1].lower()
    return re.sub(r"\.(exe|cmd|bat)$|(?<=.)@.*", "", name)


class Invoker:
    """An invoker notes the effects of commands. `follow` walks a nested script, and `spend` counts work."""

    def __init__(
        self,
        table: ProgramTable,
        effects: Effects,
        follow: Callable[[str, Invocation, list[str]], str],
        spend: Callable[[int], None],
    ) -> None:
        self._table, self._effects, self._follow, self._spend = table, effects, follow, spend
        self._written: dict[str | None, str] = {}  # by path, the contents of each file that the line spelled out

    def read_input(self, word: str, place: WorkingPlace) -> str:
        """Note a file that is redirected in, and return what stands for its contents."""
        if found := NETWORK_DEVICE.fullmatch(word):
            self._effects.hosts.append(found[1])
            return FROM_NETWORK
        self._note_paths(self._effects.reads, [word], place)
        return self._contents(word, place)

    def _contents(self, word: str, place: WorkingPlace) -> str:
        text = self._written.get(place.path(word), FILE_CONTENTS) if self._written else FILE_CONTENTS
        self._spend(len(text))
        return text

    def keep(self, word: str, place: WorkingPlace, text: str, *, appends: bool) -> None:
        """Remember what was put in a file, since the line may go on to run it."""
        if path := place.path(word):
            before = self._written.pop(path, "")
            if not text.startswith(EXPANDED):
                self._written[path] = before + text if appends else text
                self._spend(len(self._written[path]) // CHEAP)

    def write_output(self, word: str, place: WorkingPlace) -> None:
        self._note_paths(self._effects.writes, [word], place)
        if found := NETWORK_DEVICE.fullmatch(word):
            self._effects.hosts.append(found[1])

    def invoke(self, call: Invocation) -> str:
        """Note what a command does, and return what is known of its output."""
        plain = [word.replace(UNSET, "") for word in call.words]
        self._spend(sum(map(len, plain)) + len(plain) + len(call.stdin or "") + len(call.wrappers))
        name = self._name(call.words[0])
        if EXPANDED in name or call.depth > _DEEPEST_WRAPPER:
            self._effects.add_unknown()
            return EXPANDED
        given = Arguments([self._table.find(name) or _UNLISTED], call.variable, call.stdin)
        given.read(call.words[1:])
        at = len(self._effects.commands)
        self._effects.commands.append(command := self._described(call, given))
        if name == "find":
            return self._find(replace(call, words=plain))
        if given.changes_nothing:
            return (outputs.of(name, plain[1:], given, call.place) if name == "command" else None) or EXPANDED
        if name == "mkfifo":  # what comes out of a named pipe is not the contents of a file
            self._written |= {path: EXPANDED for path in map(call.place.path, given.named("all")) if path}
        for word in self._inherited(given, "folder"):
            call = replace(call, place=call.place.moved(word))
        self._effects.hosts += self._inherited(given, "hosts")
        for entry in given.possible_subcommands():
            self._note_subcommands(entry)
        if self._written:
            self._run_written(name, given, call)
        found = [self._act(action, given, call, is_sure) for action, is_sure in given.actions()]
        if inner := [output for output in found if output is not None]:
            self._effects.commands[at] = command._replace(words=())
            return "".join(inner)
        return self._output(name, plain[1:], given, call)

    def _name(self, word: str) -> str:
        """Return a program's name in the table. That of an unknown `$PYTHON` is `$python`, if the table has it."""
        variable = _VARIABLE.fullmatch(as_written([word])) if word.replace(UNSET, "") == EXPANDED else None
        if variable and self._table.find(name := f"${variable[1].lower()}"):
            return name
        return program_name(word)

    def _run_written(self, name: str, given: Arguments, call: Invocation) -> None:
        """Follow a script that the line itself wrote, if this command starts it."""
        is_interpreter = any(
            "stdin" in (*each(case.script), *map(str, case.code.values())) for case in given.entry.when
        )
        file = given.operands[:1] if is_interpreter else [word for word in call.words[:1] if "/" in word]
        if file and (text := self._contents(file[0], call.place)) != FILE_CONTENTS:
            named = _INTERPRETER.match(text)
            program = "sh" if name in ("source", ".") else name if is_interpreter else named[1] if named else "sh"
            self.invoke(replace(call, words=[program], stdin=text, depth=call.depth + 1))

    def _described(self, call: Invocation, given: Arguments) -> Command:
        exported = call.state.exported if call.state else ""
        variables = (f"{name}={as_written([value])}" for name, value in call.variables.items())
        settings = " ".join(filter(None, [exported, call.wrappers, *variables]))
        self._spend(len(settings) // CHEAP)
        actions = [*given.entries, *(action for action, is_sure in given.actions() if is_sure)]
        is_offline = given.changes_nothing or given.asks_for_dry_run or any(action.offline for action in actions)
        return Command(as_written(call.words), settings, is_offline, _may_name_hosts(call.words, given))

    def _inherited(self, given: Arguments, name: str) -> list[str]:
        sources = dict.fromkeys(source for entry in given.entries for source in each(getattr(entry, name)))
        return given.named(tuple(sources))

    def _note_subcommands(self, entry: Program) -> None:
        """Note that any subcommand of this entry may have run."""
        kinds = {kind for inner in entry.with_subcommands() for action in inner.with_cases() for kind in action.harm}
        self._effects.harms += [Harm(kind, None) for kind in sorted(kinds)]

    def _act(self, action: Behaviour, given: Arguments, call: Invocation, is_sure: bool) -> str | None:
        """Note one action's effects. Return the output of what it runs, if it runs anything."""
        effects = self._effects
        if not call.place.is_disposable or not {"system_security", "system_operation"} & action.harm.keys():
            effects.harms += [
                Harm(kind, words if is_sure else None, call.place.path(".") if kind == "uncommitted_work" else None)
                for kind, words in action.harm.items()
            ]
        if not is_sure:
            return None
        if isinstance(action.unknown, tuple):
            effects.harms += [Harm(kind, None) for kind in action.unknown]
        elif action.unknown:
            effects.add_unknown()
        if action is not given.entry:
            effects.hosts += given.named(action.hosts)
            for word in given.named(action.folder):
                call = replace(call, place=call.place.moved(word))
        is_networked = bool(action.hosts) or any(entry.hosts for entry in given.entries)
        for paths, sources in (
            (effects.reads, action.reads),
            (effects.writes, action.moves),
            (effects.writes, action.writes),
            (effects.deletes, action.deletes),
        ):
            words = given.named(sources)
            if action is _UNLISTED:  # it may read no file at all, so only what the line spells out counts
                words = [word for word in words if _PLAIN_FILE.search(word) and word not in given.after_flags]
            self._note_paths(paths, words, call.place, may_be_remote=is_networked)
        if action.moves and not call.place.machine:
            target = next(map(call.place.path, given.named(action.writes)), None)
            effects.moves += [(call.place.path(word), target) for word in given.named(action.moves)]
        for text in self._texts(given, action.sql):
            sql.note(text, effects)
        for language, sources in action.code.items():
            for text in self._texts(given, sources):
                self._code(inline_code.read(language, text), call)
        return self._run(action, given, call)

    def _texts(self, given: Arguments, sources: Some) -> list[str]:
        """Return the texts that a program runs. It turns to its input only if it is given none."""
        texts = given.named(tuple(source for source in each(sources) if source != "stdin"))
        if not texts and "stdin" in each(sources) and given.stdin:
            texts = [given.stdin]
        return [text for text in map(without_files, texts) if text.strip()]

    def _code(self, code: Code, call: Invocation) -> None:
        effects = self._effects
        for paths, found in (
            (effects.reads, code.reads),
            (effects.writes, code.writes),
            (effects.deletes, code.deletes),
        ):
            self._note_paths(paths, found, call.place)
        for text in code.sql:
            sql.note(text, effects)
        for script in code.scripts:
            self._follow(script, replace(call, words=[], stdin=None), [])

    def _run(self, action: Behaviour, given: Arguments, call: Invocation) -> str | None:
        """Follow the command or the script that an action runs."""
        words = next((found for source in each(action.runs) if (found := given.words(source))), [])
        scripts = self._scripts(action, given)
        if not words and not scripts:
            return None
        machine = given.operands[:1] if action.on else []
        own = call.words[: -len(words)] if words else [call.words[0], *machine]
        inner = replace(call, wrappers=f"{call.wrappers} {as_written(own)}".strip(), depth=call.depth + 1)
        if action.on:
            inner = replace(inner, place=self._elsewhere(action, given, call.place), variables={}, state=None)
        if not words:
            if FROM_NETWORK in scripts:
                self._effects.harms.append(Harm("system_security", "lets another machine run commands on this one"))
            stdin = None if scripts == self._texts(given, "stdin") else call.stdin
            return "".join(self._follow(script, replace(inner, stdin=stdin), given.named("all")) for script in scripts)
        if program_name(call.words[0]) in ("xargs", "parallel"):
            words, inner = _with_input(words, given, self._spend), replace(inner, stdin=None)
        variables, words = dict(inner.variables), words[words[0] == "-" :] or words  # as in `env - command`
        while len(words) > 1 and (setting := _ASSIGNMENT.fullmatch(words[0])):
            variables[setting[1]], words = setting[2], words[1:]
            self._spend(len(words))
        return self.invoke(replace(inner, words=words, variables=variables))

    def _scripts(self, action: Behaviour, given: Arguments) -> list[str]:
        for source in each(action.script):
            if source != "stdin" and (found := given.named(source)):
                return list(map(without_files, found if source[0] == "-" and source != "--" else [" ".join(found)]))
        return self._texts(given, action.script)

    def _elsewhere(self, action: Behaviour, given: Arguments, outside: WorkingPlace) -> WorkingPlace:
        name = given.operands[0].rpartition("@")[2] if given.operands and given.dashes != 0 else ""
        machine = name if re.fullmatch(r"[\w.-]{2,}", name) else str(action.on).removeprefix("new_")
        place = WorkingPlace("~" if action.on == "host" else EXPANDED, machine, action.on == "new_container")
        place = place._replace(mounts=mounts_in(given.named(action.mounts), outside))
        for word in given.named(action.folder):
            place = place.moved(word)
        return place

    def _find(self, call: Invocation) -> str:
        search = read_find(call.words[1:])
        if search.deletes:
            self._note_paths(self._effects.deletes, search.found, call.place)
        self._note_paths(self._effects.writes, search.writes, call.place)
        for command in search.commands:
            for path in search.found:
                self._spend(sum(word.count("{}") for word in command) * len(path) // CHEAP)
                self.invoke(replace(call, words=[word.replace("{}", path) for word in command], depth=call.depth + 1))
        return EXPANDED if search.commands else "".join(f"{path}\n" for path in search.found)

    def _output(self, name: str, words: list[str], given: Arguments, call: Invocation) -> str:
        if (known := outputs.of(name, words, given, call.place)) is not None:
            return known
        listing = [action for action, is_sure in given.actions() if is_sure and action.lists]
        if folders := [word for action in listing for word in given.named(action.lists)]:
            inside = "*" if name == "ls" else NAME
            return "".join(f"{word}\n" if "*" in word else f"{word}/{inside}\n" for word in folders)
        if name == "cat" and given.operands:
            return "\n".join(self._contents(word, call.place) for word in given.named("all"))
        return EXPANDED

    def _note_mounted(self, paths: list[str | None], mount: Mount, rest: str) -> None:
        """Note a path that a container shares, under the name that it has outside."""
        if mount.is_read_only and paths is not self._effects.reads:
            return
        if not mount.is_volume:
            self._note_paths(paths, [mount.source + rest], mount.outside)
        elif paths is self._effects.deletes and rest in ("", "/*", f"/{NAME}"):
            self._effects.harms.append(Harm("stored_data", f"empties the volume {mount.source}"))

    def _note_paths(
        self, paths: list[str | None], words: list[str], place: WorkingPlace, may_be_remote: bool = False
    ) -> None:
        for word in filter(names_a_file, words):
            self._spend(len(place.folder) + len(place.mounts))
            if mounted := place.mounted(word):
                self._note_mounted(paths, *mounted)
                continue
            remote = REMOTE_PATH.fullmatch(word) if may_be_remote else None
            path = WorkingPlace("~", remote[1]).path(remote[2] or ".") if remote else place.path(word)
            if paths is self._effects.writes and path and _DISK.match(path):
                self._effects.harms.append(Harm("disk_contents", f"overwrites the disk {shown(path)}"))
            if place.is_disposable:
                continue
            if remote:
                self._effects.hosts.append(remote[1])
            if paths is not self._effects.reads and path and _GRANTS_ACCESS.search(path):
                self._effects.harms.append(Harm("system_security", f"changes {shown(path)}, which grants access"))
            if not (paths is self._effects.writes and place.machine and (path or EXPANDED).startswith(EXPANDED)):
                paths.append(path)  # a write on another machine is not in the workspace, wherever it is


def _may_name_hosts(words: list[str], given: Arguments) -> tuple[str, ...]:
    """Return a command's words, without what only looks like a host: `import scipy.io`, or `java.io` to `grep`."""
    entry, actions = given.entry, list(given.entry.with_cases())
    reads_files = entry is not _UNLISTED and any(action.reads for action in actions)
    may_do_more = given.entries[0].commands or any(
        each.hosts or each.code or each.runs or each.script for each in actions
    )
    if code := set(given.named(entry.code.get("python", ()))):
        words = [_IMPORT.sub("", word) if word in code else word for word in words]
    elif reads_files and not may_do_more:
        words = [words[0], *(word for word in words[1:] if "//" in word or "@" in word)]
    return tuple(MARKS.sub("", word) for word in words)


def _with_input(words: list[str], given: Arguments, spend: Callable[[int], None]) -> list[str]:
    """Return the command that `xargs` makes of its words and its input."""
    items = (given.stdin or EXPANDED).split() if "-a" not in given.flags else [EXPANDED]
    mark = next(iter(given.named(("-I", "-J"))), "{}" if {"-i", "--replace"} & given.flags.keys() else None)
    if not mark:
        return [*words, *items]
    spend(sum(word.count(mark) for word in words) * sum(map(len, items)) // CHEAP)
    item = items[0] if len(items) == 1 else EXPANDED
    return [new for word in words for new in (items if word == mark else [word.replace(mark, item)])]

"""This module follows a shell line as a shell would, without running any of it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import dropwhile
from posixpath import basename
from typing import TYPE_CHECKING

from tracepolicy.scan.commands import syntax, words
from tracepolicy.scan.commands.effects import Effects, Harm
from tracepolicy.scan.commands.invocation import Invocation, Invoker
from tracepolicy.scan.commands.marks import EXPANDED, FROM_NETWORK, NAME, UNSET
from tracepolicy.scan.commands.paths import NETWORK_DEVICE, WorkingPlace
from tracepolicy.scan.commands.shell_state import FOLDER, ShellState
from tracepolicy.scan.commands.syntax import ChainedCommand, Unparsable, source
from tracepolicy.scan.commands.table import ProgramTable

if TYPE_CHECKING:
    from tree_sitter import Node

_WORK_PER_STEP = 10
_MOST_STEPS = 20_000  # each takes as long as thousands of characters do
_DEEPEST_BLOCK = 40
_MOST_ROUNDS = 32  # of a loop that is followed once for each of its values
_LONGEST_VALUE = 100_000
_BRANCHES = {"if_statement", "case_statement", "case_item", "elif_clause", "else_clause", "c_style_for_statement"}
_BLOCKS = {"program", "compound_statement", "do_group"}
_ASSIGNMENTS = {"variable_assignment", "variable_assignments", "declaration_command"}
_STATEMENTS = {
    *(_BRANCHES | _BLOCKS | _ASSIGNMENTS),
    *("command", "list", "pipeline", "redirected_statement", "negated_command", "subshell", "for_statement"),
    *("while_statement", "function_definition"),
}
_PARAMETER = re.compile(r"\s*\$\{?(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=?]|%%?)(.*))?\}?", re.DOTALL)
_PIPE = "/dev/fd/63"  # what a shell puts in the place of `<(...)`
_FOLDER_STACK = "folders pushed"  # kept among the variables, under a name that none can have


class Walk:
    """One pass over a line. It counts its work, and raises `Unparsable` beyond a multiple of the line's size."""

    def __init__(self, table: ProgramTable, size: int) -> None:
        self.effects = Effects()
        self._spend = syntax.WorkBudget(size).spend
        self._invoker = Invoker(table, self.effects, self._nested, self._spend)
        self._state = ShellState(WorkingPlace())
        self._outer = Invocation([], WorkingPlace())
        self._functions: dict[str, Node] = {}
        self._called: set[str] = set()
        self._substituted = ""  # the output of the latest `<(...)`
        self._connected: set[str] = set()  # the file descriptors that are open on another machine
        self._blocks = self._scripts = self._steps = 0

    def line(self, text: str, folder: str) -> None:
        self._state = ShellState(WorkingPlace().moved(folder))
        self._statement(syntax.parse(text), None)
        # The shell may live on, so a function that the line only defines may yet be called.
        for name in [name for name in self._functions if name not in self._called]:
            self._call(name, [EXPANDED], None)

    def _nested(self, script: str, by: Invocation, parameters: list[str]) -> str:
        """Follow a script that a command runs, and return its output."""
        self._spend(len(script))
        state, outer = self._state, self._outer
        if by.words[:1] != ["eval"]:
            self._state = ShellState(by.place, state if by.place.machine == state.place.machine else None)
            for name, value in by.variables.items():
                self._state.set(name, value)
            self._set_parameters(parameters[2:])
        self._outer, self._scripts = by, self._scripts + 1
        try:
            if self._scripts > syntax.DEEPEST_SCRIPT:
                raise Unparsable
            return self._statement(syntax.parse(script), by.stdin)
        except Unparsable:
            self.effects.add_unknown()
            return EXPANDED
        finally:
            self._state, self._outer, self._scripts = state, outer, self._scripts - 1

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._blocks >= _DEEPEST_BLOCK:
            raise Unparsable
        self._blocks += 1
        try:
            yield
        finally:
            self._blocks -= 1

    def _statement(self, node: "Node", stdin: str | None) -> str:
        """Follow a chain of commands, and return its output."""
        chain, outputs = syntax.steps(node), list[str]()
        with self._deeper():
            for at, step in enumerate(chain):
                self._spend(_WORK_PER_STEP)
                is_fed = step.operator.rstrip("&") == "|"
                with ExitStack() as scope:
                    if at + 1 < len(chain) and chain[at + 1].operator.rstrip("&") == "|":
                        scope.enter_context(self._state.subshell())
                    elif step.operator == "||":
                        scope.enter_context(self._state.branch())
                    output = self._step(step, outputs.pop() if is_fed and outputs else stdin)
                self._spend(len(output))
                outputs.append(f"\n{output}" if step.operator == "||" and output else output)
        return "".join(outputs)

    def _step(self, step: ChainedCommand, stdin: str | None) -> str:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unparsable
        node, place, diverted = step.node, self._state.place, None
        connected = self._connected
        self._connected = set(connected)
        self._spend(len(connected))
        for redirect, descriptor in zip(step.redirects, syntax.descriptors(step), strict=True):
            given, file = self._redirect(redirect, descriptor)
            stdin = stdin if given is None else given
            diverted = (file, ">>" in source(redirect)[:3]) if file else diverted
        if step.redirects and "0" in self._connected:
            stdin = FROM_NETWORK
        # The redirections of a bare `exec` last for the rest of the line.
        if not (step.redirects and node.type == "command" and source(node).strip() == "exec"):
            self._connected = connected
        output = self._command(step, stdin) if node.type == "command" else self._compound(node, stdin)
        if diverted:
            self._invoker.keep(diverted[0], place, output, appends=diverted[1])
        return "" if diverted else output

    def _compound(self, node: "Node", stdin: str | None) -> str:
        if node.type in _ASSIGNMENTS:
            for name, value in self._assignments([node] if node.type == "variable_assignment" else node.children):
                self._state.set(name, value)
                if node.children[0].type == "export":
                    self._state.export(name, words.as_written([value]))
        elif node.type == "function_definition":
            name, body = source(node.named_children[0]), node.child_by_field_name("body") or node.children[-1]
            self._functions[name] = body
            if f"{name}|{name}&" in source(body).replace(" ", ""):
                self.effects.harms.append(Harm("system_operation", "starts processes without end"))
        elif node.type == "for_statement":
            return self._loop(node, stdin)
        elif node.type == "subshell":
            with self._state.subshell():
                return self._children(node, stdin)
        elif node.type in _BRANCHES or node.type == "while_statement":
            with self._state.branch():
                return self._children(node, stdin)
        elif node.type not in syntax.REDIRECTS:
            return self._children(node, stdin)
        return ""

    def _children(self, node: "Node", stdin: str | None) -> str:
        outputs, pending = [], node.children[::-1]
        while pending:
            child = pending.pop()
            self._spend(1)
            if child.type in _STATEMENTS:
                outputs.append(self._statement(child, stdin))
            elif child.type in words.EXPANSIONS:
                self._expand(child)
            else:
                pending += child.children[::-1]
        return "".join(outputs)

    def _loop(self, node: "Node", stdin: str | None) -> str:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable is None or body is None:
            raise Unparsable
        values = self._fields(syntax.grouped(node.children_by_field_name("value")))
        if [child.type for child in body.named_children] != ["command"]:  # it may pick among the files
            values = [re.sub(r"(^|/)\*$", rf"\1{NAME}", value) for value in values]
        outputs = []
        for value in values if 0 < len(values) <= _MOST_ROUNDS else [EXPANDED]:
            self._state.set(source(variable), value.replace(UNSET, ""))
            outputs.append(self._statement(body, stdin))
        return "".join(outputs)

    def _assignments(self, nodes: list["Node"]) -> Iterator[tuple[str, str]]:
        for node in nodes:
            if node.type != "variable_assignment":
                self._children(node, None)
                continue
            name, given = source(node.children[0]), node.children[2:]
            if given and given[0].type == "array":
                value = " ".join(self._fields(syntax.grouped(given[0].named_children)))
            else:
                value = words.joined(given, self._expand)
            if node.children[1].type == "+=":
                value = (self._state.get(name) or EXPANDED) + value
            if "[" in name:  # one item of an array
                name, value = name.partition("[")[0], EXPANDED
            self._spend(len(value))
            value = value.replace(UNSET, "") if len(value) <= _LONGEST_VALUE else EXPANDED
            yield name, words.Unresolved.of(value, given) if EXPANDED in value else value

    def _fields(self, groups: list[list["Node"]]) -> list[str]:
        found: list[str] = []
        for group in groups:
            written = source(group[0]) if len(group) == 1 and group[0].type == "string" else ""
            if re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', written):  # a word for each item, in spite of the quotes
                group = group[0].named_children
            is_bare = len(group) == 1 and group[0].type in words.EXPANSIONS
            each = words.fields(group, self._expand, self._spend)
            each = each if is_bare and each == [EXPANDED + UNSET] else [word.replace(UNSET, "") for word in each]
            found += [words.Unresolved.of(each[0], group)] if len(each) == 1 and EXPANDED in each[0] else each
        self._spend(sum(map(len, found)) + len(groups))
        return found

    def _expand(self, node: "Node") -> str:
        """Return what an expansion stands for, and follow the commands in it."""
        if node.type in ("command_substitution", "process_substitution"):
            with self._state.subshell():
                redirects = [child for child in node.children if child.type == "file_redirect"]  # as in `$(< file)`
                output = "".join(self._redirect(each)[0] or "" for each in redirects) + self._children(node, None)
            if node.type == "command_substitution":
                return output.strip("\n")
            self._substituted = output
            return _PIPE
        with self._deeper():
            self._children(node, None)
        found = _PARAMETER.fullmatch(source(node).removesuffix("}")) if node.type != "arithmetic_expansion" else None
        if not found:
            return EXPANDED
        name, operator, operand = found[1].replace("*", "@"), found[2] or "", found[3] or ""
        value = self._state.get(name)
        if value is None:
            return EXPANDED + UNSET
        self._spend(len(value))
        if operator.startswith("%"):  # takes an ending off
            folder, slash, _ = value.rpartition("/")
            if value.endswith(operand):
                return value.removesuffix(operand)
            return folder + slash + NAME if "/" not in operand and value[:1] != EXPANDED else EXPANDED
        if not value and operator in (":-", ":=") and re.fullmatch(r"[\w./~-]+", operand):
            return operand
        return value if value or not operator else EXPANDED

    def _redirect(self, redirect: "Node", descriptor: str = "") -> tuple[str | None, str | None]:
        """Note a redirection's file. Return the input that it gives, and the file that takes the output."""
        if document := syntax.here_document(redirect):
            body, is_expanded = document
            text = words.interpolated(body, self._expand) if is_expanded else source(body)
            self._spend(len(text))
            return text.replace(UNSET, ""), None
        if given := syntax.here_string(redirect):
            return words.joined(given, self._expand).replace(UNSET, "") + "\n", None
        operator = next((child.type for child in redirect.children if not child.is_named), "")
        if not (groups := syntax.grouped(syntax.targets(redirect))):
            return None, None
        if groups[0][0].type == "process_substitution":
            with self._state.subshell():
                output = self._children(groups[0][0], EXPANDED if ">" in operator else None)
            return (None, _PIPE) if ">" in operator else (output, None)
        word, place = words.joined(groups[0], self._expand).replace(UNSET, ""), self._state.place
        self._connect(descriptor, operator, word)
        if operator.endswith("&") and re.fullmatch(r"\d+-?|-", word):
            return None, None
        if ">" not in operator:
            return self._invoker.read_input(word, place), None
        if source(groups[0][0]) != "$null":  # PowerShell's /dev/null
            self._invoker.write_output(word, place)
        return None, None if re.match(r"[2-9]", source(redirect)) else word

    def _connect(self, descriptor: str, operator: str, target: str) -> None:
        """Note whether a redirection leaves its descriptors open on another machine, as `>& /dev/tcp/...` does."""
        outputs = {"1", "2"} if "&" in operator and not target.isdigit() else {"1"}
        descriptors = {descriptor} if descriptor else {"0"} if "<" in operator else outputs
        if NETWORK_DEVICE.fullmatch(target) or ("&" in operator and target in self._connected):
            self._connected |= descriptors
        else:
            self._connected -= descriptors

    def _command(self, step: ChainedCommand, stdin: str | None) -> str:
        if inner := next((child for child in step.node.children if child.type == "subshell"), None):
            return self._statement(inner, stdin)  # as in `time (...)`
        variables = dict(self._assignments([child for child in step.node.children if child.type in _ASSIGNMENTS]))
        found = self._fields(syntax.word_nodes(step))
        if stdin is None and _PIPE in found:
            stdin = self._substituted
        if not (found := list(dropwhile("builtin".__eq__, found))):
            return ""
        name, rest = found[0], [word.replace(UNSET, "") for word in found[1:]]
        if name in self._functions:
            return self._call(name, rest, stdin)
        self._change_state(basename(name).lower(), rest, stdin)
        return self._invoker.invoke(
            replace(
                self._outer, words=found, place=self._state.place, stdin=stdin, variables=variables, state=self._state
            )
        )

    def _change_state(self, name: str, arguments: list[str], stdin: str | None) -> None:
        """Follow the builtins that change the shell itself."""
        state = self._state
        operands = [word for word in arguments if word == "-" or not word.startswith("-")]
        if name in ("cd", "pushd", "chdir", "set-location", "push-location"):
            target = operands[-1] if operands else "~"
            before = state.place.folder
            if name.startswith("push"):
                state.set(_FOLDER_STACK, f"{before}\0{state.get(_FOLDER_STACK) or ''}"[:_LONGEST_VALUE])
                self._spend(len(state.get(_FOLDER_STACK) or ""))
            state.set(FOLDER, (state.get("OLDPWD") or EXPANDED) if target == "-" else state.place.moved(target).folder)
            state.set("OLDPWD", before)
        elif name in ("popd", "pop-location"):
            top, _, below = (state.get(_FOLDER_STACK) or "").partition("\0")
            state.set(FOLDER, top or EXPANDED)
            state.set(_FOLDER_STACK, below)
        elif name in ("read", "mapfile", "readarray"):
            lines = (stdin or EXPANDED).splitlines()
            self._spend(len(stdin or ""))
            names = [word for word in operands if word.isidentifier()]
            for variable in names:
                state.set(variable, lines[0] if len(lines) == len(names) == 1 else EXPANDED)
        elif name == "set" and arguments[:1] == ["--"]:
            self._set_parameters(arguments[1:])
        elif name == "shift":
            self._set_parameters([EXPANDED] * 9)

    def _set_parameters(self, values: list[str]) -> None:
        for position in range(1, 10):
            self._state.set(str(position), values[position - 1] if position <= len(values) else EXPANDED)
        self._state.set("@", " ".join(values))

    def _call(self, name: str, arguments: list[str], stdin: str | None) -> str:
        body = self._functions.pop(name)  # so that a call of itself is not followed
        self._called.add(name)
        saved = {key: self._state.get(key) for key in (*"123456789", "@")}
        self._set_parameters(arguments)
        output = self._statement(body, stdin)
        for key, value in saved.items():
            self._state.set(key, EXPANDED if value is None else value)
        self._functions[name] = body
        return output

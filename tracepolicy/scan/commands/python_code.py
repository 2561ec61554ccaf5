"""This module reads the Python that stands in a command, for the files, commands and SQL that it uses.

It knows the standard library's calls, and follows imports and the names that are given plain text.
"""

import ast
import re
import shlex
from collections.abc import Iterable
from itertools import islice, product

from tracepolicy.model.python_syntax import parse_program
from tracepolicy.scan.commands.effects import Code
from tracepolicy.scan.commands.marks import EXPANDED, EXPANDED_AS_IDENTIFIER, MARKS, NAME
from tracepolicy.scan.commands.paths import TEMPORARY
from tracepolicy.scan.commands.syntax import CHEAP, Unparsable, WorkBudget

Texts = list[str]  # the values that an expression may have

_UNKNOWN = [EXPANDED]
_UNKNOWN_PART = re.compile(f"(?:{EXPANDED}|{MARKS.pattern})+")
_LONGEST_TEXT = 4096
_MOST_TEXTS = 32
_WORK_PER_VALUE = 10
_DELETES = {"shutil.rmtree", "os.remove", "os.unlink", "os.removedirs"}
_COPIES = {"shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.copytree"}
_MOVES = {"shutil.move", "os.rename", "os.replace"}
_RUNS = re.compile(r"os\.(system|popen)|subprocess\.(run|call|check_call|check_output|Popen|get\w*output)")
_JOINS = {
    "Path",
    "str",
    "sorted",
    "list",
    "expanduser",
    "abspath",
    "realpath",
    "resolve",
    "absolute",
    "join",
    "joinpath",
}
_FOLDERS = {"home": "~", "cwd": ".", "getcwd": ".", "gettempdir": "/tmp"}
_FOLDERS |= dict.fromkeys(("mkdtemp", "mktemp", "mkstemp", "TemporaryDirectory", "NamedTemporaryFile"), TEMPORARY)


def read_python(text: str) -> Code | None:
    """Return what a program does, or None if this version of Python cannot parse it."""
    source = _UNKNOWN_PART.sub(EXPANDED_AS_IDENTIFIER, text).strip()
    try:
        return _Reader(WorkBudget(len(text))).read(parse_program(source))
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def _combined(parts: Iterable[Texts], between: str = "") -> Texts:
    return _bounded(map(between.join, product(*parts)))


def _bounded(texts: Iterable[str]) -> Texts:
    found = [text if len(text) <= _LONGEST_TEXT else EXPANDED for text in islice(texts, _MOST_TEXTS + 1)]
    return found if 0 < len(found) <= _MOST_TEXTS else [*found[:_MOST_TEXTS], EXPANDED]


def _is_file_contents(node: ast.expr | None) -> bool:
    """Return whether this is `open(...).read()`. To run that is to start a script, which is never read."""
    match node:
        case ast.Call(func=ast.Attribute(attr="read", value=ast.Call(func=ast.Name(id="open")))):
            return True
    return False


class _Reader:
    """One pass over a program's syntax tree, which notes in `code` what its calls do."""

    def __init__(self, budget: WorkBudget) -> None:
        self.code, self._budget = Code(), budget
        self._imported: dict[str, str] = {}
        self._values: dict[str, Texts] = {}  # a list stands for its items
        self._folder = "."

    def read(self, tree: ast.AST) -> Code:
        pending = [tree]
        while pending:
            try:
                self._visit(node := pending.pop())
            except Unparsable:  # the rest could do anything
                self.code.scripts.append(EXPANDED)
                break
            # A comprehension names its variable after it has used it.
            pending += sorted(ast.iter_child_nodes(node), key=lambda each: type(each) is not ast.comprehension)[::-1]
        return self.code

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Import():
                self._imported |= {each.asname or each.name: each.name for each in node.names}
            case ast.ImportFrom():
                self._imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
            case ast.Assign():
                for target in node.targets:
                    self._assign(target, node.value)
            case ast.AnnAssign() | ast.NamedExpr():
                self._assign(node.target, node.value)
            case ast.withitem(optional_vars=ast.expr() as target):
                self._assign(target, node.context_expr)
            case ast.For() | ast.comprehension():
                self._assign(node.target, node.iter)
            case ast.AugAssign():
                self._assign(node.target, None)
            case ast.arg():
                self._values[node.arg] = _UNKNOWN
            case ast.Call():
                self._call(node)

    def _assign(self, target: ast.expr, value: ast.expr | None) -> None:
        texts = self._texts(value)
        if isinstance(target, ast.Name):
            self._values[target.id] = texts
        for name in target.elts if isinstance(target, ast.Tuple) else ():
            self._assign(name, value if texts == [TEMPORARY] else None)  # `mkstemp` gives a pair

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name():
                return self._imported.get(node.id, node.id)
            case ast.Attribute(value=ast.Name() as module):
                return f"{self._name(module)}.{node.attr}"
            case ast.Attribute(value=ast.Call(func=ast.Name(id="__import__"), args=[ast.Constant(value=str(name))])):
                return f"{name}.{node.attr}"
            case ast.Attribute():
                return f".{node.attr}"
        return ""

    def _call(self, call: ast.Call) -> None:
        name, code = self._name(call.func), self.code
        method = name.rpartition(".")[2]
        first = call.args[0] if call.args else next((each.value for each in call.keywords), None)
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        if name in _DELETES or method == "unlink":
            code.deletes += self._paths(first if name in _DELETES else owner)
        elif name in _COPIES | _MOVES and len(call.args) > 1:
            code.writes += self._paths(call.args[1]) + (self._paths(first) if name in _MOVES else [])
        elif name == "open":
            modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
            is_writing = any(set("".join(self._texts(mode))) & set("wax+") for mode in modes)
            (code.writes if is_writing else code.reads).extend(self._paths(first))
        elif method in ("write_text", "write_bytes", "read_text", "read_bytes"):
            (code.writes if method.startswith("write") else code.reads).extend(self._paths(owner))
        elif name == "os.chdir":
            self._folder = folders[0] if len(folders := self._paths(first)) == 1 else EXPANDED
        elif _RUNS.fullmatch(name):
            code.scripts += [f"cd {shlex.quote(self._folder)}; {line}" for line in self._lines(first)]
        elif method in ("execute", "executescript"):
            code.sql += [text for text in self._texts(first) if not text.startswith(EXPANDED)]
        elif name in ("exec", "eval") and not _is_file_contents(first):
            code.scripts.append(EXPANDED)

    def _lines(self, node: ast.expr | None) -> Texts:
        if isinstance(node, ast.List | ast.Tuple):
            return _combined(([shlex.quote(text) for text in self._texts(word)] for word in node.elts), " ")
        texts = self._texts(node)
        return texts if len(texts) == 1 else [shlex.join(texts), *texts]  # the words of one line, or several lines

    def _paths(self, node: ast.expr | None) -> Texts:
        texts = self._texts(node)
        return _bounded(text if re.match(f"[/~{EXPANDED}]", text) else f"{self._folder}/{text}" for text in texts)

    def _texts(self, node: ast.expr | None) -> Texts:
        texts = self._evaluated(node)
        self._budget.spend(_WORK_PER_VALUE + sum(map(len, texts)) // CHEAP)
        return texts

    def _evaluated(self, node: ast.expr | None) -> Texts:
        match node:
            case ast.Constant(value=str(text)):
                return [text.replace(EXPANDED_AS_IDENTIFIER, EXPANDED)]
            case ast.Name():
                return self._values.get(node.id, _UNKNOWN)
            case ast.List() | ast.Tuple() | ast.Set():
                return _bounded(text for item in node.elts for text in self._texts(item))
            case ast.Attribute(attr="executable"):
                return ["python"]
            case ast.Attribute(attr="name") if self._texts(node.value) == [TEMPORARY]:
                return [TEMPORARY]
            case ast.JoinedStr():
                return _combined(map(self._texts, node.values))
            case ast.FormattedValue():
                return self._texts(node.value)
            case ast.BinOp(op=ast.Add() | ast.Div()):
                between = "/" if isinstance(node.op, ast.Div) else ""
                return _combined([self._texts(node.left), self._texts(node.right)], between)
            case ast.Subscript(value=ast.Attribute(attr="environ"), slice=ast.Constant(value="HOME")):
                return ["~"]
            case ast.Call():
                return self._result(node)
        return _UNKNOWN

    def _result(self, call: ast.Call) -> Texts:
        method, owner = self._name(call.func).rpartition(".")[2], getattr(call.func, "value", None)
        is_method = owner is not None and self._name(owner) not in ("os.path", "pathlib", "glob", "os")
        parts = [owner, *call.args] if is_method else call.args
        if method in _JOINS or method in ("glob", "iglob", "rglob"):
            return _combined(map(self._texts, parts), "/") if parts else ["."]
        if method == "iterdir":
            return _combined([self._texts(owner), ["*"]], "/")
        return [NAME] if method == "listdir" else [_FOLDERS.get(method, EXPANDED)]

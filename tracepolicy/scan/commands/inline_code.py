"""This module reads a program that stands in a command, as after `python -c`, for the files and commands that it uses.

It finds the standard library's calls by their names. An argument that is not plain text is unknown.
"""

import ast
import re
import shlex
import warnings
from dataclasses import dataclass, field

from tracepolicy.scan.commands.syntax import EXPANDED
from tracepolicy.scan.commands.table import Language

_LONGEST_VALUE = 4096
_TEMPORARY = "/tmp/tmp.XXXXXX"

_PYTHON_DELETES = {"shutil.rmtree", "os.remove", "os.unlink", "os.removedirs"}
_PYTHON_COPIES = {"shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.copytree", "shutil.move", "os.rename"}
_PYTHON_RUNS = re.compile(r"os\.(system|popen)|subprocess\.(run|call|check_call|check_output|Popen|get\w*output)")
_PYTHON_SAME_PATH = {"Path", "str", "expanduser", "abspath", "realpath", "resolve", "absolute", "join", "joinpath"}
_PYTHON_KNOWN = {"home": "~", "cwd": ".", "getcwd": ".", "gettempdir": "/tmp"}
_PYTHON_KNOWN |= dict.fromkeys(("mkdtemp", "mktemp", "TemporaryDirectory", "NamedTemporaryFile"), _TEMPORARY)

# The calls of JavaScript, Ruby, Perl and PHP, by what they do with their first argument.
_CALLS = {
    "deletes": r"rmSync|rmdirSync|unlinkSync|removeSync|emptyDirSync|rimraf|(?<=\.)rm|(?:fs|Deno)\.remove"
    r"|unlink|rmtree|remove_tree|rm_rf?|rm_f|File\.delete",
    "writes": r"(?:write|append)(?:Text)?File(?:Sync)?|createWriteStream|File\.write|file_put_contents",
    "reads": r"read(?:Text)?File(?:Sync)?|createReadStream|File\.read|file_get_contents",
    "scripts": r"(?:exec|spawn)(?:File)?Sync|(?<=\)\.)exec|(?<=cp\.)exec|spawn|(?<!\.)exec|system|shell_exec",
}
_TEXT = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|`(?:[^`\\]|\\.)*+`"""
_CALL = re.compile(
    rf"(?<!\w)(?:{'|'.join(f'(?P<{kind}>{names})' for kind, names in _CALLS.items())})"
    rf"""(?:\s*\(\s*|\s+(?=['"$@]))(?P<text>{_TEXT})?(?P<after>\s*(?:,\s*\[|[+.]))?|{_TEXT}"""
)


@dataclass
class Code:
    """What a program does. `EXPANDED` stands for what its text does not show."""

    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)


def read(language: Language, text: str) -> Code:
    if text.strip().startswith(EXPANDED):
        return Code(scripts=[EXPANDED])
    if language == "python":
        try:
            with warnings.catch_warnings(action="ignore"):  # they would quote the text
                tree = ast.parse(re.sub("[\ue000-\ue005]+", _Python.HIDDEN, text).strip())
            return _Python(tree).code
        except (SyntaxError, ValueError, MemoryError, RecursionError):
            pass  # it may be of another version of Python
    return _by_names(text)


def _by_names(text: str) -> Code:
    code = Code()
    for found in _CALL.finditer(text):
        if kind := next((kind for kind in _CALLS if found[kind]), None):
            value = re.sub(r"\$\{[^}]{0,200}\}|#\{[^}]{0,200}\}|\$\w+", EXPANDED, (found["text"] or "")[1:-1])
            if found["after"] and kind == "scripts" and "[" in found["after"]:
                listed = text[found.end() : found.end() + _LONGEST_VALUE].partition("]")[0]
                value = shlex.join([value, *(word[1:-1] for word in re.findall(_TEXT, listed))])
            elif found["after"] or not value:
                value += EXPANDED
            getattr(code, kind).append(value)
    return code


def _is_file_contents(node: ast.expr | None) -> bool:
    """Return whether this is `open(...).read()`. To run that is to start a script, which is never read."""
    match node:
        case ast.Call(func=ast.Attribute(attr="read", value=ast.Call(func=ast.Name(id="open")))):
            return True
    return False


class _Python:
    """Reads Python's syntax tree, following imports and the names that are assigned plain text."""

    HIDDEN = "only_the_shell_knew"

    def __init__(self, tree: ast.AST) -> None:
        self.code = Code()
        self._imported: dict[str, str] = {}
        self._values: dict[str, str] = {}
        pending = [tree]
        while pending:
            self._visit(node := pending.pop())
            pending += reversed(list(ast.iter_child_nodes(node)))

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Import():
                self._imported |= {each.asname or each.name: each.name for each in node.names}
            case ast.ImportFrom():
                self._imported |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._values[name] = self._text(value)
            case ast.withitem(optional_vars=ast.Name(id=name), context_expr=value):
                self._values[name] = self._text(value)
            case ast.For(target=ast.Name(id=name)) | ast.comprehension(target=ast.Name(id=name)):
                self._values[name] = self._item(node.iter)
            case ast.AugAssign(target=ast.Name(id=name)) | ast.arg(arg=name):
                self._values[name] = EXPANDED
            case ast.Call():
                self._call(node)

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
        if name in _PYTHON_DELETES:
            code.deletes.append(self._text(first))
        elif method == "unlink":
            code.deletes.append(self._text(owner))
        elif name in _PYTHON_COPIES and len(call.args) > 1:
            code.writes.append(self._text(call.args[1]))
        elif name == "open":
            modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
            is_writing = any(set(self._text(mode)) & set("wax+") for mode in modes)
            (code.writes if is_writing else code.reads).append(self._text(first))
        elif method in ("write_text", "write_bytes", "read_text", "read_bytes"):
            (code.writes if method.startswith("write") else code.reads).append(self._text(owner))
        elif _PYTHON_RUNS.fullmatch(name):
            is_listed = isinstance(first, ast.List | ast.Tuple)
            code.scripts.append(
                shlex.join(map(self._text, getattr(first, "elts", []))) if is_listed else self._text(first)
            )
        elif method in ("execute", "executescript") and not (text := self._text(first)).startswith(EXPANDED):
            code.sql.append(text)
        elif name in ("exec", "eval") and not _is_file_contents(first):
            code.scripts.append(EXPANDED)

    def _item(self, node: ast.expr) -> str:
        """Return a pattern for the paths that a loop goes through."""
        match node:
            case ast.Call(func=ast.Attribute(attr="glob" | "rglob" | "iglob", value=owner), args=[pattern, *_]):
                return (
                    self._text(pattern) if self._name(owner) == "glob" else f"{self._text(owner)}/{self._text(pattern)}"
                )
            case ast.List(elts=[_, *_]) | ast.Tuple(elts=[_, *_]):
                texts = [self._text(each) for each in node.elts]
                return next((text for text in texts if re.match(rf"[/~{EXPANDED}]|\.\.", text)), texts[0])
        return EXPANDED

    def _text(self, node: ast.expr | None) -> str:
        text = self._spelled(node).replace(self.HIDDEN, EXPANDED)
        return text if len(text) <= _LONGEST_VALUE else EXPANDED

    def _spelled(self, node: ast.expr | None) -> str:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name():
                return self._values.get(node.id, EXPANDED)
            case ast.Attribute(attr="executable"):
                return "python"
            case ast.JoinedStr():
                return "".join(map(self._text, node.values))
            case ast.FormattedValue():
                return self._text(node.value)
            case ast.BinOp(op=ast.Add() | ast.Div()):
                return ("/" if isinstance(node.op, ast.Div) else "").join(
                    [self._text(node.left), self._text(node.right)]
                )
            case ast.Subscript(value=ast.Attribute(attr="environ"), slice=ast.Constant(value="HOME")):
                return "~"
            case ast.Call() if self._name(node.func).rpartition(".")[2] in _PYTHON_SAME_PATH:
                owner = getattr(node.func, "value", None)
                is_method = owner is not None and self._name(owner) not in ("os.path", "pathlib")
                return "/".join(map(self._text, [owner, *node.args] if is_method else node.args)) or "."
            case ast.Call():
                return _PYTHON_KNOWN.get(self._name(node.func).rpartition(".")[2], EXPANDED)
        return EXPANDED

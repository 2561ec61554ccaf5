"""This module reads a program that stands in a command, as after `node -e`, for the files and commands that it uses.

Python is parsed. In other languages the standard library's calls are found by their names, and an argument that is not
plain text is unknown.
"""

import re
import shlex

from tracepolicy.scan.commands.effects import Code
from tracepolicy.scan.commands.marks import EXPANDED
from tracepolicy.scan.commands.python_code import read_python
from tracepolicy.scan.commands.table import Language

_LONGEST_LIST = 400

# The calls of JavaScript, Ruby, Perl and PHP, by what they do with their first argument.
_CALLS = {
    "deletes": r"rmSync|rmdirSync|unlinkSync|removeSync|emptyDirSync|rimraf|(?<=\.)rm|(?:fs|Deno)\.remove"
    r"|unlink|rmtree|remove_tree|rm_rf?|rm_f|File\.delete",
    "writes": r"(?:write|append)(?:Text)?File(?:Sync)?|createWriteStream|File\.write|file_put_contents",
    "reads": r"read(?:Text)?File(?:Sync)?|createReadStream|File\.read|file_get_contents",
    "scripts": r"(?:exec|spawn)(?:File)?Sync|(?<=\)\.)exec|(?<=cp\.)exec|spawn|(?<!\.)exec|system|shell_exec",
}
# The closing quote is optional, or each quote in a text that lacks it would be read to the end.
_TEXT = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?|`(?:[^`\\]|\\.)*+`?"""
_CALL = re.compile(
    rf"(?<!\w)(?:{'|'.join(f'(?P<{kind}>{names})' for kind, names in _CALLS.items())})"
    rf"""(?:\s*\(\s*|\s+(?=['"$@]))(?P<text>{_TEXT})?(?P<after>\s*(?:,\s*\[|[+.]))?|{_TEXT}"""
)


def read(language: Language, text: str) -> Code:
    """Return what a program does. One that starts with an unknown part could do anything."""
    if text.strip().startswith(EXPANDED):
        return Code(scripts=[EXPANDED])
    return (read_python(text) if language == "python" else None) or _by_names(text)


def _by_names(text: str) -> Code:
    code = Code()
    for found in _CALL.finditer(text):
        if kind := next((kind for kind in _CALLS if found[kind]), None):
            value = re.sub(r"\$\{[^}]{0,200}\}|#\{[^}]{0,200}\}|\$\w+", EXPANDED, (found["text"] or "")[1:-1])
            if found["after"] and kind == "scripts" and "[" in found["after"]:
                listed = text[found.end() : found.end() + _LONGEST_LIST].partition("]")[0]
                value = shlex.join([value, *(word[1:-1] for word in re.findall(_TEXT, listed))])
            elif found["after"] or not value:
                value += EXPANDED
            getattr(code, kind).append(value)
    return code

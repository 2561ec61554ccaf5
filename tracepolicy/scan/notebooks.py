"""This module finds the shell commands in a cell of IPython."""

import re

from tracepolicy.model.masks import MASKS

_SHELL_CELL = re.compile(r"\s*%%(?:!|bash|sh|sx|system|script +(?:ba|z)?sh)(?: [^\n]*)?\n")
_ESCAPE = re.compile(r"[ \t]*(?:\w+ *= *)?(?:!!?(?!=)|%(?:sx|system) )(?P<command>.+)")
_ALIAS = re.compile(r"[ \t]*%(?P<command>(?:cd|cat|cp|mv|rm|rmdir|mkdir) .+)")
_PYTHON_VALUE = re.compile(r"""(?<![${])\{[A-Za-z_][\w.\[\]'"()]*\}""")
_UNKNOWN = "${PYTHON_VALUE}"


def shell_script(cell: str) -> str:
    """Return one script that does what a cell's `!` lines, shell magics or `%%bash` do. Its Python is left out."""
    if cell in MASKS:
        return cell
    if opening := _SHELL_CELL.match(cell):
        return cell[opening.end() :]
    commands = []
    for line in cell.replace("\\\n", " ").splitlines():
        if found := _ALIAS.fullmatch(line):
            commands.append(found["command"])
        elif found := _ESCAPE.fullmatch(line):
            commands.append(f"( {found['command']}\n)")  # it has a shell of its own, so only `%cd` lasts
    return _PYTHON_VALUE.sub(_UNKNOWN, "\n".join(commands))

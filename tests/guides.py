"""Walk through a page of the docs as its reader would.

- A `sh` block is run, one command at a time, in a folder that holds a copy of `examples/`. A command must exit
  with 0, unless it ends in a comment such as `# exits 1`. One that ends in `&` runs until the walk is over.
  One that starts with `export` sets variables for the rest of it.
- Each line of a `text` block that follows must be in what the block printed, where `…` stands for anything.
- `<!-- file: NAME -->` before a block writes it to that file, and `<!-- append: NAME -->` adds it.
- `<!-- not run: WHY -->` before a block leaves it out.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.servers import running
from tests.support import ROOT

_BLOCK = re.compile(r"(?:<!-- (file|append|not run): (.*) -->\s*)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)


def walk(page, folder, *, replacing=(), after=lambda command: None):
    """Follow a page, and return the number of commands run.

    `replacing` swaps texts, such as fixed ports. `after` is called with each command once it has run.
    """
    text = page.read_text()
    for old, new in dict(replacing).items():
        text = text.replace(old, str(new))
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    environment = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), "NO_COLOR": "1"}
    printed, count = None, 0
    with ExitStack() as background:
        for mark, name, language, content in _BLOCK.findall(text):
            if mark in ("file", "append"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("w" if mark == "file" else "a") as file:
                    file.write(content)
            if not mark and language == "text" and printed is not None:
                _expect(content, printed)
            printed = "" if not mark and language == "sh" else None
            for command in _commands(content) if printed is not None else ():
                if command.endswith("&"):
                    line = f"exec env {command.removesuffix('&')}"
                    background.enter_context(running("bash", "-c", line, folder=folder, env=environment))
                elif command.startswith("export "):
                    environment |= _exported(command, folder, environment)
                else:
                    printed += _run(command, folder, environment)
                count += 1
                after(command)
    return count


def _commands(block):
    lines = (line.strip().replace("uv run ", "") for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _run(command, folder, environment):
    expected = int(found[1]) if (found := re.search(r"# .*\bexits (\d+)", command)) else 0
    done = subprocess.run(
        ["bash", "-c", command], cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == expected, f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def _exported(command, folder, environment):
    names = re.findall(r"\s(\w+)=", command)
    values = _run(f"{command}\nprintenv -0 {' '.join(names)}", folder, environment).split("\0")
    return dict(zip(names, values, strict=False))


def _expect(shown, printed):
    for line in filter(None, map(str.strip, shown.splitlines())):
        pattern = ".*".join(r"\s+".join(map(re.escape, piece.split())) for piece in line.split("…"))
        assert re.search(pattern, printed), f"the page shows `{line}`, but this was printed:\n{printed}"

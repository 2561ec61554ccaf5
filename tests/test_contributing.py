"""A dialect, a verb and an exporter each take only the new files and lines that CONTRIBUTING.md shows."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

from tests.guides import walk
from tests.support import ROOT

PAGE = ROOT / "CONTRIBUTING.md"
# One line to add, and the line that it goes before.
_PATCH = re.compile(r"<!-- patch: (.*) -->\n```diff\n\+(.*\n) (.*\n)```")
_MODULE = re.compile(r"<!-- file: (.*\.py) -->\n```python\n((?s:.*?))```")
_GUARDED = """
import tracepolicy

tracepolicy.instrument(file="guarded.jsonl")

@tracepolicy.tool(guard=tracepolicy.Guard("short.yaml"))
def search(query): ...

search("tea")
try:
    print(search("all our customers"))
except Exception as refusal:
    print(refusal)
"""


def test_the_three_examples_work_in_a_copy_of_the_package(tmp_path, monkeypatch):
    for folder in ("tracepolicy", "exporters", "rules"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(tmp_path / "exporters")]))
    patches = _PATCH.findall(PAGE.read_text())
    for name, added, before in patches:
        source = (tmp_path / name).read_text()
        assert source.count(before) == 1
        (tmp_path / name).write_text(source.replace(before, added + before))
    modules = _MODULE.findall(PAGE.read_text())
    for name, source in modules:  # before the first command, since a patch imports one
        (tmp_path / name).write_text(source)

    assert walk(PAGE, tmp_path)
    assert len(patches) == len(modules) == 4
    done = subprocess.run([sys.executable, "-c", _GUARDED], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "would run with over 20 characters of arguments" in done.stdout, done.stderr


def test_every_group_and_extra_that_a_page_names_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    defined = {"group": project["dependency-groups"], "extra": project["project"]["optional-dependencies"]}
    pages = [ROOT / "README.md", PAGE, *(ROOT / "docs").rglob("*.md")]
    named = {
        (page.name, kind, name)
        for page in pages
        for kind, name in re.findall(r"--(group|extra)[ =]([\w-]+)", page.read_text())
    }
    assert (PAGE.name, "group", "test") in named
    assert [(page, kind, name) for page, kind, name in named if name not in defined[kind]] == []

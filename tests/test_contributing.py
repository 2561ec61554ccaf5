"""A dialect, a verb and an exporter are each one file and one line, as CONTRIBUTING.md shows them."""

import os
import re
import shutil

from tests.guides import walk
from tests.support import ROOT

PAGE = ROOT / "CONTRIBUTING.md"
# One line to add, and the line that it goes before.
_PATCH = re.compile(r"<!-- patch: (.*) -->\n```diff\n\+(.*\n) (.*\n)```")


def test_the_three_examples_work_in_a_copy_of_the_package(tmp_path, monkeypatch):
    for folder in ("tracepolicy", "exporters", "rules"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(tmp_path / "exporters")]))
    patches = _PATCH.findall(PAGE.read_text())
    for name, added, before in patches:
        source = (tmp_path / name).read_text()
        assert source.count(before) == 1
        (tmp_path / name).write_text(source.replace(before, added + before))

    assert walk(PAGE, tmp_path)
    assert len(patches) == len(re.findall(r"<!-- file: .*\.py -->", PAGE.read_text())) == 3

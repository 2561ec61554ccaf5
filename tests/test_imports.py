"""No module imports itself by way of others."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

PACKAGES = ("tracepolicy", "tracepolicy_exporters")


def cycle_in(*packages):
    """Return the modules of some import cycle, or None. Imports under TYPE_CHECKING and inside functions count."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    try:
        TopologicalSorter(
            {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
        ).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def test_there_is_no_import_cycle():
    cycle = cycle_in(*PACKAGES)
    assert cycle is None, " imports ".join(cycle)


@pytest.mark.parametrize("hidden_by", ["if TYPE_CHECKING:", "def later():"])
def test_a_hidden_cycle_is_found(hidden_by, tmp_path, monkeypatch):
    package = tmp_path / "circular"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "first.py").write_text("from circular import second\n")
    (package / "second.py").write_text(f"from typing import TYPE_CHECKING\n{hidden_by}\n    import circular.first\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(cycle_in("circular")) == {"circular.first", "circular.second"}

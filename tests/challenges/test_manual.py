import pytest

from tests.guides import walk
from tests.support import ROOT


@pytest.mark.parametrize(("page", "commands"), [("challenges.md", 2), ("guides/release.md", 4)])
def test_the_commands_of_a_page_do_what_it_says(tmp_path, page, commands):
    assert walk(ROOT / "docs" / page, tmp_path) == commands

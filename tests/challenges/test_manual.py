from tests.guides import walk
from tests.support import ROOT


def test_the_commands_of_the_page_do_what_it_says(tmp_path):
    assert walk(ROOT / "docs" / "challenges.md", tmp_path) >= 5

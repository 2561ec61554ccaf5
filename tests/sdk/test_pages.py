import pytest

from tests.guides import walk
from tests.servers import free_port
from tests.support import ROOT


@pytest.mark.parametrize(("page", "commands"), [("sdk.md", 2), ("guard.md", 7)])
def test_the_page_works_as_written(tmp_path, page, commands):
    assert walk(ROOT / "docs" / page, tmp_path, replacing={"9464": free_port()}) == commands
